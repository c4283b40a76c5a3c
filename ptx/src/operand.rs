//! Operands and numbers.

use crate::lexer::Lexer;
use crate::{Directive, Instruction, MOST_DEPTH, Result, Variable};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Literal {
    Integer(u64),
    Single(f32),
    Double(f64),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Operand<'t> {
    Name(&'t str),
    Not(&'t str),
    Literal(Literal),
    /// `[base + offset]`, or `variable + offset`.
    Offset(Box<Operand<'t>>, i64),
    /// `{a, b}`, `(a, b)` or `a|b`.
    List(Vec<Operand<'t>>),
}

impl Literal {
    fn parse(text: &str) -> Option<Self> {
        let integer = |digits: &str, radix| u64::from_str_radix(digits.trim_end_matches('U'), radix).ok();
        Some(match text.split_at_checked(2) {
            Some(("0f" | "0F", digits)) => Self::Single(f32::from_bits(integer(digits, 16)? as u32)),
            Some(("0d" | "0D", digits)) => Self::Double(f64::from_bits(integer(digits, 16)?)),
            Some(("0x" | "0X", digits)) => Self::Integer(integer(digits, 16)?),
            Some(("0b" | "0B", digits)) => Self::Integer(integer(digits, 2)?),
            _ if text.contains('.') => Self::Double(text.parse().ok()?),
            _ => Self::Integer(integer(text, if text.starts_with('0') { 8 } else { 10 })?),
        })
    }

    fn negated(self) -> Self {
        match self {
            Self::Integer(value) => Self::Integer(value.wrapping_neg()),
            Self::Single(value) => Self::Single(-value),
            Self::Double(value) => Self::Double(-value),
        }
    }
}

impl Operand<'_> {
    /// The members of a list. Anything else is a list of one.
    pub fn members(&self) -> &[Self] {
        match self {
            Self::List(members) => members,
            single => std::slice::from_ref(single),
        }
    }
}

impl<'t> Lexer<'t> {
    fn literal(&mut self) -> Result<Literal> {
        let is_negative = self.eat("-");
        let literal = self.take("a number", Literal::parse)?;
        Ok(if is_negative { literal.negated() } else { literal })
    }

    pub(crate) fn integer(&mut self) -> Result<u64> {
        match self.literal()? {
            Literal::Integer(value) => Ok(value),
            _ => Err(self.unexpected("an integer before it")),
        }
    }

    /// The text up to the next comma or semicolon that is in no brackets.
    pub(crate) fn operand_text(&mut self) -> &'t str {
        let mut depth = 0usize;
        let text = self.text_of(|lexer| {
            loop {
                match lexer.peek() {
                    "" | ";" => return Ok(()),
                    "," | "}" | "]" | ")" if depth == 0 => return Ok(()),
                    "{" | "[" | "(" => depth += 1,
                    "}" | "]" | ")" => depth -= 1,
                    _ => {}
                }
                lexer.next();
            }
        });
        text.unwrap_or_default()
    }

    fn operand(&mut self, depth: usize) -> Result<Operand<'t>> {
        let inner = |lexer: &mut Self| lexer.operand(depth + 1);
        if depth == MOST_DEPTH {
            return Err(self.error("an operand is nested too deeply"));
        } else if self.eat("{") {
            return self.list_until("}", inner).map(Operand::List);
        } else if self.eat("(") {
            return self.list_until(")", inner).map(Operand::List);
        } else if self.eat("!") {
            return self.name().map(Operand::Not);
        } else if self.eat("[") {
            let address = inner(self)?;
            return self.expect("]").map(|()| address);
        } else if self.peek().starts_with(|first: char| first == '-' || first.is_ascii_digit()) {
            return self.literal().map(Operand::Literal);
        }
        let name = Operand::Name(self.name()?);
        Ok(if self.eat("|") {
            Operand::List(vec![name, Operand::Name(self.name()?)])
        } else if self.eat("+") || self.peek() == "-" {
            Operand::Offset(Box::new(name), self.integer()? as i64)
        } else {
            name
        })
    }
}

fn parse_operands(text: &str, line: u32) -> Result<Vec<Operand<'_>>> {
    Lexer::new(text, line).list_until("", |lexer| lexer.operand(0))
}

/// The first operand of a list, and the others.
fn split_first(text: &str) -> (&str, &str) {
    let mut lexer = Lexer::new(text, 1);
    let first = lexer.operand_text();
    lexer.next();
    (first, lexer.remaining())
}

impl Instruction<'_> {
    pub fn parse_operands(&self) -> Result<Vec<Operand<'_>>> {
        parse_operands(&self.operands, self.line)
    }

    /// The text of the first operand, and that of the others.
    pub fn split_operands(&self) -> (&str, &str) {
        split_first(&self.operands)
    }

    /// The text of each operand that is in square brackets.
    pub fn addresses(&self) -> impl Iterator<Item = &str> {
        let mut rest = &*self.operands;
        let operands = std::iter::from_fn(move || {
            let operand;
            (operand, rest) = split_first(rest);
            Some(operand).filter(|operand| !operand.is_empty())
        });
        operands.filter(|operand| operand.starts_with('['))
    }
}

impl<'t> Directive<'t> {
    pub fn parse_values(&self) -> Result<Vec<Operand<'t>>> {
        parse_operands(self.values, 1)
    }
}

impl Variable<'_> {
    /// The numbers of its initializer, in order.
    pub fn initial_values(&self) -> Result<Vec<Literal>> {
        let mut lexer = Lexer::new(self.initializer.unwrap_or_default(), 1);
        let mut values = Vec::new();
        while !lexer.peek().is_empty() {
            if !(lexer.eat("{") || lexer.eat("}") || lexer.eat(",")) {
                values.push(lexer.literal()?);
            }
        }
        Ok(values)
    }
}
