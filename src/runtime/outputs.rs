//! The shapes of the outputs that we allocated, which are also the proof that a tensor is one of them.

use std::collections::HashMap;

use crate::error::{Result, fail};
use crate::memory::RealTensor;
use crate::sync::Mutex;

/// By the address of their sizes.
#[derive(Default)]
pub struct Outputs(Mutex<HashMap<usize, Output>>);

struct Output {
    data: usize,
    /// A context reset took the data, and its address may be another block's by now.
    is_lost: bool,
    _dims: Vec<i64>,
}

impl Outputs {
    /// Returns the sizes, with the strides after them. They last until the tensor is released.
    pub fn adopt(&self, tensor: &RealTensor) -> *mut i64 {
        // One more, so that a scalar's has an address of its own too.
        let mut dims = [&tensor.shape[..], &tensor.layout().strides, &[0]].concat();
        let pointer = dims.as_mut_ptr();
        self.0.lock().insert(pointer as usize, Output { data: tensor.address, is_lost: false, _dims: dims });
        pointer
    }

    /// Forgets the tensor if `free` succeeds.
    pub fn release(&self, ordinal: i32, shape: usize, data: usize, free: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut outputs = self.0.lock();
        let Some(output) = outputs.get(&shape).filter(|output| output.data == data) else {
            fail!(
                DEVBOUND_ERROR_INVALID_POINTER,
                "the tensor was not allocated by devbound_execute on GPU {ordinal}, or is already released"
            );
        };
        if !output.is_lost {
            free()?;
        }
        outputs.remove(&shape);
        Ok(())
    }

    /// Hands the outputs on to the next generation, so that their shapes stay readable and they can be released.
    pub fn after_reset(&self) -> Self {
        let mut outputs = std::mem::take(&mut *self.0.lock());
        outputs.values_mut().for_each(|output| output.is_lost = true);
        Self(Mutex::new(outputs))
    }
}
