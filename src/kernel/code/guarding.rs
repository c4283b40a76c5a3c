//! Rewrites a kernel's PTX so that a failed assertion stops its block and is noted, where it would end the context.
//!
//! The thread that checks an index need not be the one that uses it, so a block stops as one, at a barrier. What it would
//! have written stays unwritten, so each kernel that follows its data first asks whether an earlier one has stopped.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use ptx::{ControlFlow, Instruction, Literal, Module, Predicate, Statement, names, parse_statements};

use super::following::{Following, is_failed_assertion};
use crate::kernel::Guard;
use crate::loops::plain_message;

pub struct Guarded {
    pub text: String,
    /// What each assertion says. The kernel reports them by their place here, plus one.
    pub checks: Vec<String>,
}

/// Why a kernel cannot be guarded, as a predicate.
pub type Obstacle = &'static str;

pub const UNREADABLE: Obstacle = "has PTX that devbound cannot read";
const UNKNOWN_FORM: Obstacle = "has an assertion of an unknown form";

/// Whether a kernel of the image may have an assertion. A compressed image may have anything.
pub fn may_assert(image: &[u8]) -> bool {
    let has = |text: &str| memchr::memmem::find(image, text.as_bytes()).is_some();
    has("__assertfail") || !(has(".text.") || has(".entry"))
}

/// A branch between going on and a failed assertion.
struct Check<'t> {
    branch: usize,
    fails_if: Predicate<'t>,
    next: usize,
    message: String,
}

struct Kernel<'s, 't> {
    graph: ControlFlow<'s, 't>,
    checks: Vec<Check<'t>>,
    /// For each node, whether it follows the data, and whether it can be reached once no check fails.
    follows: Vec<bool>,
    is_live: Vec<bool>,
}

/// The nodes at which something is added.
struct Places {
    /// Before this one, the kernel learns whether an earlier one has stopped.
    answer: usize,
    new_votes: BTreeSet<usize>,
    barriers_that_vote: BTreeSet<usize>,
}

/// The module in which that kernel has the fields of a [`Guard`] as its last parameters. `None` if it is safe as it is.
pub fn guarded(module: &Module, name: &str) -> Result<Option<Guarded>, Obstacle> {
    let function = module.kernel(name).ok_or(UNREADABLE)?;
    let makes_calls = function.instructions().any(|it| it.mnemonic() == "call" && !is_failed_assertion(it));
    if makes_calls && module.functions().any(|it| !it.is_entry && it.instructions().any(is_failed_assertion)) {
        return Err("has an assertion in a function that it calls");
    }
    let Following { graph, follows, waits_for_blocks } = Following::of(function).ok_or(UNREADABLE)?;
    if !follows.contains(&true) {
        return Ok(None);
    }
    if waits_for_blocks {
        return Err("has blocks that wait for each other");
    }
    let calls = graph.nodes.iter().positions(|node| is_failed_assertion(node.instruction));
    let checks: Vec<_> = calls.map(|call| checks_before(module, &graph, call)).flatten_ok().try_collect()?;
    if !checks.iter().map(|check| check.branch).all_unique() {
        return Err(UNKNOWN_FORM);
    }
    let mut kernel = Kernel { is_live: Vec::new(), graph, checks, follows };
    kernel.is_live = kernel.reached_from(0, |_| false);
    let body = kernel.rewritten(function.statements(), &kernel.places()?);

    let mut module = module.clone();
    let function = module.functions_mut().find(|it| it.is_entry && it.name == name).ok_or(UNREADABLE)?;
    function.body = Some(body);
    for statement in own_statements(Guard::PTX_PARAMETERS) {
        if let Statement::Declare(parameter) = statement {
            function.parameters.push(*parameter);
        }
    }
    Ok(Some(Guarded { text: module.to_string(), checks: kernel.checks.into_iter().map(|it| it.message).collect() }))
}

fn own_statements(text: &'static str) -> Vec<Statement<'static>> {
    parse_statements(text).expect("our own PTX parses")
}

/// The checks that lead to a call of `__assertfail`.
fn checks_before<'t>(module: &Module, graph: &ControlFlow<'_, 't>, call: usize) -> Result<Vec<Check<'t>>, Obstacle> {
    let nodes = &graph.nodes;
    let starts_block = |&index: &usize| index == 0 || nodes[index].is_target || nodes[index - 1].target.is_some();
    let first = (0..=call).rfind(starts_block).unwrap_or(0);
    let block = || nodes[first..=call].iter().map(|node| node.instruction);
    let only_prepares = |it: &Instruction| it.predicate.is_none() && (it.has("param") || !it.operands.contains('['));
    if first == 0 || !block().all(only_prepares) {
        return Err(UNKNOWN_FORM);
    }
    let symbol = block().flat_map(|it| names(&it.operands)).find(|name| name.starts_with("assertMessage"));
    let message = symbol.and_then(|symbol| message(module, symbol)).unwrap_or_else(|| "an assertion failed".into());
    let check = |branch, fails_if, next| Check { branch, fails_if, next, message: message.clone() };
    // A branch that is taken if the check holds.
    let passed_by = |branch: usize| match (nodes[branch].instruction.predicate, nodes[branch].target) {
        (Some(holds), Some(next)) if next != first => Ok(check(branch, holds.negated(), next)),
        _ => Err(UNKNOWN_FORM),
    };
    let branches = graph.branches().filter(|&(_, target)| target == first);
    let by_branch = branches.map(|(branch, _)| match nodes[branch].instruction.predicate {
        Some(fails_if) => Ok(check(branch, fails_if, branch + 1)),
        None if branch > 0 && !nodes[branch].is_target => passed_by(branch - 1),
        None => Err(UNKNOWN_FORM),
    });
    by_branch.chain(nodes[first - 1].falls_through().then(|| passed_by(first - 1))).collect()
}

fn message(module: &Module, symbol: &str) -> Option<String> {
    let values = module.variables().find(|variable| variable.name == symbol)?.initial_values().ok()?;
    let byte = |value: &Literal| if let Literal::Integer(byte) = value { u8::try_from(*byte).ok() } else { None };
    let bytes: Vec<u8> = values.iter().map(byte).collect::<Option<_>>()?;
    Some(plain_message(String::from_utf8_lossy(&bytes).trim_end_matches('\0')))
}

fn is_whole_barrier(instruction: &Instruction) -> bool {
    matches!(&*instruction.opcode, "bar.sync" | "barrier.sync.aligned")
        && instruction.operands == "0"
        && instruction.predicate.is_none()
}

/// What a block must not leave unfinished when it stops.
fn holds_hardware(instruction: &Instruction) -> bool {
    instruction.has("bulk") || matches!(instruction.mnemonic(), "wgmma" | "tcgen05" | "setmaxnreg")
}

impl<'s, 't> Kernel<'s, 't> {
    fn instruction(&self, index: usize) -> &'s Instruction<'t> {
        self.graph.nodes[index].instruction
    }

    fn instructions(&self) -> impl Iterator<Item = &'s Instruction<'t>> {
        self.graph.nodes.iter().map(|node| node.instruction)
    }

    fn check_at(&self, index: usize) -> Option<&Check<'t>> {
        self.checks.iter().find(|check| check.branch == index)
    }

    /// Where control can go from a node, once no check fails.
    fn successors(&self, index: usize) -> impl Iterator<Item = usize> {
        let next = self.check_at(index).map(|check| check.next);
        self.graph.successors(index).filter(move |&successor| next.is_none_or(|next| successor == next))
    }

    /// For each node, whether it is reached. Those at which the search ends are.
    fn reached_from(&self, start: usize, ends: impl Fn(usize) -> bool) -> Vec<bool> {
        let mut reached = vec![false; self.follows.len()];
        let mut pending = vec![start];
        while let Some(index) = pending.pop() {
            if !std::mem::replace(&mut reached[index], true) && !ends(index) {
                pending.extend(self.successors(index));
            }
        }
        reached
    }

    fn is_risky(&self, index: usize) -> bool {
        self.follows[index] && self.check_at(index).is_none() || holds_hardware(self.instruction(index))
    }

    /// For each node, whether every thread comes to it exactly once, so that a barrier can go before it.
    fn meeting_points(&self) -> Vec<bool> {
        let mut meets = self.is_live.clone();
        for from in (0..meets.len()).filter(|&from| self.is_live[from]) {
            if self.instruction(from).ends_thread() {
                meets[from + 1..].fill(false);
            }
            for to in self.successors(from) {
                meets[if to > from { from + 1..to } else { to..from + 1 }].fill(false);
            }
        }
        meets
    }

    /// The barriers that every way from the node comes to before anything can go wrong, if there are such.
    fn barriers_after(&self, start: usize) -> Option<Vec<usize>> {
        let is_barrier = |&index: &usize| is_whole_barrier(self.instruction(index));
        let reached = self.reached_from(start, |index| is_barrier(&index)).into_iter().positions(|it| it);
        let is_safe = |index: usize| !self.is_risky(index) && !self.instruction(index).ends_thread();
        reached.clone().all(is_safe).then(|| reached.filter(is_barrier).collect())
    }

    fn places(&self) -> Result<Places, Obstacle> {
        if !self.checks.is_empty() && self.instructions().any(holds_hardware) {
            return Err("checks indices beside asynchronous work");
        }
        let meets = self.meeting_points();
        let mut places = Places { answer: 0, new_votes: BTreeSet::new(), barriers_that_vote: BTreeSet::new() };
        for check in &self.checks {
            match self.barriers_after(check.next) {
                Some(barriers) => places.barriers_that_vote.extend(barriers),
                None if meets[check.next] => _ = places.new_votes.insert(check.next),
                None => return Err("has an assertion with no barrier after it, in a loop or a branch"),
            }
        }
        // The later it takes the answer, the more of its own loads are under way beside that one.
        let is_too_late =
            |&index: &usize| self.is_live[index] && (self.is_risky(index) || self.check_at(index).is_some());
        let latest = (0..meets.len()).find(is_too_late).unwrap_or(0);
        places.answer = (0..=latest).rfind(|&index| meets[index]).ok_or("starts with a loop")?;
        if self.check_at(places.answer).is_none() {
            places.new_votes.insert(places.answer);
        }
        Ok(places)
    }

    fn rewritten(&self, statements: &[Statement<'t>], places: &Places) -> Vec<Statement<'t>> {
        let template = own_statements(include_str!("guard.ptx"));
        let parts = template.split(|statement| matches!(statement, Statement::Note("part"))).skip(1);
        let (start, answer, vote, stop) = parts.collect_tuple().expect("the file has four parts");
        let sites = BTreeMap::from_iter(self.checks.iter().zip(1..).map(|(check, site)| (check.branch, (check, site))));
        let new = |predicate, opcode, operands: &str| {
            Statement::Instruction(Instruction::new(predicate, opcode, operands.to_owned()))
        };

        let mut body = start.to_vec();
        let mut copied = 0;
        for (index, node) in self.graph.nodes.iter().enumerate() {
            // Labels stay before what is added, so that a branch to the node comes through that.
            body.extend_from_slice(&statements[copied..node.statement]);
            copied = node.statement + 1;
            if index == places.answer {
                body.extend_from_slice(answer);
            }
            if places.new_votes.contains(&index) {
                body.extend_from_slice(vote);
            }
            if places.barriers_that_vote.contains(&index) {
                body.extend_from_slice(vote);
            } else if let Some((check, site)) = sites.get(&index) {
                body.push(new(Some(check.fails_if), "mov.u32", &format!("%guard_site, {site}")));
                if node.target == Some(check.next) {
                    body.push(new(None, "bra", &node.instruction.operands));
                }
            } else {
                body.push(Statement::Instruction(node.instruction.clone()));
            }
        }
        body.push(Statement::Label("$guard_stop"));
        if self.instructions().any(|it| it.opcode.starts_with("cp.async.c")) {
            body.push(new(None, "cp.async.wait_all", ""));
        }
        body.extend_from_slice(stop);
        body
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FAIL: &str = "mov.b64 %rd9, assertMessage_0; st.param.b64 [a], %rd9; call.uni __assertfail, (a); trap;";
    const USE: &str = "st.global.b32 [%rd1], 0;";

    /// `%rd1` is an index, and `%p1` says whether it is good.
    fn guard(body: &str) -> Result<Option<Guarded>, Obstacle> {
        let message = b"0 <= tmp4 < 9".iter().join(", ");
        let text = format!(
            ".version 8.4 .target sm_70\n\
             .extern .func __assertfail(.param .b64 __assertfail_param_0);\n.global .b8 assertMessage_0[14] = {{{message}}};\n\
             .entry k(.param .u64 p)\n{{\nld.param.u64 %rd0, [p]; ld.global.b64 %rd1, [%rd0]; setp.lt.u64 %p1, %rd1, 9;\n{body}\n}}"
        );
        guarded(&Module::parse(&text).unwrap(), "k")
    }

    /// In their order: where it asks about earlier kernels (?), notes a failure (!), votes (V), and uses the index (U).
    fn outline(body: &str) -> String {
        let text = guard(body).unwrap().unwrap().text;
        let marks = [
            ("%guard_site, -1", '?'),
            ("%p1 mov.u32 %guard_site", '!'),
            ("bar.red", 'V'),
            ("bar.sync", 'B'),
            (USE, 'U'),
        ];
        let found = marks.iter().flat_map(|(mark, letter)| text.match_indices(mark).map(move |(at, _)| (at, letter)));
        found.sorted().map(|(_, letter)| letter).collect()
    }

    #[test]
    fn the_barrier_after_a_check_becomes_a_vote() {
        let usual = format!("@%p1 bra $A; bra.uni $F; $A: bar.sync 0; {USE} bar.sync 0; ret; $F: {FAIL}");
        assert_eq!(outline(&usual), "?!VUB");
        assert_eq!(guard(&usual).unwrap().unwrap().checks, ["0 <= index < 9"]);
        assert_eq!(outline(&format!("@!%p1 bra $F; bar.sync 0; {USE} ret; $F: {FAIL}")), "?!VU");
        assert_eq!(outline(&format!("@%p1 bra $A; {FAIL} $A: bar.sync 0; {USE}")), "?!VU");
        assert_eq!(outline(&format!("$L: @%p1 bra $A; {FAIL} $A: bar.sync 0; {USE} @%p2 bra $L;")), "?V!VU");
    }

    #[test]
    fn a_check_with_no_barrier_gets_one_where_all_threads_meet() {
        assert_eq!(outline(&format!("@%p1 bra $A; {FAIL} $A: {USE} bar.sync 0;")), "?!VUB");
        assert_eq!(outline(&format!("@%p1 bra $A; {FAIL} $A: ret;")), "?!V");
        let in_a_branch = format!("@%p2 bra $E; @%p1 bra $A; {FAIL} $A: {USE} $E: ret;");
        assert!(guard(&in_a_branch).err().unwrap().contains("no barrier"));
    }

    #[test]
    fn an_unchecked_index_is_not_used_after_an_earlier_failure() {
        assert_eq!(outline(USE), "?VU");
        assert_eq!(outline(&format!("@%p2 bra $E; {USE} $E: ret;")), "?VU");
        assert_eq!(outline(&format!("{USE} @%p1 bra $A; {FAIL} $A: bar.sync 0;")), "?VU!V");
        assert!(guard("st.global.b64 [%rd0], %rd1;").unwrap().is_none());
    }

    #[test]
    fn a_label_that_inline_assembly_repeats_is_found_by_its_scope() {
        // The data decides how long the loop runs, and the next scope's label is nearer than the loop's own.
        let waits = "{ L: add.u32 %r1, %r1, 1; add.u32 %r1, %r1, 1; @%p1 bra L; } { L: add.u32 %r2, 1, 1; } ret;";
        assert_eq!(outline(waits), "?V");
    }

    #[test]
    fn what_cannot_be_proved_to_stop_safely_is_named() {
        for (body, phrase) in [
            (
                format!("$L: atom.global.add.u32 %r1, [%rd0], 0; setp.eq.u32 %p2, %r1, 0; @%p2 bra $L; {USE}"),
                "wait for each",
            ),
            (format!("@%p1 bra $A; {USE} {FAIL} $A: ret;"), "unknown form"),
            (format!("wgmma.fence; @%p1 bra $A; {FAIL} $A: bar.sync 0;"), "asynchronous"),
            (format!("call.uni f; }} .func f() {{ {FAIL}"), "function that it calls"),
        ] {
            assert!(guard(&body).err().unwrap().contains(phrase), "{body}");
        }
    }
}
