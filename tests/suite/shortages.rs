//! A process that is short of descriptors, memory, file size or its surroundings.

use std::fs::File;
use std::process::Command;

use testkit::stage;

use crate::support::*;

fn with_limit<T>(resource: libc::__rlimit_resource_t, most: u64, work: impl FnOnce() -> T) -> T {
    let mut usual = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    assert_eq!(unsafe { libc::getrlimit(resource, &mut usual) }, 0);
    assert_eq!(unsafe { libc::setrlimit(resource, &libc::rlimit { rlim_cur: most, ..usual }) }, 0);
    let result = work();
    assert_eq!(unsafe { libc::setrlimit(resource, &usual) }, 0);
    result
}

fn with_memory_left<T>(bytes: u64, work: impl FnOnce() -> T) -> T {
    let pages: u64 = std::fs::read_to_string("/proc/self/statm").unwrap().split(' ').next().unwrap().parse().unwrap();
    with_limit(libc::RLIMIT_AS, pages * 4096 + bytes, work)
}

fn loader(gpu: i32, name: &str) -> impl Fn() -> devbound_status {
    let path = c_path(&Fixture::load(name).model);
    move || unsafe { devbound_load(gpu, path.as_ptr(), &options(), &mut 0) }
}

cases!(
    #[needs(Sm90)]
    fn running_out_of_descriptors_at_any_point_of_a_load_says_so() {
        let load = loader(start(), "et16-mlp");
        let statuses = with_limit(libc::RLIMIT_NOFILE, 512, || {
            let mut taken: Vec<_> = std::iter::from_fn(|| File::open("/").ok()).collect();
            let short = std::iter::from_fn(|| Some(load()).filter(|&status| status != DEVBOUND_OK).zip(taken.pop()));
            short.map(|(status, _)| status).collect::<Vec<_>>()
        });
        assert!(
            statuses.len() >= 3 && statuses.iter().all(|&it| it == DEVBOUND_ERROR_OUT_OF_RESOURCES),
            "{statuses:?}"
        );
    }

    #[needs(Sm90)]
    fn a_limit_on_file_size_is_a_status_and_no_signal() {
        let load = loader(start(), "et16-mlp");
        refused(with_limit(libc::RLIMIT_FSIZE, 1 << 16, &load), DEVBOUND_ERROR_OUT_OF_RESOURCES, &["ulimit -f"]);
        ok(load());
    }

    /// A real driver's own allocations fail in ways of their own.
    #[needs(Simulator)]
    fn a_load_without_host_memory_is_out_of_memory() {
        let load = loader(start(), "pt2-encoder");
        for mebibytes in [0, 1, 3, 4] {
            refused(with_memory_left(mebibytes << 20, &load), DEVBOUND_ERROR_OUT_OF_MEMORY, &["CPU memory"]);
        }
        ok(load());
    }

    #[needs(Simulator)]
    fn clones_end_with_a_status_when_host_memory_does() {
        let model = Model::load(start(), "et16-mlp");
        model.check_call(0, Place::Host, NULL);
        let clone = || unsafe { devbound_program_clone(model.gpu, model.handle, &mut 0) };
        let last =
            with_memory_left(16 << 20, || std::iter::repeat_with(clone).enumerate().find(|(_, it)| *it != DEVBOUND_OK));
        let (clones, status) = last.unwrap();
        refused(status, DEVBOUND_ERROR_OUT_OF_MEMORY, &["CPU memory"]);
        assert!(clones > 100, "{clones}");
        model.check_all(Place::Host, NULL);
    }

    #[needs(Sm90)]
    fn a_model_loads_after_the_main_thread_has_exited() {
        let (gpu, main) = (start(), std::process::id());
        std::thread::spawn(move || {
            let state = || std::fs::read_to_string(format!("/proc/{main}/stat")).unwrap();
            host::eventually("the main thread ended", || state().contains(") Z "));
            let check = || Model::load(gpu, "et16-mlp").check_all(Place::Host, NULL);
            unsafe { libc::_exit(std::panic::catch_unwind(check).is_err().into()) }
        });
        unsafe { libc::syscall(libc::SYS_exit, 0) };
    }

    #[needs(Simulator, Root)]
    fn a_load_without_proc_names_it() {
        let (gpu, fixture, root) = (start(), Fixture::load("pt2-branch"), tempfile::tempdir().unwrap());
        let bytes = std::fs::read(&fixture.model).unwrap();
        Model::load(gpu, "pt2-branch").destroy();
        std::os::unix::fs::chroot(root.path()).unwrap();
        let status =
            unsafe { devbound_load_bytes(gpu, bytes.as_ptr().cast(), bytes.len(), NULL, 0, &options(), &mut 0) };
        refused(status, DEVBOUND_ERROR_UNSUPPORTED, &["mount /proc"]);
    }

    #[needs(Sm90)]
    fn a_plugin_with_its_own_copy_of_libstdcxx_can_load_a_model() {
        let mut host = Command::new(stage::bin("plugin_host"));
        let finished = child::succeed(host.arg(stage::lib("static_plugin.so")).arg(Fixture::load("et16-mlp").model));
        assert_eq!(finished.stdout, "status 0\n");
    }
);
