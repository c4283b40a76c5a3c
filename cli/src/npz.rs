//! NumPy's .npz archives, which are named .npy files in a zip.

use std::fs::File;
use std::io::{Cursor, Read};

use anyhow::{Context, Result};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::array::Array;
use crate::npy;

pub fn is_npz(bytes: &[u8]) -> bool {
    bytes.starts_with(b"PK")
}

/// Each array's name, and the bytes of its .npy file.
pub fn read(bytes: &[u8]) -> Result<Vec<(String, Vec<u8>)>> {
    let mut archive = ZipArchive::new(Cursor::new(bytes)).context("it is cut short or corrupt")?;
    let count = archive.len();
    let member = |index| {
        let (mut file, mut bytes) = (archive.by_index(index)?, Vec::new());
        let name = String::from_utf8_lossy(file.name_raw()).into_owned();
        let name = name.strip_suffix(".npy").with_context(|| format!("its member {name:?} is not a .npy file"))?;
        file.read_to_end(&mut bytes).with_context(|| format!("its array {name:?} is corrupt"))?;
        Ok((name.to_owned(), bytes))
    };
    (0..count).map(member).collect()
}

/// Whether an array of that name would stay in its folder if the archive were unpacked.
pub fn is_safe_name(name: &str) -> bool {
    !name.contains(|letter: char| letter.is_control() || "/\\:".contains(letter))
}

pub fn write<'a>(file: &mut File, arrays: impl Iterator<Item = (&'a str, &'a Array)>) -> Result<()> {
    let mut archive = ZipWriter::new(file);
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    for (name, array) in arrays {
        archive.start_file(format!("{name}.npy"), options)?;
        npy::write(&mut archive, array)?;
    }
    Ok(archive.finish().map(drop)?)
}
