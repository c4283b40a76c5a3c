//! Times whole plans against each other, on zeros and with state of their own.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Front;
use crate::error::Result;
use crate::format::ptx_text::text_of;
use crate::kernel::code::following::is_safe_on_any_data;
use crate::ops::Code;
use crate::replay::{Destination, Instance, Linked, State, Weights};

pub(super) struct Rehearsal<'r, 'd> {
    destination: &'r Destination<'r, 'd>,
    front: &'r dyn Front,
    weights: Arc<Weights>,
    /// By a kernel's name, and its text if it was emitted.
    is_safe: HashMap<(Arc<str>, Option<Arc<str>>), bool>,
}

impl<'r, 'd> Rehearsal<'r, 'd> {
    pub fn new(destination: &'r Destination<'r, 'd>, front: &'r dyn Front) -> Self {
        let weights =
            Weights { all: destination.weights.all.clone(), state: State::new(destination.resources.clone()) };
        Self { destination, front, weights: Arc::new(weights), is_safe: HashMap::new() }
    }

    /// Zeros need not be a valid input, so each kernel that follows its data, and each operator of the host's, gives its
    /// place to a kernel that does next to nothing. Also returns how many do.
    fn without_risk(&mut self, linked: &Linked) -> Result<(Arc<Linked>, usize)> {
        let &Destination { gpu, resources, .. } = self.destination;
        let (mut safe, mut left_out) = (linked.clone(), 0);
        for index in linked.plan.steps.indices() {
            let is_safe = match linked.code_of(index) {
                Code::Kernel(kernel) => {
                    *self.is_safe.entry((kernel.name.clone(), kernel.original().text.clone())).or_insert_with(|| {
                        let image = self.destination.image_of(self.front, kernel);
                        let text = image.and_then(|image| text_of(&image, Some(gpu.device.properties.architecture)));
                        text.is_some_and(|text| is_safe_on_any_data(&text, &kernel.name))
                    })
                }
                code => !matches!(code, Code::Host(_)),
            };
            if !is_safe {
                safe.plan.steps[index] = safe.clock_reading(gpu, resources)?;
                left_out += 1;
            }
        }
        safe.guarded_as = None;
        Ok((Arc::new(safe), left_out))
    }

    /// The median time of a call of each, with its wait. They take turns.
    ///
    /// `None` if more of the rival's steps would be left out, so that it could win by not doing the work.
    pub fn compare(&mut self, best: &Linked, rival: &Linked) -> Result<Option<[Duration; 2]>> {
        const ROUNDS: std::ops::RangeInclusive<usize> = 2..=25;
        const PATIENCE: Duration = Duration::from_millis(60);
        let gpu = self.destination.gpu;
        let [(best, ours), (rival, theirs)] = [self.without_risk(best)?, self.without_risk(rival)?];
        if theirs > ours {
            return Ok(None);
        }
        let start = |linked| Instance::for_rehearsal(gpu, linked, &self.weights);
        let mut runners = [(start(&best)?, Vec::new()), (start(&rival)?, Vec::new())];
        let deadline = Instant::now() + PATIENCE;
        for _ in (0..*ROUNDS.end()).take_while(|round| round < ROUNDS.start() || Instant::now() < deadline) {
            for (instance, times) in &mut runners {
                // The first brings its own memory back into the GPU's cache.
                times.push(instance.rehearse(gpu).and_then(|_| instance.rehearse(gpu))?);
            }
        }
        Ok(Some(runners.map(|(_, mut times)| {
            let middle = (times.len() - 1) / 2;
            *times.select_nth_unstable(middle).1
        })))
    }
}
