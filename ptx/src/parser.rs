//! Turns text into a [`Module`].

use crate::lexer::Lexer;
use crate::{
    Directive, Function, Header, Instruction, Item, MOST_DEPTH, Module, Predicate, Result, Space, Statement, Variable,
    Version,
};

impl<'t> Header<'t> {
    /// Reads only the start of a module.
    pub fn parse(text: &'t str) -> Result<Self> {
        Lexer::new(text, 1).header()
    }
}

impl<'t> Module<'t> {
    pub fn parse(text: &'t str) -> Result<Self> {
        let mut lexer = Lexer::new(text, 1);
        let mut module = Self { header: lexer.header()?, items: Vec::new() };
        while !lexer.peek().is_empty() {
            lexer.item(&mut module.items)?;
        }
        Ok(module)
    }
}

/// Reads what could stand in a function's body.
pub fn parse_statements(text: &str) -> Result<Vec<Statement<'_>>> {
    Lexer::new(text, 1).statements_until("")
}

/// The space that a declaration starts with. Its other attributes may follow without a blank.
fn space_of(token: &str) -> Option<Space> {
    Some(match token.strip_prefix('.')?.split(['.', ':']).next()? {
        "reg" => Space::Register,
        "param" => Space::Parameter,
        "local" => Space::Local,
        "shared" => Space::Shared,
        "global" | "const" => Space::Global,
        _ => return None,
    })
}

impl<'t> Lexer<'t> {
    fn header(&mut self) -> Result<Header<'t>> {
        self.expect(".version")?;
        let version = self.take("a version", |token| {
            let (major, minor) = token.split_once('.')?;
            Some(Version(major.parse().ok()?, minor.parse().ok()?))
        })?;
        self.expect(".target")?;
        Ok(Header { version, target: self.separated(|lexer| lexer.name().map(Into::into))? })
    }

    fn item(&mut self, items: &mut Vec<Item<'t>>) -> Result<()> {
        let linkage =
            if matches!(self.peek(), ".visible" | ".extern" | ".weak" | ".common") { self.next() } else { "" };
        match self.peek() {
            ".entry" | ".func" => items.push(Item::Function(self.function(linkage)?)),
            ".address_size" => items.push(Item::Directive(self.numbers_directive()?)),
            ".pragma" | ".alias" => items.push(Item::Directive(self.directive()?)),
            ".section" => while self.take("'}'", Some)? != "}" {},
            _ => items.extend(self.declaration(linkage)?.into_iter().map(Item::Variable)),
        }
        Ok(())
    }

    /// One that ends with a semicolon.
    fn directive(&mut self) -> Result<Directive<'t>> {
        Ok(Directive { name: self.next(), values: self.rest_of_statement()? })
    }

    /// One that ends with its numbers, if it has any.
    fn numbers_directive(&mut self) -> Result<Directive<'t>> {
        let name = self.take("a directive", |token| token.starts_with('.').then_some(token))?;
        let has_numbers = self.peek().starts_with(|first: char| first.is_ascii_digit());
        let values = if has_numbers { self.text_of(|lexer| lexer.separated(Self::integer).map(drop))? } else { "" };
        Ok(Directive { name, values })
    }

    fn function(&mut self, linkage: &'t str) -> Result<Function<'t>> {
        let mut function = Function {
            linkage,
            is_entry: self.next() == ".entry",
            results: self.parameters()?,
            name: self.name()?,
            parameters: self.parameters()?,
            directives: Vec::new(),
            body: None,
        };
        while !self.eat(";") {
            if self.eat("{") {
                function.body = Some(self.statements_until("}")?);
                break;
            }
            let directive = if self.peek() == ".pragma" { self.directive() } else { self.numbers_directive() };
            function.directives.push(directive?);
        }
        Ok(function)
    }

    fn parameters(&mut self) -> Result<Vec<Variable<'t>>> {
        if !self.eat("(") {
            return Ok(Vec::new());
        }
        self.list_until(")", |lexer| lexer.attributes("").and_then(|pattern| lexer.variable(&pattern)))
    }

    fn declaration(&mut self, linkage: &'t str) -> Result<Vec<Variable<'t>>> {
        let pattern = self.attributes(linkage)?;
        self.list_until(";", |lexer| lexer.variable(&pattern))
    }

    /// What comes before the names in a declaration, as a nameless variable.
    fn attributes(&mut self, linkage: &'t str) -> Result<Variable<'t>> {
        let space = space_of(self.peek()).ok_or_else(|| self.unexpected("a declaration"))?;
        let mut words = Vec::new();
        let mut alignment = None;
        let attributes = self.text_of(|lexer| {
            while lexer.peek().starts_with('.') {
                words.extend(lexer.next().split('.').skip(1));
                if words.last() == Some(&"align") {
                    // After `.ptr`, the space and the alignment describe what is pointed at.
                    let value = lexer.integer()?;
                    alignment = alignment.or((!words.contains(&"ptr")).then_some(value));
                }
            }
            Ok(())
        })?;
        let own_words = words[1..].iter().take_while(|&&word| word != "ptr");
        let element_type =
            own_words.filter(|&&word| word != "align").last().ok_or_else(|| self.unexpected("a type"))?;
        Ok(Variable {
            linkage,
            attributes,
            space,
            element_type,
            alignment,
            name: "",
            numbered: None,
            lengths: Vec::new(),
            initializer: None,
        })
    }

    fn variable(&mut self, pattern: &Variable<'t>) -> Result<Variable<'t>> {
        let mut variable = Variable { name: self.name()?, ..pattern.clone() };
        if self.eat("<") {
            variable.numbered = Some(self.integer()?);
            self.expect(">")?;
        }
        while self.eat("[") {
            variable.lengths.push(self.list_until("]", Self::integer)?.first().copied());
        }
        if self.eat("=") {
            variable.initializer = Some(self.operand_text());
        }
        Ok(variable)
    }

    fn statements_until(&mut self, end: &str) -> Result<Vec<Statement<'t>>> {
        let mut statements = Vec::new();
        let mut depth = 0;
        loop {
            if let Some(note) = self.note() {
                statements.push(Statement::Note(note));
            } else if depth == 0 && self.eat(end) {
                return Ok(statements);
            } else {
                match self.peek() {
                    "{" if depth == MOST_DEPTH => return Err(self.error("scopes are nested too deeply")),
                    "{" => {
                        depth += 1;
                        self.next();
                        statements.push(Statement::OpenScope);
                    }
                    "}" if depth > 0 => {
                        depth -= 1;
                        self.next();
                        statements.push(Statement::CloseScope);
                    }
                    token if space_of(token).is_some() => {
                        statements.extend(self.declaration("")?.into_iter().map(|it| Statement::Declare(it.into())));
                    }
                    token if token.starts_with('.') => statements.push(Statement::Directive(self.directive()?)),
                    _ => statements.push(self.label_or_instruction()?),
                }
            }
        }
    }

    fn label_or_instruction(&mut self) -> Result<Statement<'t>> {
        let line = self.line();
        let mut predicate = None;
        if self.eat("@") {
            predicate = Some(Predicate { is_negated: self.eat("!"), register: self.name()? });
        }
        let word = self.name()?;
        if predicate.is_none() && self.eat(":") {
            return Ok(Statement::Label(word));
        }
        Ok(Statement::Instruction(Instruction { line, ..Instruction::new(predicate, word, self.rest_of_statement()?) }))
    }
}
