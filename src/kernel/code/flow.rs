//! Which marks reach which of a kernel's names, regardless of control flow.

use std::hash::Hash;
use std::ops::BitOr;

use rustc_hash::FxHashMap;

/// A node is a name, or a place where several meet.
#[derive(Default)]
pub struct Flow<Name, Marks> {
    nodes: FxHashMap<Name, usize>,
    marks: Vec<Marks>,
    edges: Vec<(usize, usize)>,
}

impl<Name: Copy + Eq + Hash, Marks: Copy + Default + PartialEq + BitOr<Output = Marks>> Flow<Name, Marks> {
    fn node(&mut self, name: Name) -> usize {
        *self.nodes.entry(name).or_insert_with(|| {
            self.marks.push(Marks::default());
            self.marks.len() - 1
        })
    }

    pub fn mark(&mut self, name: Name, marks: Marks) {
        let node = self.node(name);
        self.marks[node] = marks;
    }

    /// The marks of all the `sources`, and `marks` too, reach all the `targets`.
    pub fn connect(&mut self, sources: impl Iterator<Item = Name>, marks: Marks, targets: impl Iterator<Item = Name>) {
        // With a node between them, the edges are as many as the names, and not as their pairs.
        let between = self.marks.len();
        self.marks.push(marks);
        for source in sources {
            let source = self.node(source);
            self.edges.push((source, between));
        }
        for target in targets {
            let target = self.node(target);
            self.edges.push((between, target));
        }
    }

    /// Takes each mark to all that it reaches.
    pub fn spread(&mut self) {
        self.edges.sort_unstable();
        let mut pending = Vec::from_iter((0..self.marks.len()).filter(|&node| self.marks[node] != Marks::default()));
        while let Some(node) = pending.pop() {
            let first = self.edges.partition_point(|&(from, _)| from < node);
            for &(_, to) in self.edges[first..].iter().take_while(|&&(from, _)| from == node) {
                let joined = self.marks[node] | self.marks[to];
                if std::mem::replace(&mut self.marks[to], joined) != joined {
                    pending.push(to);
                }
            }
        }
    }

    pub fn marks_of(&self, name: Name) -> Marks {
        self.nodes.get(&name).map_or_else(Marks::default, |&node| self.marks[node])
    }

    pub fn marked_names(&self) -> impl Iterator<Item = Name> {
        self.nodes.iter().filter(|&(_, &node)| self.marks[node] != Marks::default()).map(|(&name, _)| name)
    }
}
