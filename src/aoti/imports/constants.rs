//! PyTorch's numbers for types, devices and layouts.

use crate::aoti::c_values::{CPU, CUDA, STRIDED};
use crate::format::DType;

extern "C" fn constant<const VALUE: i32>() -> i32 {
    VALUE
}

extern "C" fn aoti_torch_dtype_element_size(code: i32) -> usize {
    DType::from_torch(code).map_or(0, DType::size)
}

imports! {
    aoti_torch_dtype_element_size,
    "aoti_torch_device_type_cpu" => constant::<CPU>,
    "aoti_torch_device_type_cuda" => constant::<CUDA>,
    "aoti_torch_layout_strided" => constant::<STRIDED>,
    "aoti_torch_memory_format_contiguous_format" => constant::<0>,
    "aoti_torch_memory_format_preserve_format" => constant::<1>,
    "aoti_torch_memory_format_channels_last" => constant::<2>,
    "aoti_torch_memory_format_channels_last_3d" => constant::<3>,
    "aoti_torch_dtype_bool" => constant::<{ DType::Bool.torch() }>,
    "aoti_torch_dtype_int8" => constant::<{ DType::Int8.torch() }>,
    "aoti_torch_dtype_int16" => constant::<{ DType::Int16.torch() }>,
    "aoti_torch_dtype_int32" => constant::<{ DType::Int32.torch() }>,
    "aoti_torch_dtype_int64" => constant::<{ DType::Int64.torch() }>,
    "aoti_torch_dtype_uint8" => constant::<{ DType::Uint8.torch() }>,
    "aoti_torch_dtype_uint16" => constant::<{ DType::Uint16.torch() }>,
    "aoti_torch_dtype_uint32" => constant::<{ DType::Uint32.torch() }>,
    "aoti_torch_dtype_uint64" => constant::<{ DType::Uint64.torch() }>,
    "aoti_torch_dtype_float8_e4m3fn" => constant::<{ DType::Float8E4m3fn.torch() }>,
    "aoti_torch_dtype_float8_e5m2" => constant::<{ DType::Float8E5m2.torch() }>,
    "aoti_torch_dtype_bfloat16" => constant::<{ DType::Bfloat16.torch() }>,
    "aoti_torch_dtype_float16" => constant::<{ DType::Float16.torch() }>,
    "aoti_torch_dtype_float32" => constant::<{ DType::Float32.torch() }>,
    "aoti_torch_dtype_float64" => constant::<{ DType::Float64.torch() }>,
    "aoti_torch_dtype_complex64" => constant::<{ DType::Complex64.torch() }>,
    "aoti_torch_dtype_complex128" => constant::<{ DType::Complex128.torch() }>,
}
