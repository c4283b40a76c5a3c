//! One plan of a program, and the instances that calls lease from it.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, OnceLock, PoisonError};

use super::{Instance, Linked, Weights};
use crate::device::{Gpu, Stream, Urgency};
use crate::error::Result;
use crate::format::DType;
use crate::plan::Plan;
use crate::sync::Mutex;

/// The sums over a cache's entries that can be evicted.
#[derive(Default)]
pub(super) struct Evictable {
    pub plans: AtomicUsize,
    pub scratch_bytes: AtomicUsize,
}

pub struct Entry {
    pub linked: Arc<Linked>,
    /// The same steps with other code. New instances are made of this once it is there.
    tuned: OnceLock<Arc<Linked>>,
    calls: AtomicU64,
    instances: Mutex<Instances>,
    returned: Condvar,
    /// Held during `prepare`, so that each thread makes only what the others have not.
    preparing: Mutex<()>,
    most_instances: usize,
    weights: Arc<Weights>,
}

#[derive(Default)]
struct Instances {
    /// Not leased, though their work may still be queued. The last was returned last. Boxed, as each call moves one.
    #[allow(clippy::vec_box)]
    idle: Vec<Box<Instance>>,
    count: usize,
    waiting: usize,
    /// How many were promised by `prepare`. Those are never taken away.
    prepared: usize,
    /// What the entry counts towards, until it is prepared or evicted.
    sums: Option<Arc<Evictable>>,
}

pub struct Lease<'e> {
    entry: &'e Entry,
    /// `None` only while it is being made or returned.
    instance: Option<Box<Instance>>,
    is_prepared: bool,
}

impl Instances {
    fn set_count(&mut self, count: usize, plan: &Plan) {
        if let Some(sums) = &self.sums {
            sums.scratch_bytes.fetch_add(count.wrapping_sub(self.count).wrapping_mul(plan.scratch_bytes), Relaxed);
        }
        self.count = count;
    }

    /// Whether it counted towards them until now.
    fn leave_sums(&mut self, plan: &Plan) -> bool {
        let Some(sums) = self.sums.take() else { return false };
        sums.plans.fetch_sub(1, Relaxed);
        sums.scratch_bytes.fetch_sub(self.count * plan.scratch_bytes, Relaxed);
        true
    }
}

impl Entry {
    pub(super) fn new(
        linked: Arc<Linked>,
        most_instances: usize,
        sums: &Arc<Evictable>,
        weights: &Arc<Weights>,
    ) -> Self {
        sums.plans.fetch_add(1, Relaxed);
        Self {
            linked,
            tuned: OnceLock::new(),
            calls: AtomicU64::new(0),
            instances: Mutex::new(Instances { sums: Some(sums.clone()), ..Default::default() }),
            returned: Condvar::new(),
            preparing: Mutex::default(),
            most_instances,
            weights: weights.clone(),
        }
    }

    pub(super) fn is_for<'s>(&self, inputs: impl Iterator<Item = (DType, &'s [i64])>) -> bool {
        inputs
            .zip(&self.linked.plan.arguments)
            .all(|((dtype, shape), argument)| argument.layout.describes(dtype, shape))
    }

    /// Whether `count` calls came before this one. It stops counting there.
    pub fn has_had(&self, count: u64) -> bool {
        self.calls.load(Relaxed) >= count || self.calls.fetch_add(1, Relaxed) >= count
    }

    /// False if the entry is prepared, and so stays.
    pub(super) fn evict(&self) -> bool {
        let is_evicted = self.instances.lock().leave_sums(&self.linked.plan);
        self.retire_unprepared(Urgency::Eventually);
        is_evicted
    }

    pub fn scratch_bytes(&self) -> usize {
        self.instances.lock().count * self.newest().plan.scratch_bytes
    }

    /// For how many calls at once it is prepared.
    pub fn promised(&self) -> usize {
        self.instances.lock().prepared
    }

    pub fn newest(&self) -> &Arc<Linked> {
        self.tuned.get().unwrap_or(&self.linked)
    }

    /// An instance outside the set, for a host's graph to keep.
    pub fn new_instance(&self, gpu: &Gpu) -> Result<Instance> {
        Instance::new(gpu, self.newest(), &self.weights)
    }

    /// An instance that work queued on `stream` may use, and whose staging the CPU may write if `stages` is set.
    pub fn lease(&self, gpu: &Gpu, stream: Stream, stages: bool) -> Result<Lease<'_>> {
        let mut lease = self.choose(gpu, stream, stages)?;
        if lease.instance.as_ref().is_none_or(|instance| instance.epoch != self.weights.state.epoch()) {
            self.renew(gpu, &mut lease)?;
        }
        if stages && lease.staging_is_busy {
            lease.fence.wait(gpu)?;
            lease.staging_is_busy = false;
        }
        lease.fence.order(gpu, stream).map(|()| lease)
    }

    /// In order of preference: one that needs no waiting, room for a new one, the oldest, the next to be returned.
    fn choose(&self, gpu: &Gpu, stream: Stream, stages: bool) -> Result<Lease<'_>> {
        let needs_no_wait =
            |instance: &Instance| instance.fence.precedes(stream) && !(stages && instance.staging_is_busy);
        let mut instances = self.instances.lock();
        loop {
            let mut ready = instances.idle.iter().rposition(|instance| needs_no_wait(instance));
            for (index, instance) in instances.idle.iter_mut().enumerate() {
                if ready.is_none() && instance.fence.has_passed(gpu)? {
                    ready = Some(index);
                }
            }
            // A prepared plan allocates no more, and one with state gains nothing from it.
            let most = match instances.prepared {
                0 if self.weights.state.is_written() => 2,
                0 => self.most_instances,
                prepared => prepared,
            };
            let count = instances.count;
            let is_prepared = instances.prepared > 0;
            if ready.is_none() && count < most {
                instances.set_count(count + 1, &self.linked.plan);
                return Ok(Lease { entry: self, instance: None, is_prepared });
            }
            if !instances.idle.is_empty() {
                let instance = Some(instances.idle.remove(ready.unwrap_or(0)));
                return Ok(Lease { entry: self, instance, is_prepared });
            }
            instances.waiting += 1;
            instances = self.returned.wait(instances).unwrap_or_else(PoisonError::into_inner);
            instances.waiting -= 1;
        }
    }

    #[cold]
    fn renew(&self, gpu: &Gpu, lease: &mut Lease) -> Result<()> {
        self.retire(lease.instance.take(), Urgency::Soon);
        lease.instance = Some(Box::new(self.new_instance(gpu)?));
        Ok(())
    }

    /// Makes sure that `count` calls can run at once without allocating.
    pub fn prepare(
        &self,
        gpu: &Gpu,
        count: usize,
        with_graph: bool,
        tune: impl FnOnce(&Linked) -> Result<Linked>,
    ) -> Result<()> {
        // The first are made anew, because instances that other threads hold cannot be reached. Once promised, they stay.
        let _one_at_a_time = self.preparing.lock();
        if with_graph && !self.newest().is_tuned {
            _ = self.tuned.set(Arc::new(tune(&self.linked)?));
        }
        let promised = self.instances.lock().prepared;
        self.retire_unprepared(Urgency::Soon);
        let mut made = Vec::new();
        for _ in promised..count {
            let mut instance = Box::new(self.new_instance(gpu)?);
            instance.prepare(gpu, with_graph)?;
            made.push(instance);
        }
        let mut instances = self.instances.lock();
        instances.leave_sums(&self.linked.plan);
        let replaced = if promised == 0 { std::mem::take(&mut instances.idle) } else { Vec::new() };
        instances.count = instances.count + made.len() - replaced.len();
        instances.idle.append(&mut made);
        instances.prepared = promised.max(count);
        drop(instances);
        self.retire(replaced, Urgency::Soon);
        self.returned.notify_all();
        Ok(())
    }

    /// Gives up the idle instances, unless they were promised.
    pub(super) fn retire_unprepared(&self, urgency: Urgency) {
        let mut instances = self.instances.lock();
        if instances.prepared > 0 {
            return;
        }
        let idle = std::mem::take(&mut instances.idle);
        let count = instances.count - idle.len();
        instances.set_count(count, &self.linked.plan);
        drop(instances);
        self.returned.notify_all();
        self.retire(idle, urgency);
    }

    fn retire(&self, instances: impl IntoIterator<Item = Box<Instance>>, urgency: Urgency) {
        for instance in instances {
            instance.retire(urgency);
        }
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.instances.lock().prepared = 0;
        self.retire_unprepared(Urgency::Soon);
    }
}

impl Deref for Lease<'_> {
    type Target = Instance;

    fn deref(&self) -> &Instance {
        self.instance.as_ref().expect("a lease that was handed out has its instance")
    }
}

impl DerefMut for Lease<'_> {
    fn deref_mut(&mut self) -> &mut Instance {
        self.instance.as_mut().expect("a lease that was handed out has its instance")
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        let mut instances = self.entry.instances.lock();
        // One that was out while the plan was prepared has been replaced.
        let is_wanted = self.is_prepared || instances.prepared == 0;
        match self.instance.take_if(|_| is_wanted) {
            Some(instance) => instances.idle.push(instance),
            None => {
                let count = instances.count - 1;
                instances.set_count(count, &self.entry.linked.plan);
            }
        }
        if instances.waiting > 0 {
            self.entry.returned.notify_one();
        }
        drop(instances);
        self.entry.retire(self.instance.take(), Urgency::Soon);
    }
}
