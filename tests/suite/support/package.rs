//! Packages made of the model libraries in tests/libraries, or of a fixture's files.

use std::io::{Cursor, Read, Write};
use std::path::Path;

use zip::write::SimpleFileOptions;

use super::*;

pub fn staged_library(name: &str) -> Vec<u8> {
    std::fs::read(testkit::stage::lib(&format!("model_{name}.so"))).unwrap()
}

pub fn stored() -> SimpleFileOptions {
    SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored)
}

pub type Members = Vec<(String, Vec<u8>)>;

pub fn zipped(members: &Members, options: SimpleFileOptions) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (path, bytes) in members {
        archive.start_file(path, options).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

pub fn unzipped(bytes: &[u8]) -> Members {
    let mut archive = zip::ZipArchive::new(Cursor::new(bytes)).unwrap();
    let count = archive.len();
    let member = |index| {
        let (mut file, mut bytes) = (archive.by_index(index).unwrap(), Vec::new());
        file.read_to_end(&mut bytes).unwrap();
        (String::from_utf8_lossy(file.name_raw()).into(), bytes)
    };
    (0..count).map(member).collect()
}

/// Those of a fixture's package.
pub fn members_of(name: &str) -> Members {
    unzipped(&std::fs::read(Fixture::load(name).model).unwrap())
}

pub fn write_package(path: &Path, files: &[(&str, &[u8])]) {
    let members = files.iter().map(|(name, bytes)| (format!("model/data/aotinductor/model/{name}"), bytes.to_vec()));
    std::fs::write(path, zipped(&members.collect(), stored())).unwrap();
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

pub fn without_source(name: &str) -> Vec<u8> {
    let mut members = members_of(name);
    members.retain(|(path, _)| !path.ends_with(".cpp"));
    zipped(&members, stored())
}

/// Gives each model of a package that one entry of metadata, as the exporter's `aot_inductor.metadata` would.
pub fn with_metadata(mut members: Members, key: &str, value: &str) -> Members {
    members.retain(|(path, _)| !path.ends_with(".wrapper_metadata.json"));
    let entry = format!("{{{key:?}: {value:?}}}").into_bytes();
    let libraries = members.iter().filter_map(|(path, _)| path.strip_suffix(".so"));
    let notes = Vec::from_iter(libraries.map(|stem| (format!("{stem}.wrapper_metadata.json"), entry.clone())));
    [members, notes].concat()
}
