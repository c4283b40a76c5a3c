//! Graphs and their executable copies.

use std::collections::HashSet;
use std::sync::Arc;

use super::context::Owner;
use super::footprint::Footprint;
use super::queue::{Ticket, least_convenient_order};
use super::races::Shadow;
use super::space::View;
use super::user_object::UserObject;
use super::work::Work;
use super::{Driver, Handle};
use crate::ptx::Fault;
use crate::status::{Error, Status};

#[derive(Clone)]
pub struct Node {
    pub handle: Handle,
    pub work: Work,
    pub after: Vec<usize>,
}

#[derive(Clone)]
pub struct Graph {
    /// In order of creation, which is also the order of their handles.
    pub nodes: Vec<Node>,
    /// Those that its nodes record. A launch runs as one piece of work, so they pass only at its end.
    pub events: Vec<Handle>,
    pub user_objects: Vec<Arc<UserObject>>,
    /// Whose resource count it adds to. A graph belongs to no context.
    pub device: usize,
}

pub struct Executable {
    pub owner: Owner,
    /// Shared with queued launches, and copied if it is updated under them.
    pub graph: Arc<Graph>,
    pub last_launch: Ticket,
}

impl Graph {
    pub fn new(device: usize) -> Self {
        Self { nodes: Vec::new(), events: Vec::new(), user_objects: Vec::new(), device }
    }

    pub fn index(&self, node: Handle) -> Status<usize> {
        self.nodes.binary_search_by_key(&node, |node| node.handle).map_err(|_| Error::InvalidValue)
    }

    /// In ascending order.
    pub fn indices(&self, nodes: &[Handle]) -> Status<Vec<usize>> {
        let mut indices = nodes.iter().map(|&node| self.index(node)).collect::<Status<Vec<_>>>()?;
        indices.sort_unstable();
        Ok(indices)
    }

    /// Only towards a later node, which keeps the graph free of cycles.
    pub fn add_edge(&mut self, from: usize, to: usize) -> Status {
        if from >= to {
            return Err(Error::NotSupported);
        }
        let after = &mut self.nodes[to].after;
        after.binary_search(&from).err().map(|place| after.insert(place, from)).ok_or(Error::InvalidValue)
    }

    fn ancestry(&self, goals: &[usize]) -> Vec<usize> {
        least_convenient_order(goals, |index| &self.nodes[index].after)
    }

    /// Runs the nodes, and looks for races between those that no path joins. Returns what they touched, if it `is_watched`.
    pub fn run(&self, view: &View, is_watched: bool) -> Result<Vec<Footprint>, Box<Fault>> {
        let is_chain = self.nodes.iter().enumerate().skip(1).all(|(index, node)| node.after.contains(&(index - 1)));
        let (may_race, mut shadow, mut all) = (view.finds_races && !is_chain, Shadow::default(), Vec::new());
        for index in self.ancestry(&Vec::from_iter(0..self.nodes.len())) {
            let footprints = self.nodes[index].work.run(view, is_watched || may_race)?;
            if may_race {
                let before = HashSet::<usize>::from_iter(self.ancestry(&[index]));
                footprints
                    .iter()
                    .try_for_each(|footprint| shadow.check(footprint, |past| before.contains(&past.actor)))?;
                footprints.iter().for_each(|footprint| shadow.add(footprint, index, 0, 0));
            }
            all.extend(footprints.into_iter().filter(|_| is_watched));
        }
        Ok(all)
    }

    pub fn all_lead_to(&self, nodes: &[Handle], ends: &[Handle]) -> Status<bool> {
        let reached = self.ancestry(&self.indices(ends)?);
        Ok(self.indices(nodes)?.iter().all(|index| reached.contains(index)))
    }
}

impl Driver {
    pub fn graph(&mut self, handle: Handle) -> Status<&mut Graph> {
        self.graphs.get_mut(&handle).ok_or(Error::InvalidValue)
    }

    pub fn executable(&mut self, handle: Handle) -> Status<&mut Executable> {
        self.healthy(self.executables.get(&handle).ok_or(Error::InvalidValue)?.owner.device)?;
        self.executables.find(handle)
    }

    pub fn add_graph(&mut self, device: usize) -> Handle {
        let handle = self.fresh();
        self.graphs.insert(handle, Graph::new(device));
        handle
    }

    pub fn add_node(&mut self, graph: Handle, after: &[Handle], work: Work) -> Status<Handle> {
        let handle = self.fresh();
        let graph = self.graph(graph)?;
        graph.nodes.push(Node { handle, work, after: graph.indices(after)? });
        Ok(handle)
    }
}
