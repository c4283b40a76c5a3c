//! The plans that an instance has served, and that may come back.

use std::sync::Arc;

use hashlink::LinkedHashMap;
use rustc_hash::FxBuildHasher;

use super::Binding;
use crate::replay::Linked;
use crate::replay::pace::MOST_GRAPHS;

/// By the address of the plan, the oldest first.
type Queue = LinkedHashMap<usize, Binding, FxBuildHasher>;

#[derive(Default)]
pub(super) struct Parking {
    with_graph: Queue,
    without_graph: Queue,
    /// Those that made way. Their work may still be queued.
    pub spent: Vec<Binding>,
}

impl Parking {
    pub fn is_empty(&self) -> bool {
        self.with_graph.is_empty() && self.without_graph.is_empty()
    }

    pub fn take(&mut self, linked: &Arc<Linked>) -> Option<Binding> {
        let key = Arc::as_ptr(linked).addr();
        self.with_graph.remove(&key).or_else(|| self.without_graph.remove(&key))
    }

    pub fn park(&mut self, binding: Binding, most_plans: usize) {
        let (queue, most) = match binding.graph {
            Some(_) => (&mut self.with_graph, MOST_GRAPHS),
            None => (&mut self.without_graph, most_plans),
        };
        queue.insert(Arc::as_ptr(&binding.linked).addr(), binding);
        while queue.len() > most {
            self.spent.extend(queue.pop_front().map(|(_, oldest)| oldest));
        }
    }

    pub fn give_up_all(&mut self) {
        self.spent.extend(self.with_graph.drain().chain(self.without_graph.drain()).map(|(_, binding)| binding));
    }
}
