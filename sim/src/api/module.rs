//! Loading modules and asking about their functions.

use std::ffi::{CStr, c_char};

use super::{Array, Out};
use crate::driver::module::max_shared_bytes;
use crate::driver::{Handle, Locked};
use crate::status::{Error, Status, require};
use crate::{config, image};

// `CUjit_option`
const INFO_LOG: u32 = 3;
const ERROR_LOG: u32 = 5;

// `CUfunction_attribute`
const MAX_THREADS_PER_BLOCK: u32 = 0;
const SHARED_BYTES: u32 = 1;
const LOCAL_BYTES: u32 = 3;
const REGISTERS: u32 = 4;
const PTX_ARCHITECTURE: u32 = 5;
const BINARY_ARCHITECTURE: u32 = 6;
const MAX_DYNAMIC_SHARED_BYTES: u32 = 8;
const SHARED_CARVEOUT: u32 = 9;
const ATTRIBUTE_COUNT: u32 = 16;

/// How many values `CUfunc_cache` has.
const CACHE_PREFERENCES: u32 = 4;

fn load(driver: &mut Locked, module: Out<Handle>, image: *const u8, log: &mut String) -> Status {
    let owner = driver.current()?;
    require(!image.is_null(), Error::InvalidValue)?;
    let (architecture, version) = (driver.devices[owner.device].config.architecture, config::driver_version()?);
    // SAFETY: the driver's caller vouches for the image.
    let compiled = driver.unlocked(|| image::compile(unsafe { image::extent(image) }?, architecture, version));
    let program = compiled.map_err(|(error, message)| {
        config::log(format_args!("cannot load a module: {message}"));
        *log = message;
        error
    })?;
    driver.usable(owner.context)?;
    module.set_with(|| driver.load(owner, program))
}

export!(
    fn cuModuleLoadData(driver: &mut Locked, module: Out<Handle>, image: *const u8) -> Status {
        load(driver, module, image, &mut String::new())
    }

    fn cuModuleLoadDataEx(
        driver: &mut Locked,
        module: Out<Handle>,
        image: *const u8,
        count: u32,
        options: Array<u32>,
        values: Array<usize>,
    ) -> Status {
        let (options, mut given) = (options.read(count as usize)?, values.read(count as usize)?);
        let mut errors = String::new();
        let outcome = load(driver, module, image, &mut errors);
        let position = |wanted| options.iter().position(|&option| option == wanted);
        for (option, text) in [(INFO_LOG, ""), (ERROR_LOG, errors.as_str())] {
            // Each log's size is the option after it, and comes back as the length written.
            if let (Some(buffer), Some(size)) = (position(option), position(option + 1)) {
                given[size] =
                    Array(given[buffer] as *mut u8).write_text(text, given[size] as u32 as usize).unwrap_or(0);
                values.write(&given)?;
            }
        }
        outcome
    }

    fn cuModuleUnload(driver: &mut Locked, module: Handle) -> Status {
        let owner = driver.modules.find(module)?.owner;
        driver.forbid_unsafe_call()?;
        driver
            .wait_before_release(owner, |work| work.any_launch(&|launch| launch.function.handle_of_module == module))?;
        driver.unload(module);
        Ok(())
    }

    fn cuModuleGetFunction(driver: &mut Locked, function: Out<Handle>, module: Handle, name: *const c_char) -> Status {
        require(!name.is_null(), Error::InvalidValue)?;
        // SAFETY: the driver's caller passes a C string.
        let name = unsafe { CStr::from_ptr(name) };
        let found = driver.functions_of(module)?.find(|(_, function)| function.name.as_c_str() == name);
        function.set(*found.ok_or(Error::NotFound)?.0)
    }

    fn cuModuleGetFunctionCount(driver: &mut Locked, count: Out<u32>, module: Handle) -> Status {
        count.set(driver.functions_of(module)?.count() as u32)
    }

    fn cuModuleEnumerateFunctions(driver: &mut Locked, functions: Array<Handle>, count: u32, module: Handle) -> Status {
        functions.write(&Vec::from_iter(driver.functions_of(module)?.map(|(&handle, _)| handle).take(count as usize)))
    }

    fn cuFuncLoad(driver: &mut Locked, function: Handle) -> Status {
        driver.functions.find(function).map(drop)
    }

    fn cuFuncGetName(driver: &mut Locked, name: Out<*const c_char>, function: Handle) -> Status {
        name.set(driver.functions.find(function)?.name.as_ptr())
    }

    fn cuFuncGetParamInfo(
        driver: &mut Locked,
        function: Handle,
        index: usize,
        offset: Out<usize>,
        bytes: Out<usize>,
    ) -> Status {
        let parameter = driver.functions.find(function)?.kernel().parameters.get(index).ok_or(Error::InvalidValue)?;
        bytes.set_if_wanted(parameter.len());
        offset.set(parameter.start)
    }

    fn cuFuncGetAttribute(driver: &mut Locked, value: Out<u32>, attribute: u32, function: Handle) -> Status {
        let function = driver.functions.find(function)?.clone();
        value.set(match attribute {
            MAX_THREADS_PER_BLOCK => function.max_threads(),
            SHARED_BYTES => function.kernel().shared_bytes as u32,
            LOCAL_BYTES => function.kernel().local_bytes as u32,
            REGISTERS => 32,
            PTX_ARCHITECTURE | BINARY_ARCHITECTURE => driver.devices[function.module.owner.device].config.architecture,
            MAX_DYNAMIC_SHARED_BYTES => function.max_dynamic_shared_bytes,
            ATTRIBUTE_COUNT.. => return Err(Error::InvalidValue),
            _ => 0,
        })
    }

    fn cuFuncSetAttribute(driver: &mut Locked, function: Handle, attribute: u32, value: u32) -> Status {
        let device = driver.functions.find(function)?.module.owner.device;
        let limit = max_shared_bytes(driver.devices[device].config.architecture) as usize;
        let function = driver.functions.find(function)?;
        match attribute {
            MAX_DYNAMIC_SHARED_BYTES if value as usize + function.kernel().shared_bytes <= limit => {
                function.max_dynamic_shared_bytes = value;
                Ok(())
            }
            _ => require(attribute == SHARED_CARVEOUT, Error::InvalidValue),
        }
    }

    fn cuFuncSetCacheConfig(driver: &mut Locked, function: Handle, preference: u32) -> Status {
        // A preference only affects speed, so the call is checked and no more.
        driver.functions.find(function)?;
        require(preference < CACHE_PREFERENCES, Error::InvalidValue)
    }
);
