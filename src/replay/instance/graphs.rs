//! An instance's graphs: one of all its steps, and two of their parts for calls that await their checks.

use std::ops::Range;

use super::Instance;
use crate::device::{Gpu, Stream};
use crate::driver::{Executable, Nodes};
use crate::error::Result;

/// The steps of a call, as two launches. Either may be empty.
pub type Parts = [Range<usize>; 2];

pub struct Replay {
    steps: Range<usize>,
    executable: Executable,
    /// Those with which each of the steps ends.
    nodes: Vec<Nodes>,
    /// The steps whose nodes hold an old address or seed.
    outdated: Vec<usize>,
}

impl Replay {
    #[inline]
    pub fn outdate(&mut self, steps: &[usize]) {
        for step in steps {
            if self.steps.contains(step) && !self.outdated.contains(step) {
                self.outdated.push(*step);
            }
        }
    }
}

impl Instance {
    #[inline]
    fn lacks_graph(&self, steps: &Range<usize>) -> bool {
        !steps.is_empty() && self.graphs.iter().all(|graph| graph.steps != *steps)
    }

    #[inline]
    pub(super) fn has_graphs(&self, parts: &Parts) -> bool {
        !parts.iter().any(|steps| self.lacks_graph(steps))
    }

    pub(super) fn build_graphs(&mut self, gpu: &Gpu, parts: &Parts) -> Result<()> {
        for steps in parts {
            if self.lacks_graph(steps) {
                self.graphs.push(self.build_graph(gpu, steps.clone())?);
            }
        }
        Ok(())
    }

    /// The stream puts it after all earlier steps.
    fn build_graph(&self, gpu: &Gpu, steps: Range<usize>) -> Result<Replay> {
        let (mut graph, mut nodes) = (gpu.create_graph()?, Vec::<Nodes>::with_capacity(steps.len()));
        let mut edges = self.linked.plan.essential_edges().into_iter().filter(|it| it.from >= steps.start).peekable();
        for step in steps.clone() {
            let mut after = Nodes::new();
            while let Some(edge) = edges.next_if(|edge| edge.to == step) {
                after.extend_from_slice(&nodes[edge.from - steps.start]);
            }
            let (resolve, patches) = (self.addresses.resolver(), self.patches.of(step));
            nodes.push(self.linked.step(step).add_to(gpu, resolve, patches, &mut graph, &after)?);
        }
        let outdated = Vec::with_capacity(nodes.len());
        Ok(Replay { steps: steps.clone(), executable: gpu.instantiate(graph)?, nodes, outdated })
    }

    pub(super) fn upload_graphs(&mut self, gpu: &Gpu, stream: Stream) -> Result<()> {
        self.graphs.iter_mut().try_for_each(|graph| gpu.upload_graph(&mut graph.executable, stream.raw))
    }

    #[inline]
    pub(super) fn patch_graphs(&mut self, gpu: &Gpu, parts: &Parts) -> Result<()> {
        for Replay { steps, executable, nodes, outdated } in
            self.graphs.iter_mut().filter(|it| parts.contains(&it.steps))
        {
            while let Some(&step) = outdated.last() {
                // Only an empty argument reaches a library's step.
                if self.linked.plan.steps[step].can_be_patched() {
                    let (resolve, node) = (self.addresses.resolver(), nodes[step - steps.start][0]);
                    self.linked.step(step).patch(gpu, resolve, self.patches.of(step), executable, node)?;
                }
                outdated.pop();
            }
        }
        Ok(())
    }

    /// As a graph, if they have one.
    #[inline]
    pub(super) fn launch(&mut self, gpu: &Gpu, steps: Range<usize>, stream: Stream) -> Result<()> {
        match self.graphs.iter_mut().find(|graph| graph.steps == steps) {
            Some(graph) => gpu.launch_graph(&mut graph.executable, stream.raw),
            None => self.queue_steps(gpu, steps, stream),
        }
    }
}
