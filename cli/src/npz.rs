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

#[cfg(test)]
mod tests {
    use testkit::mutation::survives_damage;

    use super::*;

    const ANY_SHAPE: [i64; 2] = [i64::MAX; 2];

    fn read_npy(bytes: &[u8]) -> bool {
        npy::read(bytes, bytes.len() as u64, DType::Bfloat16, &ANY_SHAPE).is_ok()
    }

    fn read_npz(bytes: &[u8]) -> bool {
        let read = |mut archive: Archive| archive.names().and_then(|_| archive.read(0, DType::Float32, &ANY_SHAPE));
        Archive::open(bytes.into()).and_then(read).is_ok()
    }

    #[test]
    fn numpys_files_survive_damage() {
        let mut file = Vec::new();
        npy::write(&mut file, &Array::made_up(DType::Float32, vec![2, 3]).unwrap()).unwrap();
        survives_damage(&file, 5000, read_npy);

        let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
        archive.start_file("x.npy", SimpleFileOptions::default()).unwrap();
        std::io::Write::write_all(&mut archive, &file).unwrap();
        survives_damage(&archive.finish().unwrap().into_inner(), 2000, read_npz);
    }
}
