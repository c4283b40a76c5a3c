//! Which label a name means, and where control can go from each instruction.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use crate::{Error, Instruction, Result, Statement};

/// A label is seen in its own scope and those inside it. Inline assembly repeats its labels, each time in a new scope.
pub struct Labels<'s> {
    /// For each statement. The function's own scope is 0.
    scope_of: Vec<usize>,
    /// For each scope.
    parents: Vec<Option<usize>>,
    /// The index of each label's statement, by its scope and name.
    places: FxHashMap<(usize, &'s str), usize>,
}

impl<'s> Labels<'s> {
    pub fn of(statements: &[Statement<'s>]) -> Result<Self> {
        let mut labels = Self { scope_of: Vec::new(), parents: vec![None], places: FxHashMap::default() };
        let mut scope = 0;
        let mut line = 0;
        for (index, statement) in statements.iter().enumerate() {
            match statement {
                Statement::OpenScope => {
                    labels.parents.push(Some(scope));
                    scope = labels.parents.len() - 1;
                }
                Statement::CloseScope => scope = labels.parents[scope].unwrap_or(0),
                Statement::Instruction(instruction) => line = instruction.line,
                Statement::Label(name) if labels.places.insert((scope, name), index).is_some() => {
                    return Err(Error { line, message: format!("the label '{name}' is defined twice in one scope") });
                }
                _ => {}
            }
            labels.scope_of.push(scope);
        }
        Ok(labels)
    }

    /// The index of the label that `name` means in the statement `from`.
    pub fn find(&self, from: usize, name: &'s str) -> Option<usize> {
        let mut scopes = std::iter::successors(Some(self.scope_of[from]), |&scope| self.parents[scope]);
        scopes.find_map(|scope| self.places.get(&(scope, name)).copied())
    }
}

static RETURN: Instruction =
    Instruction { line: 0, predicate: None, opcode: Cow::Borrowed("ret"), operands: Cow::Borrowed("") };

pub struct Node<'s, 't> {
    pub instruction: &'s Instruction<'t>,
    /// Its index among the function's statements.
    pub statement: usize,
    /// For a branch, the node that it leads to.
    pub target: Option<usize>,
    pub is_target: bool,
}

impl Node<'_, '_> {
    /// Whether control can come to the next node.
    pub fn falls_through(&self) -> bool {
        self.instruction.predicate.is_some() || !(self.instruction.ends_thread() || self.target.is_some())
    }
}

/// A function's control-flow graph, with a node for each instruction in order. The last is a `ret` for the closing brace.
pub struct ControlFlow<'s, 't> {
    pub nodes: Vec<Node<'s, 't>>,
}

impl<'s, 't> ControlFlow<'s, 't> {
    /// It refuses a computed branch.
    pub fn of(statements: &'s [Statement<'t>]) -> Result<Self> {
        let labels = Labels::of(statements)?;
        let instructions = statements.iter().enumerate().filter_map(|(index, it)| Some((index, it.instruction()?)));
        let new_node = |(statement, instruction)| Node { instruction, statement, target: None, is_target: false };
        let mut nodes = Vec::from_iter(instructions.chain([(statements.len(), &RETURN)]).map(new_node));
        for index in 0..nodes.len() {
            let Node { instruction, statement, .. } = nodes[index];
            let error = |message| Error { line: instruction.line, message };
            match instruction.mnemonic() {
                "brx" => return Err(error("a computed branch cannot be followed".into())),
                "bra" => {
                    let name = crate::names(&instruction.operands).next().unwrap_or_default();
                    let label = labels.find(statement, name).ok_or_else(|| error(format!("unknown label '{name}'")))?;
                    let target = nodes.partition_point(|node| node.statement < label);
                    nodes[index].target = Some(target);
                    nodes[target].is_target = true;
                }
                _ => {}
            }
        }
        Ok(Self { nodes })
    }

    pub fn successors(&self, index: usize) -> impl Iterator<Item = usize> + use<> {
        let node = &self.nodes[index];
        node.target.into_iter().chain(node.falls_through().then_some(index + 1))
    }

    /// Each branch, with its target.
    pub fn branches(&self) -> impl Iterator<Item = (usize, usize)> {
        self.nodes.iter().enumerate().filter_map(|(index, node)| Some((index, node.target?)))
    }
}
