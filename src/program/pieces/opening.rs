//! What it takes to launch a call's first piece before its wrapper starts.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::piece::Piece;
use crate::error::{Result, fail};
use crate::memory::Block;
use crate::plan::{BufferId, Dims};
use crate::program::direct::Direct;
use crate::replay::{Cache, Entry};
use crate::sync::Mutex;

pub struct Opening {
    piece: u64,
    /// The call's inputs that it takes.
    pub inputs: Vec<BufferId>,
    /// How many new buffers the model holds at its end, and the place of each output among those. Their ids are of no use,
    /// since work that is skipped allocates nothing.
    held: usize,
    outputs: Vec<usize>,
    /// How many launches and operators the wrapper can skip.
    pub skipped: usize,
}

impl Opening {
    /// `begun` counts the launches and operators so far. The last of them may not have ended.
    pub fn new(piece: &Piece, direct: &Direct, begun: usize) -> Self {
        let held = direct.wanted();
        let outputs = piece.outputs().map(|id| held.partition_point(|&other| other < id)).collect();
        Self {
            piece: piece.key,
            inputs: piece.inputs().collect(),
            held: held.len(),
            outputs,
            skipped: begun.saturating_sub(1),
        }
    }

    /// Gives the model the piece's results, once its wrapper has come to their end.
    pub fn deliver(&self, direct: &mut Direct, results: &mut Vec<Block>) -> Result<()> {
        let held = direct.wanted();
        let fits = |(&place, block): (&usize, &Block)| direct.describe(held[place]).0 <= block.bytes;
        if held.len() != self.held || !self.outputs.iter().zip(&*results).all(fits) {
            fail!(DEVBOUND_ERROR_MODEL, "the model does not repeat its run on the same shapes");
        }
        self.outputs.iter().zip(results.drain(..)).for_each(|(&place, block)| direct.give(held[place], block));
        Ok(())
    }
}

/// By the inputs' shapes.
#[derive(Default)]
pub struct Openings(Mutex<FxHashMap<Vec<Dims>, Arc<Opening>>>);

impl Openings {
    /// With its plan, unless that is evicted.
    pub fn find(&self, shapes: &[Dims], cache: &Cache) -> Option<(Arc<Opening>, Arc<Entry>)> {
        let opening = self.0.lock().get(shapes)?.clone();
        cache.find_piece(opening.piece).map(|entry| (opening, entry))
    }

    pub fn note(&self, shapes: Vec<Dims>, opening: Opening, cache: &Cache) {
        let mut openings = self.0.lock();
        if openings.len() >= cache.limits.plans {
            openings.retain(|_, it| cache.find_piece(it.piece).is_some_and(|entry| entry.promised() > 0));
        }
        openings.insert(shapes, Arc::new(opening));
    }
}
