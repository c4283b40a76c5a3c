//! Where a kernel follows its data: where values from memory decide which memory it touches, or how long it runs.
//!
//! A kernel that never does is safe on any data. Values are traced regardless of control flow, so the answer can err only
//! towards "follows".

use std::ops::RangeInclusive;

use ptx::{ControlFlow, Function, Instruction, Module, names};

use super::flow::Flow;

const DATA: u8 = 1;
const ARGUMENT: u8 = 2;
/// Stands for all shared and local memory.
const ON_CHIP: &str = ".on_chip";

/// The most that a kernel's branches times its instructions may be, since each branch is followed through them all.
const MOST_WORK: usize = 1 << 28;

/// Whether the kernel is safe to run on any data. False too if its text cannot be read.
pub fn is_safe_on_any_data(text: &str, kernel: &str) -> bool {
    let module = Module::parse(text).ok();
    let following = module.as_ref().and_then(|module| Following::of(module.kernel(kernel)?));
    following.is_some_and(|following| !following.follows.contains(&true))
}

pub(super) struct Following<'s, 't> {
    pub graph: ControlFlow<'s, 't>,
    /// For each node, whether it follows the data.
    pub follows: Vec<bool>,
    /// Whether a block may wait for another one.
    pub waits_for_blocks: bool,
}

pub(super) fn is_failed_assertion(instruction: &Instruction) -> bool {
    instruction.mnemonic() == "call" && names(&instruction.operands).any(|name| name == "__assertfail")
}

fn predicate<'s>(instruction: &'s Instruction) -> Option<&'s str> {
    instruction.predicate.map(|predicate| predicate.register)
}

/// Whether it has an address that is no parameter's.
fn uses_memory(instruction: &Instruction) -> bool {
    instruction.operands.contains('[') && !instruction.has("param")
}

/// The compiler's own arrays, which are in local memory, are indexed within their bounds.
fn is_access(instruction: &Instruction) -> bool {
    uses_memory(instruction) && !instruction.has("local")
}

fn is_global(instruction: &Instruction) -> bool {
    is_access(instruction) && (instruction.has("global") || !instruction.has("shared"))
}

/// Which names can hold data, and which an argument.
struct Origins<'s>(Flow<&'s str, u8>);

impl<'s> Origins<'s> {
    fn of(kernel: &'s Function) -> Self {
        let mut origins = Self(Flow::default());
        for parameter in &kernel.parameters {
            origins.0.mark(parameter.name, ARGUMENT);
        }
        for instruction in kernel.instructions() {
            origins.add(instruction);
        }
        origins.0.spread();
        origins
    }

    /// A first operand that is no address is taken to be written.
    fn add(&mut self, instruction: &'s Instruction) {
        let mnemonic = instruction.mnemonic();
        let (mut written, mut read) = instruction.split_operands();
        let mut loads = matches!(mnemonic, "wgmma" | "tcgen05");
        let (mut reads_chip, mut writes_chip) = (false, false);
        if uses_memory(instruction) {
            let stores = written.starts_with('[');
            // An address with no space may be of either kind.
            let may_be_on_chip = !instruction.has("global") || instruction.has("shared");
            reads_chip = may_be_on_chip && !stores;
            writes_chip = may_be_on_chip && (stores || mnemonic == "atom");
            loads |= is_global(instruction) && mnemonic != "st";
            if stores {
                written = "";
            } else if mnemonic == "ld" || !may_be_on_chip {
                read = "";
            }
        }
        let sources = names(read).chain(predicate(instruction)).chain(reads_chip.then_some(ON_CHIP));
        self.0.connect(sources, if loads { DATA } else { 0 }, names(written).chain(writes_chip.then_some(ON_CHIP)));
    }

    fn reaches(&self, mark: u8, names: impl IntoIterator<Item = &'s str>) -> bool {
        names.into_iter().any(|name| self.0.marks_of(name) & mark != 0)
    }
}

/// The nodes that a branch decides about, with those of the branches among them.
fn governed(graph: &ControlFlow, branch: usize, target: usize) -> RangeInclusive<usize> {
    let (mut first, mut last) = ((branch + 1).min(target), branch.max(target - usize::from(target > branch)));
    let mut seen = first..first;
    loop {
        let index = if seen.end <= last {
            seen.end += 1;
            seen.end - 1
        } else if seen.start > first {
            seen.start -= 1;
            seen.start
        } else {
            return first..=last;
        };
        if let Some(to) = graph.nodes[index].target {
            first = first.min(to);
            last = last.max(to.max(1) - 1);
        }
    }
}

impl<'s, 't> Following<'s, 't> {
    /// `None` if its control flow cannot be followed.
    pub fn of(kernel: &'s Function<'t>) -> Option<Self> {
        let graph = ControlFlow::of(kernel.statements()).ok()?;
        if graph.branches().count() * graph.nodes.len() > MOST_WORK {
            return None;
        }
        let origins = Origins::of(kernel);
        let is_decided = |it: &'s Instruction| origins.reaches(DATA, predicate(it));
        let has_address_from = |mark, it: &'s Instruction| origins.reaches(mark, it.addresses().flat_map(names));
        // The tables of the mathematical functions are not among the arguments.
        let uses_argument = |it: &'s Instruction| match it.mnemonic() {
            "call" => origins.reaches(ARGUMENT, names(&it.operands)) && !is_failed_assertion(it),
            _ => is_global(it) && has_address_from(ARGUMENT, it),
        };
        let follows_data = |it: &'s Instruction| match it.mnemonic() {
            "trap" => true,
            "call" => is_failed_assertion(it) || uses_argument(it),
            "ret" | "exit" => is_decided(it),
            _ => is_access(it) && has_address_from(DATA, it) || is_decided(it) && uses_argument(it),
        };
        let polls = |it: &Instruction| ["atom", "acquire", "relaxed", "volatile"].iter().any(|part| it.has(part));

        let mut follows = Vec::from_iter(graph.nodes.iter().map(|node| follows_data(node.instruction)));
        let mut waits_for_blocks = kernel.instructions().any(|it| it.mnemonic() == "barrier" && it.has("cluster"));
        for (branch, target) in graph.branches().filter(|&(branch, _)| is_decided(graph.nodes[branch].instruction)) {
            let range = governed(&graph, branch, target);
            let repeats = range.contains(&branch);
            let inside = || graph.nodes[range.clone()].iter().map(|node| node.instruction);
            follows[branch] = repeats || inside().any(|it| uses_argument(it) || it.ends_thread());
            waits_for_blocks |= repeats && inside().any(|it| is_global(it) && polls(it));
        }
        Some(Self { graph, follows, waits_for_blocks })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::code::module_with;

    /// `%rd0` is an argument, and `%rd1` and `%p1` come from its data.
    fn module(body: &str) -> String {
        let start = "ld.param.u64 %rd0, [k_param_0];\n.loc 1 2 3\nld.global.b64 { %rd1 }, [ %rd0 + 0 ]; // ld\n";
        module_with(".param .u64 k_param_0", &format!(".reg .b64 %rd<9>;\n{start}setp.lt.s64 %p1, %rd1, 9;\n{body}"))
    }

    #[test]
    fn arithmetic_on_data_is_safe() {
        for body in [
            "add.s64 %rd2, %rd1, 1; st.global.b64 [%rd0 + 8], %rd2;",
            "st.shared.b64 [%r1], %rd1; bar.sync 0; ld.shared.b64 %rd2, [%r2]; st.global.b64 [%rd0], %rd2;",
            "@%p1 bra $A; mov.u64 %rd2, table; $B: ld.global.nc.u32 %r1, [%rd2]; @%p2 bra $B; ld.local.u32 %r2, [%rd1];\n\
             $A: st.global.b32 [%rd0], %r2;",
            "$A: ld.global.b32 %r1, [%rd0]; add.s64 %rd0, %rd0, 4; @%p2 bra $A;",
        ] {
            assert!(is_safe_on_any_data(&module(body), "k"), "{body}");
        }
    }

    #[test]
    fn data_that_decides_an_address_a_mask_or_a_loop_is_followed() {
        for body in [
            "add.s64 %rd2, %rd0, %rd1; ld.global.b32 %r1, [%rd2];",
            "st.shared.b64 [%r1], %rd1; ld.shared.b64 %rd2, [%r2]; st.global.b32 [%rd2], 0;",
            "cp.async.cg.shared.global [%r1], [%rd0], 16; ld.shared.b64 %rd2, [%r2]; red.global.add.u32 [%rd2], 1;",
            "mov.b64 {%r1, %r2}, %rd1; shfl.sync.idx.b32 %r3|%p3, %r2, 0, 31, -1; ld.shared.b32 %r4, [%r3];",
            "@!%p1 st.global.b32 [%rd0 + 64], 0;",
            "@%p1 mov.u64 %rd2, 64; st.global.b32 [%rd2], 0;",
            "@%p1 bra $A; st.global.b32 [%rd0], 0; $A: ret;",
            "@%p1 bra $A; bra $B; $A: ret; $B: st.global.b32 [%rd0], 0; bra $A;",
            "$A: add.s32 %r1, %r1, 1; @%p1 bra $A;",
            "$A: @%p1 bra $B; bra $A; $B: ret;",
            "@%p1 ret; st.global.b32 [%rd0], 0;",
            "{ .param .b64 a; st.param.b64 [a], %rd0; call.uni f, (a); }",
            "trap;",
            "brx.idx %r1, list;",
        ] {
            assert!(!is_safe_on_any_data(&module(body), "k"), "{body}");
        }
    }

    #[test]
    fn a_loop_that_polls_memory_waits_for_other_blocks() {
        let waits = |load: &str| {
            let text = module(&format!("$A: {load}; setp.eq.u32 %p2, %r1, 0; @%p2 bra $A;"));
            Following::of(Module::parse(&text).unwrap().kernel("k").unwrap()).unwrap().waits_for_blocks
        };
        assert!(waits("atom.global.gpu.acquire.add.u32 %r1, [%rd0], 0") && waits("ld.volatile.global.u32 %r1, [%rd0]"));
        assert!(!waits("ld.global.u32 %r1, [%rd0]"));
    }
}
