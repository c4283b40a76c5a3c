//! A file that the library or the command writes replaces an older one whole, or not at all.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use devbound::ErrorKind;

use crate::support::command::{MLP, devbound, enter_scratch, printed, refused};
use crate::support::*;

/// What the process has asked to be put on the disk.
static SYNCED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Stands in for the C library's, in this program. With `KILL_AT_SYNC` the process ends there, with its data written.
#[unsafe(no_mangle)]
extern "C" fn fsync(descriptor: i32) -> i32 {
    if std::env::var_os("KILL_AT_SYNC").is_some() {
        unsafe { libc::raise(libc::SIGKILL) };
    }
    SYNCED.lock().unwrap().extend(fs::read_link(format!("/proc/self/fd/{descriptor}")));
    unsafe { libc::syscall(libc::SYS_fsync, descriptor) as i32 }
}

fn save(path: impl AsRef<Path>) -> devbound::Result<()> {
    let (gpu, stream) = open_gpu();
    Decoder::new(1).load(&gpu).state().save(path, &stream)
}

fn names_in(folder: &str) -> Vec<String> {
    let mut names =
        Vec::from_iter(fs::read_dir(folder).unwrap().map(|it| it.unwrap().file_name().display().to_string()));
    names.sort();
    names
}

cases!(
    fn a_save_through_a_dangling_link_makes_its_target_and_syncs_that_folder() {
        let _scratch = enter_scratch();
        fs::create_dir_all("links").and(fs::create_dir("store")).unwrap();
        symlink("second", "links/first").and(symlink("../store/state", "links/second")).unwrap();
        save("links/first").unwrap();
        assert!(["links/first", "links/second"].iter().all(|link| Path::new(link).is_symlink()));
        assert_eq!(names_in("store"), ["state"]);
        assert_eq!(SYNCED.lock().unwrap().last(), Some(&fs::canonicalize("store").unwrap()));

        symlink("loop", "loop").and(symlink("absent/state", "astray")).unwrap();
        fails(save("loop"), ErrorKind::NotFound, "cannot write loop: Too many levels of symbolic links");
        fails(save("astray"), ErrorKind::NotFound, "cannot write astray: No such file");
        fails(save("absent/"), ErrorKind::NotFound, "cannot write absent/");
        assert_eq!(names_in("."), ["astray", "links", "loop", "models", "store"]);
    }

    fn killed_saves_leave_the_older_file_and_no_litter() {
        let _scratch = enter_scratch();
        fs::create_dir("store").and(fs::write("store/state", "older")).unwrap();
        for _ in 0..3 {
            let mut saving = child::part(|| save("store/state").unwrap());
            let finished = child::run(saving.env("KILL_AT_SYNC", "1"), child::DEFAULT_LIMIT);
            assert_eq!(finished.status.and_then(|status| status.signal()), Some(libc::SIGKILL), "{finished}");
        }
        assert_eq!(fs::read("store/state").unwrap(), b"older");
        // Where a file must have a name, that of the last attempt is there until the next.
        assert!(names_in("store").len() <= 2, "{:?}", names_in("store"));
        save("store/state").unwrap();
        assert_eq!(names_in("store"), ["state"]);
    }

    #[needs(Sm90)]
    fn the_command_refuses_two_names_for_one_file_before_it_writes_any() {
        let _scratch = enter_scratch();
        fs::create_dir("out").and(fs::write("older", "older")).and(fs::hard_link("older", "hard")).unwrap();
        symlink("new", "dangling").and(symlink("out", "folder")).unwrap();
        for (options, flags) in [
            ("--output new --save-state new", "--output and --save-state"),
            ("--output new --save-state out/../dangling", "--output and --save-state"),
            ("--output older --save-state hard", "--output and --save-state"),
            ("--output ./new --plan=new", "--output and --plan"),
            ("--plan=folder/new --save-state out/new", "--plan and --save-state"),
            ("-o out --output folder/output0.npy", "--output-dir and --output"),
        ] {
            refused(&format!("run {MLP} -d 0 {options}"), &format!("{flags} name one file"));
        }
        assert_eq!(names_in("."), ["dangling", "folder", "hard", "models", "older", "out"]);
        assert_eq!((names_in("out").len(), fs::read("older").unwrap()), (0, b"older".into()));
        symlink("output0.npy", "out/output1.npy").unwrap();
        refused("run models/pt2-views/model.pt2 -d 0 -o out", "name one file, out/output1.npy");
    }

    #[needs(Sm90)]
    fn the_command_overwrites_no_weights_that_it_finds_by_itself() {
        let _scratch = enter_scratch();
        fs::copy(MLP, "model.pte").and(fs::copy("models/et16-mlp/aoti_cuda_blob.ptd", "aoti_cuda_blob.ptd")).unwrap();
        symlink("aoti_cuda_blob.ptd", "link").unwrap();
        refused("run model.pte -d 0 --save-state link", "would overwrite the input");

        fs::create_dir("tuned").unwrap();
        fs::write("tuned/bias", crate::updates::safetensors_of(&[("0.bias", &[16], &[0.0; 16])])).unwrap();
        fs::write("tuned/model.safetensors.index.json", r#"{"weight_map": {"0.bias": "bias"}}"#).unwrap();
        refused(
            "run model.pte -d 0 --update-weights tuned --output tuned/bias",
            "would overwrite the input tuned/bias",
        );
    }

    #[needs(Sm90)]
    fn a_write_of_the_command_that_fails_leaves_all_earlier_outputs() {
        let _scratch = enter_scratch();
        fs::create_dir("out").unwrap();
        let files = ["out/output0.npy", "out/output1.npy", "all.npz", "plan", "trace"];
        files.iter().for_each(|file| fs::write(file, "older").unwrap());
        // The model's library is copied to a file first, so only an output can be larger than that.
        let large = "run models/pt2default-summed/model.pt2 -d 0 --shape 3=300000";
        for options in ["-o out --plan=plan", "--output all.npz"] {
            let mut command = devbound(&format!("{large} {options}"));
            let limit = libc::rlimit { rlim_cur: 1 << 20, rlim_max: 1 << 20 };
            unsafe { command.pre_exec(move || Ok(_ = libc::setrlimit(libc::RLIMIT_FSIZE, &limit))) };
            let finished = child::run(&mut command, child::DEFAULT_LIMIT);
            assert!(finished.stderr.contains("cannot write") && finished.stderr.contains("too large"), "{finished}");
        }
        refused(&format!("run {MLP} -d 0 -o out --plan=plan --output absent/all.npz"), "cannot write absent/all.npz");
        assert!(files.iter().all(|file| fs::read(file).unwrap() == b"older"));
        assert_eq!(names_in("out"), ["output0.npy", "output1.npy"]);
    }

    #[needs(Sm90)]
    fn the_commands_outputs_keep_their_links_and_permissions_and_may_be_streams() {
        let _scratch = enter_scratch();
        fs::write("private.npz", "older")
            .and(fs::set_permissions("private.npz", PermissionsExt::from_mode(0o640)))
            .unwrap();
        symlink("private.npz", "link.npz").unwrap();
        let shown = printed(&format!("run {MLP} -d 0 --output link.npz --plan=/dev/stdout"));
        assert!(shown.contains("step 1: triton_") && shown.contains("outputs: written to link.npz"), "{shown}");
        assert_eq!(unzipped(&fs::read("private.npz").unwrap()).len(), 1);
        assert_eq!(fs::metadata("private.npz").unwrap().permissions().mode() & 0o777, 0o640);
    }
);
