//! The steps between two moments at which the model needs the host, as a run of their own.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::error::Result;
use crate::format::DType;
use crate::ops::{Code, Executor};
use crate::plan::{Argument, Base, BufferId, KernelCall, Layout, Step, Work};
use crate::program::direct::{Direct, Standing};
use crate::replay::Recorder;

pub struct Piece {
    /// Their buffers are numbered in the order of their first use.
    steps: Vec<(Step, Code)>,
    /// For each of those: its id in the call, its size, and how it stands.
    buffers: Vec<(BufferId, usize, Standing)>,
    /// Equal for two pieces that do the same.
    pub key: u64,
}

impl Piece {
    pub fn new(mut steps: Vec<(Step, Code)>, direct: &Direct) -> Self {
        let (mut buffers, mut own_ids, mut hasher) = (Vec::new(), FxHashMap::default(), DefaultHasher::new());
        for (step, code) in &mut steps {
            for operand in &mut step.operands {
                if let Base::Buffer(id) = &mut operand.address.base {
                    *id = *own_ids.entry(*id).or_insert_with(|| {
                        let (bytes, standing) = direct.describe(*id);
                        (bytes, standing).hash(&mut hasher);
                        buffers.push((*id, bytes, standing));
                        BufferId::new(buffers.len() - 1)
                    });
                }
                operand.address.hash(&mut hasher);
            }
            match (&step.work, code) {
                // The loaded kernel stands for its source, which would take long to go through.
                (Work::Kernel(KernelCall { geometry, attributes, arguments, checks, .. }), Code::Kernel(kernel)) => {
                    (Arc::as_ptr(kernel), geometry, attributes, arguments, checks).hash(&mut hasher)
                }
                (work, Code::Host(operator)) => (work, Arc::as_ptr(operator)).hash(&mut hasher),
                (work, _) => work.hash(&mut hasher),
            }
        }
        Self { steps, buffers, key: hasher.finish() }
    }

    /// Those that stand so, each with its id in the piece.
    fn buffers(&self, wanted: Standing) -> impl Iterator<Item = (BufferId, BufferId, usize)> {
        let found = self.buffers.iter().enumerate().filter(move |(_, (.., standing))| *standing == wanted);
        found.map(|(own_id, &(id, bytes, _))| (BufferId::new(own_id), id, bytes))
    }

    /// The call's buffers that were there before it.
    pub fn inputs(&self) -> impl Iterator<Item = BufferId> {
        self.buffers(Standing::Placed).map(|(_, id, _)| id)
    }

    /// Those that are new, and that the model still holds.
    pub fn outputs(&self) -> impl Iterator<Item = BufferId> {
        self.buffers(Standing::Wanted).map(|(_, id, _)| id)
    }

    /// Its arguments are those buffers, as bytes.
    pub fn record(self, mut recorder: Recorder) -> Result<Recorder> {
        let argument =
            |(buffer, _, bytes)| Argument { buffer, layout: Layout::row_major(DType::Uint8, &[bytes as i64]) };
        recorder.piece = Some(self.key);
        recorder.plan.buffers = self.buffers.iter().map(|&(_, bytes, _)| bytes).collect();
        recorder.plan.arguments =
            self.buffers(Standing::Placed).chain(self.buffers(Standing::Wanted)).map(argument).collect();
        recorder.plan.input_count = self.inputs().count();
        self.steps.into_iter().try_for_each(|(step, code)| recorder.submit(step, code)).map(|()| recorder)
    }
}
