//! Modules, their functions, and launches.

use std::ffi::{CStr, c_int};
use std::ops::Range;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use cudarc::driver::sys::CUfunction_attribute::{self, *};
use cudarc::driver::sys::CUjit_option::{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
use cudarc::driver::sys::CUjitInputType::CU_JIT_INPUT_PTX;
use cudarc::driver::sys::CUlaunchConfig;
use smallvec::SmallVec;

use super::context::Owned;
use super::table::Handle;
use super::{Current, RawStream, code};
use crate::error::{Error, Result, fail};
use crate::format::image::Image;
use crate::plan::{Attribute, Geometry};

pub struct Module(Arc<Owned>);

pub struct Function {
    pub(super) raw: Handle,
    _module: Arc<Owned>,
    /// Where each parameter lies in the packed arguments.
    pub parameters: SmallVec<[Range<usize>; 8]>,
    pub max_threads: u32,
    pub static_shared_bytes: u32,
    /// How much dynamic shared memory a launch may ask for without the opt-in.
    pub default_shared_bytes: u32,
}

impl Function {
    pub fn argument_bytes(&self) -> usize {
        self.parameters.last().map_or(0, |last| last.end)
    }
}

pub struct Launch<'a> {
    pub(super) function: &'a Function,
    pub geometry: Geometry,
    pub(super) attributes: &'a [Attribute],
    /// To the bytes of each parameter so far.
    pointers: SmallVec<[*const u8; 32]>,
}

impl<'a> Launch<'a> {
    /// It has no arguments yet.
    pub fn new(function: &'a Function, geometry: Geometry, attributes: &'a [Attribute]) -> Self {
        Self { function, geometry, attributes, pointers: SmallVec::new() }
    }

    /// Adds the next argument. Errors are predicates.
    pub fn add(&mut self, value: &'a [u8]) -> Result<()> {
        let (given, wanted) = (value.len(), self.function.parameters[self.pointers.len()].len());
        if given != wanted {
            fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "has {given} bytes, but the kernel's parameter has {wanted}");
        }
        self.pointers.push(value.as_ptr());
        Ok(())
    }

    /// Adds all of them, laid out as the function's parameters are.
    pub fn add_packed(&mut self, packed: &'a [u8]) {
        self.pointers.extend(self.function.parameters.iter().map(|range| packed[range.clone()].as_ptr()));
    }

    pub fn arguments(&self) -> impl Iterator<Item = &'a [u8]> {
        // SAFETY: each pointer was taken from a slice of its parameter's size that lives that long.
        let bytes = |(&start, range): (_, &Range<usize>)| unsafe { std::slice::from_raw_parts(start, range.len()) };
        self.pointers.iter().zip(&self.function.parameters).map(bytes)
    }

    pub(super) fn pointers(&self) -> *const *const u8 {
        assert_eq!(self.pointers.len(), self.function.parameters.len(), "a launch has all its arguments");
        self.pointers.as_ptr()
    }
}

impl Current<'_> {
    /// A compile error carries the driver's log.
    pub fn load_module(&self, image: &Image) -> Result<Module> {
        let (driver, mut raw, mut log) = (self.relaxed()?, 0, vec![0u8; 16 << 10]);
        let options = [CU_JIT_ERROR_LOG_BUFFER as u32, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES as u32];
        let mut values = [log.as_mut_ptr() as usize, log.len() - 1];
        let bytes = image.bytes.as_ptr();
        // SAFETY: parsing the image checked every extent that the driver reads, and the log outlives the call.
        let loaded =
            unsafe { call!(driver, cuModuleLoadDataEx(&mut raw, bytes, 2, options.as_ptr(), values.as_mut_ptr())) };
        loaded.map_err(|error| {
            match CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy().trim() {
                "" => error,
                log => Error::new(error.status(), format!("{error}\n{log}")),
            }
        })?;
        Ok(Module(Arc::new(self.own(raw, driver.table.cuModuleUnload))))
    }

    /// The machine code for this GPU. `ptx` is an image of that kind.
    pub fn compile(&self, ptx: &Image) -> Result<Vec<u8>> {
        let (driver, mut raw, mut start, mut bytes) = (self.relaxed()?, 0, null(), 0);
        let (kind, text) = (CU_JIT_INPUT_PTX as u32, &ptx.bytes);
        // SAFETY: the pointers are to locals, and the result is copied before its owner goes.
        unsafe {
            call!(driver, cuLinkCreate_v2(0, null(), null_mut(), &mut raw))?;
            let _owner = self.own(raw, driver.table.cuLinkDestroy);
            call!(driver, cuLinkAddData_v2(raw, kind, text.as_ptr(), text.len(), null(), 0, null(), null_mut()))?;
            call!(driver, cuLinkComplete(raw, &mut start, &mut bytes))?;
            Ok(std::slice::from_raw_parts(start, bytes).to_vec())
        }
    }

    pub fn function(&self, module: &Module, name: &CStr) -> Result<Option<Function>> {
        let (driver, mut raw) = (self.relaxed()?, 0);
        // SAFETY: the module is alive and the name is NUL-terminated.
        match unsafe { (driver.table.cuModuleGetFunction)(&mut raw, module.0.raw, name.as_ptr()) } {
            code::NOT_FOUND => return Ok(None),
            code => driver.check(code, "cuModuleGetFunction")?,
        }
        let get = |attribute: CUfunction_attribute| {
            let mut value = 0;
            // SAFETY: the function is alive, and the pointer is to a local.
            unsafe { call!(driver, cuFuncGetAttribute(&mut value, attribute as u32, raw)) }.map(|()| value as u32)
        };
        Ok(Some(Function {
            raw,
            _module: module.0.clone(),
            parameters: self.parameters_of(raw)?,
            max_threads: get(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
            static_shared_bytes: get(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?,
            default_shared_bytes: get(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)?,
        }))
    }

    pub(super) fn parameters_of(&self, function: Handle) -> Result<SmallVec<[Range<usize>; 8]>> {
        let (driver, mut parameters) = (self.relaxed()?, SmallVec::new());
        loop {
            let (mut offset, mut bytes) = (0, 0);
            // SAFETY: the function is alive, and the pointers are to locals.
            match unsafe { (driver.table.cuFuncGetParamInfo)(function, parameters.len(), &mut offset, &mut bytes) } {
                code::INVALID_VALUE => return Ok(parameters),
                code => driver.check(code, "cuFuncGetParamInfo")?,
            }
            parameters.push(offset..offset + bytes);
        }
    }

    pub fn function_names(&self, module: &Module) -> Result<Vec<String>> {
        let (driver, mut count) = (self.relaxed()?, 0);
        // SAFETY: the module is alive, and the pointer is to a local.
        unsafe { call!(driver, cuModuleGetFunctionCount(&mut count, module.0.raw)) }?;
        let mut functions = vec![0; count as usize];
        if count > 0 {
            // SAFETY: the vector has `count` entries.
            unsafe { call!(driver, cuModuleEnumerateFunctions(functions.as_mut_ptr(), count, module.0.raw)) }?;
        }
        let name_of = |function| {
            let mut name = null();
            // SAFETY: on success the name is NUL-terminated and lives as long as the module.
            unsafe { call!(driver, cuFuncGetName(&mut name, function)).map(|()| CStr::from_ptr(name)) }
        };
        functions.into_iter().map(|function| Ok(name_of(function)?.to_string_lossy().into_owned())).collect()
    }

    /// `attribute` is a number of `CUfunction_attribute`.
    pub fn function_attribute(&self, function: &Function, attribute: u32) -> Result<i32> {
        let (driver, mut value) = (self.relaxed()?, 0);
        // SAFETY: the function is alive, and the pointer is to a local.
        unsafe { call!(driver, cuFuncGetAttribute(&mut value, attribute, function.raw)) }.map(|()| value)
    }

    /// `preference` is a number of `CUfunc_cache`.
    pub fn prefer_cache(&self, function: &Function, preference: u32) -> Result<()> {
        let driver = self.relaxed()?;
        // SAFETY: the function is alive.
        unsafe { call!(driver, cuFuncSetCacheConfig(function.raw, preference)) }
    }

    pub fn allow_shared_bytes(&self, function: &Function, bytes: u32) -> Result<()> {
        let (driver, attribute) = (self.relaxed()?, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES as u32);
        // SAFETY: the function is alive.
        unsafe { call!(driver, cuFuncSetAttribute(function.raw, attribute, bytes as c_int)) }
    }

    pub fn launch(&self, launch: &Launch, stream: RawStream) -> Result<()> {
        self.launch_with(launch, launch.attributes, stream)
    }

    /// With other attributes than its own.
    pub fn launch_with(&self, launch: &Launch, attributes: &[Attribute], stream: RawStream) -> Result<()> {
        // SAFETY: a launch has all its arguments, and keeps its function's module.
        unsafe { self.launch_raw(launch.function.raw, launch.geometry, attributes, launch.pointers(), stream) }
    }

    /// # Safety
    /// The function must be alive, and have one of the `pointers` for each parameter, to as many bytes as that has.
    pub(super) unsafe fn launch_raw(
        &self,
        function: Handle,
        geometry: Geometry,
        attributes: &[Attribute],
        pointers: *const *const u8,
        stream: RawStream,
    ) -> Result<()> {
        let driver = self.bound()?;
        let Geometry { grid: [gx, gy, gz], block: [bx, by, bz], shared_bytes } = geometry;
        if attributes.is_empty() {
            let stream = stream.0;
            // SAFETY: passed on from the caller.
            return unsafe {
                call!(driver, cuLaunchKernel(function, gx, gy, gz, bx, by, bz, shared_bytes, stream, pointers, null()))
            };
        }
        let config = CUlaunchConfig {
            gridDimX: gx,
            gridDimY: gy,
            gridDimZ: gz,
            blockDimX: bx,
            blockDimY: by,
            blockDimZ: bz,
            sharedMemBytes: shared_bytes,
            hStream: stream.0 as _,
            attrs: attributes.as_ptr() as _,
            numAttrs: attributes.len() as u32,
        };
        // SAFETY: passed on from the caller.
        unsafe { call!(driver, cuLaunchKernelEx(&config, function, pointers, null())) }
    }
}
