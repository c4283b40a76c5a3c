//! The guards of a program's direct runs, each of which serves one stream at a time.

use crate::device::{Device, Fence, Gpu, Label, Stream, Urgency};
use crate::error::Result;
use crate::replay::{Guard, State, StateUse, Ticket};
use crate::sync::Mutex;

/// Each with a fence after its last run.
#[derive(Default)]
pub struct DirectGuards(Mutex<Vec<(Guard, Fence)>>);

pub struct Lent {
    pub guard: Guard,
    fence: Fence,
}

impl DirectGuards {
    /// Its call has yet to begin.
    pub fn lend(&self, gpu: &Gpu, state: &State, program: &Label, ticket: &Ticket, stream: Stream) -> Result<Lent> {
        let (state_use, mut idle) =
            (if ticket.admitted.is_some() { StateUse::Writes } else { StateUse::None }, self.0.lock());
        let is_free = |(guard, fence): &mut (Guard, Fence)| {
            guard.state_use == state_use && (fence.precedes(stream) || fence.has_passed(gpu).unwrap_or(false))
        };
        let found = idle.iter_mut().position(is_free).map(|index| idle.swap_remove(index));
        drop(idle);
        let make = || Guard::new(gpu, (state, state_use), program.clone(), 0, stream).map(|it| (it, Fence::default()));
        found.map_or_else(make, Ok).map(|(guard, fence)| Lent { guard, fence })
    }

    pub fn take_back(&self, gpu: &Gpu, Lent { guard, mut fence }: Lent, stream: Stream) -> Result<()> {
        let placed = fence.place_or_wait(gpu, stream);
        self.0.lock().push((guard, fence));
        placed
    }

    pub fn retire(&self, device: &Device) {
        self.0.lock().drain(..).for_each(|(guard, fence)| device.retire(guard, fence, Urgency::Soon));
    }
}
