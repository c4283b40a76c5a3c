//! Where a caller says that a model is.

use std::ops::Deref;
use std::path::Path;

use crate::error::{Result, fail};
use crate::format::digest::Digest;

/// Bytes that are given back when dropped.
pub type Data<'a> = Box<dyn Deref<Target = [u8]> + 'a>;

/// A store of libraries and weights.
pub trait NamedData {
    /// The bytes may be part of a file, and not yet held.
    fn get(&self, key: &str) -> Result<Data<'_>>;

    /// How many bytes may be out at once before some should be given back.
    fn most_lent(&self) -> usize {
        usize::MAX
    }
}

pub enum Origin<'a> {
    File { path: &'a Path, weights: Option<&'a Path> },
    Bytes { model: &'a [u8], weights: Option<&'a [u8]> },
    Delegate { payload: &'a [u8], data: &'a dyn NamedData },
}

/// The digests of whole files, as the caller states them.
#[derive(Clone, Copy, Default)]
pub struct FileDigests {
    pub model: Option<Digest>,
    pub weights: Option<Digest>,
}

impl Origin<'_> {
    /// How reports and errors refer to the program.
    pub fn name(&self, method: Option<&str>) -> String {
        let origin = match self {
            Self::File { path, .. } => path.display().to_string(),
            Self::Bytes { .. } => "(from bytes)".into(),
            Self::Delegate { .. } => "(ExecuTorch delegate)".into(),
        };
        method.map_or_else(|| origin.clone(), |method| format!("{origin}, method {method}"))
    }
}

/// The method to load.
pub fn choose<'n>(wanted: Option<&'n str>, names: &[&'n str], usual: &'n str) -> Result<&'n str> {
    match (wanted, names) {
        (None, [only]) => Ok(only),
        _ if names.contains(&wanted.unwrap_or(usual)) => Ok(wanted.unwrap_or(usual)),
        _ => fail!(
            DEVBOUND_ERROR_NOT_FOUND,
            "it has no method {:?}; name one of these in the options: {}",
            wanted.unwrap_or(usual),
            names.join(", ")
        ),
    }
}
