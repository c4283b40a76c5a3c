//! Loading programs and models.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use itertools::Itertools;

use super::{Gpu, Model, Program};
use crate::aoti::{Compiled, FileDigests, Options, Origin};
use crate::device;
use crate::error::{Error, Result, error, fail};
use crate::format::digest::Digest;
use crate::ops::{CapturedFailure, Precision, Settings};
use crate::program::{self, Family, Loaded, SharingRule, StateSharing};
use crate::replay::{Limits, Weights};
use crate::runtime::Runtime;
use crate::signature::{Declarations, Relation};

/// How to load a model, for when [`Program::load`] will not do.
///
/// ```no_run
/// # use devbound::{Gpu, LoadOptions, Precision};
/// let gpu = Gpu::open(0)?;
/// let encoder = LoadOptions::new().method("encode").precision(Precision::Tf32).load(&gpu, "speech.pte")?;
/// let all_methods = LoadOptions::new().max_plans(256).load_model(&gpu, "text.pte")?;
/// # Ok::<(), devbound::Error>(())
/// ```
pub struct LoadOptions<'a> {
    method: Option<&'a str>,
    weights: Option<&'a Path>,
    pub(crate) share_with: Option<&'a Program>,
    state_sharing: Option<StateSharing>,
    replay: bool,
    optimizes: bool,
    chooses_by_timing: bool,
    guards_indices: bool,
    awaits_checks: bool,
    checks_captured_calls: bool,
    allows_sizes_below_2: bool,
    checks_weights: bool,
    may_use_libtorch: bool,
    precision: Option<Precision>,
    declarations: Vec<&'a str>,
    pub(crate) shared_dims: Vec<Relation>,
    model_sha256: Option<&'a str>,
    weights_sha256: Option<&'a str>,
    pub(crate) limits: Limits,
    progress: &'a dyn Fn(usize, usize),
}

impl Default for LoadOptions<'_> {
    fn default() -> Self {
        Self {
            method: None,
            weights: None,
            share_with: None,
            state_sharing: None,
            replay: true,
            optimizes: true,
            chooses_by_timing: true,
            guards_indices: true,
            awaits_checks: false,
            checks_captured_calls: false,
            allows_sizes_below_2: false,
            checks_weights: true,
            may_use_libtorch: false,
            precision: None,
            declarations: Vec::new(),
            shared_dims: Vec::new(),
            model_sha256: None,
            weights_sha256: None,
            limits: Limits { plans: 64, scratch_bytes: 1 << 30, instances: 8 },
            progress: &|_, _| {},
        }
    }
}

impl Program {
    /// Loads an ExecuTorch `.pte` or an AOTInductor `.pt2` onto the GPU. The files are not needed afterwards.
    ///
    /// **A model file is trusted code.** It holds a native library, which runs in this process from the load on, as a
    /// dependency would. Damage is detected, and malice is not: load only files that you would run.
    pub fn load(gpu: &Gpu, path: impl AsRef<Path>) -> Result<Self> {
        LoadOptions::new().load(gpu, path)
    }
}

impl<'a> LoadOptions<'a> {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The method of a `.pte` or the model of a `.pt2`. By default it is the only one, or else "forward" or "model".
    /// A [`Model`] has only this method if one is named, and otherwise all.
    pub fn method(self, name: impl Into<Option<&'a str>>) -> Self {
        Self { method: name.into(), ..self }
    }

    /// The `.ptd` of a `.pte`. By default it is the one in the same folder.
    pub fn weights(self, path: impl Into<Option<&'a Path>>) -> Self {
        Self { weights: path.into(), ..self }
    }

    /// Another method of the same model on this GPU, whose weights and state the new program shares. Written buffers are
    /// matched by name, and other weights are shared only if they are equal. [`Model`] loads all methods at once.
    pub fn share_with(self, other: &'a Program) -> Self {
        Self { share_with: Some(other), ..self }
    }

    /// Says whether methods share the buffers of one name that calls write. Where the file does not say, a [`Model`]
    /// with such buffers is refused without it.
    pub fn state_sharing(self, sharing: impl Into<Option<StateSharing>>) -> Self {
        Self { state_sharing: sharing.into(), ..self }
    }

    /// `false` runs the model's own host code on every call, instead of replaying a CUDA graph.
    pub fn replay(self, replay: bool) -> Self {
        Self { replay, ..self }
    }

    /// `false` replays the model's own kernels and library calls, one after another.
    pub fn optimize(self, optimizes: bool) -> Self {
        Self { optimizes, ..self }
    }

    /// `false` keeps [`Program::prepare`] from choosing algorithms by timing, so that results repeat bit for bit between
    /// processes.
    pub fn choose_by_timing(self, chooses: bool) -> Self {
        Self { chooses_by_timing: chooses, ..self }
    }

    /// `false` leaves the model's checks of indices as they are, so that a bad one is a fatal fault.
    pub fn guard_indices(self, guards: bool) -> Self {
        Self { guards_indices: guards, ..self }
    }

    /// `true` refuses to be captured in a graph, the one place where a call cannot await its index checks.
    pub fn await_index_checks(self, awaits: bool) -> Self {
        Self { awaits_checks: awaits, ..self }
    }

    /// `true` promises to ask [`Program::check`] after the launches of a graph in which a call was captured. Otherwise a
    /// bad index there is a fatal fault, as in PyTorch, since nobody would learn of it.
    pub fn check_captured_calls(self, checks: bool) -> Self {
        Self { checks_captured_calls: checks, ..self }
    }

    /// Lets a dynamic size whose lower bound is 2 also be 0 or 1. PyTorch writes that bound whether the model was
    /// exported with a minimum of 0, 1 or 2, so only the caller knows. [`declare`](Self::declare) does it for one
    /// dimension.
    pub fn allow_sizes_below_2(self, allows: bool) -> Self {
        Self { allows_sizes_below_2: allows, ..self }
    }

    /// `false` skips the digests that the file has of its weights. Code is always checked.
    pub fn check_weights(self, checks: bool) -> Self {
        Self { checks_weights: checks, ..self }
    }

    /// `true` leaves the ATen imports that neither devbound nor a registered [`Operator`](crate::Operator) supplies to
    /// libtorch: the one in the process, or else on the loader's path. A model that needs it is not replayed.
    pub fn libtorch(self, may_be_used: bool) -> Self {
        Self { may_use_libtorch: may_be_used, ..self }
    }

    /// By default it is what `DEVBOUND_PRECISION` says, or else strict.
    pub fn precision(self, precision: impl Into<Option<Precision>>) -> Self {
        Self { precision: precision.into(), ..self }
    }

    /// Adds what the file does not show of its inputs, such as `input1[0] = 2 * input0[0] + 1`, `input0[0] >= 1` or
    /// `input0.order = 2, 1, 0`. For one method of a [`Model`], put its name and a colon in front.
    pub fn declare(mut self, statement: &'a str) -> Self {
        self.declarations.push(statement);
        self
    }

    /// The SHA-256 that the whole `.pte` or `.pt2` must have, as 64 hexadecimal digits.
    pub fn model_sha256(self, digest: impl Into<Option<&'a str>>) -> Self {
        Self { model_sha256: digest.into(), ..self }
    }

    /// The same for the `.ptd`.
    pub fn weights_sha256(self, digest: impl Into<Option<&'a str>>) -> Self {
        Self { weights_sha256: digest.into(), ..self }
    }

    /// How many sets of input shapes keep their plans, beside prepared ones. The default is 64.
    pub fn max_plans(self, plans: usize) -> Self {
        Self { limits: Limits { plans, ..self.limits }, ..self }
    }

    /// How much scratch memory those plans keep on the GPU before old ones are evicted. The default is 1 GiB.
    pub fn max_scratch_bytes(self, scratch_bytes: usize) -> Self {
        Self { limits: Limits { scratch_bytes, ..self.limits }, ..self }
    }

    /// How many calls of one shape can be on the GPU at once; more wait their turn. The default is 8, and the least 1.
    pub fn max_concurrency(self, calls: usize) -> Self {
        Self { limits: Limits { instances: calls.max(1), ..self.limits }, ..self }
    }

    /// It is told the bytes of weights uploaded and the total, which are equal the last time. It must not call devbound.
    pub fn progress(self, progress: &'a dyn Fn(usize, usize)) -> Self {
        Self { progress, ..self }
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

    pub(crate) fn load_from(&self, gpu: &Gpu, origin: &Origin) -> Result<Program> {
        let declarations = match (origin, self.method) {
            // A backend has one text for all the delegates of a program, and loads each by itself.
            (Origin::Delegate { .. }, Some(method)) => self.declarations_for(method),
            _ => self.declarations.join(";"),
        };
        let checked = self.check(origin, self.method, &declarations)?;
        let about_sibling = |error: Error| error.about("options->share_with");
        let handle = gpu.with(|runtime, gpu| {
            let relatives = self.share_with.map(|other| {
                let sibling = runtime.handles.get::<program::Program>(other.handle)?;
                runtime.handles.members_with(other.handle).map(|(_, members)| (sibling, members))
            });
            let (sibling, members) = relatives.transpose().map_err(about_sibling)?.unzip();
            let mut loaded =
                self.load_method(runtime, gpu, origin, checked, sibling.as_ref().map(|it| it.to_share()))?;
            self.settle(origin, &members.unwrap_or_default(), std::slice::from_mut(&mut loaded))?;
            let family = sibling.map(|sibling| sibling.family.clone()).unwrap_or_default();
            let program = Arc::new(loaded.into_program(gpu, self.replay, self.limits, family)?);
            // An update that is under way would miss the new program.
            let _steady = program.family.steady.read();
            if program.family.has_updated_weights.load(Relaxed) {
                let reason = "its weights were updated, and the file has the old ones; load every method before that";
                return Err(about_sibling(error!(DEVBOUND_ERROR_UNSUPPORTED, "{reason}")));
            }
            if program.family.lacks_buffers.load(Relaxed) {
                let reason =
                    "its state is that of a fork or a saved state without other methods' buffers; reset it first";
                return Err(about_sibling(error!(DEVBOUND_ERROR_UNSUPPORTED, "{reason}")));
            }
            runtime.handles.insert(program.clone())
        })?;
        Ok(Program { gpu: gpu.clone(), handle })
    }

    pub(crate) fn load_model_from(&self, gpu: &Gpu, origin: &Origin) -> Result<Model> {
        if self.share_with.is_some() {
            fail!(
                DEVBOUND_ERROR_INVALID_ARGUMENT,
                "a model has a state of its own, so the options must have no share_with"
            );
        }
        Model::made_by(gpu, |runtime, gpu| {
            let about_model = |error: Error| error.about(format_args!("model {}", origin.name(None)));
            let all_names = origin.methods().map_err(about_model)?;
            if all_names.is_empty() {
                return Err(about_model(error!(DEVBOUND_ERROR_UNSUPPORTED, "it has no method that computes anything")));
            }
            self.check_declared_methods(&all_names)?;
            let names = self.method.map_or(all_names, |only| vec![only.into()]);
            let mut loaded = Vec::new();
            for name in &names {
                let checked = self.check(origin, Some(name), &self.declarations_for(name))?;
                loaded.push(self.load_method(runtime, gpu, origin, checked, loaded.first().map(Loaded::to_share))?);
            }
            self.settle(origin, &[], &mut loaded).map_err(about_model)?;
            let family = Arc::<Family>::default();
            let finish = |method: Loaded| method.into_program(gpu, self.replay, self.limits, family.clone());
            let programs = loaded.into_iter().map(finish).collect::<Result<Vec<_>>>()?;
            if !programs.iter().map(program::Program::identity).all_equal() {
                return Err(about_model(error!(
                    DEVBOUND_ERROR_INVALID_FILE,
                    "it was replaced during the load; load it again"
                )));
            }
            Ok((names, programs))
        })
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

    fn check<'m>(&self, origin: &Origin, method: Option<&'m str>, declarations: &str) -> Result<Checked<'m>> {
        device::operator_scope::refuse("load a program")?;
        if self.weights.is_some() && !matches!(origin, Origin::File { .. }) {
            fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "options->weights_path is only for devbound_load");
        }
        let mut settings = Settings::new(self.precision, self.optimizes, self.chooses_by_timing)?;
        if self.awaits_checks {
            settings.captured_failure = CapturedFailure::Refused;
        } else if self.checks_captured_calls {
            settings.captured_failure = CapturedFailure::Kept;
        }
        if !self.guards_indices {
            settings.give_up_guards("the load options turn guards off");
        }
        let mut declarations = Declarations::parse(declarations)?;
        declarations.shared.clone_from(&self.shared_dims);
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
            allows_sizes_below_2: self.allows_sizes_below_2,
            checks_weights: self.checks_weights,
            may_use_libtorch: self.may_use_libtorch,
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
