//! The descriptors through which a kernel on sm_90 or later copies tiles of a tensor.

use super::Current;
use crate::error::{Result, fail};
use crate::plan::Tiling;

const MAX_RANK: usize = 5;

/// A `CUtensorMap`. A kernel takes these bytes as an argument.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C, align(128))]
pub struct TensorMap(pub [u8; 128]);

/// The driver wants a real array even where it reads no entry, as for the strides of one dimension.
fn padded<T: Copy + Default>(list: &[T]) -> [T; MAX_RANK] {
    std::array::from_fn(|at| list.get(at).copied().unwrap_or_default())
}

impl Current<'_> {
    /// Describes the tensor at a device address. Nothing is read there, and nothing is queued.
    pub fn encode_tensor_map(&self, address: usize, tiling: &Tiling) -> Result<TensorMap> {
        let rank = tiling.sizes.len();
        let lengths = [tiling.strides.len() + 1, tiling.box_sizes.len(), tiling.element_strides.len()];
        if rank > MAX_RANK || lengths != [rank; 3] {
            fail!(
                DEVBOUND_ERROR_INVALID_ARGUMENT,
                "a tensor map has 1 to {MAX_RANK} dimensions, and a stride for each but the innermost: {tiling:?}"
            );
        }
        let (driver, mut map) = (self.relaxed()?, TensorMap([0; 128]));
        let (sizes, strides) = (padded(&tiling.sizes), padded(&tiling.strides));
        let (box_sizes, element_strides) = (padded(&tiling.box_sizes), padded(&tiling.element_strides));
        // SAFETY: the map is aligned, and each array has at least `rank` entries.
        let encoded = unsafe {
            call!(
                driver,
                cuTensorMapEncodeTiled(
                    &mut map,
                    tiling.data_type,
                    rank as u32,
                    address,
                    sizes.as_ptr(),
                    strides.as_ptr(),
                    box_sizes.as_ptr(),
                    element_strides.as_ptr(),
                    tiling.interleave,
                    tiling.swizzle,
                    tiling.l2_promotion,
                    tiling.out_of_bounds_fill
                )
            )
        };
        encoded.map(|()| map).map_err(|error| error.about(format_args!("a tensor map at {address:#x} of {tiling:?}")))
    }
}
