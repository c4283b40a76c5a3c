//! Loading programs and models.

use std::path::Path;
use std::sync::Arc;

use derive_setters::Setters;
use itertools::Itertools;
use smart_default::SmartDefault;

use super::{Gpu, Model, Program};
use crate::aoti::{Compiled, FileDigests, Options, Origin};
use crate::device;
use crate::error::{Error, Result, error, fail, named_errors};
use crate::format::digest::Digest;
use crate::ops::{CapturedFailure, Precision, Settings};
use crate::program::{self, Loaded, ModelKind, SharingRule, StateSharing};
use crate::replay::{Limits, Weights};
use crate::runtime::Runtime;
use crate::signature::Declarations;

const DEFAULT_METHOD: &str = "forward";

/// How to load a model, for when [`Program::load`] will not do.
///
/// ```no_run
/// # use devbound::{Gpu, LoadOptions, Precision};
/// let gpu = Gpu::open(0)?;
/// let encoder = LoadOptions::new().method("encode").precision(Precision::Tf32).load(&gpu, "speech.pte")?;
/// let all_methods = LoadOptions::new().max_plans(256).load_model(&gpu, "text.pte")?;
/// # Ok::<(), devbound::Error>(())
/// ```
#[derive(Setters, SmartDefault)]
pub struct LoadOptions<'a> {
    /// The method of a `.pte` or the model of a `.pt2`. By default it is the only one, or else "forward" or "model".
    /// A [`Model`] has only this method if one is named, and otherwise all.
    #[setters(into)]
    method: Option<&'a str>,
    /// The `.ptd` of a `.pte`. By default it is the one in the same folder.
    #[setters(into)]
    weights: Option<&'a Path>,
    /// Says whether methods share the buffers of one name that calls write. Where the file does not say, a [`Model`]
    /// with such buffers is refused without it.
    #[setters(into)]
    state_sharing: Option<StateSharing>,
    /// `false` runs the model's own wrapper on every call, instead of replaying a CUDA graph.
    #[default(true)]
    replay: bool,
    /// `false` replays the model's own kernels and library calls, one after another.
    #[default(true)]
    optimize: bool,
    /// `false` keeps [`Program::prepare`] from choosing algorithms by timing, so that results repeat bit for bit between
    /// processes.
    #[default(true)]
    choose_by_timing: bool,
    /// `false` leaves the model's checks of indices as they are, so that a bad one is a fatal fault.
    #[default(true)]
    guard_indices: bool,
    /// `true` refuses to be captured in a graph, the one place where a call cannot await its index checks.
    await_index_checks: bool,
    /// `true` promises to ask [`Program::take_failure`] after the launches of a graph in which a call was captured. Otherwise a
    /// bad index there is a fatal fault, as in PyTorch, since nobody would learn of it.
    check_captured_calls: bool,
    /// Lets a dynamic size whose lower bound is 2 also be 0 or 1. PyTorch writes that bound whether the model was
    /// exported with a minimum of 0, 1 or 2, so only the caller knows. [`declare`](Self::declare) does it for one
    /// dimension.
    allow_sizes_below_2: bool,
    /// `false` skips the digests that the file has of its weights. Code is always checked.
    #[default(true)]
    check_weights: bool,
    /// `true` leaves the ATen imports that neither devbound nor a registered [`Operator`](crate::Operator) supplies to
    /// libtorch: the one in the process, or else on the loader's path. A model that needs it is not replayed.
    libtorch: bool,
    /// By default it is what `DEVBOUND_PRECISION` says, or else strict.
    #[setters(into)]
    precision: Option<Precision>,
    /// The SHA-256 that the whole `.pte` or `.pt2` must have, as 64 hexadecimal digits.
    #[setters(into)]
    model_sha256: Option<&'a str>,
    /// The same for the `.ptd`.
    #[setters(into)]
    weights_sha256: Option<&'a str>,
    /// It is told the bytes of weights uploaded and the total, which are equal the last time. It must not call devbound.
    #[default(&|_, _| {})]
    progress: &'a dyn Fn(usize, usize),
    #[setters(skip)]
    declarations: Vec<&'a str>,
    #[setters(skip)]
    #[default(Limits { plans: 4096, steps: 1 << 19, scratch_bytes: 1 << 30, instances: 8 })]
    pub(crate) limits: Limits,
}

#[named_errors]
impl Program {
    /// Loads an ExecuTorch `.pte` or an AOTInductor `.pt2` onto the GPU. The files are not needed afterwards.
    ///
    /// **A model file is trusted code.** It holds a native library, which runs in this process from the load on, as a
    /// dependency would. Damage is detected, and malice is not: load only files that you would run.
    pub fn load(gpu: &Gpu, path: impl AsRef<Path>) -> Result<Self> {
        LoadOptions::new().load(gpu, path)
    }
}

#[named_errors]
impl<'a> LoadOptions<'a> {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds what the file does not show of its inputs, such as `input1[0] = 2 * input0[0] + 1`, `input0[0] >= 1` or
    /// `input0.order = 2, 1, 0`. For one method of a [`Model`], put its name and a colon in front.
    pub fn declare(mut self, statement: &'a str) -> Self {
        self.declarations.push(statement);
        self
    }

    /// How many sets of input shapes keep their plans, beside prepared ones. The default is 4,096, or as many as have
    /// half a million steps.
    pub fn max_plans(self, plans: usize) -> Self {
        Self { limits: Limits { plans, steps: usize::MAX, ..self.limits }, ..self }
    }

    /// How much scratch memory stays on the GPU between their calls. Those plans share it. The default is 1 GiB.
    pub fn max_scratch_bytes(self, scratch_bytes: usize) -> Self {
        Self { limits: Limits { scratch_bytes, ..self.limits }, ..self }
    }

    /// How many calls of shapes that are not prepared can be on the GPU at once; more wait their turn. The default is 8, and the least 1.
    pub fn max_concurrency(self, calls: usize) -> Self {
        Self { limits: Limits { instances: calls.max(1), ..self.limits }, ..self }
    }

    /// As [`Program::load`], whose warning applies.
    pub fn load(&self, gpu: &Gpu, path: impl AsRef<Path>) -> Result<Program> {
        self.load_from(gpu, &Origin::File { path: path.as_ref(), weights: self.weights })
    }

    /// The same from bytes. `weights` is the `.ptd` of a `.pte`.
    pub fn load_bytes(&self, gpu: &Gpu, model: &[u8], weights: Option<&[u8]>) -> Result<Program> {
        self.load_from(gpu, &Origin::Bytes { model, weights })
    }

    /// As [`Model::load`]. The options apply to each method, and `progress` starts anew with each.
    pub fn load_model(&self, gpu: &Gpu, path: impl AsRef<Path>) -> Result<Model> {
        self.load_model_from(gpu, &Origin::File { path: path.as_ref(), weights: self.weights })
    }

    /// The same from bytes. `weights` is the `.ptd` of a `.pte`.
    pub fn load_model_bytes(&self, gpu: &Gpu, model: &[u8], weights: Option<&[u8]>) -> Result<Model> {
        self.load_model_from(gpu, &Origin::Bytes { model, weights })
    }

    fn load_from(&self, gpu: &Gpu, origin: &Origin) -> Result<Program> {
        Ok(Program { gpu: gpu.clone(), handle: self.load_as(ModelKind::OneProgram, gpu, origin)? })
    }

    fn load_model_from(&self, gpu: &Gpu, origin: &Origin) -> Result<Model> {
        Model::owning(gpu, self.load_as(ModelKind::File, gpu, origin)?)
    }

    /// Returns the handle that owns what was loaded.
    pub(crate) fn load_as(&self, kind: ModelKind, gpu: &Gpu, origin: &Origin) -> Result<u64> {
        let about_model = |error: Error| error.about(format_args!("model {}", origin.name(None)));
        let names = if kind == ModelKind::File { self.methods_in(origin).map_err(about_model)? } else { Vec::new() };
        let checked: Vec<_> = match kind {
            ModelKind::File => names.iter().map(|name| self.check(origin, Some(name), true)).try_collect()?,
            _ => vec![self.check(origin, self.method, matches!(origin, Origin::Delegate { .. }))?],
        };
        let names = Vec::from_iter(checked.iter().map(|it| it.method.unwrap_or(DEFAULT_METHOD).to_owned()));
        gpu.with(|runtime, gpu| {
            runtime.handles.insert_model(kind, |model| {
                let mut loaded = Vec::new();
                for method in checked {
                    loaded.push(self.load_method(
                        runtime,
                        gpu,
                        origin,
                        method,
                        loaded.first().map(Loaded::to_share),
                    )?);
                }
                self.settle(origin, &[], &mut loaded).map_err(about_model)?;
                let programs = Loaded::into_programs(gpu, model, &[], loaded, (self.replay, self.limits))?;
                if !programs.iter().map(program::Program::identity).all_equal() {
                    let reason = "it was replaced during the load; load it again";
                    return Err(about_model(error!(DEVBOUND_ERROR_INVALID_FILE, "{reason}")));
                }
                Ok((names, programs))
            })
        })
    }

    /// Loads a delegate as a further method of the model with the handle `owner`, and returns its program's handle.
    pub(crate) fn add_delegate(&self, gpu: &Gpu, origin: &Origin, owner: u64) -> Result<u64> {
        let checked = self.check(origin, self.method, true)?;
        gpu.with(|runtime, gpu| {
            let model = runtime.handles.get::<program::Model>(owner)?;
            if model.kind != ModelKind::Delegates {
                fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "the model was loaded from a file, so it takes no delegate");
            }
            // No lock is held while it loads, since the dynamic loader's may be with a constructor that adds another.
            let sibling = runtime.handles.members(&model)?.programs.first().cloned();
            let mut loaded =
                vec![self.load_method(runtime, gpu, origin, checked, sibling.as_ref().map(|it| it.to_share()))?];
            let _alone = model.steady.write();
            let running = runtime.handles.members(&model)?.programs;
            self.settle(origin, &running, &mut loaded)?;
            let program = Loaded::into_programs(gpu, &model, &running, loaded, (self.replay, self.limits))?.remove(0);
            runtime.handles.add_method(owner, self.method.unwrap_or(DEFAULT_METHOD), program)
        })
    }

    fn methods_in(&self, origin: &Origin) -> Result<Vec<String>> {
        let names = origin.methods()?;
        if names.is_empty() {
            fail!(DEVBOUND_ERROR_UNSUPPORTED, "it has no method that computes anything");
        }
        self.check_declared_methods(&names)?;
        Ok(self.method.map_or(names, |only| vec![only.into()]))
    }

    /// Each declaration, with the method that it is for unless it is for all.
    fn statements(&self) -> impl Iterator<Item = (Option<&'a str>, &'a str)> {
        let split = |statement: &'a str| match statement.rsplit_once(':') {
            Some((method, rest)) => (Some(method.trim()), rest),
            None => (None, statement),
        };
        self.declarations.iter().flat_map(|text| text.split([';', '\n'])).map(split)
    }

    fn declarations_for(&self, method: &str) -> String {
        let own = self.statements().filter(|(named, _)| named.is_none_or(|named| named == method));
        own.map(|(_, statement)| statement).join(";")
    }

    fn check_declared_methods(&self, methods: &[String]) -> Result<()> {
        let mut named = self.statements().filter_map(|(method, _)| method);
        if let Some(method) = named.find(|method| methods.iter().all(|known| known != method)) {
            fail!(
                DEVBOUND_ERROR_NOT_FOUND,
                "a declaration is for the method {method:?}, but the model has only these: {}",
                methods.join(", ")
            );
        }
        Ok(())
    }

    /// `is_one_of_several` lets a declaration be for another method.
    fn check<'m>(&self, origin: &Origin, method: Option<&'m str>, is_one_of_several: bool) -> Result<Checked<'m>> {
        device::operator_scope::refuse("load a program")?;
        if self.weights.is_some() && !matches!(origin, Origin::File { .. }) {
            fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "options->weights_path is only for devbound_load");
        }
        let mut settings = Settings::new(self.precision, self.optimize, self.choose_by_timing)?;
        if self.await_index_checks {
            settings.captured_failure = CapturedFailure::Refused;
        } else if self.check_captured_calls {
            settings.captured_failure = CapturedFailure::Kept;
        }
        if !self.guard_indices {
            settings.give_up_guards("the load options turn guards off");
        }
        let declarations = Declarations::parse(&match method {
            Some(method) if is_one_of_several => self.declarations_for(method),
            _ => self.declarations.join(";"),
        })?;
        let model = digest(origin, "model_sha256", self.model_sha256)?;
        let digests = FileDigests { model, weights: digest(origin, "weights_sha256", self.weights_sha256)? };
        Ok(Checked { method, settings: Arc::new(settings), declarations, digests })
    }

    fn load_method(
        &self,
        runtime: &Runtime,
        gpu: &device::Gpu,
        origin: &Origin,
        Checked { method, settings, declarations, digests }: Checked,
        share_with: Option<(&Compiled, &Weights)>,
    ) -> Result<Loaded> {
        let options = Options {
            method,
            allows_sizes_below_2: self.allow_sizes_below_2,
            checks_weights: self.check_weights,
            may_use_libtorch: self.libtorch,
            digests,
            settings,
            declarations: &declarations,
            share_with,
            progress: self.progress,
        };
        Loaded::new(gpu, &runtime.resources, origin, &options)
    }

    fn settle(&self, origin: &Origin, running: &[Arc<program::Program>], new: &mut [Loaded]) -> Result<()> {
        let keys_decide = matches!(origin, Origin::Delegate { .. });
        program::settle(running, new, SharingRule { callers: self.state_sharing, keys_decide })
    }
}

/// What the options say of one method.
struct Checked<'m> {
    method: Option<&'m str>,
    settings: Arc<Settings>,
    declarations: Declarations,
    digests: FileDigests,
}

fn digest(origin: &Origin, name: &str, text: Option<&str>) -> Result<Option<Digest>> {
    let Some(text) = text else { return Ok(None) };
    if matches!(origin, Origin::Delegate { .. }) {
        fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "options->{name} is of a file, and a delegate comes without one");
    }
    Digest::sha256_from_hex(text.trim()).map(Some).ok_or_else(|| {
        error!(DEVBOUND_ERROR_INVALID_ARGUMENT, "options->{name} is {text:?}, but must be 64 hexadecimal digits")
    })
}
