//! Which steps a plan's edges put before which.

use index_vec::{IndexVec, index_vec};

use super::{Edge, Plan, StepId};

/// For each step, a set of the steps that end before it starts.
pub struct Order {
    bits: Vec<u64>,
    words_per_step: usize,
}

impl Order {
    pub fn of(plan: &Plan) -> Self {
        let words = plan.steps.len().div_ceil(u64::BITS as usize);
        let mut bits = vec![0u64; plan.steps.len() * words];
        for &Edge { from, to, .. } in &plan.edges {
            let from = from.index();
            let (earlier, later) = bits.split_at_mut(to.index() * words);
            for (word, inherited) in later.iter_mut().zip(&earlier[from * words..][..words]) {
                *word |= inherited;
            }
            later[from / 64] |= 1 << (from % 64);
        }
        Self { bits, words_per_step: words }
    }

    pub fn precedes(&self, earlier: StepId, later: StepId) -> bool {
        self.bits[later.index() * self.words_per_step + earlier.index() / 64] >> (earlier.index() % 64) & 1 == 1
    }
}

impl Plan {
    /// Of two edges between the same steps, the one that memory demands stays.
    pub fn add_edges(&mut self, edges: impl IntoIterator<Item = Edge>) {
        self.edges.extend(edges);
        self.edges.sort_unstable();
        self.edges.dedup_by_key(|edge| (edge.to, edge.from));
    }

    /// For each step, how many run one after another before it can.
    pub fn depths(&self) -> IndexVec<StepId, usize> {
        let mut depths = index_vec![0; self.steps.len()];
        for edge in &self.edges {
            depths[edge.to] = depths[edge.to].max(depths[edge.from] + 1);
        }
        depths
    }

    /// Steps from `first` on, in their order, after which none that checks indices is unfinished.
    pub fn last_checks(&self, first: StepId) -> Vec<StepId> {
        let mut leads_to_a_check = index_vec![false; self.steps.len()];
        for &Edge { from, to, .. } in self.edges.iter().rev() {
            leads_to_a_check[from] |= leads_to_a_check[to] || self.steps[to].checks_indices();
        }
        self.steps
            .indices()
            .filter(|&step| step >= first && self.steps[step].checks_indices() && !leads_to_a_check[step])
            .collect()
    }

    pub fn edges_into(&self, step: StepId) -> &[Edge] {
        let from_here = &self.edges[self.edges.partition_point(|edge| edge.to < step)..];
        &from_here[..from_here.partition_point(|edge| edge.to == step)]
    }

    /// The edges that no longer path implies, which are all that a GPU needs to be told.
    pub fn essential_edges(&self) -> Vec<Edge> {
        let order = Order::of(self);
        let is_implied =
            |edge: &Edge| self.edges_into(edge.to).iter().any(|other| order.precedes(edge.from, other.from));
        self.edges.iter().copied().filter(|edge| !is_implied(edge)).collect()
    }
}
