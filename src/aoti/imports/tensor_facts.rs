//! Questions about a tensor.

use std::sync::atomic::Ordering::Relaxed;

use super::common::{In, Out};
use crate::aoti::c_values::{CPU, CUDA, STRIDED};
use crate::ops::{Place, Tensor};

fn answer<T>(tensor: In, out: Out<T>, ask: impl FnOnce(&Tensor) -> Option<T>) -> i32 {
    tensor.and_then(ask).map(|value| out.write(value)).is_none().into()
}

fn sizes(tensor: &Tensor) -> &[i64] {
    let is_first_read = tensor.storage.size_reads.fetch_add(1, Relaxed) == 0;
    tensor.storage.shape_for_check.get().filter(|_| is_first_read).unwrap_or(&tensor.layout.shape)
}

/// A negative `dim` counts from the end.
fn at(values: &[i64], dim: i64) -> Option<i64> {
    values.get(if dim < 0 { values.len() as i64 + dim } else { dim } as usize).copied()
}

macro_rules! facts {
    ($($name:ident($tensor:ident $(, $dim:ident)?) -> $result:ty = $value:expr;)*) => {
        $(extern "C" fn $name(tensor: In, $($dim: i64,)? out: Out<$result>) -> i32 {
            answer(tensor, out, |$tensor| $value.into())
        })*
        imports!($($name),*);
    };
}

facts! {
    aoti_torch_get_data_ptr(tensor) -> usize = tensor.pointer();
    aoti_torch_get_dim(tensor) -> i64 = tensor.layout.shape.len() as i64;
    aoti_torch_get_numel(tensor) -> i64 = sizes(tensor).iter().product::<i64>();
    aoti_torch_get_sizes(tensor) -> *const i64 = sizes(tensor).as_ptr();
    aoti_torch_get_size(tensor, dim) -> i64 = at(sizes(tensor), dim);
    aoti_torch_get_strides(tensor) -> *const i64 = tensor.layout.strides.as_ptr();
    aoti_torch_get_stride(tensor, dim) -> i64 = at(&tensor.layout.strides, dim);
    aoti_torch_get_dtype(tensor) -> i32 = tensor.layout.dtype.torch();
    aoti_torch_get_layout(_tensor) -> i32 = STRIDED;
    aoti_torch_get_storage_size(tensor) -> i64 = tensor.storage.bytes as i64;
    aoti_torch_get_storage_numel(tensor) -> i64 = (tensor.storage.bytes / tensor.layout.dtype.size()) as i64;
    aoti_torch_get_storage_offset(tensor) -> i64 = (tensor.offset / tensor.layout.dtype.size()) as i64;
    aoti_torch_is_contiguous(tensor) -> bool = tensor.layout.is_row_major();
    aoti_torch_is_defined(tensor) -> bool = tensor.storage.place != Place::Nowhere;
    // A model sees one GPU, number 0, whichever it is on.
    aoti_torch_get_device_index(tensor) -> i32 = if tensor.on_cpu() { -1 } else { 0 };
    aoti_torch_get_device_type(tensor) -> i32 = match tensor.storage.place {
        Place::Device => CUDA,
        Place::Cpu => CPU,
        Place::Nowhere => -1,
    };
}
