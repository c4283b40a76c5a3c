//! PTX that is built to make its analysis slow.

use itertools::Itertools;

use super::following::is_safe_on_any_data;
use super::module_with;
use super::writes::written_parameters;

fn kernel(body: &str) -> String {
    module_with(".param .u64 k_param_0", &format!("ld.param.u64 %rd0, [k_param_0];\n{body}"))
}

#[test]
fn ptx_with_long_chains_lists_and_runs_is_read_in_one_go() {
    const COUNT: usize = 60_000;
    let backwards = (0..COUNT).rev().map(|index| format!("mov.u64 %rd{}, %rd{index};", index + 1)).join("\n");
    let names = (1..=COUNT).map(|index| format!("%rd{index}")).join(", ");
    for body in [backwards, format!("mov.b64 {{{names}}}, {{%rd0, {names}}};")] {
        let text = kernel(&format!("{body}\nst.global.b32 [%rd{COUNT}], 0;"));
        assert_eq!(written_parameters(&text, "k"), Some(1));
        assert!(is_safe_on_any_data(&text, "k"));
    }
    assert!(is_safe_on_any_data(&kernel(&"{}".repeat(10 * COUNT)), "k"));
}

#[test]
fn ptx_with_very_many_branches_is_read_or_taken_to_be_unsafe() {
    let decided = "ld.global.b32 %r1, [%rd0]; setp.eq.u32 %p1, %r1, 0;";
    let overlapping = |count: usize| {
        let branches = (0..count).map(|index| format!("$L{index}: @%p1 bra $L{};", index + 2)).join("\n");
        kernel(&format!("{decided}\n{branches}\n$L{count}: add.u32 %r2, 1, 1;\n$L{}: ret;", count + 1))
    };
    assert!(is_safe_on_any_data(&overlapping(1500), "k"));
    assert!(!is_safe_on_any_data(&overlapping(100_000), "k"));
}
