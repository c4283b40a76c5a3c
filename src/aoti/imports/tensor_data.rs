//! Making, viewing, copying and reading tensors.
#![allow(non_snake_case)]

use std::mem::MaybeUninit;

use super::common::{In, Out, OutTensor, layout, returning};
use crate::aoti::c_values::{CPU, CUDA, dtype, tensor};
use crate::aoti::session::{in_session, weight_handles};
use crate::error::{Result, fail};
use crate::format::DType;
use crate::ops::{Place, Storage, Tensor, dense_like};
use crate::plan::Layout;

fn place(device_type: i32) -> Result<Place> {
    match device_type {
        CPU => Ok(Place::Cpu),
        CUDA => Ok(Place::Device),
        _ => fail!(
            DEVBOUND_ERROR_UNSUPPORTED,
            "the model uses PyTorch's device type {device_type}, not only CPU and CUDA"
        ),
    }
}

unsafe extern "C" fn aoti_torch_empty_strided(
    rank: i64,
    shape: *const i64,
    strides: *const i64,
    dtype_code: i32,
    device_type: i32,
    _device_index: i32,
    out: OutTensor,
) -> i32 {
    returning(out, |session| {
        // SAFETY: the library passes `rank` sizes and strides.
        let tensor =
            session.empty(unsafe { layout(dtype(dtype_code)?, rank, shape, strides) }?, place(device_type)?)?;
        session.kernels.tensor_maps.note_new(&tensor);
        session.kernels.note_layout(&tensor);
        Ok(tensor)
    })
}

/// Also serves the second version, whose further arguments describe a layout that only CPU models have.
unsafe extern "C" fn aoti_torch_create_tensor_from_blob(
    data: usize,
    rank: i64,
    shape: *const i64,
    strides: *const i64,
    offset: i64,
    dtype_code: i32,
    device_type: i32,
    _device_index: i32,
    out: OutTensor,
) -> i32 {
    returning(out, |session| {
        // SAFETY: as above.
        let layout = unsafe { layout(dtype(dtype_code)?, rank, shape, strides) }?;
        let shift = offset as isize * layout.dtype.size() as isize;
        let claimed = Storage::at(data, (shift + layout.span().end).max(0) as usize, place(device_type)?);
        let storage = match session.own_weights {
            Some(own) => own.adopt(claimed, &layout, shift as usize)?,
            None => claimed,
        };
        Tensor::whole(storage, layout.clone()).view(shift, layout)
    })
}

unsafe extern "C" fn aoti_torch__reinterpret_tensor(
    source: In,
    rank: i64,
    shape: *const i64,
    strides: *const i64,
    shift: i64,
    out: OutTensor,
) -> i32 {
    returning(out, |session| {
        let (source, dtype) = tensor(source).map(|source| (source, source.layout.dtype))?;
        // SAFETY: as above.
        let view =
            source.view(shift as isize * dtype.size() as isize, unsafe { layout(dtype, rank, shape, strides) }?)?;
        session.kernels.note_layout(&view);
        Ok(view)
    })
}

unsafe extern "C" fn aoti_torch_as_strided(source: In, shape: *const i64, strides: *const i64, out: OutTensor) -> i32 {
    let rank = source.map_or(0, |source| source.layout.shape.len() as i64);
    // SAFETY: the library passes as many sizes and strides as the source has.
    unsafe { aoti_torch__reinterpret_tensor(source, rank, shape, strides, 0, out) }
}

unsafe extern "C" fn aoti_torch__alloc_from_pool(
    pool: In,
    shift_bytes: i64,
    dtype_code: i32,
    rank: i64,
    shape: *const i64,
    strides: *const i64,
    out: OutTensor,
) -> i32 {
    returning(out, |_| {
        // SAFETY: the library passes `rank` sizes and strides.
        tensor(pool)?.view(shift_bytes as isize, unsafe { layout(dtype(dtype_code)?, rank, shape, strides) }?)
    })
}

extern "C" fn aoti_torch_new_tensor_handle(source: In, out: OutTensor) -> i32 {
    let Some(handle) = out.write(source.cloned().map(Box::new)) else { return 1 };
    weight_handles::note_made(&raw mut **handle);
    0
}

extern "C" fn aoti_torch_new_uninitialized_tensor(out: OutTensor) -> i32 {
    returning(out, |_| Ok(Tensor::whole(Storage::at(0, 0, Place::Nowhere), Layout::row_major(DType::Uint8, &[0]))))
}

unsafe extern "C" fn aoti_torch_assign_tensors(source: *const Tensor, target: *mut Tensor) -> i32 {
    // SAFETY: both are null or live handles. They may be one, so each is borrowed only while the other is not.
    unsafe { source.as_ref().cloned().and_then(|source| target.as_mut().map(|target| *target = source)) }
        .is_none()
        .into()
}

extern "C" fn aoti_torch_delete_tensor_object(tensor: Option<Box<Tensor>>) -> i32 {
    if let Some(mut tensor) = tensor {
        weight_handles::note_deleted(&raw mut *tensor);
    }
    0
}

/// As in PyTorch, the copy keeps the order of the dimensions and closes any gaps.
extern "C" fn aoti_torch_clone(source: In, out: OutTensor) -> i32 {
    returning(out, |session| {
        let source = tensor(source)?;
        let dense = dense_like(&source.layout, source.layout.dtype);
        session.duplicate(
            source,
            if dense.is_like(&source.layout) { source.layout.clone() } else { dense },
            source.storage.place,
        )
    })
}

extern "C" fn aoti_torch_clone_preserve_strides(source: In, out: OutTensor) -> i32 {
    returning(out, |session| {
        tensor(source).and_then(|source| session.duplicate(source, source.layout.clone(), source.storage.place))
    })
}

extern "C" fn aoti_torch_copy_(target: In, source: In, _non_blocking: i32) -> i32 {
    in_session(|session| session.copy(tensor(target)?, tensor(source)?))
}

extern "C" fn aoti_torch_tensor_copy_(source: In, target: In) -> i32 {
    aoti_torch_copy_(target, source, 0)
}

extern "C" fn aoti_torch_zero_(target: In) -> i32 {
    in_session(|session| session.zero(tensor(target)?))
}

/// Generated code always asks for the tensor's own type, so only the size matters.
extern "C" fn item<const BYTES: usize>(source: In, out: Out<[u8; BYTES]>) -> i32 {
    in_session(|session| {
        let source = tensor(source)?;
        if source.layout.elements() != 1 || source.layout.dtype.size() != BYTES {
            fail!(DEVBOUND_ERROR_MODEL, "the model reads {} as one value of {BYTES} bytes", source.layout);
        }
        // SAFETY: the tensor's one element lies in its storage, and `out` has its size.
        unsafe { session.copy_bytes(MaybeUninit::as_mut_ptr(out) as usize, source.pointer(), BYTES) }
    })
}

#[repr(C)]
struct Complex<T>(T, T);

extern "C" fn scalar<T, const DTYPE: i32>(value: T, out: OutTensor) -> i32 {
    returning(out, |_| {
        let tensor = Tensor::whole(Storage::for_number(size_of::<T>())?, Layout::row_major(dtype(DTYPE)?, &[]));
        // SAFETY: the new storage is aligned, and holds one value of this type.
        unsafe { (tensor.pointer() as *mut T).write(value) };
        Ok(tensor)
    })
}

imports! {
    aoti_torch__alloc_from_pool,
    aoti_torch__reinterpret_tensor,
    aoti_torch_as_strided,
    aoti_torch_assign_tensors,
    aoti_torch_clone,
    aoti_torch_clone_preserve_strides,
    aoti_torch_copy_,
    aoti_torch_create_tensor_from_blob,
    aoti_torch_delete_tensor_object,
    aoti_torch_empty_strided,
    aoti_torch_new_tensor_handle,
    aoti_torch_new_uninitialized_tensor,
    aoti_torch_tensor_copy_,
    aoti_torch_zero_,
    "aoti_torch_assign_tensors_out" => aoti_torch_new_tensor_handle,
    "aoti_torch_create_tensor_from_blob_v2" => aoti_torch_create_tensor_from_blob,
    // A model's copies to and from the CPU are complete when they return, so pinning would change nothing.
    "aoti_torch_empty_strided_pinned" => aoti_torch_empty_strided,
    "aoti_torch_item_bool" => item::<1>,
    "aoti_torch_item_int8" => item::<1>,
    "aoti_torch_item_uint8" => item::<1>,
    "aoti_torch_item_int16" => item::<2>,
    "aoti_torch_item_uint16" => item::<2>,
    "aoti_torch_item_float16" => item::<2>,
    "aoti_torch_item_bfloat16" => item::<2>,
    "aoti_torch_item_int32" => item::<4>,
    "aoti_torch_item_uint32" => item::<4>,
    "aoti_torch_item_float32" => item::<4>,
    "aoti_torch_item_int64" => item::<8>,
    "aoti_torch_item_uint64" => item::<8>,
    "aoti_torch_item_float64" => item::<8>,
    "aoti_torch_item_complex64" => item::<8>,
    "aoti_torch_scalar_to_tensor_bool" => scalar::<bool, { DType::Bool.torch() }>,
    "aoti_torch_scalar_to_tensor_int8" => scalar::<i8, { DType::Int8.torch() }>,
    "aoti_torch_scalar_to_tensor_uint8" => scalar::<u8, { DType::Uint8.torch() }>,
    "aoti_torch_scalar_to_tensor_int16" => scalar::<i16, { DType::Int16.torch() }>,
    "aoti_torch_scalar_to_tensor_int32" => scalar::<i32, { DType::Int32.torch() }>,
    "aoti_torch_scalar_to_tensor_int64" => scalar::<i64, { DType::Int64.torch() }>,
    "aoti_torch_scalar_to_tensor_float32" => scalar::<f32, { DType::Float32.torch() }>,
    "aoti_torch_scalar_to_tensor_float64" => scalar::<f64, { DType::Float64.torch() }>,
    "aoti_torch_scalar_to_tensor_complex64" => scalar::<Complex<f32>, { DType::Complex64.torch() }>,
    "aoti_torch_scalar_to_tensor_complex128" => scalar::<Complex<f64>, { DType::Complex128.torch() }>,
}
