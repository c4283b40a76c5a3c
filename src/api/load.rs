//! Loading programs.

use std::path::Path;
use std::sync::Arc;

use super::{Gpu, Program};
use crate::aoti::{FileDigests, Options, Origin};
use crate::error::{Result, error, fail};
use crate::format::digest::Digest;
use crate::ops::{Precision, Settings};
use crate::program;
use crate::replay::Limits;
use crate::signature::{Declarations, Relation};

/// How to load a model, for when [`Program::load`] will not do.
///
/// ```no_run
/// # use devbound::{Gpu, LoadOptions, Precision};
/// let gpu = Gpu::open(0)?;
/// let prefill = LoadOptions::new().method("prefill").precision(Precision::Tf32).load(&gpu, "model.pte")?;
/// let decode = LoadOptions::new().method("decode").share_with(&prefill).load(&gpu, "model.pte")?;
/// # Ok::<(), devbound::Error>(())
/// ```
pub struct LoadOptions<'a> {
    method: Option<&'a str>,
    weights: Option<&'a Path>,
    pub(crate) share_with: Option<&'a Program>,
    replay: bool,
    optimizes: bool,
    chooses_by_timing: bool,
    allows_sizes_below_2: bool,
    checks_weights: bool,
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
            replay: true,
            optimizes: true,
            chooses_by_timing: true,
            allows_sizes_below_2: false,
            checks_weights: true,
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
    pub fn method(self, name: impl Into<Option<&'a str>>) -> Self {
        Self { method: name.into(), ..self }
    }

    /// The `.ptd` of a `.pte`. By default it is the one in the same folder.
    pub fn weights(self, path: impl Into<Option<&'a Path>>) -> Self {
        Self { weights: path.into(), ..self }
    }

    /// Another method of the same model on this GPU, whose weights and state the new program shares. They are matched by
    /// name and size, so another model with the same names would get the wrong ones.
    pub fn share_with(self, other: &'a Program) -> Self {
        Self { share_with: Some(other), ..self }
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

    /// Lets a dynamic size whose lower bound is 2 also be 0 or 1. PyTorch writes that bound whether the model was
    /// exported with a minimum of 0, 1 or 2, so only the caller knows.
    pub fn allow_sizes_below_2(self, allows: bool) -> Self {
        Self { allows_sizes_below_2: allows, ..self }
    }

    /// `false` skips the digests that the file has of its weights. Code is always checked.
    pub fn check_weights(self, checks: bool) -> Self {
        Self { checks_weights: checks, ..self }
    }

    /// By default it is what `DEVBOUND_PRECISION` says, or else strict.
    pub fn precision(self, precision: impl Into<Option<Precision>>) -> Self {
        Self { precision: precision.into(), ..self }
    }

    /// Adds what the file does not show of its inputs, such as `input1[0] = 2 * input0[0] + 1` or
    /// `input0.order = 2, 1, 0`.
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

    pub(crate) fn load_from(&self, gpu: &Gpu, origin: &Origin) -> Result<Program> {
        if self.weights.is_some() && !matches!(origin, Origin::File { .. }) {
            fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "options->weights_path is only for devbound_load");
        }
        let settings = Arc::new(Settings::new(self.precision, self.optimizes, self.chooses_by_timing)?);
        let mut declarations = Declarations::parse(&self.declarations.join(";"))?;
        declarations.shared.clone_from(&self.shared_dims);
        let model = digest(origin, "model_sha256", self.model_sha256)?;
        let digests = FileDigests { model, weights: digest(origin, "weights_sha256", self.weights_sha256)? };
        let handle = gpu.with(|runtime, gpu| {
            let sibling = self.share_with.map(|other| runtime.handles.get::<program::Program>(other.handle));
            let sibling = sibling.transpose().map_err(|error| error.about("options->share_with"))?;
            let options = Options {
                method: self.method,
                allows_sizes_below_2: self.allows_sizes_below_2,
                checks_weights: self.checks_weights,
                digests,
                settings,
                declarations: &declarations,
                share_with: sibling.as_deref().map(program::Program::to_share),
                progress: self.progress,
            };
            let program = program::Program::load(gpu, &runtime.resources, origin, &options, self.replay, self.limits)?;
            runtime.handles.insert(Arc::new(program))
        })?;
        Ok(Program { gpu: gpu.clone(), handle })
    }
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
