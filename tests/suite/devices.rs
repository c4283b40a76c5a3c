//! Listing, init and shutdown, scopes and the log.

use std::ffi::CString;
use std::ptr::null;

use crate::support::*;

fn info(gpu: i32) -> devbound_device_info {
    get_sized(|info| unsafe { devbound_device_get_info(gpu, info) })
}

fn find(uuid: &str) -> i32 {
    get(|gpu| unsafe { devbound_device_find(CString::new(uuid).unwrap().as_ptr(), gpu) })
}

fn init_with_limit(memory_limit: usize) -> devbound_status {
    unsafe { devbound_init(0, &devbound_init_options { size: size_of::<devbound_init_options>(), memory_limit }) }
}

cases!(
    fn listing_describes_every_gpu_and_opens_no_context() {
        for gpu in 0..get(|count| unsafe { devbound_device_count(count) }) {
            let (info, uuid) = (info(gpu), text(info(gpu).uuid.as_ptr()));
            assert!(!text(info.name.as_ptr()).is_empty() && info.memory_bytes > 0 && info.multiprocessors > 0);
            assert_eq!((info.architecture as u32, uuid.len()), (host::architecture(gpu), 40));
            assert_eq!((find(&uuid), find(&uuid[4..].to_uppercase())), (gpu, gpu));
            assert_eq!(find(&uuid.replace("GPU-", "MIG-")), gpu);
            assert!(!host::has_context(gpu));
        }
        assert_eq!(get(|gpu| unsafe { devbound_device_current(gpu) }), -1);
        refused(
            unsafe { devbound_device_find(c"GPU-0".as_ptr(), &mut 0) },
            DEVBOUND_ERROR_NO_SUCH_DEVICE,
            &["\"GPU-0\""],
        );
    }

    #[needs(Simulator, Gpus(4))]
    fn cuda_visible_devices_renumbers_the_gpus() {
        fn in_child() {
            assert_eq!(get(|count| unsafe { devbound_device_count(count) }), 2);
            assert_eq!(find(&std::env::var("UUID_OF_3").unwrap()), 0);
            Model::load(init(1), "et16-mlp").check_all(Place::Host, NULL);
            refused(unsafe { devbound_init(2, null()) }, DEVBOUND_ERROR_NO_SUCH_DEVICE, &["2 GPUs"]);
        }
        let uuid = text(info(3).uuid.as_ptr());
        child::succeed(child::part(in_child).env("CUDA_VISIBLE_DEVICES", "3,1").env("UUID_OF_3", uuid));
    }

    #[needs(Env("CUDA_VISIBLE_DEVICES", ""))]
    fn with_no_visible_gpu_the_count_is_zero() {
        assert_eq!(get(|count| unsafe { devbound_device_count(count) }), 0);
        refused(unsafe { devbound_init(0, null()) }, DEVBOUND_ERROR_NO_SUCH_DEVICE, &["no GPU at all"]);
    }

    #[needs(Env("DEVBOUND_DRIVER", "/nowhere/libcuda.so.1"))]
    fn a_missing_driver_is_named() {
        refused(
            unsafe { devbound_init(0, null()) },
            DEVBOUND_ERROR_NO_DRIVER,
            &["/nowhere/libcuda.so.1", "No such file"],
        );
    }

    #[needs(Env("DEVBOUND_DRIVER", "libm.so.6"))]
    fn a_library_that_is_no_driver_is_named() {
        refused(unsafe { devbound_init(0, null()) }, DEVBOUND_ERROR_NO_DRIVER, &["libm.so.6 is not a CUDA driver"]);
    }

    #[needs(Simulator, Env("DEVBOUND_SIM_DRIVER_VERSION", "12020"))]
    fn a_driver_older_than_12_4_is_refused() {
        refused(unsafe { devbound_init(0, null()) }, DEVBOUND_ERROR_NO_DRIVER, &["CUDA 12.2", "12.4 or later"]);
    }

    fn an_ordinal_out_of_range_is_refused() {
        for gpu in [-1, get(|count| unsafe { devbound_device_count(count) }), 1000, i32::MIN] {
            refused(unsafe { devbound_init(gpu, null()) }, DEVBOUND_ERROR_NO_SUCH_DEVICE, &[&format!("no GPU {gpu}")]);
            refused(devbound_trim(gpu), DEVBOUND_ERROR_NO_SUCH_DEVICE, &[&format!("no GPU {gpu}")]);
        }
    }

    fn a_call_before_init_says_what_to_call() {
        assert_eq!(last_error(), "");
        refused(
            devbound_destroy(0, 1),
            DEVBOUND_ERROR_NOT_INITIALIZED,
            &["devbound_destroy: ", "devbound_init(0, NULL)"],
        );
        assert_eq!(host::on_another_thread(last_error), "");
    }

    fn init_and_shutdown_are_counted() {
        let pointer = alloc(init(init(0)), 1, NULL);
        ok(devbound_shutdown(0));
        free(0, pointer, NULL);
        ok(devbound_shutdown(0));
        assert!(!host::has_context(0));
        refused(devbound_shutdown(0), DEVBOUND_ERROR_NOT_INITIALIZED, &[]);
    }

    fn an_init_with_conflicting_options_fails_and_is_not_counted() {
        ok(init_with_limit(64 << 20));
        refused(init_with_limit(32 << 20), DEVBOUND_ERROR_INVALID_ARGUMENT, &["33554432", "67108864"]);
        ok(init_with_limit(64 << 20));
        ok(init_with_limit(0));
        (0..3).for_each(|_| ok(devbound_shutdown(0)));
        refused(devbound_shutdown(0), DEVBOUND_ERROR_NOT_INITIALIZED, &[]);
    }

    fn structs_of_older_and_newer_headers_work() {
        let init_with = |words: [usize; 3]| unsafe { devbound_init(0, words.as_ptr().cast()) };
        ok(init_with([8, 123, 456]));
        ok(init_with([24, 0, 0]));
        refused(init_with([24, 0, 1]), DEVBOUND_ERROR_UNSUPPORTED, &["newer devbound"]);
        refused(init_with([0, 0, 0]), DEVBOUND_ERROR_INVALID_ARGUMENT, &["options->size is 0"]);
        assert_eq!(stats(0).limit_bytes, 0);

        alloc(0, 1, NULL);
        let mut older = [16, 7, 7];
        ok(unsafe { devbound_memory_get_stats(0, older.as_mut_ptr().cast()) });
        assert_eq!(older, [16usize, 256, 7]);
    }

    fn a_scope_restores_what_was_there_whatever_the_host_did_inside() {
        let gpu = start();
        let other = host::create_context(0);
        for before in [other, 0] {
            host::set_current(before);
            for switches in [false, true] {
                ok(devbound_scope_enter(gpu));
                assert_eq!(get(|current| unsafe { devbound_device_current(current) }), gpu);
                ok(devbound_check_pointer(gpu, host::alloc(4) as Pointer, 4));
                if switches {
                    host::set_current(other);
                }
                ok(devbound_scope_leave(gpu));
                assert_eq!(host::current(), before);
            }
        }
        refused(devbound_scope_leave(gpu), DEVBOUND_ERROR_INVALID_ARGUMENT, &["no device scope"]);
    }

    #[needs(Gpus(2))]
    fn scopes_nest_and_end_in_order() {
        [0, 1].into_iter().for_each(|gpu| ok(devbound_scope_enter(init(gpu))));
        refused(devbound_scope_leave(0), DEVBOUND_ERROR_WRONG_DEVICE, &["innermost scope is on GPU 1"]);
        ok(devbound_scope_leave(1));
        assert_eq!(get(|current| unsafe { devbound_device_current(current) }), 0);
        ok(devbound_scope_leave(0));
        assert_eq!(host::current(), 0);
    }

    #[needs(Sm90)]
    fn nothing_is_printed_unless_devbound_log_is_set() {
        fn fail_and_leak() {
            let model = Model::load(start(), "et16-dynamic");
            assert_ne!(model.execute(&[], &[], NULL), DEVBOUND_OK);
            alloc(model.gpu, 1, NULL);
            ok(devbound_shutdown(model.gpu));
        }
        let quiet = child::succeed(&mut child::part(fail_and_leak));
        assert_eq!((&*quiet.stdout, &*quiet.stderr), ("", ""));
        let logged = child::succeed(child::part(fail_and_leak).env("DEVBOUND_LOG", "debug")).stderr;
        assert!(logged.contains("1 leaked") && logged.contains("devbound_execute: "), "{logged}");
    }
);
