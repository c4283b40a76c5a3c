//! What each pass that always runs does, seen in the plan's text.

use super::*;
use crate::plan::passes::{Peak, connect, in_a_row, pack, run_all, shield};

#[test]
fn a_plan_with_products_goes_through_every_pass() {
    let recorded = plan(&[256; 3], [product(1, 0, 0), kernel("relu", [writes(1)]), product(2, 1, 1)]);
    let expected = "\
input 0: uint8 [256] in b3
output 0: uint8 [256] in b4
step 0: copy of uint8 [256]; reads b3[0..256]; writes b0[0..256]
step 1: cuBLAS product of float32 into float32 [1, 8, 8]; reads left=b0[0..256] right=w0[0..256]; writes out=b1[0..256]; needs 0
step 2: relu grid [1, 1, 1] block [32, 1, 1]; writes b1; needs 1
step 3: cuBLAS product of float32 into float32 [1, 8, 8]; reads left=b1[0..256] right=w1[0..256]; writes out=b2[0..256]; needs 2
step 4: copy of uint8 [256]; reads b2[0..256]; writes b4[0..256]; needs 3
scratch: 512 bytes
b0: 256 bytes at 0
b1: 256 bytes at 256
b2: 256 bytes at 0
b3: 256 bytes at 256
b4: 256 bytes at 256
";
    assert_eq!(run_all(recorded, &TARGET, &Optimizations::new(), true).unwrap().to_string(), expected);
}

#[test]
fn only_arguments_that_a_library_uses_are_shielded() {
    assert_eq!(shield(diamond()).to_string(), diamond().to_string());
    let shielded = shield(plan(&[256; 3], [kernel("first", [reads(0), writes(1)]), product(2, 1, 0)]));
    assert_eq!(Vec::from_iter(shielded.arguments.iter().map(|argument| argument.buffer)), [0, 3]);
}

#[test]
fn a_shielded_input_that_may_change_is_copied_back_and_no_surer_to_have_changed() {
    let unread = kernel("unread", [Operand { access: Access::Unknown, ..reads(0) }, writes(2)]);
    let shielded = shield(plan(&[256; 3], [product(1, 0, 0), unread]));
    assert_eq!(steps(&shielded)[3], "step 3: copy of uint8 [256]; reads b0[0..256]; may write b3[0..256]");
}

#[test]
fn steps_that_only_read_the_same_bytes_get_no_edge() {
    assert_eq!(
        steps(&in_a_row(connect(diamond()))),
        [
            "step 0: left; reads b0; writes b1",
            "step 1: left_end; reads b1; writes b2; needs 0",
            "step 2: right; reads b0; writes b3; follows 1",
            "step 3: right_end; reads b3; writes b4; needs 2",
            "step 4: join; reads b2 b4; writes b5; needs 1 3",
        ]
    );
}

#[test]
fn proved_ranges_conflict_only_where_they_overlap() {
    let part = |access, bytes| operand(buffer(1), access, bytes);
    let steps_in = [
        kernel("low", [part(Access::Write, 0..128)]),
        kernel("high", [part(Access::Write, 128..256)]),
        kernel("of_high", [part(Access::Read, 200..210)]),
        kernel("unproved", [writes(1)]),
    ];
    assert_eq!(
        steps(&connect(plan(&[256; 3], steps_in))),
        [
            "step 0: low; writes b1[0..128]",
            "step 1: high; writes b1[128..256]",
            "step 2: of_high; reads b1[200..210]; needs 1",
            "step 3: unproved; writes b1; needs 0 1 2",
        ]
    );
}

#[test]
fn state_orders_its_readers_and_writers_and_a_constant_weight_does_not() {
    let weight = |index, access| operand(weight_at(index), access, Operand::WHOLE);
    let steps_in = [
        kernel("before", [weight(0, Access::Read), weight(1, Access::Read)]),
        kernel("update", [weight(0, Access::Unknown)]),
        kernel("other", [weight(1, Access::Read)]),
    ];
    let connected = connect(plan(&[256; 2], steps_in));
    assert_eq!(connected.edges, [Edge { to: 1.into(), from: 0.into(), reason: Reason::Memory }]);
    assert_eq!(connected.written_weights(), [(0.into(), Access::Unknown)].into());
}

#[test]
fn branches_share_memory_only_if_the_edges_put_one_after_the_other() {
    let (side_by_side, in_turn) = (pack(connect(diamond())), pack(in_a_row(connect(diamond()))));
    assert_ne!(side_by_side.offsets[1], side_by_side.offsets[3]);
    assert_eq!(in_turn.offsets[1], in_turn.offsets[3]);
    assert_eq!((in_turn.scratch_bytes, Peak(&in_turn).to_string()), (1536, "1536".into()));
}

#[test]
fn a_gpu_is_told_only_the_edges_that_no_path_implies() {
    let essential =
        |plan: Plan| Vec::from_iter(plan.essential_edges().iter().map(|edge| (edge.from.index(), edge.to.index())));
    assert_eq!(essential(connect(diamond())), [(0, 1), (2, 3), (1, 4), (3, 4)]);
    assert_eq!(essential(in_a_row(connect(diamond()))), [(0, 1), (1, 2), (2, 3), (3, 4)]);
}

#[test]
fn graphviz_gets_every_edge_and_a_name_stays_text() {
    let odd = kernel(r#"a"] -> \N&lt;"#, [reads(0), writes(1)]);
    let drawn = in_a_row(connect(plan(&[256; 3], [odd, kernel("next", [writes(2)])])));
    let expected = r#"digraph plan {
  node [shape=box]
  s0 [label="step 0\na\"] -> \\N&amp;lt; grid [1, 1, 1] block [32, 1, 1]\nreads b0\nwrites b1"]
  s1 [label="step 1\nnext grid [1, 1, 1] block [32, 1, 1]\nwrites b2"]
  s0 -> s1 [style=dashed]
  a0 [shape=oval, label="input 0\nuint8 [256]"]
  a0 -> s0
  a1 [shape=oval, label="output 0\nuint8 [256]"]
  s1 -> a1
}
"#;
    assert_eq!(Graphviz(&drawn).to_string(), expected);
}

#[test]
fn a_launch_keeps_only_the_scalars_of_its_packed_arguments() {
    let Work::Kernel(KernelCall { name, geometry, .. }) = kernel("k", []).work else { unreachable!() };
    let packed = Vec::from_iter(0..30);
    let known = vec![(16..24, KernelArgument::Seed { draw: 0 }), (8..16, KernelArgument::Pointer { operand: 0 })];
    let arguments = KernelCall::new(name, geometry, &packed, known).arguments;
    use KernelArgument::{Pointer, Scalars, Seed};
    let [Scalars(before), Pointer { operand: 0 }, Seed { .. }, Scalars(after)] = &arguments[..] else {
        panic!("they are not scalars, a pointer, a seed and scalars")
    };
    assert_eq!([&before[..], &after[..]], [&packed[..8], &packed[24..]]);
}

#[test]
fn the_last_checks_are_those_that_no_edges_lead_from_to_another() {
    let last_of = |checking: &[usize], first| {
        let mut plan = connect(diamond());
        for &step in checking {
            let Work::Kernel(call) = &mut plan.steps[step].work else { unreachable!() };
            call.checks = Some(["in range".into()].into());
        }
        plan.last_checks(StepId::new(first))
    };
    assert_eq!([last_of(&[0, 1, 3], 0), last_of(&[0, 1, 3], 2)], [vec![1, 3], vec![3]]);
    assert_eq!([last_of(&[0, 4], 0), last_of(&[], 0)], [vec![4], vec![]]);
}
