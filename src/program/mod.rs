//! A loaded method with its state: what a `devbound_program` stands for.

mod direct;
mod execute;

use std::ffi::CStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub use self::execute::Call;
use crate::aoti::{self, Compiled, Options, Origin};
use crate::device::{Fence, Gpu, Stream, Urgency};
use crate::error::{Result, fail};
use crate::host;
use crate::ops::{Resources, Settings};
use crate::plan::{Dims, Layout};
use crate::replay::{Cache, Entry, Limits, State, Weights};
use crate::signature::{Input, Output, Signature, Spec};
use crate::sync::Mutex;

pub struct Program {
    cache: Arc<Cache>,
    weights: Arc<Weights>,
    compiled: Arc<Compiled>,
    replay: bool,
    /// After the work of direct runs, which has no instance to keep the weights and kernels for it.
    direct_fences: Mutex<Vec<Fence>>,
    calls: AtomicU64,
    replays: AtomicU64,
    failures: AtomicU64,
}

pub struct Statistics {
    pub weight_bytes: usize,
    pub state_bytes: usize,
    pub scratch_bytes: usize,
    pub plans: usize,
    pub calls: u64,
    pub replays: u64,
    pub evictions: u64,
    pub failures: u64,
}

impl Program {
    pub fn load(
        gpu: &Gpu,
        resources: &Arc<Resources>,
        origin: &Origin,
        options: &Options,
        replay: bool,
        limits: Limits,
    ) -> Result<Self> {
        gpu.reap();
        let name = origin.name(options.method);
        let _range = crate::nvtx::range("load", &name);
        let loaded = aoti::load(gpu, resources, &name, origin, options).and_then(|(compiled, weights)| {
            let others_took_no_turns = options.share_with.is_some() && !weights.state.is_written();
            let program = Self::assemble(gpu, Arc::new(compiled), Arc::new(weights), limits, replay)?;
            // Their queued calls may read what this method will write, and left no fence for it.
            if others_took_no_turns && program.weights.state.is_written() {
                gpu.drain()?;
            }
            Ok(program)
        });
        loaded.map_err(|error| error.about(format_args!("program {name}")))
    }

    /// For the load of another method of the same model.
    pub fn to_share(&self) -> (&Compiled, &Weights) {
        (&self.compiled, &self.weights)
    }

    fn assemble(
        gpu: &Gpu,
        compiled: Arc<Compiled>,
        weights: Arc<Weights>,
        limits: Limits,
        replay: bool,
    ) -> Result<Self> {
        // State and weights of zeros get their memory now, so that even the first calls take turns.
        weights.addresses(gpu, &compiled.written_weights)?;
        let cache = Cache::new(limits, weights.clone(), compiled.resources.clone())?;
        let (direct_fences, calls, replays, failures) = Default::default();
        Ok(Self { cache, weights, compiled, replay, direct_fences, calls, replays, failures })
    }

    /// The same weights and code, with state as it was at load.
    pub fn duplicate(&self, gpu: &Gpu) -> Result<Self> {
        self.refuse_host_state("cloned")?;
        // For each weight and plan, more than its part of a clone takes.
        host::check_room(512 * (self.weights.all.len() + self.cache.plan_count()), "a clone")?;
        let weights = Weights { all: self.weights.all.clone(), state: State::new(self.compiled.resources.clone()) };
        let clone = Self::assemble(gpu, self.compiled.clone(), Arc::new(weights), self.cache.limits, self.replay)?;
        clone.cache.adopt_plans(&self.cache)?;
        Ok(clone)
    }

    pub fn reset(&self, gpu: &Gpu, stream: Stream) -> Result<()> {
        self.refuse_host_state("reset")?;
        self.weights.state.reset(gpu, stream)?;
        self.fence_direct_work(gpu, stream)
    }

    pub fn seed(&self, seed: u64) {
        self.weights.state.seed(seed);
    }

    fn refuse_host_state(&self, what: &str) -> Result<()> {
        if self.compiled.has_host_constants {
            fail!(DEVBOUND_ERROR_UNSUPPORTED, "a program with weights on the CPU cannot be {what}; load it again");
        }
        Ok(())
    }

    pub fn signature(&self) -> &Signature {
        &self.compiled.signature
    }

    pub fn settings(&self) -> &Settings {
        &self.compiled.settings
    }

    /// `None` if calls are replayed as a graph.
    pub fn why_not_replayed(&self) -> Option<&CStr> {
        match self.compiled.obstacle.get() {
            Some(obstacle) => Some(obstacle),
            None if !self.replay => Some(c"the load options turn replay off"),
            None => self.compiled.resources.device.debug.then_some(c"DEVBOUND_DEBUG is set"),
        }
    }

    /// The plan for these inputs, recorded now if it is new. `None` if the program cannot be recorded.
    #[cold]
    fn entry(&self, gpu: &Gpu, inputs: &[Layout]) -> Result<Option<Arc<Entry>>> {
        self.signature().check_inputs(inputs)?;
        if self.compiled.obstacle.get().is_some() {
            return Ok(None);
        }
        if let Some(entry) = self.cache.find(inputs.iter().map(|input| (input.dtype, &input.shape[..]))) {
            return Ok(Some(entry));
        }
        let shapes: Vec<Dims> = inputs.iter().map(|input| input.shape.clone()).collect();
        host::check_room(0, "another plan")?;
        self.compiled.record(gpu, &shapes)?.map(|plan| self.cache.insert(Arc::new(plan))).transpose()
    }

    /// Chooses the open sizes of some inputs, each as small as the others allow.
    pub fn complete_shapes(&self, shapes: &mut [Dims]) -> Result<()> {
        let signature = self.signature();
        signature.complete(shapes, Spec::least_usual);
        let layout = |(input, shape): (&Input, &Dims)| Layout::new(input.spec.dtype, shape, None);
        let layouts = signature.inputs.iter().zip(&*shapes).map(layout).collect::<Result<Vec<_>>>();
        signature.check_inputs(&layouts.map_err(|error| error.of("an input"))?)
    }

    #[inline]
    pub fn is_none(&self, output: usize) -> bool {
        self.signature().outputs[output].is_none()
    }

    pub fn runs_on_cpu(&self) -> bool {
        self.compiled.runs_on_cpu
    }

    /// Launches nothing.
    pub fn output_layouts(&self, gpu: &Gpu, inputs: &[Layout]) -> Result<Vec<Layout>> {
        if let Some(entry) = self.entry(gpu, inputs)? {
            return Ok(entry.linked.outputs().cloned().collect());
        }
        let fixed = |Output { spec, .. }: &Output| {
            spec.as_ref().filter(|spec| spec.is_fixed()).map(|spec| Layout::row_major(spec.dtype, &spec.max))
        };
        let Some(layouts) = self.signature().outputs.iter().map(fixed).collect() else {
            fail!(
                DEVBOUND_ERROR_UNSUPPORTED,
                "the output shapes are known only after a run, because {}; let devbound_execute allocate the outputs",
                self.why_not_replayed().unwrap_or_default().to_string_lossy()
            );
        };
        Ok(layouts)
    }

    /// Allocates all that `concurrency` calls at once on such inputs will need.
    pub fn prepare(&self, gpu: &Gpu, inputs: &[Layout], concurrency: usize) -> Result<()> {
        let Some(entry) = self.entry(gpu, inputs)?.filter(|_| self.replay) else {
            let reason = self.why_not_replayed().unwrap_or_default().to_string_lossy();
            fail!(
                DEVBOUND_ERROR_UNSUPPORTED,
                "only a program that replays can be prepared, and this one does not, because {reason}"
            );
        };
        self.compiled.resources.builtins.prepare_strided_copy(gpu)?;
        let prepared = entry.prepare(gpu, concurrency, !gpu.device.debug);
        gpu.reap_if_due();
        prepared
    }

    pub fn statistics(&self) -> Statistics {
        let entries = self.cache.entries();
        Statistics {
            weight_bytes: self.weights.all.iter().map(|weight| weight.bytes).sum(),
            state_bytes: self.weights.state.written_bytes(),
            scratch_bytes: entries.iter().map(|entry| entry.scratch_bytes()).sum(),
            plans: entries.len(),
            calls: self.calls.load(Relaxed),
            replays: self.replays.load(Relaxed),
            evictions: self.cache.evictions.load(Relaxed),
            failures: self.failures.load(Relaxed),
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        for fence in self.direct_fences.lock().drain(..) {
            self.compiled.resources.device.retire((self.weights.clone(), self.compiled.clone()), fence, Urgency::Soon);
        }
    }
}
