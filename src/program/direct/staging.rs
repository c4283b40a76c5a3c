//! Brings a caller's tensors to a direct run, and its results back.

use super::Direct;
use crate::error::Result;
use crate::host;
use crate::memory::{Block, RealTensor, StridedCopy};
use crate::ops::{self, Executor, Storage};
use crate::plan::{Access, Address, Base, Layout};
use crate::replay::{copy_on_device, is_aligned_on_device};
use crate::signature::Input;

/// An input as the model sees it.
pub struct Staged {
    pub tensor: ops::Tensor,
    /// For one on the host, its bytes before the run.
    before: Vec<u8>,
}

fn bytes_of(tensor: &ops::Tensor) -> &[u8] {
    // SAFETY: only called on CPU tensors of ours, while no model runs on them.
    unsafe { std::slice::from_raw_parts(tensor.pointer() as *const u8, tensor.layout.span_bytes()) }
}

impl Direct<'_, '_> {
    fn real(&self, tensor: &ops::Tensor) -> RealTensor<'static> {
        let address = Address::of(tensor.pointer()).map_or(tensor.pointer(), |address| self.resolve(address));
        // SAFETY: a tensor lies in its storage, which is freed in stream order.
        unsafe { RealTensor::with_layout(address, &tensor.layout, tensor.on_cpu()) }
    }

    /// Copies between tensors of one type and shape, wherever they are.
    fn transfer(&mut self, to: &RealTensor, from: &RealTensor) -> Result<()> {
        let (gpu, stream, to_layout, from_layout) = (self.gpu, self.stream, to.layout(), from.layout());
        assert!(to_layout.describes(from.dtype, &from.shape), "a copy is between like tensors");
        // SAFETY: the two have one shape. Temporaries on the device are freed in stream order.
        unsafe {
            match (to.on_cpu, from.on_cpu) {
                _ if to_layout.is_empty() => {}
                (true, true) => StridedCopy::new(&to_layout, &from_layout).changes_on_cpu(to.address, from.address),
                (false, false) => {
                    copy_on_device(gpu, self.resources, (to.address, &to_layout), (from.address, &from_layout), stream)?
                }
                // Only row-major bytes cross the bus.
                (to_host, _) => {
                    let layout = Layout::row_major(to.dtype, &to.shape);
                    let (mut bytes, on_device) = (host::zeroed(layout.span_bytes())?, if to_host { from } else { to });
                    let near = RealTensor::with_layout(bytes.as_mut_ptr() as usize, &layout, true);
                    let spare = (!on_device.is_row_major()).then(|| self.allocate(bytes.len())).transpose()?;
                    let far = spare.as_ref().map(|spare| self.real(&ops::Tensor::whole(spare.clone(), layout)));
                    let address = far.as_ref().map_or(on_device.address, |far| far.address);
                    if to_host {
                        far.map_or(Ok(()), |far| self.transfer(&far, from))?;
                        self.download(&mut bytes, address)?;
                        self.transfer(to, &near)?;
                    } else {
                        self.transfer(&near, from)?;
                        gpu.copy(address, near.address, bytes.len(), stream.raw)?;
                        far.map_or(Ok(()), |far| self.transfer(to, &far))?;
                    }
                }
            }
        }
        Ok(())
    }

    pub fn stage(&mut self, input: &Input, given: &RealTensor, needs_copy: bool) -> Result<Staged> {
        let layout = input.layout(&given.shape)?;
        let in_place = !(input.on_cpu || given.is_remote || needs_copy)
            && is_aligned_on_device(given)
            && given.layout().is_like(&layout);
        let storage = match input.on_cpu {
            true => Storage::on_cpu(layout.span_bytes())?,
            false => self.add(layout.span_bytes(), in_place.then_some(given.address))?,
        };
        let tensor = ops::Tensor::whole(storage, layout);
        if !in_place {
            self.transfer(&self.real(&tensor), given)?;
        }
        let mut before = Vec::new();
        if input.on_cpu {
            before.try_reserve_exact(bytes_of(&tensor).len())?;
            before.extend_from_slice(bytes_of(&tensor));
        }
        Ok(Staged { before, tensor })
    }

    /// Whether the run may have changed a copy of the caller's input.
    pub fn access_to_copy(&self, staged: &Staged) -> Access {
        match Address::of(staged.tensor.pointer()).map(|address| address.base) {
            Some(Base::Buffer(index)) if self.buffer(index).block.is_some() => self.buffer(index).access,
            None if bytes_of(&staged.tensor) != staged.before => Access::Write,
            _ => Access::Read,
        }
    }

    /// The memory of a result that fills a buffer of its own, as a block of the caller's.
    pub fn give_away(&mut self, result: &ops::Tensor) -> Option<usize> {
        let Address { base: Base::Buffer(index), .. } = Address::of(result.pointer())? else { return None };
        let is_exact = |block: &mut Block| block.bytes == result.layout.span_bytes() && block.bytes > 0;
        self.buffers[index].as_mut()?.block.take_if(is_exact).map(Block::give_to_caller)
    }

    pub fn deliver(&mut self, to: &RealTensor, from: &ops::Tensor) -> Result<()> {
        self.transfer(to, &self.real(from))
    }
}
