//! Launching kernels and host functions.

use std::sync::Arc;

use super::Array;
use crate::driver::thread::Callback;
use crate::driver::work::{Launch, Work};
use crate::driver::{Handle, Locked};
use crate::ptx::Shape;
use crate::status::{Error, Status, require};

// The keys of a launch's `extra` list.
const END: usize = 0;
const BUFFER: usize = 1;
const BUFFER_SIZE: usize = 2;

/// The start of `CUDA_KERNEL_NODE_PARAMS`, which is also all that a launch needs but its stream.
#[repr(C)]
pub struct KernelCall {
    function: Handle,
    shape: Shape,
    arguments: Array<*mut u8>,
    extra: Array<[usize; 2]>,
}

/// The start of `CUlaunchConfig`. The attributes that follow it only affect scheduling.
#[repr(C)]
struct Configuration {
    shape: Shape,
    stream: Handle,
}

impl KernelCall {
    /// The packed arguments that `extra` points at.
    fn packed_arguments(&self) -> Status<Vec<u8>> {
        let (mut buffer, mut bytes) = (0, 0);
        for entry in (0..).map(|index| self.extra.0.wrapping_add(index).cast::<usize>()) {
            match Array(entry).read(1)?[0] {
                END => break,
                BUFFER => buffer = Array(entry).read(2)?[1],
                BUFFER_SIZE => bytes = Array(Array(entry).read(2)?[1] as *mut usize).read(1)?[0],
                _ => return Err(Error::InvalidValue),
            }
        }
        Array(buffer as *mut u8).read(bytes)
    }

    /// Checks the call and takes a copy of its arguments.
    pub fn prepare(&self, driver: &mut Locked) -> Status<Arc<Launch>> {
        let function = driver.functions.find(self.function)?.clone();
        function.check(self.shape)?;
        let parameters = &function.kernel().parameters;
        let mut arguments = vec![0; parameters.last().map_or(0, |last| last.end)];
        if self.extra.0.is_null() {
            for (place, value) in parameters.iter().zip(self.arguments.read(parameters.len())?) {
                arguments[place.clone()].copy_from_slice(&Array(value).read(place.len())?);
            }
        } else {
            let packed = self.packed_arguments()?;
            require(self.arguments.0.is_null() && packed.len() >= arguments.len(), Error::InvalidValue)?;
            arguments = packed;
        }
        let pointers = parameters.iter().map(|place| arguments[place.start..].as_ptr() as usize).collect();
        Ok(Arc::new(Launch { function, shape: self.shape, arguments, handle_of_function: self.function, pointers }))
    }

    pub fn of(launch: &Launch) -> Self {
        let arguments = Array(launch.pointers.as_ptr() as *mut _);
        Self { function: launch.handle_of_function, shape: launch.shape, arguments, extra: Array(std::ptr::null_mut()) }
    }

    fn launch(&self, driver: &mut Locked, stream: Handle) -> Status {
        let (key, owner) = driver.resolve(stream)?;
        let launch = self.prepare(driver)?;
        require(launch.function.module.owner == owner, Error::InvalidHandle)?;
        driver.require_current(owner)?;
        driver.submit(key, Work::Launch(launch), 0).map(drop)
    }
}

export!(
    fn cuLaunchKernel(
        driver: &mut Locked,
        function: Handle,
        grid_x: u32,
        grid_y: u32,
        grid_z: u32,
        block_x: u32,
        block_y: u32,
        block_z: u32,
        dynamic_shared_bytes: u32,
        stream: Handle,
        arguments: Array<*mut u8>,
        extra: Array<[usize; 2]>,
    ) -> Status {
        let shape = Shape { grid: [grid_x, grid_y, grid_z], block: [block_x, block_y, block_z], dynamic_shared_bytes };
        KernelCall { function, shape, arguments, extra }.launch(driver, stream)
    }

    fn cuLaunchKernelEx(
        driver: &mut Locked,
        configuration: Option<&Configuration>,
        function: Handle,
        arguments: Array<*mut u8>,
        extra: Array<[usize; 2]>,
    ) -> Status {
        let &Configuration { shape, stream } = configuration.ok_or(Error::InvalidValue)?;
        KernelCall { function, shape, arguments, extra }.launch(driver, stream)
    }

    fn cuLaunchHostFunc(
        driver: &mut Locked,
        stream: Handle,
        function: Option<extern "C" fn(usize)>,
        data: usize,
    ) -> Status {
        let (key, _) = driver.resolve(stream)?;
        driver.submit(key, Work::Host(Callback(function.ok_or(Error::InvalidValue)?, data)), 0).map(drop)
    }
);
