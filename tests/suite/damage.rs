//! Files that are damaged, or that change while they load, and memory that the host takes back.

use std::ffi::CString;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use sha2::{Digest, Sha256};

use crate::support::*;

/// Copies of a fixture's files, in a folder that lasts as long as this does.
struct Copies {
    _folder: tempfile::TempDir,
    model: PathBuf,
    weights: PathBuf,
}

impl Copies {
    fn of(name: &str) -> Self {
        let (fixture, folder) = (Fixture::load(name), tempfile::tempdir().unwrap());
        let (model, weights) = (folder.path().join("model"), folder.path().join("model.ptd"));
        std::fs::copy(&fixture.model, &model).unwrap();
        _ = std::fs::copy(fixture.folder.join("aoti_cuda_blob.ptd"), &weights);
        Self { _folder: folder, model, weights }
    }

    fn load(&self, gpu: i32, options: devbound_load_options) -> devbound_status {
        unsafe { devbound_load(gpu, c_path(&self.model).as_ptr(), &options, &mut 0) }
    }
}

fn flip(path: &PathBuf, offset: usize) {
    let byte = std::fs::read(path).unwrap()[offset] ^ 1;
    std::fs::File::options().write(true).open(path).unwrap().write_all_at(&[byte], offset as u64).unwrap();
}

fn sha256(path: &PathBuf) -> CString {
    CString::new(hex::encode(Sha256::digest(std::fs::read(path).unwrap()))).unwrap()
}

/// Loads with `change` made to the files once the first weight has been uploaded.
fn load_while(copies: &Copies, mut change: impl FnMut()) -> devbound_status {
    unsafe extern "C" fn call(change: Pointer, _: u64, _: u64) {
        unsafe { (*change.cast::<&mut dyn FnMut()>())() }
    }
    let mut change: &mut dyn FnMut() = &mut change;
    copies.load(
        start(),
        devbound_load_options { progress: Some(call), progress_user: (&raw mut change).cast(), ..options() },
    )
}

const UNCHECKED: u64 = DEVBOUND_LOAD_SKIP_WEIGHT_CHECK;

cases!(
    #[needs(Sm90)]
    fn a_flipped_bit_in_a_weight_is_refused_unless_the_check_is_skipped() {
        for name in ["et16-mlp", "et16-encoder"] {
            let (gpu, copies) = (start(), Copies::of(name));
            let in_use = stats(gpu).in_use_bytes;
            flip(&copies.weights, std::fs::metadata(&copies.weights).unwrap().len() as usize - 1);
            refused(copies.load(gpu, options()), DEVBOUND_ERROR_INVALID_FILE, &["the weight \"", "SHA-256"]);
            assert_eq!(stats(gpu).in_use_bytes, in_use);
            let described = devbound::inspect::describe(&copies.model, None);
            assert!(described.is_err_and(|error| error.to_string().contains("SHA-256")));
            ok(copies.load(gpu, devbound_load_options { flags: UNCHECKED, ..options() }));
        }
    }

    #[needs(Sm90)]
    fn a_flipped_bit_in_a_pickled_weight_is_refused_unless_the_check_is_skipped() {
        let (gpu, copies) = (start(), Copies::of("pt2default-pickled"));
        let whole = std::fs::read(&copies.model).unwrap();
        let (_, saved) =
            members_of("pt2default-pickled").into_iter().find(|(path, _)| path.ends_with("weight_0")).unwrap();
        let (_, values) = unzipped(&saved).into_iter().find(|(path, _)| path.ends_with("data/0")).unwrap();
        flip(&copies.model, memchr::memmem::find(&whole, &values).unwrap());
        refused(copies.load(gpu, options()), DEVBOUND_ERROR_INVALID_FILE, &["weight_0 is corrupt", "CRC-32"]);
        ok(copies.load(gpu, devbound_load_options { flags: UNCHECKED, ..options() }));
    }

    #[needs(Sm90)]
    fn skipping_the_check_of_weights_does_not_skip_that_of_code() {
        for (name, phrase) in [("et16-mlp", "SHA-256"), ("pt2-branch", "CRC-32")] {
            let copies = Copies::of(name);
            flip(
                &copies.model,
                memchr::memmem::rfind(&std::fs::read(&copies.model).unwrap(), b"input_handles[0]").unwrap(),
            );
            let status = copies.load(start(), devbound_load_options { flags: UNCHECKED, ..options() });
            refused(status, DEVBOUND_ERROR_INVALID_FILE, &[phrase]);
        }
    }

    #[needs(Sm90)]
    fn stated_digests_guard_a_format_that_has_none() {
        let (gpu, copies) = (start(), Copies::of("et12-mlp"));
        let digests = [sha256(&copies.model), sha256(&copies.weights)];
        let stated = devbound_load_options {
            model_sha256: digests[0].as_ptr(),
            weights_sha256: digests[1].as_ptr(),
            ..options()
        };
        for path in [&copies.model, &copies.weights] {
            let length = std::fs::metadata(path).unwrap().len() as usize;
            for offset in (0..length).step_by(length / 20) {
                flip(path, offset);
                refused(copies.load(gpu, stated), DEVBOUND_ERROR_INVALID_FILE, &["is corrupt: its SHA-256"]);
                flip(path, offset);
            }
        }
        ok(copies.load(gpu, stated));
        let short = devbound_load_options { model_sha256: c"abc".as_ptr(), ..stated };
        refused(copies.load(gpu, short), DEVBOUND_ERROR_INVALID_ARGUMENT, &["model_sha256", "64 hexadecimal digits"]);
    }

    #[needs(Sm90)]
    fn a_file_that_is_cut_or_overwritten_during_its_load_is_refused() {
        for name in ["et16-encoder", "et12-mlp", "pt2-encoder", "pt2default-pickled"] {
            for is_cut in [true, false] {
                let copies = Copies::of(name);
                let paths = Vec::from_iter([&copies.model, &copies.weights].into_iter().filter(|path| path.exists()));
                let files =
                    Vec::from_iter(paths.iter().map(|path| std::fs::File::options().write(true).open(path).unwrap()));
                files.iter().for_each(|file| file.set_modified(std::time::UNIX_EPOCH).unwrap());
                let change = |file: &std::fs::File| match is_cut {
                    true => file.set_len(0),
                    false => file.write_all_at(&vec![0xAA; file.metadata()?.len() as usize], 0),
                };
                let status = load_while(&copies, || files.iter().try_for_each(change).unwrap());
                refused(status, DEVBOUND_ERROR_INVALID_FILE, &["changed while it was read", "renaming"]);
            }
        }
    }

    #[needs(Sm90)]
    fn a_file_that_is_replaced_by_renaming_during_its_load_loads_as_it_was() {
        let copies = Copies::of("pt2-encoder");
        ok(load_while(&copies, || {
            std::fs::write(&copies.weights, "another").unwrap();
            std::fs::rename(&copies.weights, &copies.model).unwrap();
        }));
    }

    #[needs(Sm90)]
    fn pinned_named_data_can_be_reused_as_soon_as_it_is_released() {
        let gpu = start();
        host::use_gpu(gpu);
        for name in ["et16-convnet", "et15-mlp"] {
            let model = Lender::of(name, |bytes| host::pinned(bytes) as _).load(gpu, options()).unwrap();
            model.check_all(Place::Host, NULL);
        }
    }
);
