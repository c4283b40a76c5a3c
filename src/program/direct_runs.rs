//! The queued work of a program's direct runs, which has no instance to keep its weights, its kernels and its guard.

use std::any::Any;

use crate::aoti::Compiled;
use crate::device::{Device, Fence, Gpu, Stream, Urgency};
use crate::error::Result;
use crate::ledger::Guard;
use crate::replay::State;
use crate::sync::Mutex;

/// A fence after the last run on each stream that may be busy, with a guard if that run has had one.
#[derive(Default)]
pub struct DirectRuns(Mutex<Vec<(Option<Guard>, Fence)>>);

pub struct Lent {
    pub guard: Guard,
    fence: Fence,
}

fn is_free(fence: &mut Fence, gpu: &Gpu, stream: Stream) -> bool {
    fence.precedes(stream) || fence.has_passed(gpu).unwrap_or(false)
}

impl DirectRuns {
    pub fn has_idle_guard(&self) -> bool {
        self.0.lock().iter().any(|(guard, _)| guard.is_some())
    }

    pub fn lend(&self, gpu: &Gpu, compiled: &Compiled, state: &State, stream: Stream) -> Result<Lent> {
        let mut idle = self.0.lock();
        let fits = |(guard, fence): &mut (Option<Guard>, Fence)| guard.is_some() && is_free(fence, gpu, stream);
        let found = idle.iter_mut().position(fits).map(|index| idle.swap_remove(index));
        drop(idle);
        match found {
            Some((Some(guard), fence)) => Ok(Lent { guard, fence }),
            _ => Ok(Lent {
                guard: Guard::new(gpu, &compiled.resources, &state.soundness, compiled.label.clone(), stream)?,
                fence: Fence::default(),
            }),
        }
    }

    /// After work has been queued. It takes back the guard that the work was lent, if there is one.
    pub fn fence(&self, gpu: &Gpu, lent: Option<Lent>, stream: Stream) -> Result<()> {
        if let Some(Lent { guard, mut fence }) = lent {
            let placed = fence.place_or_wait(gpu, stream);
            self.0.lock().push((Some(guard), fence));
            return placed;
        }
        let mut idle = self.0.lock();
        let index = idle.iter_mut().position(|(_, fence)| is_free(fence, gpu, stream)).unwrap_or_else(|| {
            idle.push(Default::default());
            idle.len() - 1
        });
        idle[index].1.place_or_wait(gpu, stream)
    }

    /// Keeps the guards, and what `used` gives, until the work is done.
    pub fn retire<T: Any + Send>(&self, device: &Device, used: impl Fn() -> T) {
        self.0.lock().drain(..).for_each(|(guard, fence)| device.retire((guard, used()), fence, Urgency::Soon));
    }
}
