//! Which values of its weights a saved state goes with, where the identity of the model's file does not say.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};

use super::catalog::{Catalog, Item};
use crate::device::Gpu;
use crate::error::{Result, fail};
use crate::replay::Weight;
use crate::sync::Mutex;

/// The CRC-32 of each weight that has been asked for. A weight never changes, so clones share these.
#[derive(Default)]
pub struct Checksums(Mutex<HashMap<usize, (Weak<Weight>, u32)>>);

fn checksum(gpu: &Gpu, weight: &Weight) -> Result<u32> {
    let mut hasher = crc32fast::Hasher::new();
    for chunk in weight.chunks(gpu) {
        hasher.update(&chunk?);
    }
    Ok(hasher.finalize())
}

impl Checksums {
    fn of(&self, gpu: &Gpu, item: Item) -> Result<u32> {
        let (weight, mut known) = (item.weight(), self.0.lock());
        let key = Arc::as_ptr(weight).addr();
        if let Some(&(_, sum)) = known.get(&key) {
            return Ok(sum);
        }
        let sum = checksum(gpu, weight)?;
        known.insert(key, (Arc::downgrade(weight), sum));
        Ok(sum)
    }

    fn forget_dropped(&self) {
        self.0.lock().retain(|_, (weight, _)| weight.strong_count() > 0);
    }

    /// By name, for each weight that the identity does not cover.
    pub(super) fn to_save(&self, gpu: &Gpu, catalog: &Catalog) -> Result<BTreeMap<String, u32>> {
        self.forget_dropped();
        let uncovered = catalog.items().filter(|(_, item)| !item.is_covered_by_identity());
        uncovered.map(|(name, item)| Ok((name, self.of(gpu, item)?))).collect()
    }

    /// Refuses a state that was `saved` with other values than the catalog has.
    pub(super) fn compare(&self, gpu: &Gpu, catalog: &Catalog, saved: &BTreeMap<String, u32>) -> Result<()> {
        self.forget_dropped();
        for (name, &sum) in saved {
            if let Some(item) = catalog.find(name)?
                && self.of(gpu, item)? != sum
            {
                fail!(
                    DEVBOUND_ERROR_INVALID_FILE,
                    "it was saved with other values of the weight {name:?}; restore it into a model that has those, and \
                     update that afterwards if need be"
                );
            }
        }
        Ok(())
    }
}
