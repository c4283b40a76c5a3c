//! Packages made of the model libraries in tests/libraries.

use std::io::Write;
use std::path::Path;

use zip::write::SimpleFileOptions;

use super::*;

pub fn staged_library(name: &str) -> Vec<u8> {
    std::fs::read(testkit::stage::lib(&format!("model_{name}.so"))).unwrap()
}

pub fn write_package(path: &Path, files: &[(&str, &[u8])]) {
    let mut archive = zip::ZipWriter::new(std::fs::File::create(path).unwrap());
    for (name, bytes) in files {
        archive.start_file(format!("model/data/aotinductor/model/{name}"), SimpleFileOptions::default()).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap();
}

/// Loads a package that holds `files`. The model has no calls of its own.
pub fn load_package(gpu: i32, files: &[(&str, &[u8])]) -> std::result::Result<Model, devbound_status> {
    let folder = tempfile::tempdir().unwrap();
    let fixture = Fixture { model: folder.path().join("model.pt2"), folder: folder.path().into(), calls: Vec::new() };
    write_package(&fixture.model, files);
    let mut handle = 0;
    match unsafe { devbound_load(gpu, c_path(&fixture.model).as_ptr(), &options(), &mut handle) } {
        DEVBOUND_OK => Ok(Model { gpu, handle, fixture }),
        status => Err(status),
    }
}

/// Runs the check that the environment names. One that reads nothing back can already fail in the load's dry run.
pub fn run_check(library: &str) -> devbound_status {
    let model = load_package(start(), &[("checks.so", &staged_library(library))]);
    model.map_or_else(|status| status, |model| model.execute(&[], &[], NULL))
}
