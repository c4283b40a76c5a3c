//! Model files as they are after people have zipped, copied or linked them.

use std::os::unix::fs::symlink;

use zip::CompressionMethod::Deflated;

use crate::support::*;

/// How the file in which a Mac keeps another's attributes starts.
const APPLE_DOUBLE: &[u8] = b"\0\x05\x16\x07\0\x02\0\0Mac OS X        ";

fn check_at(path: &std::path::Path) {
    let gpu = start();
    let handle = get(|handle| unsafe { devbound_load(gpu, c_path(path).as_ptr(), &options(), handle) });
    Model { gpu, handle, fixture: Fixture::load("et16-mlp") }.check_all(Place::Host, NULL);
}

cases!(
    #[needs(Sm90)]
    fn a_package_that_was_zipped_again_with_compression_is_right() {
        for name in ["pt2-encoder", "pt2default-pickled", "pt2default-permuted-example"] {
            let archive = zipped(&members_of(name), stored().compression_method(Deflated));
            Model::from_bytes(start(), name, &archive, options()).unwrap().check_all(Place::Host, NULL);
        }
    }

    fn damage_to_a_compressed_package_is_refused() {
        let mut archive = zipped(&members_of("pt2-branch"), stored().compression_method(Deflated));
        let library = memchr::memmem::find(&archive, b".wrapper.so").unwrap();
        archive[library + 5000] ^= 1;
        let status = Model::from_bytes(start(), "pt2-branch", &archive, options()).err().unwrap();
        refused(status, DEVBOUND_ERROR_INVALID_FILE, &["corrupt", "wrapper.so"]);
    }

    #[needs(Sm90)]
    fn the_entries_that_a_mac_adds_to_a_package_are_ignored() {
        let (name, mut members) = ("pt2default-pickled", Vec::new());
        for (path, bytes) in members_of(name) {
            let (folder, file) = path.rsplit_once('/').unwrap();
            let companions = [format!("__MACOSX/{folder}/._{file}"), format!("{folder}/._{file}")];
            members.extend(companions.map(|path| (path, APPLE_DOUBLE.to_vec())));
            members.push((path, bytes));
        }
        members.push(("model/data/aotinductor/._model".into(), APPLE_DOUBLE.into()));
        Model::from_bytes(start(), name, &zipped(&members, stored()), options()).unwrap().check_all(Place::Host, NULL);
    }

    #[needs(Sm90)]
    fn the_weights_are_found_beside_a_macs_companion_and_beside_the_target_of_a_link() {
        let (fixture, folder) = (Fixture::load("et16-mlp"), tempfile::tempdir().unwrap());
        let at = |name: &str| folder.path().join(name);
        std::fs::create_dir(at("v2")).unwrap();
        std::fs::copy(&fixture.model, at("v2/model.pte")).unwrap();
        std::fs::copy(fixture.folder.join("aoti_cuda_blob.ptd"), at("v2/w.ptd")).unwrap();
        std::fs::write(at("v2/._w.ptd"), APPLE_DOUBLE).unwrap();
        symlink("v2/model.pte", at("current.pte")).unwrap();
        check_at(&at("v2/model.pte"));
        check_at(&at("current.pte"));
    }
);
