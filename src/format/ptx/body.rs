//! A kernel's statements, and where its branches lead.

use std::ops::Range;

/// The most that a kernel's branches times its statements may be, since each branch is followed through them all.
const MOST_WORK: usize = 1 << 28;

pub struct Statement<'t> {
    /// In the module's text, after its labels and with its semicolon.
    pub span: Range<usize>,
    /// Such as `!%p1`, or empty.
    pub predicate: &'t str,
    pub opcode: &'t str,
    pub mnemonic: &'t str,
    pub operands: &'t str,
    /// Whether it has an address that is no parameter's.
    pub uses_memory: bool,
    pub is_labelled: bool,
    /// For a branch, the statement that it leads to.
    pub target: Option<usize>,
}

pub struct Body<'t> {
    /// In the module's text: the list between the parentheses, and the place after the opening brace.
    pub parameters: Range<usize>,
    pub start: usize,
    /// Without directives. The last is an empty `ret` at the closing brace.
    pub statements: Vec<Statement<'t>>,
}

/// The registers, parameters and variables in a piece of PTX.
pub fn names(text: &str) -> impl Iterator<Item = &str> {
    let is_part = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'%' | b'$' | b'.');
    let mut rest = text;
    let words = std::iter::from_fn(move || {
        let word = &rest[rest.bytes().position(|byte| is_part(&byte))?..];
        let (word, after) = word.split_at(word.bytes().position(|byte| !is_part(&byte)).unwrap_or(word.len()));
        rest = after;
        Some(word)
    });
    words.filter(|word| !matches!(word.as_bytes()[0], b'0'..=b'9' | b'.'))
}

impl<'t> Statement<'t> {
    /// Whether a part of the opcode starts so.
    pub fn has(&self, part: &str) -> bool {
        self.opcode.as_bytes().split(|&byte| byte == b'.').any(|piece| piece.starts_with(part.as_bytes()))
    }

    pub fn ends_thread(&self) -> bool {
        matches!(self.mnemonic, "ret" | "exit" | "trap")
    }

    pub fn can_go_on(&self) -> bool {
        !self.predicate.is_empty() || !(self.ends_thread() || self.target.is_some())
    }

    pub fn is_failed_assertion(&self) -> bool {
        self.mnemonic == "call" && names(self.operands).any(|name| name == "__assertfail")
    }

    fn parse(text: &'t str, span: Range<usize>, is_labelled: bool) -> Self {
        let split = |text: &'t str| {
            text.split_at(text.bytes().position(|it| it.is_ascii_whitespace() || it == b'[').unwrap_or(text.len()))
        };
        let whole = &text[span.start..span.end - 1];
        let (predicate, rest) = whole.strip_prefix('@').map_or(("", whole), split);
        let (opcode, operands) = split(rest.trim_ascii_start());
        let mnemonic = &opcode[..opcode.bytes().position(|byte| byte == b'.').unwrap_or(opcode.len())];
        let uses_memory = operands.as_bytes().contains(&b'[') && !opcode.contains(".param");
        Self {
            span,
            predicate,
            opcode,
            mnemonic,
            operands: operands.trim_ascii(),
            uses_memory,
            is_labelled,
            target: None,
        }
    }
}

impl<'t> Body<'t> {
    /// `None` if the module lacks the kernel, or has what this reader does not know, such as a computed branch.
    pub fn of(text: &'t str, kernel: &str) -> Option<Self> {
        let opening = format!(".entry {kernel}(");
        let first = text.find(&opening)? + opening.len();
        let parameters = first..first + text[first..].find(')')?;
        let start = parameters.end + text[parameters.end..].find('{')? + 1;
        let (mut statements, mut labels, mut depth, mut at) = (Vec::new(), Vec::<(&str, usize)>::new(), 1, start);
        while depth > 0 {
            let rest = text[at..].trim_ascii_start();
            at = text.len() - rest.len();
            let find = |byte| memchr::memchr(byte, rest.as_bytes());
            let is_end = |letter: char| letter.is_ascii_whitespace() || letter == ';';
            let word = if rest.starts_with(['{', '}']) { &rest[..1] } else { rest.split(is_end).next()? };
            at += match word.as_bytes() {
                [brace @ (b'{' | b'}'), ..] => {
                    depth += if *brace == b'{' { 1 } else { -1 };
                    1
                }
                [b'/', b'/', ..] | b".loc" => find(b'\n')?,
                [b'/', ..] => return None,
                [b'.', ..] => find(b';')? + 1,
                [.., b':'] => {
                    labels.push((&word[..word.len() - 1], statements.len()));
                    word.len()
                }
                _ => {
                    let length = find(b';')? + 1;
                    statements.push(Statement::parse(text, at..at + length, false));
                    length
                }
            };
        }
        statements.push(Statement { span: at - 1..at - 1, ..Statement::parse("ret;", 0..4, false) });
        if statements.iter().filter(|it| it.mnemonic == "bra").count() * statements.len() > MOST_WORK {
            return None;
        }
        labels.sort_unstable();
        for index in 0..statements.len() {
            match statements[index].mnemonic {
                "brx" => return None,
                // Inline assembly repeats its labels, each time in a scope of its own.
                "bra" => {
                    let name = statements[index].operands;
                    let after = labels.partition_point(|&label| label < (name, index));
                    let nearest = labels[after.saturating_sub(1)..].iter().take(2).filter(|label| label.0 == name);
                    let target = nearest.map(|&(_, place)| place).min_by_key(|place| place.abs_diff(index))?;
                    (statements[index].target, statements[target].is_labelled) = (Some(target), true);
                }
                _ => {}
            }
        }
        Some(Self { parameters, start, statements })
    }

    /// Each with its place and its target.
    pub fn branches(&self) -> impl Iterator<Item = (usize, usize)> {
        self.statements.iter().enumerate().filter_map(|(index, statement)| Some((index, statement.target?)))
    }
}
