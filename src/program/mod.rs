//! A loaded method with its state: what a `devbound_program` stands for.

mod catalog;
mod catching_up;
mod checkpoint;
mod direct;
mod direct_call;
mod direct_runs;
mod execute;
mod info;
mod loading;
mod model;
mod new_weights;
mod pieces;
mod preparing;
mod profile;
mod provenance;
mod record;
mod replacement;
mod saving;
mod sharing;
mod succession;
mod update;

use std::ffi::CStr;
use std::sync::Arc;

pub use self::catalog::{Catalog, WeightInfo};
pub use self::checkpoint::Checkpoint;
use self::direct_runs::DirectRuns;
pub use self::execute::{Call, OutputSource};
pub use self::info::ProgramInfo;
pub use self::loading::Loaded;
pub use self::model::{Methods, Model, ModelKind, copy_methods};
pub use self::new_weights::NewWeights;
use self::pieces::Openings;
use self::preparing::Preparation;
pub use self::profile::{Profile, StepTime};
use self::provenance::Checksums;
pub use self::record::Record;
pub use self::saving::{restore, save};
pub use self::sharing::{SharingRule, StateSharing, settle};
pub use self::update::update;
use crate::aoti::{Compiled, Interface, KernelProofs};
use crate::device::{Gpu, Stream};
use crate::error::{Advice, Error, Result, error, fail};
use crate::host;
use crate::ledger::Ledger;
use crate::plan::{Dims, Layout, Plan};
use crate::replay::{Cache, Entry, Limits, Weights, Workshop};
use crate::signature::{Output, Signature};
use crate::sync::Mutex;

pub struct Program {
    cache: Arc<Cache>,
    weights: Arc<Weights>,
    compiled: Arc<Compiled>,
    replay: bool,
    direct_runs: DirectRuns,
    openings: Arc<Openings>,
    /// Each with its concurrency.
    preparations: Mutex<Vec<(Preparation, usize)>>,
    /// Whether an update has changed its weights.
    is_updated: bool,
    /// Shared by the methods of a model, and by their clones.
    checksums: Arc<Checksums>,
    pub record: Arc<Record>,
}

impl Program {
    /// For the load of another method of the same model.
    pub fn to_share(&self) -> (&Compiled, &Weights) {
        (&self.compiled, &self.weights)
    }

    fn assemble(
        gpu: &Gpu,
        compiled: Arc<Compiled>,
        weights: Weights,
        limits: Limits,
        replay: bool,
        checksums: Arc<Checksums>,
        record: Arc<Record>,
    ) -> Result<Self> {
        // State and weights of zeros get their memory now, so that even the first calls take turns.
        weights.addresses(gpu, &compiled.written_weights)?;
        let weights = Arc::new(weights);
        let cache = Cache::new(limits, weights.clone())?;
        Ok(Self {
            cache,
            weights,
            compiled,
            replay,
            direct_runs: DirectRuns::default(),
            openings: Arc::default(),
            preparations: Mutex::default(),
            is_updated: false,
            checksums,
            record,
        })
    }

    /// The same code and plans over `weights`.
    fn over(&self, gpu: &Gpu, weights: Weights, record: Arc<Record>) -> Result<Self> {
        let compiled = self.compiled.clone();
        let mut other =
            Self::assemble(gpu, compiled, weights, self.cache.limits, self.replay, self.checksums.clone(), record)?;
        other.is_updated = self.is_updated;
        other.cache.adopt_plans(&self.cache).map(|()| other)
    }

    pub fn reset(&self, gpu: &Gpu, stream: Stream) -> Result<()> {
        self.weights.state.reset(gpu, stream)?;
        self.direct_runs.fence(gpu, None, stream)
    }

    pub fn seed(&self, seed: u64) {
        self.weights.state.seed(seed);
    }

    pub fn refuse_cpu_state(&self, what: &str) -> Result<()> {
        if self.compiled.has_cpu_constants {
            fail!(
                DEVBOUND_ERROR_UNSUPPORTED,
                "a program with weights on the CPU cannot be {what}; load it again, or export all weights on the GPU"
            );
        }
        Ok(())
    }

    pub fn signature(&self) -> &Signature {
        &self.compiled.signature
    }

    pub fn interface(&self) -> &Interface {
        &self.compiled.interface
    }

    /// Of its file.
    pub fn identity(&self) -> &str {
        &self.compiled.identity
    }

    /// `None` once an update has changed the weights, which no file then has.
    pub fn fingerprint(&self) -> Option<&str> {
        (!self.is_updated).then_some(&self.compiled.fingerprint)
    }

    /// `None` if calls are replayed as a graph.
    pub fn why_not_replayed(&self) -> Option<&CStr> {
        match self.compiled.obstacle.get() {
            Some(obstacle) => Some(obstacle),
            None if !self.replay => Some(c"the load options turn replay off"),
            None => self.compiled.resources.device.debug.then_some(c"DEVBOUND_DEBUG is set"),
        }
    }

    /// `None` if a bad index fails only its call.
    pub fn why_unguarded(&self) -> Option<&CStr> {
        self.compiled.settings.why_unguarded()
    }

    pub fn kernel_proofs(&self) -> KernelProofs {
        self.compiled.generation.proofs()
    }

    /// The next failure in a graph of the host's, with the number of the captured call. Without one, it refuses a state
    /// that is known to be spoiled.
    pub fn take_failure(&self, gpu: &Gpu, ledger: &Ledger) -> Result<Option<(u64, Error)>> {
        match ledger.take_captured_failure(gpu, &self.record.counters) {
            None => self.weights.state.soundness.check_so_far(gpu).map(|()| None),
            failure => Ok(failure),
        }
    }

    /// The plan for these inputs, recorded now if it is new. `None` if the program cannot be recorded.
    fn entry(&self, gpu: &Gpu, inputs: &[Layout]) -> Result<Option<Arc<Entry>>> {
        self.entry_from(gpu, inputs, None)
    }

    fn entry_from(&self, gpu: &Gpu, inputs: &[Layout], workshop: Option<&Workshop>) -> Result<Option<Arc<Entry>>> {
        self.signature().check_inputs(inputs)?;
        if self.compiled.obstacle.get().is_some() {
            return Ok(None);
        }
        if let Some(entry) = self.cache.find(inputs.iter().map(|input| (input.dtype, &input.shape[..]))) {
            return Ok(Some(entry));
        }
        let shapes: Vec<Dims> = inputs.iter().map(|input| input.shape.clone()).collect();
        host::check_room(0, "another plan")?;
        self.compiled
            .record(gpu, &self.weights, &shapes, workshop)?
            .map(|plan| self.cache.insert(Arc::new(plan)))
            .transpose()
    }

    fn lacks_plan(&self) -> Error {
        let reason = self.why_not_replayed().unwrap_or_default().to_string_lossy();
        error!(DEVBOUND_ERROR_UNSUPPORTED, "the program has no plan, because {reason}")
    }

    pub fn plan(&self, gpu: &Gpu, inputs: &[Layout]) -> Result<Plan> {
        Ok(self.entry(gpu, inputs)?.ok_or_else(|| self.lacks_plan())?.newest().plan.clone())
    }

    /// Launches nothing. An output that is Python's `None` has no layout.
    pub fn output_layouts(&self, gpu: &Gpu, inputs: &[Layout]) -> Result<Vec<Option<Layout>>> {
        if let Some(entry) = self.entry(gpu, inputs)? {
            let outputs = entry.linked.outputs().zip(&self.signature().outputs);
            return Ok(outputs.map(|(layout, output)| (!output.is_none()).then(|| layout.clone())).collect());
        }
        let fixed = |output @ Output { spec, .. }: &Output| {
            spec.as_ref()
                .filter(|spec| spec.is_fixed())
                .map(|spec| (!output.is_none()).then(|| Layout::row_major(spec.dtype, &spec.max)))
        };
        let Some(layouts) = self.signature().outputs.iter().map(fixed).collect() else {
            fail!(
                DEVBOUND_ERROR_UNSUPPORTED,
                advice = Advice::LeaveOutputsToTheCall,
                "the output shapes are known only after a run, because {}",
                self.why_not_replayed().unwrap_or_default().to_string_lossy()
            );
        };
        Ok(layouts)
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        self.direct_runs.retire(&self.compiled.resources.device, || (self.weights.clone(), self.compiled.clone()));
    }
}
