//! Calls of CUDA's mathematical functions. `math.cu` has them, and an emitted module takes those that it needs.

use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

use itertools::Itertools;
use ptx::{Item, Module};

use super::code::{Code, Register, list};

const UNARY: [&str; 24] = [
    "acos", "acosh", "asin", "asinh", "atan", "atanh", "cos", "cosh", "erf", "erfc", "erfinv", "exp", "exp2", "expm1",
    "lgamma", "log", "log10", "log1p", "log2", "rsqrt", "sin", "sinh", "tan", "tanh",
];
const BINARY: [&str; 6] = ["atan2", "copysign", "fmod", "hypot", "nextafter", "pow"];

static LIBRARY: LazyLock<Module> =
    LazyLock::new(|| Module::parse(include_str!("../../kernel/generated/math.ptx")).expect("our own PTX parses"));

/// The assembler leaves a call as it is, which costs more than these functions do.
static INLINED: LazyLock<HashMap<&str, String>> =
    LazyLock::new(|| LIBRARY.functions().filter_map(|function| Some((function.name, as_scope(function)?))).collect());

/// A short function's body, on registers such as `%operand0` and `%result`.
fn as_scope(function: &ptx::Function) -> Option<String> {
    const MOST_INSTRUCTIONS: usize = 40;
    let mut text = String::new();
    for statement in function.body.as_ref().filter(|_| function.instructions().count() <= MOST_INSTRUCTIONS)? {
        let Some(instruction) = statement.instruction() else {
            text += &format!("{statement}\n").replace('%', "%own_");
            continue;
        };
        let (kind, operands) = (instruction.opcode.rsplit('.').next()?, instruction.operands.replace('%', "%own_"));
        let moved = operands.split_once(',').filter(|_| instruction.has("param"));
        text += &match (instruction.mnemonic(), moved) {
            ("ld", Some((to, from))) => {
                format!("mov.{kind} {to}, %operand{};\n", from.rsplit('_').next()?.strip_suffix(']')?)
            }
            ("st", Some((_, from))) => format!("mov.{kind} %result, {from};\n"),
            ("ret", _) if std::ptr::eq(instruction, function.instructions().last()?) => continue,
            ("ret" | "call" | "ld" | "st", _) => return None,
            _ => format!("{statement}\n").replace('%', "%own_"),
        };
    }
    Some(format!("{{\n{text}}}\n"))
}

/// The name, if there is such a function of that many operands.
pub fn function(name: &str, operands: usize) -> Option<&'static str> {
    let known = [&UNARY[..], &BINARY].get(operands.checked_sub(1)?).copied()?;
    known.iter().copied().find(|known| *known == name)
}

/// The functions that a kernel has called so far.
#[derive(Default)]
pub struct Calls(BTreeSet<String>);

fn write_call(code: &mut Code, function: &str, operands: &[Register]) -> Register {
    let class = operands[0].class;
    let kind = class.name();
    code.append("{\n");
    for (place, operand) in operands.iter().enumerate() {
        code.line(format_args!(".param .{kind} operand{place}"));
        code.line(format_args!("st.param.{kind} [operand{place}], {operand}"));
    }
    let names = (0..operands.len()).map(|place| format!("operand{place}")).join(", ");
    code.line(format_args!(".param .{kind} result"));
    code.line(format_args!("call (result), {function}, ({names})"));
    let result = code.define(class, format_args!("ld.param.{kind}"), "[result]");
    code.append("}\n");
    result
}

impl Calls {
    pub fn call(&mut self, code: &mut Code, name: &str, operands: &[Register]) -> Register {
        let function = format!("devbound_{name}_f{}", operands[0].class.bits());
        let key = format!("{function} {}", list(operands));
        let Some(scope) = INLINED.get(&*function) else {
            let result = code.once(key, |code| write_call(code, &function, operands));
            self.0.insert(function);
            return result;
        };
        code.once(key, |code| {
            let result = code.fresh(operands[0].class);
            let with_operand = |text: String, (place, operand): (usize, &Register)| {
                text.replace(&format!("%operand{place}"), &operand.to_string())
            };
            code.append(&operands.iter().enumerate().fold(scope.replace("%result", &result.to_string()), with_operand));
            result
        })
    }

    /// A module with those functions, and all that they use in turn.
    pub fn module(&self) -> Module<'static> {
        let mut needed = BTreeSet::from_iter(self.0.iter().map(String::as_str));
        let mut pending = Vec::from_iter(needed.iter().copied());
        while let Some(name) = pending.pop() {
            let instructions = LIBRARY.functions().filter(|it| it.name == name).flat_map(|it| it.instructions());
            pending.extend(instructions.flat_map(|it| ptx::names(&it.operands)).filter(|name| needed.insert(name)));
        }
        // What is visible from outside would be compiled once more by itself.
        let private = |item: &Item<'static>| match item {
            Item::Function(it) if needed.contains(it.name) => {
                Some(Item::Function(ptx::Function { linkage: "", ..it.clone() }))
            }
            Item::Variable(it) if needed.contains(it.name) => {
                Some(Item::Variable(ptx::Variable { linkage: "", ..it.clone() }))
            }
            _ => None,
        };
        Module { header: LIBRARY.header.clone(), items: LIBRARY.items.iter().filter_map(private).collect() }
    }
}

#[test]
fn the_functions_of_common_activations_are_inlined() {
    for name in ["exp", "erf", "tanh", "one_plus_erf"] {
        assert!(INLINED.contains_key(&*format!("devbound_{name}_f32")), "{name}");
    }
}

#[test]
fn each_listed_function_is_in_the_library_for_both_widths() {
    for (name, bits) in UNARY.iter().chain(&BINARY).cartesian_product([32, 64]) {
        let name = format!("devbound_{name}_f{bits}");
        assert!(LIBRARY.functions().any(|it| it.name == name && it.body.is_some()), "{name}");
    }
}
