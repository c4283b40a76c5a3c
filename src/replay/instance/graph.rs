//! Builds a plan's graph, and keeps its nodes up to date.

use index_vec::{IndexVec, index_vec};

use super::Binding;
use crate::device::Gpu;
use crate::driver::{Executable, Nodes};
use crate::error::Result;
use crate::plan::StepId;

pub struct Replay {
    pub executable: Executable,
    /// Those with which each step ends.
    nodes: IndexVec<StepId, Nodes>,
    /// The steps whose nodes hold an old address or seed.
    outdated: Vec<StepId>,
}

impl Replay {
    pub fn outdate(&mut self, steps: &[StepId]) {
        for step in steps {
            if !self.outdated.contains(step) {
                self.outdated.push(*step);
            }
        }
    }
}

impl Binding {
    pub(super) fn build_graph(&self, gpu: &Gpu) -> Result<Replay> {
        let mut graph = gpu.create_graph()?;
        let plan = &self.linked.plan;
        let mut nodes = index_vec![Nodes::new(); self.first_step.index()];
        let mut edges = plan.essential_edges().into_iter().filter(|edge| edge.from >= self.first_step).peekable();
        for step in plan.steps.indices().skip(self.first_step.index()) {
            let (mut after, mut may_be_early) = (Nodes::new(), true);
            while let Some(edge) = edges.next_if(|edge| edge.to == step) {
                after.extend_from_slice(&nodes[edge.from]);
                // A constant step is here if its weight has become state. Its result is read before the wait.
                may_be_early &= edge.from >= plan.constant_steps;
            }
            nodes.push(self.arguments.apply_to(&self.linked, step).add_after(gpu, &mut graph, &after, may_be_early)?);
        }
        // Nothing waits for this node. In the chain, or between two graphs, it would add a microsecond or more.
        if let Some(checked) = &self.checked {
            let after = Nodes::from_iter(plan.last_checks(self.first_step).into_iter().map(|step| nodes[step][0]));
            gpu.add_event(&mut graph, &after, checked)?;
        }
        Ok(Replay { executable: gpu.instantiate(graph)?, outdated: Vec::with_capacity(nodes.len()), nodes })
    }

    pub(super) fn patch_graph(&mut self, gpu: &Gpu) -> Result<()> {
        let Some(Replay { executable, nodes, outdated }) = &mut self.graph else { return Ok(()) };
        while let Some(&step) = outdated.last() {
            // Only an empty argument reaches a library's step.
            if self.linked.plan.steps[step].can_be_patched() {
                self.arguments.apply_to(&self.linked, step).patch(gpu, executable, nodes[step][0])?;
            }
            outdated.pop();
        }
        Ok(())
    }
}
