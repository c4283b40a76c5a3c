//! Rewrites a kernel's PTX so that a failed assertion stops its block and is noted, where it would end the context.
//!
//! The thread that checks an index need not be the one that uses it, so a block stops as one, at a barrier. What it would
//! have written stays unwritten, so each kernel that follows its data first asks whether an earlier one has stopped.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::body::{Body, Statement, names};
use super::following::Following;
use super::{Edit, apply};

/// The size of the parameter that a guarded kernel has after its own.
pub const PARAMETER_BYTES: usize = 32;

pub struct Guarded {
    pub text: String,
    /// What each assertion says. The kernel reports them by their place here, plus one.
    pub checks: Vec<String>,
}

/// Why a kernel cannot be guarded, as a predicate.
pub type Obstacle = &'static str;

const UNKNOWN_FORM: Obstacle = "has an assertion of an unknown form";

/// Whether a kernel of the image may have an assertion. A compressed image may have anything.
pub fn may_assert(image: &[u8]) -> bool {
    let has = |text: &str| memchr::memmem::find(image, text.as_bytes()).is_some();
    has("__assertfail") || !(has(".text.") || has(".entry"))
}

/// A branch between going on and a failed assertion.
struct Check {
    branch: usize,
    fails_if: String,
    next: usize,
    message: String,
}

struct Kernel<'t> {
    body: Body<'t>,
    checks: Vec<Check>,
    /// For each statement, whether it follows the data, and whether it can be reached once no check fails.
    follows: Vec<bool>,
    is_live: Vec<bool>,
}

/// `None` if the kernel is safe as it is.
pub fn guarded(text: &str, kernel: &str) -> Result<Option<Guarded>, Obstacle> {
    let body = Body::of(text, kernel).ok_or("has PTX that devbound cannot read")?;
    let calls = Vec::from_iter(body.statements.iter().positions(Statement::is_failed_assertion));
    let calls_others = body.statements.iter().filter(|it| it.mnemonic == "call").count() > calls.len();
    // One more is its declaration.
    if calls_others && names(text).filter(|name| *name == "__assertfail").count() > calls.len() + 1 {
        return Err("has an assertion in a function that it calls");
    }
    let Following { statements: follows, waits_for_blocks } = Following::of(text, &body);
    if !follows.contains(&true) {
        return Ok(None);
    }
    if waits_for_blocks {
        return Err("has blocks that wait for each other");
    }
    let checks: Vec<_> = calls.into_iter().map(|call| checks_before(text, &body, call)).flatten_ok().try_collect()?;
    if !checks.iter().map(|check| check.branch).all_unique() {
        return Err(UNKNOWN_FORM);
    }
    let mut kernel = Kernel { is_live: Vec::new(), body, checks, follows };
    kernel.is_live = kernel.reached_from(0, |_| false);
    let edits = kernel.edits(text)?;
    Ok(Some(Guarded { text: apply(text, edits), checks: kernel.checks.into_iter().map(|it| it.message).collect() }))
}

/// The checks that lead to a call of `__assertfail`.
fn checks_before(text: &str, body: &Body, call: usize) -> Result<Vec<Check>, Obstacle> {
    let statements = &body.statements;
    let is_first =
        |&index: &usize| index == 0 || statements[index].is_labelled || statements[index - 1].target.is_some();
    let first = (0..=call).rfind(is_first).unwrap_or(0);
    let only_prepares = |it: &Statement| it.predicate.is_empty() && (it.has("param") || !it.operands.contains('['));
    if first == 0 || !statements[first..=call].iter().all(only_prepares) {
        return Err(UNKNOWN_FORM);
    }
    let symbol =
        statements[first..call].iter().flat_map(|it| names(it.operands)).find(|it| it.starts_with("assertMessage"));
    let message = symbol.and_then(|symbol| message(text, symbol)).unwrap_or_else(|| "an assertion failed".into());
    let passed_by = |branch: usize| match statements[branch] {
        Statement { predicate, target: Some(next), .. } if !predicate.is_empty() && next != first => {
            let fails_if = predicate.strip_prefix('!').map_or(format!("!{predicate}"), String::from);
            Ok(Check { branch, fails_if, next, message: message.clone() })
        }
        _ => Err(UNKNOWN_FORM),
    };
    let by_branch = body.branches().filter(|&(_, to)| to == first).map(|(branch, _)| match statements[branch] {
        Statement { predicate: "", is_labelled: false, .. } if branch > 0 => passed_by(branch - 1),
        Statement { predicate: "", .. } => Err(UNKNOWN_FORM),
        Statement { predicate, .. } => {
            Ok(Check { branch, fails_if: predicate.into(), next: branch + 1, message: message.clone() })
        }
    });
    by_branch.chain(statements[first - 1].can_go_on().then(|| passed_by(first - 1))).collect()
}

/// Inductor calls the index by the name of a temporary.
fn message(text: &str, symbol: &str) -> Option<String> {
    let (list, _) = text.split_once(&format!(" {symbol}["))?.1.split_once('{')?.1.split_once('}')?;
    let bytes: Vec<u8> = list.split(',').map(|byte| byte.trim().parse().ok()).collect::<Option<_>>()?;
    let is_temporary = |word: &str| word.strip_prefix("tmp").is_some_and(|number| number.parse::<u32>().is_ok());
    let said = String::from_utf8_lossy(&bytes);
    Some(said.trim_end_matches('\0').split(' ').map(|word| if is_temporary(word) { "index" } else { word }).join(" "))
}

fn is_whole_barrier(statement: &Statement) -> bool {
    matches!(statement.opcode, "bar.sync" | "barrier.sync.aligned")
        && statement.operands == "0"
        && statement.predicate.is_empty()
}

/// What a block must not leave unfinished when it stops.
fn holds_hardware(statement: &Statement) -> bool {
    statement.has("bulk") || matches!(statement.mnemonic, "wgmma" | "tcgen05" | "setmaxnreg")
}

impl Kernel<'_> {
    fn check_at(&self, index: usize) -> Option<&Check> {
        self.checks.iter().find(|check| check.branch == index)
    }

    /// Where control can go from a statement, once no check fails.
    fn successors(&self, index: usize) -> impl Iterator<Item = usize> {
        let statement = &self.body.statements[index];
        let usual = [statement.target, statement.can_go_on().then_some(index + 1)];
        self.check_at(index).map_or(usual, |check| [Some(check.next), None]).into_iter().flatten()
    }

    /// For each statement, whether it is reached. Those at which the search ends are.
    fn reached_from(&self, start: usize, ends: impl Fn(usize) -> bool) -> Vec<bool> {
        let (mut reached, mut pending) = (vec![false; self.follows.len()], vec![start]);
        while let Some(index) = pending.pop() {
            if !std::mem::replace(&mut reached[index], true) && !ends(index) {
                pending.extend(self.successors(index));
            }
        }
        reached
    }

    fn is_risky(&self, index: usize) -> bool {
        self.follows[index] && self.check_at(index).is_none() || holds_hardware(&self.body.statements[index])
    }

    /// For each statement, whether every thread comes to it exactly once, so that a barrier can go before it.
    fn meeting_points(&self) -> Vec<bool> {
        let mut meets = self.is_live.clone();
        for from in (0..meets.len()).filter(|&from| self.is_live[from]) {
            if self.body.statements[from].ends_thread() {
                meets[from + 1..].fill(false);
            }
            self.successors(from).for_each(|to| meets[if to > from { from + 1..to } else { to..from + 1 }].fill(false));
        }
        meets
    }

    /// The barriers that every way from the statement comes to before anything can go wrong, if there are such.
    fn barriers_after(&self, start: usize) -> Option<Vec<usize>> {
        let is_barrier = |&index: &usize| is_whole_barrier(&self.body.statements[index]);
        let reached = self.reached_from(start, |index| is_barrier(&index)).into_iter().positions(|it| it);
        let is_safe = |index: usize| !self.is_risky(index) && !self.body.statements[index].ends_thread();
        reached.clone().all(is_safe).then(|| reached.filter(is_barrier).collect())
    }

    fn edits(&self, text: &str) -> Result<Vec<Edit>, Obstacle> {
        let parts = include_str!("guard.ptx")
            .split("// part:")
            .skip(1)
            .filter_map(|part| part.find('\n').map(|at| &part[at..]));
        let (start, ask, vote, end) = parts.collect_tuple().expect("the file has four parts");
        let (Body { parameters, statements, .. }, meets) = (&self.body, self.meeting_points());
        let at = |place: usize, added: &str| (place..place, added.to_owned());
        let (mut replaced, mut added) = (BTreeSet::new(), BTreeSet::new());
        if !self.checks.is_empty() && statements.iter().any(holds_hardware) {
            return Err("checks indices beside asynchronous work");
        }
        for check in &self.checks {
            match self.barriers_after(check.next) {
                Some(barriers) => replaced.extend(barriers),
                None if meets[check.next] => _ = added.insert(check.next),
                None => return Err("has an assertion with no barrier after it, in a loop or a branch"),
            }
        }
        // The later it asks, the more of its own loads are under way beside that one.
        let is_too_late =
            |&index: &usize| self.is_live[index] && (self.is_risky(index) || self.check_at(index).is_some());
        let latest = (0..statements.len()).find(is_too_late).unwrap_or(0);
        let asks = (0..=latest).rfind(|&index| meets[index]).ok_or("starts with a loop")?;
        added.extend(self.check_at(asks).is_none().then_some(asks));

        let comma = if text[parameters.clone()].trim().is_empty() { "" } else { "," };
        let mut edits = vec![at(parameters.end, &format!("{comma}\n.param .align 8 .b8 guard[{PARAMETER_BYTES}]\n"))];
        edits.extend([at(self.body.start, start), at(statements[asks].span.start, ask)]);
        edits.extend(added.into_iter().map(|index| at(statements[index].span.start, vote)));
        edits.extend(replaced.into_iter().map(|index| (statements[index].span.clone(), vote.to_owned())));
        for (Check { branch, fails_if, next, .. }, site) in self.checks.iter().zip(1..) {
            let branch = &statements[*branch];
            let jump = if branch.target == Some(*next) { format!("bra {};", branch.operands) } else { String::new() };
            edits.push((branch.span.clone(), format!("@{fails_if} mov.u32 %guard_site, {site};\n{jump}")));
        }
        let copies = statements.iter().any(|it| it.opcode.starts_with("cp.async.c"));
        let end = if copies { &end.replace("$guard_stop:", "$guard_stop:\ncp.async.wait_all;") } else { end };
        edits.push(at(statements[statements.len() - 1].span.start, end));
        Ok(edits)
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
            ".extern .func __assertfail(.param .b64 __assertfail_param_0);\n.global .b8 assertMessage_0[14] = {{{message}}};\n\
             .entry k(.param .u64 p)\n{{\nld.param.u64 %rd0, [p]; ld.global.b64 %rd1, [%rd0]; setp.lt.u64 %p1, %rd1, 9;\n{body}\n}}"
        );
        guarded(&text, "k")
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
