//! What stays with a handle while the program behind it is replaced.

use std::collections::HashSet;
use std::ffi::{CString, c_char};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::host::c_string;
use crate::ledger::Counters;
use crate::sync::Mutex;

#[derive(Default)]
pub struct Record {
    pub counters: Arc<Counters>,
    pub(super) replays: AtomicU64,
    /// Whether a model owns the handle.
    pub is_method: AtomicBool,
    /// What C has been given pointers to. Each value is kept once, so replacing a model with its like adds nothing.
    texts: Mutex<HashSet<CString>>,
    sizes: Mutex<HashSet<Vec<i64>>>,
}

impl Record {
    /// A copy that lasts as long as the handle.
    pub fn keep_text(&self, text: impl AsRef<[u8]>) -> *const c_char {
        let (text, mut kept) = (c_string(text), self.texts.lock());
        kept.insert(text.clone());
        kept.get(&text).expect("it is there now").as_ptr()
    }

    /// A copy that lasts as long as the handle.
    pub fn keep_sizes(&self, sizes: &[i64]) -> *const i64 {
        let mut kept = self.sizes.lock();
        kept.insert(sizes.into());
        kept.get(sizes).expect("it is there now").as_ptr()
    }
}
