//! Things that nobody needs any more except work on the GPU, kept until that work is done.

use std::any::Any;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{Device, Fence, Gpu, Stream};
use crate::driver::GraphLifetime;
use crate::error::Result;
use crate::sync::{Mutex, RwLock};

/// How hard later calls look for the chance to drop a retired thing.
#[derive(Clone, Copy, PartialEq)]
pub enum Urgency {
    /// Every call asks, for large things such as a destroyed program's weights.
    Soon,
    /// When many have piled up, or memory is short.
    Eventually,
}

enum Until {
    Passed(Fence, Urgency),
    GraphEnds(GraphLifetime),
}

struct Item {
    until: Until,
    _kept: Box<dyn Any + Send>,
}

#[derive(Default)]
pub struct Retired {
    items: Mutex<Items>,
    due: AtomicBool,
    /// A sweep hides the list from other threads, so one that must see it all runs alone.
    sweeping: RwLock<()>,
}

#[derive(Default)]
struct Items {
    list: Vec<Item>,
    /// Sweeping only once the list has doubled keeps the cost per item constant.
    survivors: usize,
}

impl Retired {
    fn add(&self, item: Item) {
        const FEW: usize = 8;
        let mut items = self.items.lock();
        if matches!(item.until, Until::Passed(_, Urgency::Soon)) || items.list.len() >= 2 * items.survivors + FEW {
            self.due.store(true, Ordering::Relaxed);
        }
        items.list.push(item);
    }

    /// Drops what `is_over` allows, outside the lock: dropping can block, and can retire more.
    fn sweep(&self, mut is_over: impl FnMut(&mut Until) -> bool) {
        loop {
            let mut list = std::mem::take(&mut self.items.lock().list);
            self.due.store(false, Ordering::Relaxed);
            let before = list.len();
            list.retain_mut(|item| !is_over(&mut item.until));
            let dropped_any = list.len() < before;

            let mut items = self.items.lock();
            let grew = !items.list.is_empty();
            items.list.append(&mut list);
            items.survivors = items.list.len();
            if items.list.iter().any(|item| matches!(item.until, Until::Passed(_, Urgency::Soon))) {
                self.due.store(true, Ordering::Relaxed);
            }
            if !(dropped_any && grew) {
                return;
            }
        }
    }
}

impl Device {
    /// Drops `kept` some time after `fence` has passed.
    pub fn retire(&self, kept: impl Any + Send, fence: Fence, urgency: Urgency) {
        self.retired.add(Item { until: Until::Passed(fence, urgency), _kept: Box::new(kept) });
    }

    pub fn has_retired(&self) -> bool {
        !self.retired.items.lock().list.is_empty()
    }

    /// For a context that has faulted or been reset, where nothing will run again.
    pub fn abandon_retired(&self) {
        self.retired.sweep(|_| true);
    }
}

impl Gpu<'_> {
    /// Keeps `kept` for the work queued on `stream` so far or, in a capture, for as long as that graph can replay.
    pub fn keep_for(&self, stream: Stream, kept: impl Any + Send) -> Result<()> {
        let until = match stream.is_capturing() {
            true => Until::GraphEnds(self.watch_capture(stream.raw)?),
            false => Until::Passed(Fence::after(self, stream)?, Urgency::Eventually),
        };
        self.device.retired.add(Item { until, _kept: Box::new(kept) });
        Ok(())
    }

    pub fn reap_if_due(&self) {
        if self.device.retired.due.load(Ordering::Relaxed) {
            self.reap();
        }
    }

    /// Drops whatever the GPU is done with.
    pub fn reap(&self) {
        if let Some(_sweeping) = self.device.retired.sweeping.try_read() {
            self.reap_with(|fence| fence.has_passed(self));
        }
    }

    /// Also waits for queued work, so that only what a host's graph holds is left.
    pub fn reap_waiting(&self) {
        let _alone = self.device.retired.sweeping.write();
        // A wait that fails gets one more try, as a release does.
        self.reap_with(|fence| fence.wait(self).or_else(|_| fence.wait(self)).map(|()| true));
    }

    fn reap_with(&self, has_passed: impl Fn(&mut Fence) -> Result<bool>) {
        self.device.retired.sweep(|until| match until {
            Until::Passed(fence, _) => has_passed(fence).unwrap_or_else(|error| error.is_terminal()),
            Until::GraphEnds(graph) => graph.has_ended(),
        });
        self.destroy_idle_closed_streams();
    }
}
