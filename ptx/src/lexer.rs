//! Splits PTX into words, strings and punctuation.

use memchr::{memchr, memchr_iter, memchr2, memmem};

use crate::{Error, Result};

/// A comment that starts so is kept where a statement may stand.
pub(crate) const NOTE: &str = "//!";

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'%' | b'.')
}

/// `::` continues a word, as in `ld.global.L1::evict_last`. A single colon ends a label.
fn word_length(bytes: &[u8]) -> usize {
    let mut length = 0;
    loop {
        match bytes[length..] {
            [byte, ..] if is_word_byte(byte) => length += 1,
            [b':', b':', ..] => length += 2,
            _ => return length,
        }
    }
}

fn line_length(bytes: &[u8]) -> usize {
    memchr(b'\n', bytes).unwrap_or(bytes.len())
}

fn is_name(token: &str) -> bool {
    token.starts_with(|first: char| first.is_ascii_alphabetic() || matches!(first, '_' | '$' | '%'))
}

/// The registers, parameters, variables and labels in a piece of PTX.
pub fn names(text: &str) -> impl Iterator<Item = &str> {
    let mut lexer = Lexer::new(text, 1);
    std::iter::from_fn(move || Some(lexer.next()).filter(|token| !token.is_empty())).filter(|token| is_name(token))
}

pub(crate) struct Lexer<'t> {
    text: &'t str,
    at: usize,
    /// The line of the byte at `counted`.
    line: u32,
    counted: usize,
}

impl<'t> Lexer<'t> {
    pub fn new(text: &'t str, first_line: u32) -> Self {
        Self { text, at: 0, line: first_line, counted: 0 }
    }

    fn rest(&self) -> &'t [u8] {
        &self.text.as_bytes()[self.at..]
    }

    pub fn remaining(&self) -> &'t str {
        &self.text[self.at..]
    }

    /// Skips blanks, comments and the directives of debugging that end with their line.
    fn skip(&mut self, stops_at_note: bool) {
        loop {
            let rest = self.rest();
            self.at += match rest {
                [byte, ..] if byte.is_ascii_whitespace() => 1,
                [b'/', b'/', b'!', ..] if stops_at_note => return,
                [b'/', b'/', ..] => line_length(rest),
                [b'/', b'*', comment @ ..] => memmem::find(comment, b"*/").map_or(rest.len(), |end| end + 4),
                [b'.', b'l' | b'f', ..] if matches!(&rest[..word_length(rest)], b".loc" | b".file") => {
                    line_length(rest)
                }
                _ => return,
            };
        }
    }

    /// The text of a note, if one comes before the next token.
    pub fn note(&mut self) -> Option<&'t str> {
        self.skip(true);
        let line =
            &self.text[self.at..][..self.rest().starts_with(NOTE.as_bytes()).then(|| line_length(self.rest()))?];
        self.at += line.len();
        Some(line[NOTE.len()..].trim())
    }

    /// The next token, which is empty at the end of the text.
    pub fn peek(&mut self) -> &'t str {
        self.skip(false);
        let length = match self.rest() {
            [] => 0,
            [b'"', string @ ..] => memchr(b'"', string).map_or(1, |end| end + 2),
            rest => word_length(rest).max(1),
        };
        &self.text[self.at..self.text.ceil_char_boundary(self.at + length)]
    }

    pub fn next(&mut self) -> &'t str {
        let token = self.peek();
        self.at += token.len();
        token
    }

    pub fn eat(&mut self, token: &str) -> bool {
        let is_there = self.peek() == token;
        self.at += if is_there { token.len() } else { 0 };
        is_there
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.unexpected(&format!("'{token}'"))) }
    }

    /// Takes the next token if `read` makes sense of it.
    pub fn take<T>(&mut self, wanted: &str, read: impl FnOnce(&'t str) -> Option<T>) -> Result<T> {
        let token = self.peek();
        let value = Some(token).filter(|it| !it.is_empty()).and_then(read).ok_or_else(|| self.unexpected(wanted))?;
        self.at += token.len();
        Ok(value)
    }

    pub fn name(&mut self) -> Result<&'t str> {
        self.take("a name", |token| is_name(token).then_some(token))
    }

    /// Items with commas between them.
    pub fn separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn list_until<T>(&mut self, end: &str, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let items = if self.peek() == end { Vec::new() } else { self.separated(item)? };
        self.expect(end).map(|()| items)
    }

    /// The text of the tokens that `read` takes.
    pub fn text_of(&mut self, read: impl FnOnce(&mut Self) -> Result<()>) -> Result<&'t str> {
        self.skip(false);
        let start = self.at;
        read(self)?;
        let text = &self.text[start..self.at];
        // A comment at its end must keep the end of its line.
        Ok(if text.contains("//") { text } else { text.trim_ascii_end() })
    }

    /// The text up to the next semicolon, which is taken too.
    pub fn rest_of_statement(&mut self) -> Result<&'t str> {
        let text = self.text_of(|lexer| {
            // Most statements have no comment or string, and need not be split.
            match memchr2(b';', b'/', lexer.rest()).map(|end| lexer.rest().split_at(end)) {
                Some((text, [b';', ..])) if !text.contains(&b'"') => lexer.at += text.len(),
                _ => {
                    while !matches!(lexer.peek(), ";" | "") {
                        lexer.next();
                    }
                }
            }
            Ok(())
        })?;
        self.expect(";").map(|()| text)
    }

    pub fn line(&mut self) -> u32 {
        self.line += memchr_iter(b'\n', &self.text.as_bytes()[self.counted..self.at]).count() as u32;
        self.counted = self.at;
        self.line
    }

    pub fn error(&mut self, message: impl Into<String>) -> Error {
        Error { line: self.line(), message: message.into() }
    }

    pub fn unexpected(&mut self, wanted: &str) -> Error {
        let token = self.peek();
        let shown = &token[..token.floor_char_boundary(80)];
        self.error(format!("syntax error near '{shown}': expected {wanted}"))
    }
}
