//! What stays with a handle while the program behind it is replaced.

use std::collections::HashSet;
use std::ffi::{CString, c_char};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use super::Model;
use crate::host::c_string;
use crate::ledger::Counters;
use crate::sync::Mutex;

pub struct Record {
    pub model: Arc<Model>,
    pub counters: Arc<Counters>,
    /// As in [`ProgramInfo`](super::ProgramInfo).
    pub(super) replays: AtomicU64,
    pub(super) launched: AtomicU64,
    pub(super) planned: AtomicU64,
    pub(super) replayed_pieces: AtomicU64,
    /// What C has been given pointers to. Each value is kept once, so replacing a model with its like adds nothing.
    texts: Mutex<HashSet<CString>>,
    sizes: Mutex<HashSet<Vec<i64>>>,
}

impl Record {
    pub fn new(model: &Arc<Model>) -> Arc<Self> {
        Arc::new(Self {
            model: model.clone(),
            counters: Arc::default(),
            replays: AtomicU64::new(0),
            launched: AtomicU64::new(0),
            planned: AtomicU64::new(0),
            replayed_pieces: AtomicU64::new(0),
            texts: Mutex::default(),
            sizes: Mutex::default(),
        })
    }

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
