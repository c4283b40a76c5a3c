//! Resolves names and flattens each kernel, with its calls inlined, into a list of steps.
//!
//! Every operand becomes a register: literals, addresses of variables and special registers are preset ones.

use std::collections::HashMap;
use std::ops::Range;

use ptx::{Function, Instruction, Labels, Literal, Module, Operand, Space, Statement, Variable, Version};

use super::machine::{LOCAL_WINDOW, Mask, Memory, Outcome, PARAMETER_WINDOW, Register, Warp};
use super::ops;
use super::types::Type;

const MAX_CALL_DEPTH: usize = 32;
const MAX_VARIABLE_BYTES: usize = 1 << 30;

pub type Lowered<T = ()> = Result<T, String>;
pub type Effect = Box<dyn Fn(&mut Warp, &mut Memory, Mask) -> Outcome + Send + Sync>;
/// An index into [`Kernel::labels`].
pub type Label = usize;

pub struct Program {
    pub version: Version,
    pub target: String,
    /// The initial contents of the module's global and constant variables.
    pub globals: Vec<u8>,
    pub kernels: Vec<Kernel>,
}

#[derive(Default)]
pub struct Kernel {
    pub name: String,
    /// Where each parameter lies in the argument buffer.
    pub parameters: Vec<Range<usize>>,
    pub required_block: Option<[u32; 3]>,
    pub max_threads: Option<u32>,
    /// How many neighbouring blocks make a cluster.
    pub cluster_blocks: usize,
    pub shared_bytes: usize,
    pub local_bytes: usize,
    pub(super) registers: usize,
    pub(super) presets: HashMap<Preset, Register>,
    pub(super) labels: Vec<usize>,
    pub(super) steps: Vec<Step>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Preset {
    Value(u64),
    /// The address of the module's variable at this offset.
    Global(usize),
    DynamicShared,
    Thread(usize),
    BlockSize(usize),
    Block(usize),
    GridSize(usize),
    Lane,
    Warp,
    /// The lanes below, at and above this one, as chosen.
    LaneMask([bool; 3]),
}

pub struct Step {
    pub line: u32,
    pub guard: Option<Register>,
    pub action: Action,
}

pub enum Action {
    Run(Effect),
    /// Runs once the lanes named by the register have all arrived.
    Together(Register, Effect),
    Jump(Label),
    /// Waits for the block. A tally counts the threads whose predicate (first) holds into a register (second).
    Barrier(Option<(Register, Register)>),
    ClusterBarrier,
    Exit,
}

#[derive(Clone)]
enum Symbol {
    Register(Register),
    Preset(Preset),
}

#[derive(Default)]
struct Scope<'a> {
    symbols: HashMap<&'a str, Symbol>,
    /// Families such as `%r<9>`, whose members get a register on first use.
    numbered: HashMap<&'a str, u64>,
}

/// A function whose statements are being lowered.
struct Body<'a> {
    statements: &'a [Statement<'a>],
    labels: Labels<'a>,
    /// Each statement has a [`Label`], counting from this one.
    first_label: Label,
    current: usize,
}

fn type_of(variable: &Variable) -> Lowered<Type> {
    Type::parse(variable.element_type).ok_or_else(|| format!("unknown type '.{}'", variable.element_type))
}

/// Zero for an array of unknown length, which is how dynamic shared memory is declared.
fn bytes_of(variable: &Variable) -> Lowered<usize> {
    let elements = variable.lengths.iter().fold(1usize, |all, length| all.saturating_mul(length.unwrap_or(0) as usize));
    let bytes = elements.max(initial_values(variable)?.len()).saturating_mul(type_of(variable)?.bytes());
    if bytes > MAX_VARIABLE_BYTES { Err(format!("'{}' is too large", variable.name)) } else { Ok(bytes) }
}

fn initial_values(variable: &Variable) -> Lowered<Vec<Literal>> {
    variable.initial_values().map_err(|error| format!("in the value of '{}': {}", variable.name, error.message))
}

fn place(used: &mut usize, variable: &Variable) -> Lowered<usize> {
    let alignment = (variable.alignment.unwrap_or(1).clamp(1, 4096) as usize).max(type_of(variable)?.bytes());
    let offset = used.next_multiple_of(alignment);
    *used = offset + bytes_of(variable)?;
    Ok(offset)
}

pub fn program(module: &Module) -> Lowered<Program> {
    let mut globals = Vec::new();
    let mut offsets = HashMap::new();
    for variable in module.variables().filter(|variable| variable.space == Space::Global) {
        let ty = type_of(variable)?;
        let mut end = globals.len();
        let offset = place(&mut end, variable)?;
        globals.resize(offset, 0);
        for literal in initial_values(variable)? {
            globals.extend(&ty.encode(literal).to_le_bytes()[..ty.bytes()]);
        }
        globals.resize(end, 0);
        offsets.insert(variable.name, Symbol::Preset(Preset::Global(offset)));
    }
    let kernels = module.kernels().map(|entry| Lowering::kernel(module, offsets.clone(), entry));
    let target = module.header.target[0].to_string();
    Ok(Program { version: module.header.version, target, globals, kernels: kernels.collect::<Lowered<_>>()? })
}

/// The sizes that a directive such as `.reqntid` gives.
fn extent(values: &[Operand]) -> [u32; 3] {
    [0, 1, 2].map(
        |axis| if let Some(Operand::Literal(Literal::Integer(size))) = values.get(axis) { *size as u32 } else { 1 },
    )
}

fn special_register(name: &str) -> Option<Preset> {
    let (name, axis) = name.split_once('.').unwrap_or((name, ""));
    Some(match (name, ["x", "y", "z"].iter().position(|known| *known == axis)) {
        ("%tid", Some(axis)) => Preset::Thread(axis),
        ("%ntid", Some(axis)) => Preset::BlockSize(axis),
        ("%ctaid", Some(axis)) => Preset::Block(axis),
        ("%nctaid", Some(axis)) => Preset::GridSize(axis),
        ("%laneid", _) => Preset::Lane,
        ("%warpid", _) => Preset::Warp,
        ("%lanemask_lt", _) => Preset::LaneMask([true, false, false]),
        ("%lanemask_le", _) => Preset::LaneMask([true, true, false]),
        ("%lanemask_eq", _) => Preset::LaneMask([false, true, false]),
        ("%lanemask_ge", _) => Preset::LaneMask([false, true, true]),
        ("%lanemask_gt", _) => Preset::LaneMask([false, false, true]),
        ("WARP_SZ", _) => Preset::Value(32),
        _ => return None,
    })
}

pub struct Lowering<'a> {
    module: &'a Module<'a>,
    kernel: Kernel,
    scopes: Vec<Scope<'a>>,
    /// The kernel, and each call being inlined.
    bodies: Vec<Body<'a>>,
    /// Where `ret` goes in each call being inlined.
    returns: Vec<Label>,
    line: u32,
    pub guard: Option<Register>,
}

impl<'a> Lowering<'a> {
    fn kernel(module: &'a Module<'a>, globals: HashMap<&'a str, Symbol>, entry: &'a Function<'a>) -> Lowered<Kernel> {
        let mut kernel = Kernel { name: entry.name.into(), cluster_blocks: 1, ..Kernel::default() };
        for directive in &entry.directives {
            let sizes = || directive.parse_values().map(|values| extent(&values)).map_err(|error| error.message);
            match directive.name {
                ".reqntid" => kernel.required_block = Some(sizes()?),
                ".maxntid" => kernel.max_threads = Some(sizes()?.into_iter().fold(1, u32::saturating_mul)),
                ".reqnctapercluster" if let [blocks, 1, 1] = sizes()? => kernel.cluster_blocks = blocks as usize,
                ".minnctapersm" | ".maxnreg" | ".pragma" | ".noreturn" => {}
                other => return Err(format!("unknown directive '{other}'")),
            }
        }
        let mut scope = Scope { symbols: globals, ..Scope::default() };
        let mut used = 0;
        for parameter in &entry.parameters {
            let offset = place(&mut used, parameter)?;
            kernel.parameters.push(offset..used);
            scope.symbols.insert(parameter.name, Symbol::Preset(Preset::Value(PARAMETER_WINDOW + offset as u64)));
        }
        let mut lowering =
            Self { module, kernel, scopes: vec![scope], bodies: Vec::new(), returns: Vec::new(), line: 0, guard: None };
        let lowered = lowering.body(entry, Scope::default());
        lowered.map_err(|message| ptx::Error { line: lowering.line, message }.to_string())?;
        lowering.emit(Action::Exit);
        lowering.kernel.local_bytes = lowering.kernel.local_bytes.next_multiple_of(16);
        Ok(lowering.kernel)
    }

    fn body(&mut self, function: &'a Function<'a>, scope: Scope<'a>) -> Lowered {
        let statements = function.statements();
        let labels = Labels::of(statements).map_err(|error| error.message)?;
        let first_label = self.kernel.labels.len();
        self.kernel.labels.resize(first_label + statements.len(), 0);
        let depth = self.bodies.len();
        self.bodies.push(Body { statements, labels, first_label, current: 0 });
        self.scopes.push(scope);
        for (index, statement) in statements.iter().enumerate() {
            self.bodies[depth].current = index;
            self.kernel.labels[first_label + index] = self.kernel.steps.len();
            match statement {
                Statement::OpenScope => self.scopes.push(Scope::default()),
                Statement::CloseScope => _ = self.scopes.pop(),
                Statement::Declare(variable) => self.declare(variable, self.scopes.len() - 1)?,
                Statement::Instruction(instruction) => self.instruction(instruction)?,
                Statement::Directive(directive) if !matches!(directive.name, ".pragma" | ".branchtargets") => {
                    return Err(format!("unknown directive '{}'", directive.name));
                }
                Statement::Directive(_) | Statement::Label(_) | Statement::Note(_) => {}
            }
        }
        self.scopes.pop();
        self.bodies.pop();
        Ok(())
    }

    fn instruction(&mut self, instruction: &'a Instruction<'a>) -> Lowered {
        self.line = instruction.line;
        if let Some(ptx::Predicate { register, is_negated }) = instruction.predicate {
            let predicate = if is_negated { Operand::Not(register) } else { Operand::Name(register) };
            self.guard = Some(self.source(&predicate, Type::PREDICATE)?);
        }
        ops::lower(self, instruction)?;
        self.guard = None;
        Ok(())
    }

    fn declare(&mut self, variable: &Variable<'a>, depth: usize) -> Lowered {
        let address = |base: u64, used| place(used, variable).map(|at| Symbol::Preset(Preset::Value(base + at as u64)));
        let bytes = bytes_of(variable)?;
        let symbol = match (variable.space, variable.numbered) {
            (_, Some(count)) => {
                self.scopes[depth].numbered.insert(variable.name, count);
                return Ok(());
            }
            (Space::Register, _) => Symbol::Register(self.temporary()),
            (Space::Shared, _) if bytes == 0 => Symbol::Preset(Preset::DynamicShared),
            (Space::Shared, _) => address(0, &mut self.kernel.shared_bytes)?,
            // A call's parameters are passed in local memory.
            _ => address(LOCAL_WINDOW, &mut self.kernel.local_bytes)?,
        };
        self.scopes[depth].symbols.insert(variable.name, symbol);
        Ok(())
    }

    fn symbol(&mut self, name: &'a str) -> Lowered<Symbol> {
        let family = name.trim_end_matches(|last: char| last.is_ascii_digit());
        let number = name[family.len()..].parse::<u64>();
        for depth in (0..self.scopes.len()).rev() {
            let scope = &self.scopes[depth];
            if let Some(symbol) = scope.symbols.get(name) {
                return Ok(symbol.clone());
            }
            if scope.numbered.get(family).is_some_and(|count| number.as_ref().is_ok_and(|number| number < count)) {
                let symbol = Symbol::Register(self.temporary());
                self.scopes[depth].symbols.insert(name, symbol.clone());
                return Ok(symbol);
            }
        }
        // A module's shared variables take room only in the kernels that use them.
        if let Some(variable) =
            self.module.variables().find(|variable| variable.name == name && variable.numbered.is_none())
        {
            self.declare(variable, 0)?;
            return self.symbol(name);
        }
        special_register(name).map(Symbol::Preset).ok_or_else(|| format!("unknown symbol '{name}'"))
    }

    fn named(&mut self, operand: &Operand<'a>) -> Lowered<Symbol> {
        match operand {
            Operand::Name(name) => self.symbol(name),
            _ => Err("expected a name".into()),
        }
    }

    fn new_label(&mut self) -> Label {
        self.kernel.labels.push(0);
        self.kernel.labels.len() - 1
    }

    /// The function being lowered, and the index of a label's statement there.
    fn find_label(&self, operand: &Operand<'a>) -> Lowered<(&Body<'a>, usize)> {
        let body = self.bodies.last().expect("an instruction is in a body");
        let Operand::Name(name) = operand else { return Err("expected a label".into()) };
        Ok((body, body.labels.find(body.current, name).ok_or_else(|| format!("unknown label '{name}'"))?))
    }

    pub fn label(&self, operand: &Operand<'a>) -> Lowered<Label> {
        self.find_label(operand).map(|(body, index)| body.first_label + index)
    }

    /// The table of an indexed branch.
    pub fn targets(&self, operand: &Operand<'a>) -> Lowered<Vec<Label>> {
        let (body, index) = self.find_label(operand)?;
        let Some(Statement::Directive(table)) = body.statements.get(index + 1) else {
            return Err("expected branch targets".into());
        };
        table.parse_values().map_err(|error| error.message)?.iter().map(|target| self.label(target)).collect()
    }

    pub fn temporary(&mut self) -> Register {
        self.kernel.registers += 1;
        self.kernel.registers - 1
    }

    pub fn preset(&mut self, preset: Preset) -> Register {
        if let Some(&register) = self.kernel.presets.get(&preset) {
            return register;
        }
        let register = self.temporary();
        self.kernel.presets.insert(preset, register);
        register
    }

    pub fn source(&mut self, operand: &Operand<'a>, ty: Type) -> Lowered<Register> {
        match operand {
            Operand::Literal(literal) => Ok(self.preset(Preset::Value(ty.encode(*literal)))),
            Operand::Not(name) => {
                let predicate = self.source(&Operand::Name(name), ty)?;
                Ok(self.derive([predicate], |[value]| !value))
            }
            &Operand::Offset(ref base, offset) => {
                let base = self.source(base, ty)?;
                Ok(self.derive([base], move |[base]| base.wrapping_add_signed(offset)))
            }
            _ => match self.named(operand)? {
                Symbol::Register(register) => Ok(register),
                Symbol::Preset(preset) => Ok(self.preset(preset)),
            },
        }
    }

    pub fn destination(&mut self, operand: &Operand<'a>) -> Lowered<Register> {
        if matches!(operand, Operand::Name("_")) {
            return Ok(self.temporary());
        }
        let Symbol::Register(register) = self.named(operand)? else { return Err("expected a register".into()) };
        Ok(register)
    }

    /// The register that holds the carry flag of extended-precision arithmetic.
    pub fn carry(&mut self) -> Lowered<Register> {
        const NAME: &str = "carry flag";
        let register = self.temporary();
        self.scopes[0].symbols.entry(NAME).or_insert(Symbol::Register(register));
        self.destination(&Operand::Name(NAME))
    }

    pub fn emit(&mut self, action: Action) {
        self.kernel.steps.push(Step { line: self.line, guard: self.guard, action });
    }

    pub fn run(&mut self, effect: impl Fn(&mut Warp, &mut Memory, Mask) -> Outcome + Send + Sync + 'static) {
        self.emit(Action::Run(Box::new(effect)));
    }

    /// Emits a step that computes `to` from `from`, lane by lane.
    pub fn map<const N: usize>(&mut self, to: Register, from: [Register; N], function: impl ops::Lanewise<N>) {
        self.run(move |warp, _, mask| {
            warp.map(to, from, mask, &function);
            Ok(())
        });
    }

    /// Like [`Self::map`], into a new register.
    pub fn derive<const N: usize>(&mut self, from: [Register; N], function: impl ops::Lanewise<N>) -> Register {
        let to = self.temporary();
        self.map(to, from, function);
        to
    }

    pub fn emit_return(&mut self) {
        self.emit(self.returns.last().map_or(Action::Exit, |&label| Action::Jump(label)));
    }

    /// Emits the body of a function, with its results and parameters standing for the caller's variables.
    pub fn inline(&mut self, name: &str, results: &[Operand<'a>], arguments: &[Operand<'a>]) -> Lowered {
        let function = self.module.functions().find(|function| function.name == name && !function.is_entry);
        let function = function.ok_or_else(|| format!("unresolved function '{name}'"))?;
        if self.returns.len() == MAX_CALL_DEPTH {
            return Err(format!("'{name}' is recursive, which the simulator does not support"));
        }
        if (results.len(), arguments.len()) != (function.results.len(), function.parameters.len()) {
            return Err(format!("the call does not match the declaration of '{name}'"));
        }
        let end = self.new_label();
        if let Some(guard) = self.guard.take() {
            self.guard = Some(self.derive([guard], |[taken]| !taken));
            self.emit(Action::Jump(end));
            self.guard = None;
        }
        let mut scope = Scope::default();
        for (formal, actual) in function.results.iter().zip(results) {
            scope.symbols.insert(formal.name, self.named(actual)?);
        }
        for (formal, actual) in function.parameters.iter().zip(arguments) {
            let value = self.source(actual, type_of(formal)?)?;
            scope.symbols.insert(formal.name, Symbol::Register(self.derive([value], |[value]| value)));
        }
        let callers = self.scopes.split_off(1);
        self.returns.push(end);
        self.body(function, scope)?;
        self.returns.pop();
        self.scopes.extend(callers);
        self.kernel.labels[end] = self.kernel.steps.len();
        Ok(())
    }
}
