//! What each optional pass does, seen in the plan's text.

use super::*;
use crate::plan::passes::*;

fn weight(index: usize, access: Access) -> Operand {
    operand(weight_at(index), access, Operand::WHOLE)
}

fn shortened(plan: &Plan) -> Vec<String> {
    steps(plan).iter().map(|line| line.replace("[0..256]", "").replace(" of float32 into", "")).collect()
}

/// As Inductor has Q, K and V: the buffer of the second is used again for the third.
fn projections(make: fn(usize, usize, usize) -> Step) -> Plan {
    let steps = [
        kernel("norm", [reads(0), writes(1)]),
        make(2, 1, 0),
        make(3, 1, 1),
        kernel("keys", [reads(3), writes(4)]),
        make(3, 1, 2),
        kernel("attend", [reads(2), reads(3), reads(4), writes(5)]),
    ];
    plan(&[256; 6], steps)
}

#[test]
fn a_product_that_replaces_a_buffer_gets_a_new_one_and_a_kernel_does_not() {
    let separated = shortened(&separate_values(projections(product), &TARGET));
    assert!(separated[4].ends_with("writes out=b6") && separated[5].contains("reads b2 b6 b4"), "{separated:#?}");
    let rewritten = plan(&[256; 3], [kernel("one", [writes(1)]), kernel("other", [writes(1)])]);
    assert_eq!(separate_values(rewritten, &TARGET).buffers.len(), 3);
    let in_part = plan(&[256, 512, 256], [kernel("one", [writes(1)]), product(1, 0, 0)]);
    assert_eq!(separate_values(in_part, &TARGET).buffers.len(), 3);
}

#[test]
fn layers_on_one_input_become_one_launch_of_ours() {
    assert_eq!(
        shortened(&merge_own_products(own_products(separate_values(projections(layer), &TARGET)))),
        [
            "step 0: norm; reads b0; writes b1",
            "step 1: product 8 rows of 8 + 8 + 8; reads b1 w0 w1 w2; writes b2 b3 b6",
            "step 2: keys; reads b3; writes b4",
            "step 3: attend; reads b2 b6 b4; writes b5",
        ]
    );
}

#[test]
fn a_layer_stays_behind_a_step_that_changes_its_input() {
    let recorded = plan(&[256; 4], [layer(1, 0, 0), kernel("change", [writes(0)]), layer(2, 0, 1)]);
    assert_eq!(merge_own_products(own_products(recorded)).steps.len(), 3);
}

#[test]
fn the_librarys_products_on_one_input_become_a_batch_into_one_buffer() {
    assert_eq!(weights_to_join(&projections(product)), [[0, 1, 2]]);
    assert_eq!(
        shortened(&batch_products(separate_values(projections(product), &TARGET), &TARGET)),
        [
            "step 0: norm; reads b0; writes b1",
            "step 1: cuBLAS product float32 [3, 8, 8]; reads left=b1 right=w0 w1 w2; writes out=b7 b7[256..512] b7[512..768]",
            "step 2: keys; reads b7[256..512]; writes b4",
            "step 3: attend; reads b7 b7[512..768] b4; writes b5",
        ]
    );
}

#[test]
fn a_batch_states_how_its_weights_lie_and_fits_only_weights_that_lie_so() {
    let batched = batch_products(separate_values(projections(product), &TARGET), &TARGET);
    assert!(batched.to_string().contains("\nassumes: w0+0 w1+0 w2+0 lie 256 bytes apart\n"), "{batched}");
    assert_eq!(batched.changed_by, [Optimization::Values, Optimization::Merge].into());
    let fits = |addresses: [Option<usize>; 3]| batched.fits(|weight| addresses[weight.index()]);
    assert!(fits([4096, 4352, 4608].map(Some)));
    assert!(!fits([4096, 4608, 5120].map(Some)));
    assert!(!fits([4096, 4352, 8192].map(Some)));
    assert!(!fits([Some(4096), None, Some(4608)]));
}

#[test]
fn weights_that_do_not_lie_evenly_are_no_batch() {
    let recorded = plan(&[256; 5], [product(1, 0, 0), product(2, 0, 1), product(3, 0, 3)]);
    assert_eq!(batch_products(recorded, &TARGET).steps.len(), 3);
}

fn rearranged_twice() -> Plan {
    let steps = [
        kernel("arrange", [weight(0, Access::Read), writes(1)]),
        kernel("first", [reads(0), reads(1), writes(2)]),
        kernel("arrange", [weight(1, Access::Read), writes(1)]),
        kernel("second", [reads(2), reads(1), writes(3)]),
    ];
    plan(&[256; 4], steps)
}

#[test]
fn each_value_of_a_constant_buffer_is_made_once_and_kept() {
    assert_eq!(
        shortened(&run_constants_once(rearranged_twice(), &TARGET)),
        [
            "step 0: arrange; reads w0; writes b1; runs once",
            "step 1: copy of uint8 [256]; reads b1; writes b4; runs once",
            "step 2: arrange; reads w1; writes b4; runs once",
            "step 3: first; reads b0 b1; writes b2",
            "step 4: second; reads b2 b4; writes b3",
        ]
    );
}

#[test]
fn state_a_buffer_that_a_call_writes_and_too_much_memory_are_not_constant() {
    let constant_steps = |extra: Step| {
        let mut recorded = rearranged_twice();
        recorded.steps.push(extra);
        run_constants_once(recorded, &TARGET).constant_steps
    };
    assert_eq!(constant_steps(kernel("update", [weight(1, Access::Unknown)])), 0);
    assert_eq!(constant_steps(kernel("scatter", [reads(0), writes(1)])), 0);
    assert_eq!(
        run_constants_once(rearranged_twice(), &Imagined { bytes_for_constants: 511, ..TARGET }).constant_steps,
        0
    );
}

#[test]
fn branches_run_side_by_side_only_if_enough_steps_are_saved() {
    let longest_chain = |plan: Plan| side_by_side(in_a_row(connect(plan))).depths().into_iter().max().unwrap() + 1;
    assert_eq!(longest_chain(diamond()), 5);
    let branch = |buffer: usize| (0..6).map(move |_| kernel("step", [reads(0), writes(buffer)]));
    let two_branches = branch(1).chain(branch(2)).chain([kernel("join", [reads(1), reads(2), writes(3)])]);
    assert_eq!(longest_chain(plan(&[256; 4], two_branches)), 7);
}

#[test]
fn large_constants_that_generated_kernels_read_are_still_made_just_before() {
    let layers = (1..=8).flat_map(|index| {
        [
            kernel("arrange", [weight(index, Access::Read), writes(index)]),
            kernel("use", [reads(0), reads(index), writes(9)]),
        ]
    });
    let recorded = |bytes| plan(&[&[256][..], &[bytes; 8], &[256]].concat(), layers.clone());
    let roomy = Imagined { bytes_for_constants: 64 << 20, ..TARGET };
    assert_eq!(run_all(recorded(256), &roomy, &Optimizations::new(), true).unwrap().constant_steps, 8);
    let finished = run_all(recorded(1 << 20), &roomy, &Optimizations::new(), true).unwrap();
    assert_eq!((finished.constant_steps, finished.depths().raw), (0, Vec::from_iter(0..16)));
}

#[test]
fn the_hosts_operators_run_on_every_call_and_in_their_order() {
    let host = |name: &str, operands: [Operand; 2]| {
        let call = HostCall { name: name.into(), arguments: Vec::new(), layouts: Vec::new(), first_result: 0 };
        Step::new(Work::Host(call.into()), operands)
    };
    let unrelated = [
        host("a::first", [weight(0, Access::Read), writes(1)]),
        host("a::second", [weight(1, Access::Read), writes(2)]),
        kernel("join", [reads(0), reads(1), reads(2), writes(3)]),
    ];
    assert_eq!(
        shortened(&connect(run_constants_once(plan(&[256; 4], unrelated), &TARGET)))[..2],
        ["step 0: operator a::first; reads w0; writes b1", "step 1: operator a::second; reads w1; writes b2; needs 0"]
    );
}
