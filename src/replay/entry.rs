//! One plan of a program, with the better ones that have come for the same shapes.

use std::sync::atomic::{AtomicUsize, Ordering::Acquire, Ordering::Relaxed, Ordering::Release};
use std::sync::{Arc, OnceLock};

use super::instances::{Instances, Lease};
use super::pace::Demand;
use super::{Instance, Linked, Weights};
use crate::device::{Gpu, Stream};
use crate::error::Result;
use crate::format::DType;
use crate::nvidia::cudnn::UnloadedPlan;
use crate::plan::operators::AttentionProblem;
use crate::sync::Mutex;

/// What the entries of a cache have in common.
pub(super) struct Common {
    /// For the plans that are not prepared.
    pub instances: Instances,
    /// How many entries can be evicted.
    pub evictable: AtomicUsize,
    pub weights: Arc<Weights>,
}

type Delivery = Vec<(AttentionProblem, UnloadedPlan)>;

pub struct Entry {
    pub linked: Arc<Linked>,
    /// With the library's kernels that had to be compiled first.
    compiled: OnceLock<Arc<Linked>>,
    /// Where the background thread leaves those kernels.
    pub delivered: Arc<Mutex<Option<Delivery>>>,
    tuned: OnceLock<Arc<Linked>>,
    pub demand: Demand,
    /// Those that `prepare` has promised, which are never taken away.
    own: Instances,
    promised: AtomicUsize,
    /// Until it is prepared or evicted.
    is_evictable: Mutex<bool>,
    /// Held during `prepare`, so that each thread makes only what the others have not.
    preparing: Mutex<()>,
    common: Arc<Common>,
}

impl Entry {
    pub(super) fn new(linked: Arc<Linked>, common: &Arc<Common>) -> Self {
        common.evictable.fetch_add(1, Relaxed);
        Self {
            linked,
            compiled: OnceLock::new(),
            delivered: Arc::default(),
            tuned: OnceLock::new(),
            demand: Demand::default(),
            own: Instances::new(None, &common.weights),
            promised: AtomicUsize::new(0),
            is_evictable: Mutex::new(true),
            preparing: Mutex::default(),
            common: common.clone(),
        }
    }

    pub(super) fn is_for<'s>(&self, inputs: impl Iterator<Item = (DType, &'s [i64])>) -> bool {
        let mut pairs = inputs.zip(&self.linked.plan.arguments);
        self.linked.piece.is_none() && pairs.all(|((dtype, shape), argument)| argument.layout.describes(dtype, shape))
    }

    /// False if the entry is prepared, and so stays.
    pub(super) fn evict(&self) -> bool {
        let was_evictable = std::mem::take(&mut *self.is_evictable.lock());
        self.common.evictable.fetch_sub(was_evictable.into(), Relaxed);
        was_evictable
    }

    /// Of its own instances.
    pub(super) fn scratch_bytes(&self) -> usize {
        self.own.scratch_bytes()
    }

    /// For how many calls at once it is prepared.
    pub fn promised(&self) -> usize {
        self.promised.load(Acquire)
    }

    pub fn newest(&self) -> &Arc<Linked> {
        self.tuned.get().or(self.compiled.get()).unwrap_or(&self.linked)
    }

    pub fn improve(&self, linked: Linked) {
        _ = self.compiled.set(Arc::new(linked));
    }

    pub fn is_improved(&self) -> bool {
        !Arc::ptr_eq(self.newest(), &self.linked)
    }

    /// An instance outside the set, for a host's graph to keep.
    pub fn new_instance(&self, gpu: &Gpu) -> Result<Instance> {
        Instance::new(gpu, self.newest(), &self.common.weights)
    }

    /// An instance that work queued on `stream` may use, and whose staging the CPU may write if `stages` is set.
    pub fn lease(&self, gpu: &Gpu, stream: Stream, stages: bool) -> Result<Lease<'_>> {
        let instances = if self.promised() > 0 { &self.own } else { &self.common.instances };
        instances.lease(gpu, self.newest(), stream, stages)
    }

    /// Makes sure that `count` calls can run at once without allocating.
    pub fn prepare(
        &self,
        gpu: &Gpu,
        count: usize,
        with_graph: bool,
        tune: impl FnOnce(&Linked) -> Result<Linked>,
    ) -> Result<()> {
        let _one_at_a_time = self.preparing.lock();
        let untuned = self.newest().clone();
        if with_graph && !untuned.is_tuned {
            _ = self.tuned.set(Arc::new(tune(&self.linked)?));
        }
        self.common.instances.retire_idle(|instance| instance.has_served_only(&untuned));
        let make = |_| self.new_instance(gpu).and_then(|mut it| it.prepare(gpu, with_graph).map(|()| it));
        for instance in (self.promised()..count).map(make).collect::<Result<Vec<_>>>()? {
            self.own.add(instance);
        }
        self.evict();
        self.promised.fetch_max(count, Release);
        Ok(())
    }
}
