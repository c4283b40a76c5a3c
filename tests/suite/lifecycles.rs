//! Every fixture gives its answers after an update, a replacement, a fork and a restore, with the optimiser and timing on
//! and off. A new fixture joins by itself, unless one of the tables here must name it.

use devbound::{ErrorKind, Gpu, LoadOptions, Precision, Program, Stream, TensorView, WeightInfo};
use serde_json::Value;

use crate::nvidia_libraries::{CUBLAS, CUDNN};
use crate::optimizer::{PASSES, skip};
use crate::support::*;

/// The fixtures that a load refuses by design, and what it says.
const REFUSED: &[(&str, &str)] = &[
    ("et16-delegates", "only a single CudaBackend call can run"),
    ("pt2default-algebra", "devbound lacks"),
    ("pt2default-cpu-algebra", "devbound lacks"),
    ("pt2default-cpu-inverse", "have no function in PyTorch's C interface"),
    ("pt2default-cpu-options", "devbound lacks"),
    ("pt2default-cpu-statistics", "devbound lacks"),
    ("pt2default-cpu-vectorized", "Sleef"),
    ("pt2default-inverse", "have no function in PyTorch's C interface"),
];

/// These need tensor maps, which the simulator lacks.
const ONLY_ON_A_GPU: &[&str] = &["pt2default-tensor-maps", "pt2default-tma-products", "pt2default-torch216-tma"];

/// The stand-in for cuBLASLt would take their products of 8 or 16 bits, and fail.
const WITHOUT_THE_STAND_IN: &[&str] = &[
    "pt2default-decoder",
    "pt2default-decoder-rows",
    "pt2default-experts",
    "pt2default-ops",
    "pt2default-packed-weights",
    "pt2default-quantized",
    "pt2default-ragged-products",
    "pt2default-shared-factors",
];

/// Their last digits change from call to call on a real GPU.
const SUMS_WITH_ATOMICS: &[&str] = &["pt2default-indexing"];

/// What the files of these do not show.
const DECLARED: &[(&str, &str)] = &[
    (
        "pt2default-cpu-scrambled",
        "input0.order = 2, 0, 1; input1.order = 1, 0, 2; input2.order = 1, 0, 2; input3.order = 0, 1, 2",
    ),
    ("pt2default-reinterpreted", "input0.order = 0, 1, 2"),
    ("pt2default-swapped-sizes", "input1[0] = input0[0]; input1[1] = input0[1]"),
];

fn look_up(table: &[(&str, &'static str)], name: &str) -> Option<&'static str> {
    table.iter().find(|(known, _)| *known == name).map(|(_, value)| *value)
}

/// Without the real architectures of `make large-models`.
fn fixture_names() -> Vec<String> {
    const LARGEST: u64 = 16 << 20;
    let folders = std::fs::read_dir(testkit::stage::model("")).unwrap().map(|entry| entry.unwrap().path());
    let is_fixture = |folder: &std::path::PathBuf| {
        let mut files = folder.read_dir().into_iter().flatten().flatten();
        folder.join("cases.json").exists() && files.all(|file| file.metadata().unwrap().len() <= LARGEST)
    };
    let mut names = Vec::from_iter(folders.filter(is_fixture).map(|it| it.file_name().unwrap().display().to_string()));
    names.sort();
    names
}

#[derive(Clone, Copy, Debug)]
struct Settings {
    optimizes: bool,
    times: bool,
    precision: Precision,
}

struct Subject<'s> {
    name: &'s str,
    fixture: Fixture,
    settings: Settings,
    gpu: &'s Gpu,
    stream: &'s Stream,
}

/// A weight, and its row-major elements.
type Values = (WeightInfo, Vec<u8>);

/// Each element moves on by one place, so the values stay of their kind: positive, or indices in range.
fn rotated((weight, bytes): &Values) -> Values {
    let mut other = bytes.clone();
    other.rotate_left(weight.dtype.size().min(bytes.len()));
    (weight.clone(), other)
}

fn method<'m>(model: &'m devbound::Model, call: &fixture::Call) -> &'m Program {
    let only_or_usual = || model.method("forward").unwrap_or_else(|_| model.methods().next().unwrap().1);
    call.method.as_ref().map_or_else(only_or_usual, |name| model.method(name).unwrap())
}

impl Subject<'_> {
    const SEED: u64 = 7;

    fn try_load(&self) -> devbound::Result<devbound::Model> {
        let Settings { optimizes, times, precision } = self.settings;
        let options = LoadOptions::new().optimize(optimizes).choose_by_timing(times).precision(precision);
        let options = options.declare(look_up(DECLARED, self.name).unwrap_or_default());
        options.allow_sizes_below_2(true).load_model(self.gpu, &self.fixture.model)
    }

    fn load(&self) -> devbound::Model {
        let model = self.try_load().unwrap();
        model.methods().next().unwrap().1.seed(Self::SEED).unwrap();
        model
    }

    fn start_again(&self, model: &devbound::Model) {
        model.reset(self.stream).unwrap();
        model.methods().next().unwrap().1.seed(Self::SEED).unwrap();
    }

    /// The call with the outputs that the model gives it, and with its inputs as they are afterwards.
    fn run(&self, model: &devbound::Model, call: &fixture::Call) -> fixture::Call {
        let mut made = fixture::Call { inputs_after: call.inputs.clone(), ..call.clone() };
        let inputs = views_of(&mut made.inputs_after);
        let outputs = method(model, call).run(&inputs, self.stream).unwrap();
        assert_eq!(outputs.len(), made.outputs.len());
        for (made, output) in made.outputs.iter_mut().zip(outputs) {
            made.bytes = output.map_or(Vec::new(), |output| output.to_bytes().unwrap());
        }
        made
    }

    /// Returns all their outputs.
    #[track_caller]
    fn check(&self, model: &devbound::Model, calls: &[fixture::Call]) -> Vec<Vec<u8>> {
        let mut outputs = Vec::new();
        for call in calls {
            let made = self.run(model, call);
            let actual = made.outputs.iter().chain(&made.inputs_after);
            for (actual, expected) in actual.zip(call.outputs.iter().chain(&call.inputs_after)) {
                if actual.bytes != expected.bytes {
                    Array::assert_within(&actual.bytes, expected, call.tolerance);
                }
            }
            outputs.extend(made.outputs.into_iter().map(|output| output.bytes));
        }
        outputs
    }

    fn update(&self, model: &devbound::Model, values: &[Values]) -> devbound::Result<()> {
        let tensors = values.iter().map(|(weight, bytes)| {
            (&*weight.name, TensorView::of_slice(bytes, &weight.shape).with_dtype(weight.dtype))
        });
        model.weights().update(&Vec::from_iter(tensors), self.stream)
    }

    fn check_updates(&self, model: &devbound::Model, first: &[fixture::Call]) {
        const MOST_SINGLES: usize = 12;
        let read = |weight: WeightInfo| {
            let bytes = model.weights().read(&weight.name).unwrap();
            (weight, bytes)
        };
        let all = Vec::from_iter(model.weights().list().unwrap().into_iter().map(read));
        let (free, fixed): (Vec<_>, Vec<_>) = all.iter().cloned().partition(|(it, _)| it.why_fixed.is_none());
        for (weight, bytes) in fixed.iter().filter(|(_, bytes)| !bytes.is_empty()) {
            let flipped = (weight.clone(), bytes.iter().map(|byte| byte ^ 1).collect());
            fails(self.update(model, &[flipped]), ErrorKind::Unsupported, weight.why_fixed.unwrap());
        }
        for single in free.iter().step_by(free.len().div_ceil(MOST_SINGLES).max(1)) {
            self.update(model, &[rotated(single)]).unwrap();
            self.update(model, std::slice::from_ref(single)).unwrap();
        }
        self.start_again(model);
        let usual_outputs = self.check(model, first);

        // A model that is updated before it has a plan has nothing to take over.
        let (others, fresh) = (Vec::from_iter(free.iter().map(rotated)), self.load());
        self.update(&fresh, &others).unwrap();
        let other_answers = Vec::from_iter(first.iter().map(|call| self.run(&fresh, call)));
        self.update(model, &others).unwrap();
        self.start_again(model);
        let other_outputs = self.check(model, &other_answers);
        if !SUMS_WITH_ATOMICS.contains(&self.name) {
            assert_eq!(other_outputs == usual_outputs, others == free, "other weights must give other answers");
        }

        // As a whole checkpoint, with what cannot change.
        self.update(model, &all).unwrap();
        self.start_again(model);
    }

    /// Such a model can only be replaced.
    fn check_with_weights_on_the_cpu(&self, model: &devbound::Model) {
        let reason = "weights on the CPU";
        fails(self.update(model, &[]), ErrorKind::Unsupported, reason);
        fails(model.fork(self.stream), ErrorKind::Unsupported, reason);
        fails(model.state().restore_bytes(&[], self.stream), ErrorKind::Unsupported, reason);
        self.check(model, &self.fixture.calls);
        model.replace(self.load()).unwrap();
        self.check(model, &self.fixture.calls);
    }

    fn check_all(&self) {
        let (model, calls) = (self.load(), &self.fixture.calls);
        if model.try_clone().is_err() {
            return self.check_with_weights_on_the_cpu(&model);
        }
        let (first, rest) = calls.split_at(calls.len().min(1));
        for call in first {
            let (program, shapes) = (method(&model, call), Vec::from_iter(call.inputs.iter().map(|it| &it.shape[..])));
            if let Err(error) = program.prepare(&shapes, 1) {
                let reason = program.why_not_replayed().unwrap();
                assert!(reason.is_some_and(|reason| error.to_string().contains(&reason)), "{error}");
            }
        }
        self.check_updates(&model, first);

        self.check(&model, first);
        let fork = model.fork(self.stream).unwrap();
        let replacement = self.load();
        replacement.state().restore_bytes(&model.state().to_bytes(self.stream).unwrap(), self.stream).unwrap();
        model.replace(replacement).unwrap();
        self.check(&model, rest);
        self.check(&fork, rest);
    }

    /// Leaves out the calls that the model was not exported for. Random numbers have no right answer, but must be those of
    /// a plain load with the same seed.
    fn settle_answers(&mut self) {
        let cases: Vec<Value> =
            serde_json::from_slice(&std::fs::read(self.fixture.folder.join("cases.json")).unwrap()).unwrap();
        let mut kept = cases.iter().filter(|case| case.get("refused").is_none());
        self.fixture.calls.retain(|_| kept.next().unwrap().get("may_be_refused").is_none());
        if cases.iter().any(|case| case.get("random").is_some()) {
            let model = self.load();
            self.fixture.calls = self.fixture.calls.iter().map(|call| self.run(&model, call)).collect();
        }
    }
}

fn is_without_the_stand_in(name: &str) -> bool {
    WITHOUT_THE_STAND_IN.contains(&name) || name.starts_with("pt2default-drawn-")
}

/// Checks every `PARTS`th fixture, from that one on.
fn check_part(part: usize) {
    const PARTS: usize = 8;
    let mut names = Vec::from_iter(fixture_names().into_iter().skip(part).step_by(PARTS));
    if sim::is_simulated() {
        crate::plans::use_the_stand_in_for_cublas();
        names.retain(|name| !ONLY_ON_A_GPU.contains(&&**name) && !is_without_the_stand_in(name));
    }
    check_fixtures(&names);
}

/// With the first call prepared, and each pass off in turn that changes its plan.
fn check_each_pass_off(part: usize) {
    const PARTS: usize = 2;
    let (gpu, stream) = open_gpu();
    crate::custom_operators::register_all(gpu.ordinal());
    let mut count = 0;
    for name in fixture_names().iter().filter(|name| runs_here(name)).skip(part).step_by(PARTS) {
        let settings = Settings { optimizes: true, times: false, precision: Precision::Strict };
        let mut subject = Subject { name, fixture: Fixture::load(name), settings, gpu: &gpu, stream: &stream };
        skip("");
        subject.settle_answers();
        let first = &subject.fixture.calls[..subject.fixture.calls.len().min(1)];
        let prepared = || {
            let (model, call) = (subject.load(), first.first()?);
            let (program, shapes) = (method(&model, call), Vec::from_iter(call.inputs.iter().map(|it| &it.shape[..])));
            let plan = program.prepare(&shapes, 1).and_then(|()| program.plan(&shapes)).ok()?.to_string();
            Some((model, plan))
        };
        let Some((_, plan)) = prepared() else { continue };
        for pass in PASSES.iter().filter(|pass| plan.contains(&format!("pass {pass}:"))) {
            eprintln!("{name} without {pass}");
            skip(pass);
            subject.check(&prepared().expect("it was prepared with the pass").0, first);
            count += 1;
        }
    }
    assert!(count > 10);
}

fn runs_here(name: &str) -> bool {
    look_up(REFUSED, name).is_none() && !(sim::is_simulated() && ONLY_ON_A_GPU.contains(&name))
}

/// With each kernel that devbound can emit replaced, once it has agreed with the original.
fn check_emitted(part: usize) {
    const PARTS: usize = 2;
    let names = fixture_names().into_iter().filter(|name| name.starts_with("pt2") && runs_here(name));
    check_answers(names.skip(part).step_by(PARTS), usize::MAX);
}

/// On a GPU that they were not built for. Tensor maps need Hopper's own instructions.
pub fn check_default_packages(left_out: &[&str]) {
    let is_portable = |name: &String| runs_here(name) && ![ONLY_ON_A_GPU, left_out].concat().contains(&&**name);
    check_answers(fixture_names().into_iter().filter(|name| name.starts_with("pt2default")).filter(is_portable), 1);
}

fn check_answers(names: impl Iterator<Item = String>, most_calls: usize) {
    let (gpu, stream) = open_gpu();
    crate::custom_operators::register_all(gpu.ordinal());
    for name in &Vec::from_iter(names) {
        eprintln!("{name}");
        let settings = Settings { optimizes: true, times: false, precision: Precision::Strict };
        let mut subject = Subject { name, fixture: Fixture::load(name), settings, gpu: &gpu, stream: &stream };
        subject.settle_answers();
        subject.fixture.calls.truncate(most_calls);
        subject.check(&subject.load(), &subject.fixture.calls);
    }
}

fn check_fixtures(names: &[String]) {
    let cache = tempfile::tempdir().unwrap();
    unsafe { std::env::set_var("DEVBOUND_CACHE", cache.path()) };
    let usual = |optimizes, times| Settings { optimizes, times, precision: Precision::Strict };
    let mut all_settings = vec![usual(false, false), usual(false, true), usual(true, false), usual(true, true)];
    if sim::is_simulated() {
        // Only then are products of float32 batched, and the stand-in rounds nothing for it.
        all_settings[2].precision = Precision::Tf32;
    }
    let (gpu, stream) = open_gpu();
    crate::custom_operators::register_all(gpu.ordinal());
    for name in names {
        let fixture = Fixture::load(name);
        let mut subject = Subject { name, fixture, settings: all_settings[0], gpu: &gpu, stream: &stream };
        eprintln!("{name}");
        if let Some(reason) = look_up(REFUSED, name) {
            fails(subject.try_load(), ErrorKind::Unsupported, reason);
            continue;
        }
        subject.settle_answers();
        for &settings in &all_settings {
            eprintln!("  {settings:?}");
            subject.settings = settings;
            // The fixtures' tolerances have no room for TF32, which tiles would use.
            skip(if settings.precision == Precision::Tf32 { "tiles" } else { "" });
            subject.check_all();
        }
    }
}

cases!(
    #[needs(Simulator, Timing, Seconds(300))]
    fn fixtures_that_the_stand_in_cannot_multiply_keep_their_answers_on_the_simulator() {
        check_fixtures(&Vec::from_iter(fixture_names().into_iter().filter(|name| is_without_the_stand_in(name))));
    }

    #[needs(Sm90, Seconds(300))]
    fn prepared_fixtures_keep_their_answers_with_each_pass_off_1() {
        check_each_pass_off(0);
    }

    #[needs(Sm90, Seconds(300))]
    fn prepared_fixtures_keep_their_answers_with_each_pass_off_2() {
        check_each_pass_off(1);
    }

    #[needs(Sm90, Env("DEVBOUND_KERNELS", "compared"), Seconds(300))]
    fn fixtures_keep_their_answers_on_emitted_kernels_1() {
        check_emitted(0);
    }

    #[needs(Sm90, Env("DEVBOUND_KERNELS", "compared"), Seconds(300))]
    fn fixtures_keep_their_answers_on_emitted_kernels_2() {
        check_emitted(1);
    }

    #[needs(Sm90, Timing, Env("DEVBOUND_PREFER", "reference"))]
    fn fixtures_keep_their_answers_on_reference_kernels() {
        check_fixtures(&["pt2default-mlp", "pt2default-convnet", "pt2default-projections"].map(String::from));
    }
);

macro_rules! parts {
    ($($part:literal $simulated:ident $real:ident,)*) => {
        cases!($(
            #[needs(Simulator, Timing, Seconds(300))]
            fn $simulated() {
                check_part($part);
            }

            #[needs(RealGpu, Sm90, Timing, Library(CUBLAS), Library(CUDNN))]
            fn $real() {
                check_part($part);
            }
        )*);
    };
}

parts! {
    0 fixtures_keep_their_answers_on_the_simulator_1 fixtures_keep_their_answers_on_a_gpu_1,
    1 fixtures_keep_their_answers_on_the_simulator_2 fixtures_keep_their_answers_on_a_gpu_2,
    2 fixtures_keep_their_answers_on_the_simulator_3 fixtures_keep_their_answers_on_a_gpu_3,
    3 fixtures_keep_their_answers_on_the_simulator_4 fixtures_keep_their_answers_on_a_gpu_4,
    4 fixtures_keep_their_answers_on_the_simulator_5 fixtures_keep_their_answers_on_a_gpu_5,
    5 fixtures_keep_their_answers_on_the_simulator_6 fixtures_keep_their_answers_on_a_gpu_6,
    6 fixtures_keep_their_answers_on_the_simulator_7 fixtures_keep_their_answers_on_a_gpu_7,
    7 fixtures_keep_their_answers_on_the_simulator_8 fixtures_keep_their_answers_on_a_gpu_8,
}
