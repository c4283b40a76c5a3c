//! The driver calls with which a model loads and launches its kernels.
#![allow(non_snake_case)]

use std::ffi::c_char;

use cudarc::driver::sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
use cudarc::driver::sys::CUlaunchAttributeID::*;
use cudarc::driver::sys::CUlaunchConfig;

use super::common::{ERROR_TEXT, Out, succeed};
use crate::aoti::c_values::{list, text};
use crate::aoti::session::tensor_maps::Placeholder;
use crate::aoti::session::{Session, in_session};
use crate::driver::Driver;
use crate::error::{Result, error, fail};
use crate::kernel::{Guard, Packed};
use crate::ops::Code;
use crate::plan::{Address, Attribute, Base, Geometry, KernelArgument, KernelCall, Operand, Step, Tiling, Work};

extern "C" fn cuModuleLoadData(out: Out<usize>, image: usize) -> i32 {
    in_session(|session| session.kernels.load_linked(session.gpu, image).map(|module| _ = out.write(module)))
}

unsafe extern "C" fn cuModuleLoad(out: Out<usize>, path: *const c_char) -> i32 {
    // SAFETY: the library passes a C string.
    let path = unsafe { text(path) }.to_string_lossy();
    in_session(|session| session.kernels.load_file(session.gpu, &path).map(|module| _ = out.write(module)))
}

unsafe extern "C" fn cuModuleGetFunction(out: Out<usize>, module: usize, name: *const c_char) -> i32 {
    // SAFETY: the library passes a C string.
    let name = unsafe { text(name) };
    in_session(|session| {
        session.kernels.find(session.gpu, session.settings, module, name).map(|function| _ = out.write(function))
    })
}

/// The launcher opts in to large shared memory by itself.
extern "C" fn cuFuncSetAttribute(_function: usize, attribute: u32, _value: i32) -> i32 {
    in_session(|_| {
        if attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES as u32 {
            fail!(DEVBOUND_ERROR_UNSUPPORTED, "the model sets function attribute {attribute}");
        }
        Ok(())
    })
}

extern "C" fn cuFuncGetAttribute(out: Out<i32>, attribute: u32, function: usize) -> i32 {
    in_session(|session| {
        let kernel = &session.kernels.function(function)?.kernel;
        session.gpu.function_attribute(&kernel.function, attribute).map(|value| _ = out.write(value))
    })
}

extern "C" fn cuFuncSetCacheConfig(function: usize, preference: u32) -> i32 {
    in_session(|session| session.gpu.prefer_cache(&session.kernels.function(function)?.kernel.function, preference))
}

extern "C" fn cuDeviceGetAttribute(out: Out<i32>, attribute: u32, _device: i32) -> i32 {
    in_session(|session| {
        session.gpu.driver().device_attribute(session.gpu.ordinal(), attribute).map(|value| _ = out.write(value))
    })
}

/// The real descriptor holds a real address, so it is made when a launch is queued.
#[allow(clippy::too_many_arguments)]
unsafe extern "C" fn cuTensorMapEncodeTiled(
    out: Out<Placeholder>,
    data_type: u32,
    rank: u32,
    address: usize,
    sizes: *const u64,
    strides: *const u64,
    box_sizes: *const u32,
    element_strides: *const u32,
    interleave: u32,
    swizzle: u32,
    l2_promotion: u32,
    out_of_bounds_fill: u32,
) -> i32 {
    in_session(|session| {
        if !Address::of(address).is_some_and(|address| session.executor.knows(address.base)) {
            fail!(DEVBOUND_ERROR_MODEL, "the model makes a tensor-memory descriptor of what is no tensor on the GPU");
        }
        let rank = i64::from(rank);
        // SAFETY: the library passes what the driver would need.
        let (sizes, strides, box_sizes, element_strides) = unsafe {
            let boxes = list(box_sizes, rank);
            let steps = list(element_strides, rank);
            (list(sizes, rank).into(), list(strides, rank - 1).into(), boxes.into(), steps.into())
        };
        let tiling = Tiling {
            data_type,
            sizes,
            strides,
            box_sizes,
            element_strides,
            interleave,
            swizzle,
            l2_promotion,
            out_of_bounds_fill,
        };
        out.write(session.kernels.tensor_maps.add(address, tiling));
        Ok(())
    })
}

/// # Safety
/// `values` must hold a pointer to each of the kernel's arguments.
unsafe fn launch(
    session: &mut Session,
    handle: usize,
    geometry: Geometry,
    attributes: Vec<Attribute>,
    values: *const *const u8,
) -> Result<()> {
    if session.executor.has_run_it_already() {
        return Ok(());
    }
    let function = session.kernels.function(handle)?;
    let (kernel, checks) = (function.kernel.clone(), function.checks.clone());
    let (needed, most) = (geometry.shared_bytes, session.gpu.device.properties.max_shared_bytes);
    if needed > most {
        fail!(
            DEVBOUND_ERROR_WRONG_ARCHITECTURE,
            "kernel {} needs {needed} bytes of shared memory, but GPU {} has {most}; export the model on that kind of GPU",
            kernel.name,
            session.gpu.ordinal()
        );
    }
    kernel.admit(session.gpu, geometry)?;
    let mut packed = Packed::from_elem(0, kernel.function.argument_bytes());
    let mut own_bytes = packed.len();
    let mut known = Vec::new();
    if checks.is_some() {
        own_bytes -= size_of::<Guard>();
        known.push((own_bytes..packed.len(), KernelArgument::Guard));
    }
    for (index, range) in kernel.function.parameters.iter().take_while(|range| range.start < own_bytes).enumerate() {
        // SAFETY: passed on from the caller.
        packed[range.clone()].copy_from_slice(unsafe { list(*values.add(index), range.len() as i64) });
    }
    let own = &packed[..own_bytes];

    // A pointer can be anywhere in a struct, so every word that is a stand-in is taken for one.
    let mut operands = Vec::new();
    let mut pointers = Vec::new();
    let (words, _) = own.as_chunks();
    for (index, &word) in words.iter().enumerate() {
        let operand = operands.len();
        let (argument, bytes) = match session.kernels.tensor_maps.argument_at(&words[index..], operand)? {
            Some(tensor_map) => (tensor_map, size_of::<Placeholder>()),
            None => (KernelArgument::Pointer { operand }, word.len()),
        };
        if let Some(address) = Address::of(usize::from_ne_bytes(word)).filter(|it| session.executor.knows(it.base)) {
            let offset = index * word.len();
            known.push((offset..offset + bytes, argument));
            pointers.push(offset);
            operands.push(Operand::whole(address, function.access(offset)));
        }
    }
    let generated = session.kernels.prove(handle, own, &pointers, &mut operands, session.queue.executor)?;
    let call = KernelCall::new(kernel.name.clone(), geometry, &packed, known);
    let step = Step::new(Work::Kernel(KernelCall { attributes, checks, generated, ..call }), operands);
    let code = Code::Kernel(kernel);
    let scratch = session.kernels.tensor_maps.scratch_of(own, geometry.grid);
    if let Some((buffer, bytes)) = scratch.filter(|&(buffer, _)| session.executor.knows(Base::Buffer(buffer))) {
        session.executor.enlarge(buffer, bytes)?;
    }
    session.executor.submit(step, code)
}

#[allow(clippy::too_many_arguments)]
unsafe extern "C" fn cuLaunchKernel(
    function: usize,
    grid_x: u32,
    grid_y: u32,
    grid_z: u32,
    block_x: u32,
    block_y: u32,
    block_z: u32,
    shared_bytes: u32,
    _stream: usize,
    values: *const *const u8,
) -> i32 {
    let geometry = Geometry { grid: [grid_x, grid_y, grid_z], block: [block_x, block_y, block_z], shared_bytes };
    // SAFETY: the library passes what the driver would need.
    in_session(|session| unsafe { launch(session, function, geometry, Vec::new(), values) })
}

/// The attribute to launch with, if any.
fn carried(attribute: &Attribute) -> Option<Result<Attribute>> {
    // It lets a kernel start before the one before it ends. Waiting is always right, and is what a graph's edge does.
    const OVERLAP: u32 = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION as u32;
    const PLAIN_VALUES: [u32; 4] = [
        CU_LAUNCH_ATTRIBUTE_COOPERATIVE as u32,
        CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION as u32,
        CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE as u32,
        CU_LAUNCH_ATTRIBUTE_PRIORITY as u32,
    ];
    match attribute.id {
        id if id == OVERLAP || id == CU_LAUNCH_ATTRIBUTE_IGNORE as u32 => None,
        id if PLAIN_VALUES.contains(&id) => Some(Ok(*attribute)),
        id => Some(Err(error!(DEVBOUND_ERROR_UNSUPPORTED, "the model launches with attribute {id}"))),
    }
}

unsafe extern "C" fn cuLaunchKernelEx(config: &CUlaunchConfig, function: usize, values: *const *const u8) -> i32 {
    let geometry = Geometry {
        grid: [config.gridDimX, config.gridDimY, config.gridDimZ],
        block: [config.blockDimX, config.blockDimY, config.blockDimZ],
        shared_bytes: config.sharedMemBytes,
    };
    // SAFETY: the library passes what the driver would need.
    in_session(|session| unsafe {
        let attributes = list(config.attrs.cast::<Attribute>(), config.numAttrs.into()).iter().filter_map(carried);
        launch(session, function, geometry, attributes.collect::<Result<_>>()?, values)
    })
}

extern "C" fn cuDriverGetVersion(out: Out<i32>) -> i32 {
    Driver::get().map(|driver| out.write(driver.version)).is_err().into()
}

extern "C" fn cuGetErrorString(_code: i32, out: Out<*const c_char>) -> i32 {
    out.write(ERROR_TEXT.as_ptr());
    0
}

imports! {
    cuDeviceGetAttribute,
    cuDriverGetVersion,
    cuFuncGetAttribute,
    cuFuncSetAttribute,
    cuFuncSetCacheConfig,
    cuGetErrorString,
    cuLaunchKernel,
    cuLaunchKernelEx,
    cuModuleGetFunction,
    cuModuleLoad,
    cuModuleLoadData,
    cuTensorMapEncodeTiled,
    "cuCtxGetDevice" => super::runtime::cudaGetDevice,
    // Every read by the CPU waits for the work before it.
    "cuCtxSynchronize" => succeed,
    // Modules go with the last plan that uses them.
    "cuModuleUnload" => succeed,
}
