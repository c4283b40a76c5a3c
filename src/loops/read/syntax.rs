//! The part of Python's syntax that Inductor writes.
//!
//! A parser for all of Python would bring tables of Unicode names and a stack of its own into the host's process.

use super::Reading;

/// Of brackets and signs. It bounds the recursion.
const MOST_NESTING: usize = 40;
/// Of calls, attributes and subscripts on one operand.
const MOST_SUFFIXES: usize = 12;

/// Each with its precedence. One that starts like another comes before it.
const OPERATORS: [(&str, u8); 17] = [
    ("*", 7),
    ("+", 6),
    ("-", 6),
    ("//", 7),
    ("/", 7),
    ("%", 7),
    ("&", 4),
    ("^", 3),
    ("|", 2),
    ("<<", 5),
    (">>", 5),
    ("<=", 1),
    (">=", 1),
    ("==", 1),
    ("!=", 1),
    ("<", 1),
    (">", 1),
];

#[derive(Debug, PartialEq)]
pub enum Expression<'s> {
    Name(&'s str),
    Integer(i128),
    Real(f64),
    Text(&'s str),
    /// The `:` of a subscript.
    Colon,
    /// A list or a tuple.
    List(Vec<Self>),
    Dictionary(Vec<(Self, Self)>),
    Attribute(Box<Self>, &'s str),
    Subscript(Box<Self>, Vec<Self>),
    Call(Box<Self>, Vec<Self>),
    /// An argument that is given by its name.
    Keyword(&'s str, Box<Self>),
    Prefix(char, Box<Self>),
    /// `A if B is C else D`, which Inductor writes to ask for a type.
    IfSame(Box<[Self; 4]>),
    /// Operators of one precedence, which apply from left to right.
    Chain(Box<Self>, Vec<(&'static str, Self)>),
}

pub enum Statement<'s> {
    Evaluate(Expression<'s>),
    /// A value is unpacked if there are several names, or a comma after the only one.
    Assign {
        names: Vec<&'s str>,
        unpacks: bool,
        is_constant: bool,
        value: Expression<'s>,
    },
    For {
        name: &'s str,
        range: Expression<'s>,
        body: Vec<Self>,
    },
}

pub struct Parser<'s> {
    rest: &'s str,
    /// How many brackets are open. Inside them, a line's end is only a space.
    brackets: usize,
    nesting: usize,
}

impl<'s> Parser<'s> {
    pub fn new(text: &'s str) -> Self {
        Self { rest: text, brackets: 0, nesting: 0 }
    }

    fn unknown<T>(&self) -> Reading<T> {
        let line = self.rest.lines().next().unwrap_or_default();
        Err(format!("has code of an unknown form at {:?}", &line[..line.floor_char_boundary(40)]))
    }

    fn peek(&mut self) -> Option<u8> {
        let is_space = |letter: &u8| *letter == b' ' || (*letter == b'\n' && self.brackets > 0);
        self.rest = &self.rest[self.rest.bytes().take_while(is_space).count()..];
        self.rest.bytes().next()
    }

    fn takes(&mut self, token: &str) -> bool {
        self.peek();
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Reading<()> {
        if self.takes(token) { Ok(()) } else { self.unknown() }
    }

    fn takes_equals_sign(&mut self) -> bool {
        self.peek() == Some(b'=') && !self.rest.starts_with("==") && self.takes("=")
    }

    fn take(&mut self, bytes: usize) -> &'s str {
        let taken;
        (taken, self.rest) = self.rest.split_at(bytes);
        taken
    }

    fn name(&mut self) -> Reading<&'s str> {
        self.peek();
        match self.rest.bytes().take_while(|letter| letter.is_ascii_alphanumeric() || *letter == b'_').count() {
            0 => self.unknown(),
            length => Ok(self.take(length)),
        }
    }

    /// The indentation of the next line that has code, which is left to be read.
    fn next_line(&mut self) -> Option<usize> {
        loop {
            let code = self.rest.trim_start_matches(' ');
            match code.bytes().next()? {
                b'\n' | b'#' => self.rest = code.split_once('\n').map_or("", |(_, rest)| rest),
                _ => return Some(self.rest.len() - code.len()),
            }
        }
    }

    /// The statements that are indented as the next one is.
    pub fn block(&mut self) -> Reading<Vec<Statement<'s>>> {
        let indentation = self.next_line();
        let mut statements = Vec::new();
        while let Some(next) = self.next_line().filter(|&next| Some(next) >= indentation) {
            if Some(next) > indentation {
                return self.unknown();
            }
            statements.push(self.statement()?);
        }
        Ok(statements)
    }

    fn end_line(&mut self) -> Reading<()> {
        if matches!(self.peek(), None | Some(b'\n' | b'#')) { Ok(()) } else { self.unknown() }
    }

    fn statement(&mut self) -> Reading<Statement<'s>> {
        if self.takes("for ") {
            let name = self.name()?;
            self.expect("in ")?;
            let range = self.expression()?;
            self.expect(":")?;
            self.end_line()?;
            return Ok(Statement::For { name, range, body: self.nested(Self::block)? });
        }
        if self.takes("if ") {
            return Err("has branches, as several kernels in one do".into());
        }
        let statement = match self.expression()? {
            Expression::Name(first) => self.assignment(first)?,
            call => Statement::Evaluate(call),
        };
        self.end_line().map(|()| statement)
    }

    fn assignment(&mut self, first: &'s str) -> Reading<Statement<'s>> {
        let mut names = vec![first];
        let mut unpacks = false;
        while self.takes(",") {
            unpacks = true;
            if self.peek() != Some(b'=') {
                names.push(self.name()?);
            }
        }
        let is_constant = self.takes(": tl.constexpr");
        self.expect("=")?;
        Ok(Statement::Assign { names, unpacks, is_constant, value: self.expression()? })
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Reading<T>) -> Reading<T> {
        if self.nesting == MOST_NESTING {
            return Err("has code that is nested too deeply".into());
        }
        self.nesting += 1;
        parse(self).inspect(|_| self.nesting -= 1)
    }

    pub fn expression(&mut self) -> Reading<Expression<'s>> {
        let then = self.chain(1)?;
        if !self.takes("if ") {
            return Ok(then);
        }
        let one = self.operand()?;
        self.expect("is ")?;
        let other = self.operand()?;
        self.expect("else ")?;
        Ok(Expression::IfSame([then, one, other, self.nested(Self::expression)?].into()))
    }

    fn operator(&mut self) -> Option<(&'static str, u8)> {
        self.peek().filter(|letter| !b",)]\n".contains(letter))?;
        OPERATORS.into_iter().find(|(sign, _)| self.rest.starts_with(sign))
    }

    /// An expression whose operators bind at least that tightly.
    fn chain(&mut self, least: u8) -> Reading<Expression<'s>> {
        let mut left = self.operand()?;
        while let Some((_, precedence)) = self.operator().filter(|&(_, precedence)| precedence >= least) {
            let mut rest = Vec::new();
            while let Some((sign, _)) = self.operator().filter(|&(_, next)| next == precedence) {
                self.take(sign.len());
                rest.push((sign, self.chain(precedence + 1)?));
            }
            // Python reads `a < b < c` as two comparisons.
            if precedence == 1 && rest.len() > 1 {
                return self.unknown();
            }
            left = Expression::Chain(left.into(), rest);
        }
        Ok(left)
    }

    fn operand(&mut self) -> Reading<Expression<'s>> {
        if let Some(sign @ (b'-' | b'~')) = self.peek() {
            self.take(1);
            return Ok(Expression::Prefix(sign.into(), self.nested(Self::operand)?.into()));
        }
        let mut operand = self.atom()?;
        for _ in 0..MOST_SUFFIXES {
            operand = match self.peek() {
                Some(b'.') if self.takes(".") => Expression::Attribute(operand.into(), self.name()?),
                Some(b'(') => Expression::Call(operand.into(), self.items(")", Self::argument)?.0),
                Some(b'[') => Expression::Subscript(operand.into(), self.items("]", Self::argument)?.0),
                _ => return Ok(operand),
            };
        }
        self.unknown()
    }

    fn atom(&mut self) -> Reading<Expression<'s>> {
        match self.peek() {
            Some(b'(') => match self.items(")", Self::expression)? {
                (mut only, false) if only.len() == 1 => Ok(only.remove(0)),
                (items, _) => Ok(Expression::List(items)),
            },
            Some(b'[') => Ok(Expression::List(self.items("]", Self::expression)?.0)),
            Some(b'{') => Ok(Expression::Dictionary(self.items("}", Self::entry)?.0)),
            Some(quote @ (b'"' | b'\'')) => {
                let Some((text, rest)) = self.rest[1..].split_once(char::from(quote)) else { return self.unknown() };
                self.rest = rest;
                Ok(Expression::Text(text))
            }
            Some(b'0'..=b'9') => self.number(),
            _ => self.name().map(Expression::Name),
        }
    }

    fn number(&mut self) -> Reading<Expression<'s>> {
        let bytes = self.rest.as_bytes();
        let belongs = |&at: &usize| match bytes[at] {
            b'+' | b'-' => bytes[at - 1] == b'e',
            letter => letter.is_ascii_digit() || letter == b'.' || letter == b'e',
        };
        let text = self.take((0..bytes.len()).take_while(belongs).count());
        let number = text.parse().map(Expression::Integer).or_else(|_| text.parse().map(Expression::Real));
        number.or_else(|_| self.unknown())
    }

    fn argument(&mut self) -> Reading<Expression<'s>> {
        if self.takes(":") {
            return Ok(Expression::Colon);
        }
        match self.expression()? {
            Expression::Name(name) if self.takes_equals_sign() => {
                Ok(Expression::Keyword(name, self.expression()?.into()))
            }
            value => Ok(value),
        }
    }

    fn entry(&mut self) -> Reading<(Expression<'s>, Expression<'s>)> {
        let key = self.expression()?;
        self.expect(":")?;
        Ok((key, self.expression()?))
    }

    /// From an opening bracket to `closing`. Also says whether there was a comma.
    fn items<T>(&mut self, closing: &str, item: fn(&mut Self) -> Reading<T>) -> Reading<(Vec<T>, bool)> {
        self.take(1);
        self.brackets += 1;
        let mut items = Vec::new();
        let mut has_comma = false;
        while !self.takes(closing) {
            items.push(self.nested(item)?);
            if !self.takes(",") {
                self.expect(closing)?;
                break;
            }
            has_comma = true;
        }
        self.brackets -= 1;
        Ok((items, has_comma))
    }
}

impl<'s> Expression<'s> {
    /// The value under that key of a dictionary.
    pub fn get(&self, key: &str) -> Option<&Self> {
        self.entries().iter().find(|(name, _)| matches!(name, Self::Text(name) if *name == key)).map(|(_, value)| value)
    }

    pub fn entries(&self) -> &[(Self, Self)] {
        if let Self::Dictionary(entries) = self { entries } else { &[] }
    }

    pub fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { &[] }
    }

    /// Its two operands, if it is just one operator on them.
    pub fn as_binary(&self) -> Option<(&Self, &'static str, &Self)> {
        let Self::Chain(left, rest) = self else { return None };
        let [(sign, right)] = &rest[..] else { return None };
        Some((left, sign, right))
    }
}
