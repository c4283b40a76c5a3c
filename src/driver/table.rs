//! Every driver function that the library calls.
//!
//! Results and enums cross as integers: a newer driver returns values that no Rust enum of ours lists.

use std::ffi::{c_char, c_int, c_uint, c_void};

use cudarc::driver::sys::{CUDA_KERNEL_NODE_PARAMS, CUgraphEdgeData, CUlaunchConfig};
use libloading::Library;

use super::TensorMap;

/// Any of the driver's opaque pointers, or a device address.
pub type Handle = usize;

macro_rules! table {
    ($($name:ident($($parameter:ty),*);)*) => {
        #[allow(non_snake_case)]
        pub struct Table {
            $(pub $name: unsafe extern "C" fn($($parameter),*) -> u32,)*
        }

        impl Table {
            /// # Safety
            /// `library` must be a CUDA driver, and must stay loaded.
            pub unsafe fn resolve(library: &Library) -> Result<Self, &'static str> {
                Ok(Self {
                    // SAFETY: the caller vouches for the library, and the signatures are those of cuda.h.
                    $($name: *unsafe { library.get(stringify!($name)) }.map_err(|_| stringify!($name))?,)*
                })
            }
        }
    };
}

table! {
    cuInit(c_uint);
    cuGetErrorName(u32, *mut *const c_char);
    cuGetErrorString(u32, *mut *const c_char);

    cuDeviceGetCount(*mut c_int);
    cuDeviceGetName(*mut c_char, c_int, c_int);
    cuDeviceGetUuid_v2(*mut [u8; 16], c_int);
    cuDeviceGetAttribute(*mut c_int, u32, c_int);
    cuDeviceTotalMem_v2(*mut usize, c_int);
    cuDeviceCanAccessPeer(*mut c_int, c_int, c_int);

    cuDevicePrimaryCtxRetain(*mut Handle, c_int);
    cuDevicePrimaryCtxRelease_v2(c_int);
    cuDevicePrimaryCtxGetState(c_int, *mut c_uint, *mut c_int);
    cuCtxSynchronize();
    cuCtxGetCurrent(*mut Handle);
    cuCtxGetId(Handle, *mut u64);
    cuCtxSetCurrent(Handle);
    cuCtxPushCurrent_v2(Handle);
    cuCtxPopCurrent_v2(*mut Handle);
    cuCtxGetDevice(*mut c_int);
    cuCtxGetFlags(*mut c_uint);
    cuCtxEnablePeerAccess(Handle, c_uint);
    cuThreadExchangeStreamCaptureMode(*mut u32);

    cuMemGetInfo_v2(*mut usize, *mut usize);
    cuMemAlloc_v2(*mut Handle, usize);
    cuMemFree_v2(Handle);
    cuMemHostAlloc(*mut Handle, usize, c_uint);
    cuMemFreeHost(Handle);
    cuPointerGetAttributes(c_uint, *const u32, *const *mut c_void, usize);
    cuMemcpyAsync(usize, usize, usize, Handle);
    cuMemcpyPeerAsync(usize, Handle, usize, Handle, usize, Handle);
    cuMemsetD8Async(usize, u8, usize, Handle);

    cuStreamCreate(*mut Handle, c_uint);
    cuStreamDestroy_v2(Handle);
    cuStreamSynchronize(Handle);
    cuStreamQuery(Handle);
    cuStreamIsCapturing(Handle, *mut u32);
    cuStreamGetCtx(Handle, *mut Handle);
    cuStreamGetId(Handle, *mut u64);
    cuStreamWaitEvent(Handle, Handle, c_uint);
    cuStreamWriteValue32_v2(Handle, usize, u32, c_uint);
    cuStreamGetCaptureInfo_v2(Handle, *mut u32, *mut u64, *mut Handle, *mut *const Handle, *mut usize);
    cuStreamBeginCaptureToGraph(Handle, Handle, *const Handle, *const c_void, usize, u32);
    cuStreamEndCapture(Handle, *mut Handle);
    cuLaunchHostFunc(Handle, extern "C" fn(usize), usize);
    cuEventCreate(*mut Handle, c_uint);
    cuEventDestroy_v2(Handle);
    cuEventRecord(Handle, Handle);
    cuEventQuery(Handle);
    cuEventSynchronize(Handle);

    cuLinkCreate_v2(c_uint, *const u32, *mut usize, *mut Handle);
    cuLinkAddData_v2(Handle, u32, *const u8, usize, *const c_char, c_uint, *const u32, *mut usize);
    cuLinkComplete(Handle, *mut *const u8, *mut usize);
    cuLinkDestroy(Handle);
    cuModuleLoadDataEx(*mut Handle, *const u8, c_uint, *const u32, *mut usize);
    cuModuleUnload(Handle);
    cuModuleGetFunction(*mut Handle, Handle, *const c_char);
    cuModuleGetFunctionCount(*mut c_uint, Handle);
    cuModuleEnumerateFunctions(*mut Handle, c_uint, Handle);
    cuFuncGetName(*mut *const c_char, Handle);
    cuFuncGetParamInfo(Handle, usize, *mut usize, *mut usize);
    cuFuncGetAttribute(*mut c_int, u32, Handle);
    cuFuncSetAttribute(Handle, u32, c_int);
    cuFuncSetCacheConfig(Handle, u32);
    cuTensorMapEncodeTiled(*mut TensorMap, u32, u32, usize, *const u64, *const u64, *const u32, *const u32, u32, u32, u32, u32);
    cuLaunchKernel(Handle, u32, u32, u32, u32, u32, u32, u32, Handle, *const *const u8, *const *const u8);
    cuLaunchKernelEx(*const CUlaunchConfig, Handle, *const *const u8, *const *const u8);

    cuGraphCreate(*mut Handle, c_uint);
    cuGraphDestroy(Handle);
    cuGraphAddKernelNode_v2(*mut Handle, Handle, *const Handle, usize, *const CUDA_KERNEL_NODE_PARAMS);
    cuGraphAddEventRecordNode(*mut Handle, Handle, *const Handle, usize, Handle);
    cuGraphAddDependencies_v2(Handle, *const Handle, *const Handle, *const CUgraphEdgeData, usize);
    cuGraphGetNodes(Handle, *mut Handle, *mut usize);
    cuGraphNodeGetType(Handle, *mut u32);
    cuGraphNodeGetDependencies_v2(Handle, *mut Handle, *mut CUgraphEdgeData, *mut usize);
    cuGraphKernelNodeGetParams_v2(Handle, *mut CUDA_KERNEL_NODE_PARAMS);
    cuGraphKernelNodeGetAttribute(Handle, u32, *mut [u64; 8]);
    cuGraphKernelNodeSetAttribute(Handle, u32, *const [u64; 8]);
    cuGraphInstantiateWithFlags(*mut Handle, Handle, u64);
    cuGraphUpload(Handle, Handle);
    cuGraphLaunch(Handle, Handle);
    cuGraphExecDestroy(Handle);
    cuGraphExecKernelNodeSetParams_v2(Handle, Handle, *const CUDA_KERNEL_NODE_PARAMS);
    cuUserObjectCreate(*mut Handle, *const c_void, unsafe extern "C" fn(*const c_void), c_uint, c_uint);
    cuUserObjectRelease(Handle, c_uint);
    cuGraphRetainUserObject(Handle, Handle, c_uint, c_uint);
}
