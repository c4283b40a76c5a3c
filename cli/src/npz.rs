//! NumPy's .npz archives, which are named .npy files in a zip.

use std::fs::File;
use std::io::Cursor;

use anyhow::{Context, Result};
use devbound::format::{DType, Rationed, open_zip};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::array::Array;
use crate::npy;

pub fn is_npz(bytes: &[u8]) -> bool {
    bytes.starts_with(b"PK")
}

/// An archive whose arrays are unpacked one at a time.
pub struct Archive(ZipArchive<Rationed<Cursor<Vec<u8>>>>);

impl Archive {
    pub fn open(bytes: Vec<u8>) -> Result<Self> {
        Ok(Self(open_zip(Cursor::new(bytes)).context("it is cut short or corrupt")?))
    }

    /// Those of its arrays, in order.
    pub fn names(&mut self) -> Result<Vec<String>> {
        let count = self.0.len();
        let name = |index| {
            let name = String::from_utf8_lossy(self.0.by_index_raw(index)?.name_raw()).into_owned();
            let array = name.strip_suffix(".npy").with_context(|| format!("its member {name:?} is not a .npy file"))?;
            Ok(array.to_owned())
        };
        (0..count).map(name).collect()
    }

    /// As [`npy::read`].
    pub fn read(&mut self, index: usize, wanted: DType, max_shape: &[i64]) -> Result<Array> {
        let member = self.0.by_index(index)?;
        let length = member.size();
        npy::read(member, length, wanted, max_shape)
    }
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
