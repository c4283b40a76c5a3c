//! The passes that offer kernels for products, convolutions and attention, on models that a seed has drawn.

use devbound::{Gpu, LoadOptions, Precision, Program, Stream};
use testkit::fixture::Tensor;

use crate::decoding::reverse_weights;
use crate::optimizer::skip;
use crate::support::*;

const KINDS: [&str; 3] = ["convolutions", "products", "attention"];

struct Drawn {
    program: Program,
    fixture: Fixture,
    stream: Stream,
}

/// Each that is staged. Only those of the first seed are in the repository.
fn names(kind: &str) -> Vec<String> {
    let names = (0..).map(|seed| format!("pt2default-drawn-{kind}-{seed}"));
    let folder = testkit::stage::model(&format!("pt2default-drawn-{kind}-0"));
    names.take_while(|name| folder.with_file_name(name).exists()).collect()
}

impl Drawn {
    fn load(gpu: &Gpu, name: &str, options: LoadOptions) -> Self {
        let fixture = Fixture::load(name);
        let program = options.precision(Precision::Pytorch).load(gpu, &fixture.model).unwrap();
        Self { program, fixture, stream: Stream::new(gpu).unwrap() }
    }

    fn prepared(gpu: &Gpu, name: &str, by_timing: bool) -> Self {
        let drawn = Self::load(gpu, name, LoadOptions::new().choose_by_timing(by_timing));
        drawn.program.prepare(&drawn.shapes(), 1).unwrap();
        drawn
    }

    fn shapes(&self) -> Vec<&[i64]> {
        self.fixture.calls[0].inputs.iter().map(|input| &input.shape[..]).collect()
    }

    fn plan(&self) -> String {
        self.program.plan(&self.shapes()).unwrap().to_string()
    }

    fn run(&self) -> Vec<Tensor> {
        let call = &self.fixture.calls[0];
        let (mut inputs, mut outputs) = (call.inputs.clone(), Vec::from_iter(call.outputs.iter().map(Array::filler)));
        self.program.run_into(&views_of(&mut inputs), &views_of(&mut outputs), &self.stream).unwrap();
        outputs
    }

    /// An output of any type may come of `bfloat16`, which eager PyTorch rounds after every operator.
    #[track_caller]
    fn check_against(&self, expected: &[Tensor]) {
        for (actual, expected) in self.run().iter().zip(expected) {
            Array::assert_within(&actual.bytes, expected, Some(Array::largest(expected) / 48.0));
        }
    }

    #[track_caller]
    fn check(&self) {
        println!("{}", self.plan());
        self.check_against(&self.fixture.calls[0].outputs);
    }
}

/// The prepare fails if any candidate, the slower ones too, differs from the steps that it would replace.
fn check_candidates(kind: &str) {
    let (gpu, _) = open_gpu();
    names(kind).iter().for_each(|name| Drawn::prepared(&gpu, name, true).check());
}

fn check_passes(kind: &str, passes: &[&str]) {
    let (gpu, _) = open_gpu();
    for (seed, name) in names(kind).iter().enumerate() {
        for skipped in [""].iter().chain(passes).chain(&["constants", "values"]) {
            skip(skipped);
            let drawn = Drawn::prepared(&gpu, name, false);
            drawn.check();
            let is_in_plan = |pass: &&str| drawn.plan().contains(&format!("pass {pass}:"));
            assert!(!is_in_plan(skipped) && (seed > 0 || !skipped.is_empty() || passes.iter().all(is_in_plan)));
        }
    }
}

cases!(
    #[needs(Sm90, Env("DEVBOUND_KERNELS", "compared"), Seconds(400))]
    fn every_candidate_for_a_convolution_agrees_with_it() {
        check_candidates("convolutions");
    }

    #[needs(Sm90, Env("DEVBOUND_KERNELS", "compared"), Seconds(400))]
    fn every_candidate_for_a_product_agrees_with_it() {
        check_candidates("products");
    }

    #[needs(Sm90, Env("DEVBOUND_KERNELS", "compared"), Seconds(400))]
    fn every_candidate_for_attention_agrees_with_it() {
        check_candidates("attention");
    }

    #[needs(Sm90, Env("DEVBOUND_ACT_AS", "86"), Seconds(400))]
    fn the_kernels_for_an_earlier_architecture_are_right() {
        let (gpu, _) = open_gpu();
        for name in KINDS.into_iter().flat_map(names) {
            let drawn = Drawn::prepared(&gpu, &name, false);
            drawn.check();
            assert!(!drawn.plan().contains("pass early_launch:") && drawn.plan().contains("_then_"));
        }
    }

    #[needs(Sm90, Seconds(400))]
    fn convolutions_are_right_with_each_pass_off() {
        check_passes("convolutions", &["layouts", "tiles", "kernels"]);
    }

    #[needs(Sm90, Seconds(400))]
    fn products_are_right_with_each_pass_off() {
        check_passes("products", &["tiles"]);
    }

    #[needs(Sm90, Seconds(400))]
    fn attention_is_right_with_each_pass_off() {
        check_passes("attention", &["attention"]);
    }

    #[needs(Sm90, Seconds(400))]
    fn a_mask_is_never_written_out() {
        let (gpu, _) = open_gpu();
        let plan = Drawn::prepared(&gpu, &names("attention")[0], false).plan();
        let mut steps = plan.lines().filter(|line| line.starts_with("step"));
        assert!(plan.contains("devbound_mask_ranges") && !steps.any(|step| step.contains(": triton_")), "{plan}");
    }

    #[needs(Sm90, Seconds(400))]
    fn what_was_derived_from_weights_is_made_again_on_an_update() {
        let (gpu, _) = open_gpu();
        for name in ["convolutions", "products"].into_iter().flat_map(names) {
            let (drawn, plain) =
                (Drawn::prepared(&gpu, &name, false), Drawn::load(&gpu, &name, LoadOptions::new().optimize(false)));
            let before = drawn.run();
            [&drawn, &plain].into_iter().for_each(|it| reverse_weights(&it.program, &it.stream));
            assert!(drawn.plan().contains("pass tiles:") && drawn.run()[0].bytes != before[0].bytes);
            drawn.check_against(&plain.run());
        }
    }
);
