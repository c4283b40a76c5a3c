//! The CUDA runtime calls of a model, and PyTorch's scopes for the current device and stream.
#![allow(non_snake_case)]

use std::ffi::c_char;

use super::common::{ERROR_TEXT, Out, make_token, succeed};
use crate::aoti::session::in_session;
use crate::aoti::session::own_weights::BLOB;
use crate::error::fail;
use crate::plan::Address;

extern "C" fn cudaMalloc(out: Out<usize>, _bytes: usize) -> i32 {
    in_session(|session| match session.own_weights {
        Some(_) => BLOB.pointer(0).map(|pointer| _ = out.write(pointer)),
        None => fail!(DEVBOUND_ERROR_UNSUPPORTED, "the model calls cudaMalloc while it runs"),
    })
}

extern "C" fn aoti_torch_cuda_caching_allocator_raw_alloc(bytes: usize, out: Out<usize>) -> i32 {
    cudaMalloc(out, bytes)
}

/// Also the asynchronous one. The pointers tell the direction.
unsafe extern "C" fn cudaMemcpy(to: usize, from: usize, bytes: usize) -> i32 {
    // SAFETY: the library passes what the runtime would need.
    in_session(|session| unsafe { session.copy_bytes(to, from, bytes) })
}

/// The part of `cudaPointerAttributes` that every version has.
#[repr(C)]
struct PointerAttributes {
    memory_type: i32,
    device: i32,
    device_pointer: usize,
    host_pointer: usize,
}

extern "C" fn cudaPointerGetAttributes(out: Out<PointerAttributes>, pointer: usize) -> i32 {
    const UNREGISTERED: i32 = 0;
    const DEVICE: i32 = 2;
    out.write(match Address::of(pointer) {
        Some(_) => PointerAttributes { memory_type: DEVICE, device: 0, device_pointer: pointer, host_pointer: 0 },
        None => PointerAttributes { memory_type: UNREGISTERED, device: -2, device_pointer: 0, host_pointer: pointer },
    });
    0
}

/// A model sees one GPU, number 0, whichever it is on.
pub(super) extern "C" fn cudaGetDevice(out: Out<i32>) -> i32 {
    out.write(0);
    0
}

/// The library's own stream is never captured: the executor decides where work goes.
extern "C" fn cudaStreamIsCapturing(_stream: usize, out: Out<i32>) -> i32 {
    out.write(0);
    0
}

extern "C" fn cudaGetErrorString(_code: i32) -> *const c_char {
    ERROR_TEXT.as_ptr()
}

extern "C" fn token_for_device(_device: i32, out: Out<usize>) -> i32 {
    make_token(out)
}

extern "C" fn aoti_torch_create_cuda_stream_guard(_stream: usize, _device: i32, out: Out<usize>) -> i32 {
    make_token(out)
}

imports! {
    aoti_torch_create_cuda_stream_guard,
    aoti_torch_cuda_caching_allocator_raw_alloc,
    cudaGetDevice,
    cudaGetErrorString,
    cudaMalloc,
    cudaMemcpy,
    cudaPointerGetAttributes,
    cudaStreamIsCapturing,
    "cudaMemcpyAsync" => cudaMemcpy,
    "aoti_torch_create_cuda_guard" => token_for_device,
    "aoti_torch_get_current_cuda_stream" => token_for_device,
    "cudaEventCreate" => make_token,
    "cudaEventCreateWithFlags" => make_token,
    "cudaStreamCreateWithFlags" => make_token,
    "aoti_torch_cuda_guard_set_index" => succeed,
    "aoti_torch_delete_cuda_guard" => succeed,
    "aoti_torch_delete_cuda_stream_guard" => succeed,
    "cudaDeviceSynchronize" => succeed,
    "cudaEventDestroy" => succeed,
    "cudaEventQuery" => succeed,
    "cudaEventRecord" => succeed,
    "cudaEventSynchronize" => succeed,
    "cudaGetLastError" => succeed,
    "cudaSetDevice" => succeed,
    "cudaStreamDestroy" => succeed,
    "cudaStreamSynchronize" => succeed,
    "cudaStreamWaitEvent" => succeed,
    // Weights go with the last program that uses them.
    "aoti_torch_cuda_caching_allocator_raw_delete" => succeed,
    "cudaFree" => succeed,
}
