//! The tensor-memory descriptors that a model's code asks for during one run.

use crate::driver::TensorMap;
use crate::error::{Result, fail};
use crate::format::DType;
use crate::ops::Tensor;
use crate::plan::{Address, Base, BufferId, KernelArgument, Tiling};

const MARK: usize = usize::from_ne_bytes(*b"tile map");

/// What the code gets for a descriptor: a stand-in pointer, which makes it an operand, a mask for the real one's second
/// word, [`MARK`] and an index. PyTorch 2.16 clears a bit of that word, against a bug in some drivers.
pub type Placeholder = [usize; size_of::<TensorMap>() / size_of::<usize>()];

/// The most that one block of a kernel is taken to make for itself.
const MOST_PER_BLOCK: usize = 32;

#[derive(Default)]
pub struct TensorMaps {
    tilings: Vec<Tiling>,
    /// The address and size of the newest tensor, if it could hold the descriptors that one block makes.
    scratch: Option<(usize, usize)>,
}

impl TensorMaps {
    pub fn add(&mut self, address: usize, tiling: Tiling) -> Placeholder {
        let mut placeholder = Placeholder::default();
        placeholder[..4].copy_from_slice(&[address, usize::MAX, MARK, self.tilings.len()]);
        self.tilings.push(tiling);
        placeholder
    }

    pub fn note_new(&mut self, tensor: &Tensor) {
        let bytes = tensor.layout.span_bytes();
        let each = size_of::<TensorMap>();
        let fits = tensor.layout.dtype == DType::Uint8 && bytes.is_multiple_of(each) && bytes <= MOST_PER_BLOCK * each;
        self.scratch = fits.then(|| (tensor.pointer(), bytes));
    }

    /// A buffer among a launch's last two arguments, and the size that it may need. Triton passes there the memory in
    /// which every block makes its descriptors, and PyTorch 2.11 allocates enough for only one block.
    pub fn scratch_of(&mut self, arguments: &[u8], grid: [u32; 3]) -> Option<(BufferId, usize)> {
        let (pointer, bytes) = self.scratch.take()?;
        let Base::Buffer(buffer) = Address::of(pointer)?.base else { return None };
        let mut last = arguments.as_rchunks().1.iter().rev().take(2);
        let needed = grid.iter().fold(bytes, |bytes, &blocks| bytes.saturating_mul(blocks as usize));
        last.any(|&word| usize::from_ne_bytes(word) == pointer).then_some((buffer, needed))
    }

    /// The descriptor of that operand, if `words` start with a placeholder.
    pub fn argument_at(&self, words: &[[u8; 8]], operand: usize) -> Result<Option<KernelArgument>> {
        let Some(&[_, mask, mark, index, ..]) = words.get(..Placeholder::default().len()) else { return Ok(None) };
        if usize::from_ne_bytes(mark) != MARK {
            return Ok(None);
        }
        let Some(tiling) = self.tilings.get(usize::from_ne_bytes(index)) else {
            fail!(DEVBOUND_ERROR_UNSUPPORTED, "the model keeps a tensor-memory descriptor between runs");
        };
        Ok(Some(KernelArgument::TensorMap { operand, tiling: tiling.clone().into(), mask }))
    }
}
