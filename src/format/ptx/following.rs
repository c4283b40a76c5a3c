//! Where a kernel follows its data: where values from memory decide which memory it touches, or how long it runs.
//!
//! A kernel that never does is safe on any data. Values are traced regardless of control flow, so the answer can err only
//! towards "follows".

use std::ops::RangeInclusive;

use super::body::{Body, Statement, names};
use super::flow::Flow;

const DATA: u8 = 1;
const ARGUMENT: u8 = 2;
/// Stands for all shared and local memory.
const ON_CHIP: &str = ".on_chip";

/// Whether the kernel is safe to run on any data. False too if its text cannot be read.
pub fn is_safe_on_any_data(text: &str, kernel: &str) -> bool {
    Body::of(text, kernel).is_some_and(|body| !Following::of(text, &body).statements.contains(&true))
}

pub(super) struct Following {
    /// For each statement, whether it follows the data.
    pub statements: Vec<bool>,
    /// Whether a block may wait for another one.
    pub waits_for_blocks: bool,
}

fn addresses<'t>(statement: &Statement<'t>) -> impl Iterator<Item = &'t str> {
    statement.operands.split('[').skip(1).flat_map(|rest| names(rest.split(']').next().unwrap_or(rest)))
}

/// The compiler's own arrays, which are in local memory, are indexed within their bounds.
fn is_access(statement: &Statement) -> bool {
    statement.uses_memory && !statement.has("local")
}

fn is_global(statement: &Statement) -> bool {
    is_access(statement) && (statement.has("global") || !statement.has("shared"))
}

/// Which names can hold data, and which an argument.
struct Origins<'t>(Flow<&'t str, u8>);

impl<'t> Origins<'t> {
    fn of(text: &'t str, body: &Body<'t>) -> Self {
        let mut origins = Self(Flow::default());
        names(&text[body.parameters.clone()]).for_each(|name| origins.0.mark(name, ARGUMENT));
        body.statements.iter().for_each(|statement| origins.add(statement));
        origins.0.spread();
        origins
    }

    /// A first operand that is no address is taken to be written.
    fn add(&mut self, statement: &Statement<'t>) {
        let operands = statement.operands;
        let closer = match operands.as_bytes().first() {
            Some(b'{') => b'}',
            Some(b'(') => b')',
            _ => b',',
        };
        let (first, mut rest) =
            operands.split_at(operands.bytes().position(|it| it == closer).unwrap_or(operands.len()));
        let (mut written, mut reads_chip, mut writes_chip) = (first, false, false);
        let mut loads = matches!(statement.mnemonic, "wgmma" | "tcgen05");
        if statement.uses_memory {
            // An address with no space may be of either kind.
            let (stores, may_be_on_chip) =
                (first.starts_with('['), !statement.has("global") || statement.has("shared"));
            (reads_chip, writes_chip) =
                (may_be_on_chip && !stores, may_be_on_chip && (stores || statement.mnemonic == "atom"));
            loads |= is_global(statement) && statement.mnemonic != "st";
            if stores {
                written = "";
            } else if statement.mnemonic == "ld" || !may_be_on_chip {
                rest = "";
            }
        }
        // Every name that is read flows through a node of the statement's own into every name that is written.
        let own = self.0.nameless_node(if loads { DATA } else { 0 });
        for name in names(rest).chain(names(statement.predicate)).chain(reads_chip.then_some(ON_CHIP)) {
            let node = self.0.node(name);
            self.0.add_edge(node, own);
        }
        for name in names(written).chain(writes_chip.then_some(ON_CHIP)) {
            let node = self.0.node(name);
            self.0.add_edge(own, node);
        }
    }

    fn reaches(&self, mark: u8, mut names: impl Iterator<Item = &'t str>) -> bool {
        names.any(|name| self.0.marks_of(name) & mark != 0)
    }
}

/// The statements that a branch decides about, with those of the branches among them.
fn governed(body: &Body, branch: usize, target: usize) -> RangeInclusive<usize> {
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
        if let Some(to) = body.statements[index].target {
            first = first.min(to);
            last = last.max(to.max(1) - 1);
        }
    }
}

impl Following {
    pub fn of(text: &str, body: &Body) -> Self {
        let origins = Origins::of(text, body);
        let is_decided = |statement: &Statement| origins.reaches(DATA, names(statement.predicate));
        // The tables of the mathematical functions are not among the arguments.
        let uses_argument = |it: &Statement| match it.mnemonic {
            "call" => origins.reaches(ARGUMENT, names(it.operands)) && !it.is_failed_assertion(),
            _ => is_global(it) && origins.reaches(ARGUMENT, addresses(it)),
        };
        let follows = |it: &Statement| match it.mnemonic {
            "trap" => true,
            "call" => it.is_failed_assertion() || uses_argument(it),
            "ret" | "exit" => is_decided(it),
            _ => is_access(it) && origins.reaches(DATA, addresses(it)) || is_decided(it) && uses_argument(it),
        };
        let mut statements = Vec::from_iter(body.statements.iter().map(follows));
        let mut waits_for_blocks = body.statements.iter().any(|it| it.mnemonic == "barrier" && it.has("cluster"));
        for (branch, target) in body.branches().filter(|&(branch, _)| is_decided(&body.statements[branch])) {
            let range = governed(body, branch, target);
            let (repeats, inside) = (range.contains(&branch), &body.statements[range]);
            statements[branch] = repeats || inside.iter().any(|it| uses_argument(it) || it.ends_thread());
            let polls = |it: &Statement| ["atom", "acquire", "relaxed", "volatile"].iter().any(|part| it.has(part));
            waits_for_blocks |= repeats && inside.iter().any(|it| is_global(it) && polls(it));
        }
        Self { statements, waits_for_blocks }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `%rd0` is an argument, and `%rd1` and `%p1` come from its data.
    fn module(body: &str) -> String {
        let start = "ld.param.u64 %rd0, [k_param_0];\n.loc 1 2 3\nld.global.b64 { %rd1 }, [ %rd0 + 0 ]; // ld\n";
        format!(".entry k(.param .u64 k_param_0)\n{{\n.reg .b64 %rd<9>;\n{start}setp.lt.s64 %p1, %rd1, 9;\n{body}\n}}")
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
            Following::of(&text, &Body::of(&text, "k").unwrap()).waits_for_blocks
        };
        assert!(waits("atom.global.gpu.acquire.add.u32 %r1, [%rd0], 0") && waits("ld.volatile.global.u32 %r1, [%rd0]"));
        assert!(!waits("ld.global.u32 %r1, [%rd0]"));
    }
}
