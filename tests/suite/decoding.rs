//! The passes for decoders, on exported models. Each is compared with eager PyTorch or with the model's own kernels.

use devbound::{ErrorKind, Gpu, LoadOptions, Program, Stream, TensorView};
use testkit::fixture::{Call, Tensor};

use crate::optimizer::{FUSED, PASSES, skip};
use crate::support::*;
use crate::tuning::check_prepared;

const ONE_ROW: &str = "pt2default-decoder";
const ROWS: &str = "pt2default-decoder-rows";
const EXPERTS: &str = "pt2default-experts";
const RAGGED: &str = "pt2default-ragged-products";

struct Subject {
    program: Program,
    fixture: Fixture,
    stream: Stream,
}

fn shapes(call: &Call) -> Vec<&[i64]> {
    call.inputs.iter().map(|input| &input.shape[..]).collect()
}

#[track_caller]
fn assert_agree(actual: &[Tensor], expected: &[Tensor]) {
    actual.iter().zip(expected).for_each(|(actual, expected)| Array::assert_close(&actual.bytes, expected));
}

fn bits(tensors: Vec<Tensor>) -> Vec<Vec<u8>> {
    tensors.into_iter().map(|tensor| tensor.bytes).collect()
}

/// The same call, with a function of each element's place and value in an input of indices.
fn changed(call: &Call, input: usize, new: impl Fn(usize, i64) -> i64) -> Call {
    let mut call = call.clone();
    let values = call.inputs[input].values::<i64>().into_iter().enumerate();
    call.inputs[input].bytes = values.flat_map(|(at, value)| new(at, value).to_ne_bytes()).collect();
    call
}

/// Inductor names a kernel after the operators in it.
fn has_own_step(plan: &str, operator: &str) -> bool {
    plan.split_whitespace().any(|word| word.starts_with("triton_") && word.contains(operator))
}

impl Subject {
    fn load(gpu: &Gpu, name: &str, optimizes: bool) -> Self {
        let fixture = Fixture::load(name);
        let program = LoadOptions::new().choose_by_timing(false).optimize(optimizes).load(gpu, &fixture.model).unwrap();
        Self { program, fixture, stream: Stream::new(gpu).unwrap() }
    }

    /// With every pass on, and seen to have fused products.
    fn prepared(gpu: &Gpu, name: &str) -> Self {
        let subject = Self::load(gpu, name, true);
        subject.prepare();
        assert!(subject.plan(0).contains(FUSED), "{}", subject.plan(0));
        subject
    }

    fn prepare(&self) {
        self.fixture.calls.iter().for_each(|call| self.program.prepare(&shapes(call), 1).unwrap());
    }

    fn plan(&self, call: usize) -> String {
        self.program.plan(&shapes(&self.fixture.calls[call])).unwrap().to_string()
    }

    fn run(&self, call: &Call) -> devbound::Result<Vec<Tensor>> {
        let (mut inputs, mut outputs) = (call.inputs.clone(), Vec::from_iter(call.outputs.iter().map(Array::filler)));
        self.program.run_into(&views_of(&mut inputs), &views_of(&mut outputs), &self.stream)?;
        Ok(outputs)
    }

    /// The fixture's calls from `first` on.
    #[track_caller]
    fn check_from(&self, first: usize) {
        self.fixture.calls[first..].iter().for_each(|call| assert_agree(&self.run(call).unwrap(), &call.outputs));
    }
}

/// Checks each distinct plan that the fixture has with one pass off, and returns the passes that change its plan.
fn effective_passes(name: &str, prepares: bool) -> Vec<&'static str> {
    let (gpu, _) = open_gpu();
    let check = |skipped: &str, known: &str| {
        skip(skipped);
        let subject = Subject::load(&gpu, name, true);
        if prepares {
            subject.prepare();
        }
        let plan = subject.plan(0);
        assert!(!plan.contains(&format!("pass {skipped}:")), "{plan}");
        if plan != known {
            println!("without {skipped:?}:\n{plan}");
            subject.check_from(0);
            assert_eq!(subject.program.info().unwrap().replays, subject.fixture.calls.len() as u64);
        }
        plan
    };
    let usual = check("", "");
    PASSES.into_iter().chain(["early_launch"]).filter(|pass| check(pass, &usual) != usual).collect()
}

#[track_caller]
fn check_passes(name: &str, at_once: &[&str], in_prepare: &[&str]) {
    let [plain, prepared] = [false, true].map(|prepares| effective_passes(name, prepares));
    assert!(at_once.iter().all(|pass| plain.contains(pass)), "{plain:?}");
    assert!(in_prepare.iter().all(|pass| !plain.contains(pass)), "{plain:?}");
    assert!(at_once.iter().chain(in_prepare).all(|pass| prepared.contains(pass)), "{prepared:?}");
}

/// Beside the model's own steps. Each step has other tokens, and every row is one position further.
fn check_steps(name: &str, first: &Call, steps: i64, vocabulary: i64) {
    let (gpu, _) = open_gpu();
    let subjects = [Subject::load(&gpu, name, true), Subject::prepared(&gpu, name)];
    skip("masks");
    let reference = Subject::load(&gpu, name, false);
    for step in 0..steps {
        let call = changed(first, 0, |_, token| (token + 37 * step) % vocabulary);
        let call = changed(&call, 1, |_, position| position + step);
        let expected = reference.run(&call).unwrap();
        subjects.iter().for_each(|subject| assert_agree(&subject.run(&call).unwrap(), &expected));
    }
}

/// Puts indices that `size` has no room for in the last place of an input.
fn check_bad_index(name: &str, input: usize, size: i64) {
    let subject = Subject::prepared(&open_gpu().0, name);
    let (program, first) = (&subject.program, &subject.fixture.calls[0]);
    let last = first.inputs[input].values::<i64>().len() - 1;
    let expected = bits(subject.run(first).unwrap());
    for value in [size, -size - 1, 1 << 40] {
        let call = changed(first, input, |at, old| if at == last { value } else { old });
        fails(subject.run(&call), ErrorKind::BadIndex, &format!("0 <= index < {size}"));
        if program.info().unwrap().state_bytes > 0 {
            fails(subject.run(first), ErrorKind::StateSpoiled, "reset");
            program.reset(&subject.stream).unwrap();
        }
        assert_eq!(bits(subject.run(first).unwrap()), expected);
    }
    subject.check_from(1);
}

/// Reverses the elements of each matrix that can change.
pub fn reverse_weights(program: &Program, stream: &Stream) {
    let weights = program.weights();
    let listed = weights.list().unwrap();
    let listed =
        Vec::from_iter(listed.iter().filter(|it| it.shape.len() > 1 && !it.is_state && it.why_fixed.is_none()));
    let reversed = Vec::from_iter(
        listed.iter().map(|it| weights.read(&it.name).unwrap().rchunks(it.dtype.size()).collect::<Vec<_>>().concat()),
    );
    let tensors = listed
        .iter()
        .zip(&reversed)
        .map(|(it, bytes)| (it.name.as_str(), TensorView::of_slice(bytes, &it.shape).with_dtype(it.dtype)));
    weights.update(&Vec::from_iter(tensors), stream).unwrap();
}

cases!(
    #[needs(Sm90, Seconds(300))]
    fn a_decoder_of_one_row_is_right_with_each_pass_off() {
        check_passes(ONE_ROW, &["masks", "views", "repeats"], &["fuse", "bundle", "early_launch"]);
    }

    #[needs(Sm90, Seconds(300))]
    fn a_decoder_of_padded_rows_is_right_with_each_pass_off() {
        check_passes(ROWS, &["views"], &["fuse", "bundle"]);
    }

    #[needs(Sm90, Seconds(300))]
    fn experts_and_converted_weights_are_right_with_each_pass_off() {
        check_passes(EXPERTS, &[], &["fuse"]);
    }

    #[needs(Sm90, Seconds(300))]
    fn ragged_products_take_in_the_work_around_them_and_are_right() {
        let subject = Subject::prepared(&open_gpu().0, RAGGED);
        let (nine_rows, two_rows) = (subject.plan(0), subject.plan(1));
        assert!(!has_own_step(&nine_rows, "silu") && !has_own_step(&nine_rows, "relu"), "{nine_rows}");
        assert!(has_own_step(&nine_rows, "rsqrt") && !has_own_step(&two_rows, "rsqrt"), "{nine_rows}{two_rows}");
        subject.check_from(0);
    }

    #[needs(Sm90, Seconds(300))]
    fn products_of_int4_and_int8_take_in_the_work_around_them_and_are_right() {
        let subject = Subject::prepared(&open_gpu().0, "pt2default-packed-weights");
        let plan = subject.plan(1);
        for word in ["int4_product", "dots", "silu", "rsqrt"] {
            assert!(
                !plan.lines().any(|line| line.starts_with("step") && line.contains(word) && !line.contains("_after_")),
                "{word}: {plan}"
            );
        }
        subject.check_from(0);
    }

    #[needs(Sm90)]
    fn a_result_that_a_product_uses_twice_is_still_stored() {
        Subject::prepared(&open_gpu().0, "pt2default-shared-factors").check_from(0);
    }

    #[needs(Sm90)]
    fn norms_activations_gathers_and_conversions_leave_a_prepared_plan() {
        let (gpu, _) = open_gpu();
        let absorbed = [(ONE_ROW, ["rsqrt", "silu"]), (ROWS, ["gelu", "index_put"]), (EXPERTS, ["index", "to_copy"])];
        for (name, words) in absorbed {
            let (before, after) = (Subject::load(&gpu, name, true).plan(0), Subject::prepared(&gpu, name).plan(0));
            for word in words {
                assert!(has_own_step(&before, word) && !has_own_step(&after, word), "{word}: {before}{after}");
            }
        }
    }

    // The timed runs have fused products that write to a cache.
    #[needs(Sm90, Timing, Seconds(300))]
    fn timing_leaves_a_decoders_state_alone() {
        check_prepared(&[ONE_ROW, ROWS, EXPERTS, RAGGED]);
    }

    #[needs(Sm90, Seconds(300))]
    fn all_kinds_of_small_kernels_are_right_in_a_bundle() {
        let (gpu, _) = open_gpu();
        for name in ["pt2default-indexing", "pt2default-reductions"] {
            let subject = Subject::load(&gpu, name, true);
            subject.prepare();
            assert!(subject.plan(0).contains("pass bundle"), "{name}: {}", subject.plan(0));
            subject.check_from(0);
        }
    }

    // The first passes 512 keys, from which on they are split.
    #[needs(Sm90, Seconds(300))]
    fn decoders_agree_with_their_own_kernels_over_many_steps() {
        check_steps(ONE_ROW, &changed(&Fixture::load(ONE_ROW).calls[0], 1, |_, _| 490), 40, 200);
        skip("");
        check_steps(ROWS, &changed(&Fixture::load(ROWS).calls[1], 1, |_, position| position.min(150)), 10, 72);
    }

    #[needs(Sm90)]
    fn a_bad_token_or_expert_fails_only_its_prepared_call() {
        check_bad_index(ONE_ROW, 0, 200);
        check_bad_index(ROWS, 0, 72);
        check_bad_index(EXPERTS, 1, 5);
    }

    #[needs(Sm90)]
    fn a_position_past_the_cache_fails_only_its_prepared_call() {
        check_bad_index(ONE_ROW, 1, 640);
        check_bad_index(ROWS, 1, 160);
    }

    #[needs(Sm90, Seconds(300))]
    fn fused_products_read_updated_weights() {
        let (gpu, _) = open_gpu();
        for name in [ONE_ROW, ROWS, EXPERTS, RAGGED] {
            let (subject, reference) = (Subject::prepared(&gpu, name), Subject::load(&gpu, name, false));
            let call = &subject.fixture.calls[0];
            let before = [&subject, &reference].map(|it| it.run(call).unwrap());
            [&subject, &reference].into_iter().for_each(|it| reverse_weights(&it.program, &it.stream));
            assert!(subject.plan(0).contains(FUSED), "{name} is still prepared");
            let expected = reference.run(call).unwrap();
            assert_agree(&subject.run(call).unwrap(), &expected);
            assert!(expected.iter().zip(&before[1]).all(|(new, old)| new.bytes != old.bytes), "{name}");
        }
    }

    #[needs(Sm90, Seconds(300))]
    fn a_prepared_decoder_is_forked_saved_and_reset() {
        let (gpu, _) = open_gpu();
        for name in [ONE_ROW, ROWS, RAGGED] {
            let mut subject = Subject::prepared(&gpu, name);
            let calls = subject.fixture.calls.clone();
            let go_on = |it: &Subject| Vec::from_iter(calls[1..3].iter().map(|call| bits(it.run(call).unwrap())));
            let without_the_first = go_on(&subject);
            subject.program.reset(&subject.stream).unwrap();
            subject.run(&calls[0]).unwrap();
            let saved = subject.program.state().to_bytes(&subject.stream).unwrap();
            let fork = subject.program.fork(&subject.stream).unwrap();
            let expected = go_on(&subject);
            assert!(expected != without_the_first, "the state of {name} counts");

            subject.program.reset(&subject.stream).unwrap();
            subject.program.state().restore_bytes(&saved, &subject.stream).unwrap();
            assert!(go_on(&subject) == expected, "{name} was restored");
            // The fork must use its own state, and not the one that is reset here.
            subject.program.reset(&subject.stream).unwrap();
            let _original = std::mem::replace(&mut subject.program, fork);
            assert!(subject.plan(1).contains(FUSED), "the fork of {name} is prepared");
            subject.check_from(1);
        }
    }
);
