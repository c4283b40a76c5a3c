//! The tensor-memory descriptors that a model's code asks for during one run.

use crate::driver::{TensorMap, Tiling};
use crate::error::{Result, error};

const MARK: usize = usize::from_ne_bytes(*b"tile map");

/// What the code gets for a descriptor: a stand-in pointer, which makes it an operand, then [`MARK`] and an index.
pub type Placeholder = [usize; size_of::<TensorMap>() / size_of::<usize>()];

#[derive(Default)]
pub struct TensorMaps(Vec<Tiling>);

impl TensorMaps {
    pub fn add(&mut self, address: usize, tiling: Tiling) -> Placeholder {
        let mut placeholder = Placeholder::default();
        placeholder[..3].copy_from_slice(&[address, MARK, self.0.len()]);
        self.0.push(tiling);
        placeholder
    }

    /// The placeholders in a launch's arguments, by their offsets.
    pub fn found_in(&self, arguments: &[u8]) -> Result<Vec<(usize, Tiling)>> {
        let words: Vec<usize> = arguments.as_chunks().0.iter().copied().map(usize::from_ne_bytes).collect();
        let marked = words.windows(Placeholder::default().len()).enumerate().filter(|(_, words)| words[1] == MARK);
        let stale = || error!(DEVBOUND_ERROR_UNSUPPORTED, "the model keeps a tensor-memory descriptor between runs");
        marked
            .map(|(at, words)| Ok((at * size_of::<usize>(), self.0.get(words[2]).ok_or_else(stale)?.clone())))
            .collect()
    }
}
