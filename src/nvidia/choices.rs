//! How the libraries have chosen to solve each problem on one device.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::hash::Hash;

use crate::device::Gpu;
use crate::error::Result;
use crate::sync::Mutex;

/// Dynamic shapes bring new problems for ever.
const MOST_OF_A_KIND: usize = 4096;

/// A map for each kind of problem.
#[derive(Default)]
pub struct Choices(Mutex<HashMap<TypeId, Box<dyn Any + Send>>>);

/// The key of a choice that is borrowed from a problem of nearly the same sizes.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Nearby<Problem>(pub Problem);

/// The next size from there on that is one of `steps` between two powers of 2, and a multiple of `least_step`.
pub fn round_size(size: i64, steps: i64, least_step: i64) -> i64 {
    let step = ((1 << size.max(1).ilog2()) / steps).max(least_step);
    num_integer::Integer::next_multiple_of(&size, &step)
}

impl Choices {
    fn with<Map: Any + Send + Default, T>(&self, work: impl FnOnce(&mut Map) -> T) -> T {
        let mut maps = self.0.lock();
        let map = maps.entry(TypeId::of::<Map>()).or_insert_with(|| Box::<Map>::default());
        work(map.downcast_mut().expect("a map is filed under its type"))
    }

    /// What [`Choices::get`] would return without choosing.
    pub fn known<Problem: Any + Send + Eq + Hash, Choice: Any + Send + Clone>(
        &self,
        problem: &Problem,
    ) -> Option<Option<Choice>> {
        self.with(|map: &mut HashMap<Problem, Option<Choice>>| map.get(problem).cloned())
    }

    /// `None` is remembered too: the library cannot do the problem in that form.
    pub fn get<Problem: Any + Send + Clone + Eq + Hash, Choice: Any + Send + Clone>(
        &self,
        gpu: &Gpu,
        problem: &Problem,
        choose: impl FnOnce() -> Result<Option<Choice>>,
    ) -> Result<Option<Choice>> {
        if let Some(known) = self.known(problem) {
            return Ok(known);
        }
        let chosen = choose()?;
        let (chosen, forgotten) = self.with(|map: &mut HashMap<Problem, Option<Choice>>| {
            let forgotten = (map.len() >= MOST_OF_A_KIND).then(|| std::mem::take(map));
            (map.entry(problem.clone()).or_insert(chosen).clone(), forgotten)
        });
        // A choice may own kernels or tables that a direct run's work still uses.
        if forgotten.is_some() && std::mem::needs_drop::<Choice>() {
            gpu.drain()?;
        }
        Ok(chosen)
    }
}
