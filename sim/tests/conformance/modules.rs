//! Loading modules, describing their functions, and the limits of a launch.

use std::ffi::{CStr, CString};

use testkit::driver::{Code, Handle, get, text};
use testkit::host::{self, KERNELS, Kernel};
use testkit::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN;
use testkit::sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
use testkit::sys::CUjit_option::*;
use testkit::sys::CUlaunchConfig;
use testkit::{cases, code::*, cu};

use crate::Counter;

/// The code of a load, and the error log.
pub fn try_load(ptx: &str) -> (Code, String) {
    host::use_gpu(0);
    let (ptx, mut log) = (CString::new(ptx).unwrap(), [0u8; 1024]);
    let options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = [log.as_mut_ptr() as usize, log.len()];
    let code = cu!(cuModuleLoadDataEx(&mut 0usize, ptx.as_c_str(), 2, &options, &mut values));
    (code, CStr::from_bytes_until_nul(&log).unwrap().to_string_lossy().into())
}

fn launch_ex(counter: &Counter, threads: u32, shared_bytes: u32) -> Code {
    let configuration = CUlaunchConfig {
        gridDimX: 1,
        gridDimY: 1,
        gridDimZ: 1,
        blockDimX: threads,
        blockDimY: 1,
        blockDimZ: 1,
        sharedMemBytes: shared_bytes,
        hStream: counter.stream as _,
        attrs: std::ptr::null_mut(),
        numAttrs: 0,
    };
    cu!(cuLaunchKernelEx(&configuration, counter.kernel.function, &[&counter.address, &counter.address, &1], 0))
}

cases!(
    fn an_unknown_instruction_is_named_in_the_log() {
        let (code, log) = try_load(&KERNELS.replace("trap", "frobnicate"));
        assert_eq!(code, CUDA_ERROR_INVALID_PTX);
        assert!(log.contains("frobnicate"), "{log}");
    }

    fn a_syntax_error_is_logged_with_its_line() {
        let (code, log) = try_load(".version 7.0\n.target sm_70\n.address_size 64\n.visible .entry broken(}");
        assert_eq!(code, CUDA_ERROR_INVALID_PTX);
        assert!(log.contains("line 4"), "{log}");
    }

    fn text_that_is_not_ptx_is_an_invalid_image() {
        assert_eq!(try_load("This is no kernel of any kind, only a sentence.").0, CUDA_ERROR_INVALID_IMAGE);
    }

    fn ptx_newer_than_the_driver_is_refused() {
        assert_eq!(try_load(&KERNELS.replace(".version 7.0", ".version 99.0")).0, CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
    }

    #[needs(Sm90)]
    fn ptx_for_a_later_architecture_is_refused() {
        let later = KERNELS.replace(".version 7.0", ".version 8.6").replace(".target sm_70", ".target sm_100");
        assert_eq!(try_load(&later).0, CUDA_ERROR_INVALID_PTX);
    }

    fn a_module_lists_its_functions() {
        let module = Counter::new().kernel.module;
        assert_eq!(cu!(cuModuleGetFunction(&mut 0usize, module, c"missing")), CUDA_ERROR_NOT_FOUND);
        assert_eq!(get::<u32>(|count| cu!(cuModuleGetFunctionCount(count, module))), 2);
        let functions: [Handle; 2] = get(|functions| cu!(cuModuleEnumerateFunctions(functions, 2, module)));
        let mut names = functions.map(|function| text(get(|name| cu!(cuFuncGetName(name, function)))).unwrap());
        names.sort();
        assert_eq!(names, ["add", "crash"]);
    }

    fn a_function_describes_its_parameters() {
        let function = Counter::new().kernel.function;
        let (mut offset, mut bytes) = (0usize, 0usize);
        cu!(cuFuncGetParamInfo(function, 2, &mut offset, &mut bytes)).check();
        assert_eq!((offset, bytes), (16, 4));
        assert_eq!(cu!(cuFuncGetParamInfo(function, 3, &mut offset, &mut bytes)), CUDA_ERROR_INVALID_VALUE);
    }

    fn an_impossible_block_is_refused_and_the_next_launch_works() {
        let counter = Counter::new();
        assert_eq!([0, 1025].map(|threads| launch_ex(&counter, threads, 0)), [CUDA_ERROR_INVALID_VALUE; 2]);
        launch_ex(&counter, 1, 0).check();
        assert_eq!(counter.value_after(counter.stream), 1);
    }

    fn a_required_block_size_is_enforced() {
        host::use_gpu(0);
        let kernel = Kernel::load(&KERNELS.replace("crash()\n{\n    trap", "idle() .reqntid 64 { ret"), c"idle");
        assert_eq!([32, 64].map(|threads| kernel.launch(0, threads, &[])), [CUDA_ERROR_INVALID_VALUE, CUDA_SUCCESS]);
    }

    fn large_shared_memory_needs_an_opt_in() {
        let counter = Counter::new();
        let limit: u32 = get(|bytes| {
            cu!(cuDeviceGetAttribute(bytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN as u32, 0))
        });
        let attribute = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES as u32;
        assert_eq!(launch_ex(&counter, 1, limit), CUDA_ERROR_INVALID_VALUE);
        assert_eq!(cu!(cuFuncSetAttribute(counter.kernel.function, attribute, limit + 1)), CUDA_ERROR_INVALID_VALUE);
        cu!(cuFuncSetAttribute(counter.kernel.function, attribute, limit)).check();
        launch_ex(&counter, 1, limit).check();
        assert_eq!(counter.value_after(counter.stream), 1);
    }

    fn a_cache_preference_leaves_a_kernels_result_alone() {
        let counter = Counter::new();
        for preference in 0..4 {
            cu!(cuFuncSetCacheConfig(counter.kernel.function, preference)).check();
            counter.add(counter.stream, 1);
        }
        assert_eq!(counter.value_after(counter.stream), 4);
    }

    fn arguments_can_be_passed_as_one_buffer() {
        let Counter { stream, address, kernel, .. } = Counter::new();
        let (arguments, bytes) = ([address, address, 9], 20usize);
        let extra = [1, &raw const arguments as usize, 2, &raw const bytes as usize, 0];
        cu!(cuLaunchKernel(kernel.function, 1, 1, 1, 1, 1, 1, 0, stream, 0, &extra)).check();
        host::synchronize(stream);
        assert_eq!(host::download::<u32>(address, 1), [9]);
    }
);
