//! Gives a library its weights, in whichever form the file has them, sharing those that another method has loaded.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::ffi::CStr;
use std::sync::{Arc, Weak};

use super::library::{Caller, Constant, Library};
use super::source::{NamedData, WeightSource};
use super::upload::{Upload, addresses_of};
use crate::device::Gpu;
use crate::error::{Result, error, fail};
use crate::format::payload;
use crate::memory::Layout;
use crate::ops::{Storage, Tensor};
use crate::plan::{Resources, Weight};
use crate::sync::Mutex;

/// The weights that the methods of one model have loaded, by key.
#[derive(Default)]
pub struct Family {
    on_device: HashMap<String, Weak<Weight>>,
    on_host: HashMap<String, Weak<Storage>>,
}

pub struct Loader<'l, 'd> {
    pub gpu: &'l Gpu<'d>,
    pub resources: &'l Resources,
    pub library: Library,
    pub constants: Vec<Constant>,
    pub upload: Upload<'l, 'd>,
}

fn stored(constants: &[Constant]) -> impl Iterator<Item = &Constant> {
    constants.iter().filter(|constant| !constant.is_folded)
}

impl Loader<'_, '_> {
    pub fn load_weights(&mut self, source: &WeightSource, storages: &Storages, family: &Mutex<Family>) -> Result<()> {
        match *source {
            WeightSource::Keyed(payload::Weights::Named(weights), _) => return self.set_named(weights, storages),
            _ if stored(&self.constants).next().is_none() => {}
            WeightSource::Keyed(payload::Weights::Blob { key }, data) => self.load_blob(&data.get(key)?)?,
            WeightSource::Blob(blob) => self.load_blob(blob)?,
            WeightSource::InLibrary => {}
        }
        self.name_adopted(family)
    }

    fn load_blob(&mut self, blob: &[u8]) -> Result<()> {
        const ALIGNMENT: usize = 64;
        let sizes = || stored(&self.constants).map(|constant| constant.bytes);
        let (least, most) = (sizes().sum(), sizes().map(|bytes| bytes.next_multiple_of(ALIGNMENT)).sum());
        if !(least..=most).contains(&blob.len()) {
            fail!(DEVBOUND_ERROR_INVALID_FILE, "the weights have {} bytes, but the model has {least}", blob.len());
        }
        (self.upload.source, self.upload.total_bytes) = (addresses_of(blob), least);
        let mut caller = Caller { gpu: self.gpu, resources: self.resources, executor: &mut self.upload };
        // SAFETY: the length was just checked.
        unsafe { self.library.load_blob(&mut caller, blob) }?;
        self.upload.wait()
    }

    /// The library makes its constants in order, which tells us their names.
    fn name_adopted(&mut self, family: &Mutex<Family>) -> Result<()> {
        let adopted = std::mem::take(&mut self.upload.adopted);
        if adopted.len() != stored(&self.constants).count() {
            fail!(
                DEVBOUND_ERROR_UNSUPPORTED,
                "the file lacks the model's weights; export with package_constants_in_so"
            );
        }
        self.upload.wait()?;
        let mut family = family.lock();
        for (constant, (index, layout)) in stored(&self.constants).zip(adopted) {
            let Some(weight) = index.map(|index| &mut self.upload.weights[index]) else { continue };
            if constant.is_parameter {
                weight.mark_as_parameter();
            }
            // Literals are numbered anew in each method.
            if !constant.original_name.starts_with("_tensor_constant") {
                let known = family
                    .on_device
                    .entry(format!("{} {layout:?} {}", constant.original_name, weight.bytes))
                    .or_default();
                *weight = known.upgrade().unwrap_or_else(|| weight.clone());
                *known = Arc::downgrade(weight);
            }
        }
        Ok(())
    }

    fn set_named(&mut self, weights: &[payload::Weight], storages: &Storages) -> Result<()> {
        let by_name: HashMap<&str, _> = weights.iter().map(|weight| (&*weight.name, weight)).collect();
        let mut seen = HashSet::new();
        let mut tensors: Vec<(&CStr, Tensor)> = Vec::new();
        for constant in stored(&self.constants) {
            let name = &constant.original_name;
            let Some(&weight) = by_name.get(&**name) else {
                if name.starts_with("__et_offgraph_kv_") {
                    fail!(
                        DEVBOUND_ERROR_UNSUPPORTED,
                        "its key-value cache is off-graph ({name}); export it as buffers"
                    );
                }
                fail!(DEVBOUND_ERROR_INVALID_FILE, "the model needs the weight {name:?}, which the file does not list");
            };
            let layout = Layout::new(weight.dtype, &weight.sizes, Some(&weight.strides));
            let layout = layout.map_err(|cause| error!(DEVBOUND_ERROR_INVALID_FILE, "the weight {name:?} {cause}"))?;
            if Some(weight.dtype) != constant.dtype {
                fail!(
                    DEVBOUND_ERROR_INVALID_FILE,
                    "the weight {name:?} is {layout}, which is not the type that the model needs"
                );
            }
            let (storage, index) = storages[&*weight.storage_key].clone();
            self.upload.has_host_constants |= index.is_none();
            if let Some(index) = index.filter(|&index| seen.insert(index) && constant.is_parameter) {
                self.upload.weights[index].mark_as_parameter();
            }
            let shift = weight.offset as isize * weight.dtype.size() as isize;
            tensors.push((&constant.name, Tensor::whole(storage, layout.clone()).view(shift, layout)?));
        }
        self.library.set_constants(
            &mut Caller { gpu: self.gpu, resources: self.resources, executor: &mut self.upload },
            tensors,
        )
    }
}

/// By key: a storage, and its index among the uploaded weights unless it is on the host.
type Storages<'a> = HashMap<&'a str, (Arc<Storage>, Option<usize>)>;

/// Uploads the weights that the file lists by name, which needs none of the library's code.
pub fn upload_named<'a>(upload: &mut Upload, source: &WeightSource<'a>, family: &mut Family) -> Result<Storages<'a>> {
    let mut storages = Storages::new();
    let WeightSource::Keyed(payload::Weights::Named(weights), data) = *source else { return Ok(storages) };
    let sizes: HashMap<&str, _> = weights.iter().map(|weight| (&*weight.storage_key, weight.storage_bytes)).collect();
    upload.total_bytes = sizes.values().sum();
    for weight in weights {
        if let Entry::Vacant(place) = storages.entry(&weight.storage_key) {
            place.insert(storage_of(upload, weight, data, family)?);
        }
    }
    Ok(storages)
}

/// The family's storage of that key, or else a new one.
fn storage_of(
    upload: &mut Upload,
    weight: &payload::Weight,
    data: &dyn NamedData,
    family: &mut Family,
) -> Result<(Arc<Storage>, Option<usize>)> {
    let check = |bytes: usize| {
        if bytes != weight.storage_bytes {
            let (name, needed) = (&weight.name, weight.storage_bytes);
            fail!(DEVBOUND_ERROR_INVALID_FILE, "the weight {name:?} has {bytes} bytes, but the program needs {needed}");
        }
        Ok(())
    };
    let fetch = || data.get(&weight.storage_key).and_then(|bytes| check(bytes.len()).map(|()| bytes));
    if weight.on_host {
        let known = family.on_host.entry(weight.storage_key.clone()).or_default();
        let storage = known.upgrade().map_or_else(|| Storage::copy_of(&fetch()?), Ok)?;
        *known = Arc::downgrade(&storage);
        return check(storage.bytes).map(|()| (storage, None));
    }
    let known = family.on_device.entry(weight.storage_key.clone()).or_default();
    let index = match known.upgrade() {
        Some(shared) => {
            check(shared.bytes)?;
            upload.advance(shared.bytes);
            upload.add(shared)
        }
        None => upload.upload(&fetch()?)?,
    };
    *known = Arc::downgrade(&upload.weights[index]);
    Ok((upload.storage(index)?, Some(index)))
}
