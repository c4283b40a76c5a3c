//! Arithmetic on sizes, as generated code writes it, and as a caller declares it.

use std::fmt::{self, Display, Formatter};

use num_traits::{CheckedAdd, CheckedDiv, CheckedMul, CheckedSub};

/// Exact, so that half of an odd size is seen not to be a size.
pub type Number = num_rational::Ratio<i128>;

/// More than any size needs. It bounds the recursion.
const MOST_TOKENS: usize = 400;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    DivideDown,
    Remainder,
    Least,
    Most,
}

impl Operator {
    /// The usual case, without the cost of reducing fractions.
    fn on_integers(self, left: Number, right: Number) -> Option<i128> {
        let (left, right) = (left.is_integer() && right.is_integer()).then(|| (*left.numer(), *right.numer()))?;
        match self {
            Self::Add => left.checked_add(right),
            Self::Multiply => left.checked_mul(right),
            Self::DivideDown if right > 0 => Some(left.div_euclid(right)),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Expression<Leaf> {
    Number(i64),
    Leaf(Leaf),
    Apply(Operator, Box<[Self; 2]>),
}

/// An input and one of its dimensions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis(pub usize, pub usize);

pub type Formula = Expression<Axis>;

impl<Leaf> Expression<Leaf> {
    pub fn apply(self, operator: Operator, other: Self) -> Self {
        match (operator, &self, &other) {
            (Operator::Multiply, Self::Number(1), _) => other,
            (Operator::Multiply | Operator::Divide, _, Self::Number(1)) | (Operator::Add, _, Self::Number(0)) => self,
            (Operator::Add, _, &Self::Number(term @ ..0)) if term != i64::MIN => {
                self.apply(Operator::Subtract, Self::Number(-term))
            }
            _ => Self::Apply(operator, Box::new([self, other])),
        }
    }

    /// `None` if a leaf has no value, or on overflow or a division by zero.
    pub fn exactly(&self, value: &impl Fn(&Leaf) -> Option<i64>) -> Option<Number> {
        let (operator, left, right) = match self {
            Self::Number(number) => return Some(i128::from(*number).into()),
            Self::Leaf(leaf) => return Some(i128::from(value(leaf)?).into()),
            Self::Apply(operator, operands) => (operator, operands[0].exactly(value)?, operands[1].exactly(value)?),
        };
        if let Some(whole) = operator.on_integers(left, right) {
            return Some(whole.into());
        }
        // `floor` itself overflows on large fractions.
        let quotient = || left.checked_div(&right).map(|it| Number::from(it.numer().div_euclid(*it.denom())));
        match operator {
            Operator::Add => left.checked_add(&right),
            Operator::Subtract => left.checked_sub(&right),
            Operator::Multiply => left.checked_mul(&right),
            Operator::Divide => left.checked_div(&right),
            Operator::DivideDown => quotient(),
            Operator::Remainder => left.checked_sub(&quotient()?.checked_mul(&right)?),
            Operator::Least => Some(left.min(right)),
            Operator::Most => Some(left.max(right)),
        }
    }

    /// `None` also if it is not a whole number.
    pub fn value(&self, value: &impl Fn(&Leaf) -> Option<i64>) -> Option<i64> {
        self.exactly(value).filter(Number::is_integer)?.to_integer().try_into().ok()
    }

    pub fn leaves(&self) -> Vec<&Leaf> {
        match self {
            Self::Number(_) => Vec::new(),
            Self::Leaf(leaf) => vec![leaf],
            Self::Apply(_, operands) => operands.iter().flat_map(Self::leaves).collect(),
        }
    }

    /// How many numbers, leaves and operators it has.
    pub fn size(&self) -> usize {
        match self {
            Self::Apply(_, operands) => 1 + operands[0].size() + operands[1].size(),
            _ => 1,
        }
    }

    pub fn substitute<Other>(&self, with: &impl Fn(&Leaf) -> Option<Expression<Other>>) -> Option<Expression<Other>> {
        Some(match self {
            Self::Number(number) => Expression::Number(*number),
            Self::Leaf(leaf) => with(leaf)?,
            Self::Apply(operator, parts) => parts[0].substitute(with)?.apply(*operator, parts[1].substitute(with)?),
        })
    }
}

impl<'t> Expression<&'t str> {
    /// A leaf is a name, with its subscript if it has one. `None` for anything but arithmetic.
    pub fn parse(text: &'t str) -> Option<Self> {
        let mut parser = Parser { rest: text, tokens_left: MOST_TOKENS };
        parser.sum().filter(|_| parser.rest.trim().is_empty())
    }
}

/// The two subscripts of `input0[1]`.
pub fn subscripts(name: &str) -> Option<(&str, &str)> {
    name.trim().strip_prefix("input")?.strip_suffix(']')?.split_once('[')
}

impl Axis {
    pub fn parse(name: &str) -> Option<Self> {
        let (input, dim) = subscripts(name)?;
        Some(Self(input.parse().ok()?, dim.parse().ok()?))
    }
}

impl Formula {
    /// Its leaves are written as `input0[1]`.
    pub fn parse_sizes(text: &str) -> Option<Self> {
        Expression::parse(text)?.substitute(&|name| Axis::parse(name).map(Self::Leaf))
    }
}

struct Parser<'t> {
    rest: &'t str,
    tokens_left: usize,
}

impl<'t> Parser<'t> {
    fn takes(&mut self, token: &str) -> bool {
        self.rest.trim_start().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn chain(
        &mut self,
        operators: &[(&str, Operator)],
        operand: fn(&mut Self) -> Option<Expression<&'t str>>,
    ) -> Option<Expression<&'t str>> {
        let mut left = operand(self)?;
        while let Some(&(_, operator)) = operators.iter().find(|(token, _)| self.takes(token)) {
            left = left.apply(operator, operand(self)?);
        }
        Some(left)
    }

    fn sum(&mut self) -> Option<Expression<&'t str>> {
        self.chain(&[("+", Operator::Add), ("-", Operator::Subtract)], Self::product)
    }

    fn product(&mut self) -> Option<Expression<&'t str>> {
        use Operator::*;
        self.chain(&[("*", Multiply), ("//", DivideDown), ("/", Divide), ("%", Remainder)], Self::operand)
    }

    fn operand(&mut self) -> Option<Expression<&'t str>> {
        self.tokens_left = self.tokens_left.checked_sub(1)?;
        if self.takes("-") {
            return Some(Expression::Number(-1).apply(Operator::Multiply, self.operand()?));
        }
        let is_in_word = |letter: char| letter.is_ascii_alphanumeric() || "_.:[]<>".contains(letter);
        let rest = self.rest.trim_start();
        let word;
        (word, self.rest) = rest.split_at(rest.find(|letter| !is_in_word(letter)).unwrap_or(rest.len()));
        if self.takes("(") {
            return self.call(word).filter(|_| self.takes(")"));
        }
        match word.bytes().next()? {
            b'0'..=b'9' => number(word.trim_end_matches('L')),
            _ => Some(Expression::Leaf(word)),
        }
    }

    fn call(&mut self, function: &str) -> Option<Expression<&'t str>> {
        let first = self.sum()?;
        let operator = match function.rsplit([':', '.']).next()? {
            "" | "static_cast<int64_t>" | "static_cast<double>" => return Some(first),
            // Sizes are not negative.
            "floor" | "trunc" => return Some(first.apply(Operator::DivideDown, Expression::Number(1))),
            "div_floor_integer" => Operator::DivideDown,
            "min" => Operator::Least,
            "max" => Operator::Most,
            _ => return None,
        };
        self.takes(",").then(|| Some(first.apply(operator, self.sum()?)))?
    }
}

/// A decimal fraction is taken only if a float holds it exactly, as it does 1.5.
fn number<Leaf>(text: &str) -> Option<Expression<Leaf>> {
    const PARTS: i64 = 1 << 10;
    if let Ok(whole) = text.trim_end_matches(".0").parse() {
        return Some(Expression::Number(whole));
    }
    let parts = text.parse::<f64>().ok()? * PARTS as f64;
    let exact = Number::new((parts as i64).into(), PARTS.into());
    let [above, below] = [exact.numer(), exact.denom()].map(|&it| Expression::Number(it as i64));
    (parts.fract() == 0.0 && parts < 1e15).then(|| above.apply(Operator::Divide, below))
}

/// Splits a list at the commas that are in no brackets, up to the bracket that closes it.
pub fn split_list(text: &str) -> Vec<&str> {
    let (mut depth, mut start, mut items) = (0usize, 0, Vec::new());
    for (at, letter) in text.char_indices().chain([(text.len(), ')')]) {
        match letter {
            '(' | '[' | '{' => depth += 1,
            ')' | ']' | '}' if depth > 0 => depth -= 1,
            ',' | ')' | ']' | '}' if depth == 0 => {
                items.extend(Some(text[start..at].trim()).filter(|item| !item.is_empty()));
                if letter != ',' {
                    break;
                }
                start = at + 1;
            }
            _ => {}
        }
    }
    items
}

impl Display for Axis {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        write!(formatter, "input{}[{}]", self.0, self.1)
    }
}

impl<Leaf: Display> Display for Expression<Leaf> {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        use Operator::*;
        let (operator, [left, right]) = match self {
            Self::Number(number) => return number.fmt(formatter),
            Self::Leaf(leaf) => return leaf.fmt(formatter),
            Self::Apply(operator, operands) => (*operator, &**operands),
        };
        let sign = match operator {
            Least => return write!(formatter, "min({left}, {right})"),
            Most => return write!(formatter, "max({left}, {right})"),
            Add => "+",
            Subtract => "-",
            Multiply => "*",
            Divide => "/",
            DivideDown => "//",
            Remainder => "%",
        };
        let bracketed = |part: &Self, is_first: bool| match part {
            Self::Apply(..) if operator == Add || operator == Subtract && is_first => part.to_string(),
            Self::Apply(..) => format!("({part})"),
            _ => part.to_string(),
        };
        write!(formatter, "{} {sign} {}", bracketed(left, true), bracketed(right, false))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(text: &str) -> Option<i64> {
        Expression::parse(text)?.value(&|name| ["s1", "x_size[0]"].contains(name).then_some(7))
    }

    #[test]
    fn generated_arithmetic_has_its_value() {
        for (text, expected) in [
            ("12L*s1*s1 + (-1L)", 587),
            ("(1.0/7.0)*x_size[0]", 1),
            ("c10::div_floor_integer(static_cast<int64_t>(s1), static_cast<int64_t>(2L))", 3),
            ("((s1 // 2) % 2) - -s1", 8),
            ("-9223372036854775807 * 9223372036854775807 * 2 // (9223372036854775805 * 9223372036854775805)", -3),
            ("static_cast<int64_t>(std::trunc(1.5000000000000000*static_cast<double>(s1)))", 10),
            ("std::max(static_cast<int64_t>(1L), s1 - 9)", 1),
        ] {
            assert_eq!(value(text), Some(expected), "{text}");
            assert_eq!(value(&Expression::parse(text).unwrap().to_string()), Some(expected), "{text}");
        }
    }

    #[test]
    fn what_is_not_a_whole_number_has_none() {
        let deep = "(".repeat(100_000);
        for text in ["s1 / 2", "s2", "s1 // 0", "s1 +", "s1 s1", "pow(s1, 2)", "0.5 * s1", "", &deep] {
            assert_eq!(value(text), None, "{text}");
        }
    }
}
