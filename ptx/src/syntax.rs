//! The parsed form of a module. Operands and initial values stay text until somebody asks for them.

use std::borrow::Cow;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32);

#[derive(Clone, Debug, PartialEq)]
pub struct Header<'t> {
    pub version: Version,
    /// The architecture, such as `sm_90a`, and any options.
    pub target: Vec<Cow<'t, str>>,
}

#[derive(Clone, Debug)]
pub struct Module<'t> {
    pub header: Header<'t>,
    pub items: Vec<Item<'t>>,
}

#[derive(Clone, Debug)]
pub enum Item<'t> {
    Variable(Variable<'t>),
    Function(Function<'t>),
    Directive(Directive<'t>),
}

/// Such as `.reqntid 128, 1, 1` or `.pragma "nounroll"`.
#[derive(Clone, Debug)]
pub struct Directive<'t> {
    pub name: &'t str,
    pub values: &'t str,
}

#[derive(Clone, Debug)]
pub struct Function<'t> {
    /// Such as `.visible`, or empty.
    pub linkage: &'t str,
    pub is_entry: bool,
    pub name: &'t str,
    pub results: Vec<Variable<'t>>,
    pub parameters: Vec<Variable<'t>>,
    pub directives: Vec<Directive<'t>>,
    /// Without its own braces. A prototype has none.
    pub body: Option<Vec<Statement<'t>>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Space {
    Register,
    Parameter,
    Local,
    Shared,
    /// Also constant memory.
    Global,
}

#[derive(Clone, Debug)]
pub struct Variable<'t> {
    pub linkage: &'t str,
    /// All that stands before the name, such as `.param .u64 .ptr .align 8`. The next three fields are read from it.
    pub attributes: &'t str,
    pub space: Space,
    /// Such as `u64`.
    pub element_type: &'t str,
    pub alignment: Option<u64>,
    pub name: &'t str,
    /// `%r<n>` declares `%r0` to `%r(n-1)`.
    pub numbered: Option<u64>,
    /// An array's, where `None` is a length that is left open.
    pub lengths: Vec<Option<u64>>,
    pub initializer: Option<&'t str>,
}

/// Scopes are not nested lists, so that a statement has one index by which to find it.
#[derive(Clone, Debug)]
pub enum Statement<'t> {
    OpenScope,
    CloseScope,
    Declare(Box<Variable<'t>>),
    Label(&'t str),
    Directive(Directive<'t>),
    Instruction(Instruction<'t>),
    /// The text of a comment that starts with `//!`.
    Note(&'t str),
}

/// `@%p` or `@!%p`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Predicate<'t> {
    pub register: &'t str,
    pub is_negated: bool,
}

#[derive(Clone, Debug)]
pub struct Instruction<'t> {
    pub line: u32,
    pub predicate: Option<Predicate<'t>>,
    /// With its modifiers, such as `ld.global.u32`.
    pub opcode: Cow<'t, str>,
    pub operands: Cow<'t, str>,
}

impl<'t> Module<'t> {
    pub fn variables(&self) -> impl Iterator<Item = &Variable<'t>> {
        self.items.iter().filter_map(|item| if let Item::Variable(variable) = item { Some(variable) } else { None })
    }

    /// Those that have a body.
    pub fn functions(&self) -> impl Iterator<Item = &Function<'t>> {
        self.items.iter().filter_map(|item| match item {
            Item::Function(function) if function.body.is_some() => Some(function),
            _ => None,
        })
    }

    pub fn functions_mut(&mut self) -> impl Iterator<Item = &mut Function<'t>> {
        self.items.iter_mut().filter_map(|item| match item {
            Item::Function(function) if function.body.is_some() => Some(function),
            _ => None,
        })
    }

    pub fn kernels(&self) -> impl Iterator<Item = &Function<'t>> {
        self.functions().filter(|function| function.is_entry)
    }

    pub fn kernel(&self, name: &str) -> Option<&Function<'t>> {
        self.kernels().find(|kernel| kernel.name == name)
    }
}

impl<'t> Function<'t> {
    pub fn statements(&self) -> &[Statement<'t>] {
        self.body.as_deref().unwrap_or_default()
    }

    pub fn instructions(&self) -> impl Iterator<Item = &Instruction<'t>> {
        self.statements().iter().filter_map(Statement::instruction)
    }
}

impl<'t> Statement<'t> {
    pub fn instruction(&self) -> Option<&Instruction<'t>> {
        if let Self::Instruction(instruction) = self { Some(instruction) } else { None }
    }
}

impl Predicate<'_> {
    pub fn negated(self) -> Self {
        Self { is_negated: !self.is_negated, ..self }
    }
}

impl<'t> Instruction<'t> {
    pub fn new(predicate: Option<Predicate<'t>>, opcode: &'t str, operands: impl Into<Cow<'t, str>>) -> Self {
        Self { line: 0, predicate, opcode: opcode.into(), operands: operands.into() }
    }

    /// The opcode without its modifiers.
    pub fn mnemonic(&self) -> &str {
        &self.opcode[..self.opcode.bytes().position(|byte| byte == b'.').unwrap_or(self.opcode.len())]
    }

    /// Whether a part of the opcode is that word. `shared` also finds `shared::cta`.
    pub fn has(&self, word: &str) -> bool {
        let mut parts = self.opcode.as_bytes().split(|&byte| byte == b'.');
        parts.any(|part| matches!(part.strip_prefix(word.as_bytes()), Some([] | [b':', ..])))
    }

    pub fn ends_thread(&self) -> bool {
        matches!(self.mnemonic(), "ret" | "exit" | "trap")
    }
}
