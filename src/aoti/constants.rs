//! Gives a library its weights, in whichever form the file has them, sharing those that another method has loaded.

use std::collections::{HashMap, HashSet};
use std::ffi::CStr;
use std::sync::{Arc, Weak};

use super::file::obstacles::{lacks_weights, off_graph_cache};
use super::file::{Check, Data, WeightSource, check_beside};
use super::link::{Constant, Container};
use super::session::own_weights::copy_on_cpu;
use super::upload::Upload;
use crate::error::{Result, error, fail};
use crate::format::digest::Digest;
use crate::format::payload;
use crate::ops::{Storage, Tensor};
use crate::plan::{Layout, WeightId};
use crate::replay::Weight;
use crate::sync::Mutex;

/// The weights that the methods of one model have loaded, by key.
#[derive(Default)]
pub struct SharedWeights {
    on_device: HashMap<String, Weak<Weight>>,
    on_cpu: HashMap<String, Weak<Storage>>,
}

/// A tensor on the GPU that the PyTorch module had under that name.
pub struct NamedWeight {
    pub name: String,
    /// The weight that is its storage.
    pub index: WeightId,
    /// Where in that its first element is.
    pub offset: usize,
    pub layout: Layout,
    /// That of its storage in the file, if it has one.
    pub key: Option<String>,
}

/// A buffer that the module kept on the CPU. Nothing shows whether calls write it.
pub struct CpuBuffer {
    pub name: String,
    /// That of its storage in the file, if it has one.
    pub key: Option<String>,
}

/// Literals are numbered anew in each method, so equal names say nothing of them.
pub fn is_literal(name: &str) -> bool {
    name.starts_with("_tensor_constant")
}

/// A library and the upload that its weights go through.
pub struct Supplier<'l, 'd> {
    pub container: Container,
    pub constants: Vec<Constant>,
    pub upload: Upload<'l, 'd>,
    pub checks_weights: bool,
    pub named: Vec<NamedWeight>,
    pub cpu_buffers: Vec<CpuBuffer>,
}

fn stored(constants: &[Constant]) -> impl Iterator<Item = &Constant> {
    constants.iter().filter(|constant| !constant.is_folded)
}

/// What a weight that the file gives no key must have in common with another method's, besides its bytes, to be shared.
fn sharing_key(constant: &Constant, layout: &Layout, weight: &Weight) -> Option<String> {
    let name = &constant.original_name;
    (!is_literal(name)).then(|| format!("{name} {layout:?} {}", weight.bytes))
}

/// The weights that were compared with another method's, each with that one if they are equal.
type Compared = HashMap<WeightId, Option<Arc<Weight>>>;

impl Supplier<'_, '_> {
    pub fn load_weights(
        &mut self,
        source: &WeightSource,
        storages: &Storages,
        shared_weights: &Mutex<SharedWeights>,
    ) -> Result<()> {
        let own = self.upload.own_weights;
        let compared = match *source {
            WeightSource::Keyed(payload::Weights::Named(weights), _) => return self.set_named(weights, storages),
            _ if stored(&self.constants).next().is_none() => Compared::new(),
            WeightSource::Keyed(payload::Weights::Blob { key }, data) => {
                let blob = data.get(key)?;
                let check = check_of_blob(key, &blob).filter(|_| self.checks_weights);
                check_beside(own.files, check.as_slice(), || self.load_blob(&blob, shared_weights))?
            }
            WeightSource::Blob(blob) => self.load_blob(blob, shared_weights)?,
            WeightSource::InLibrary => self.upload_unshared(own.library_file, shared_weights)?,
        };
        self.name_adopted(compared, shared_weights)
    }

    fn load_blob(&mut self, blob: &[u8], shared_weights: &Mutex<SharedWeights>) -> Result<Compared> {
        const ALIGNMENT: usize = 64;
        let sizes = || stored(&self.constants).map(|constant| constant.bytes);
        let least = sizes().sum();
        let most = sizes().map(|bytes| bytes.next_multiple_of(ALIGNMENT)).sum();
        if !(least..=most).contains(&blob.len()) {
            fail!(DEVBOUND_ERROR_INVALID_FILE, "the weights have {} bytes, but the model has {least}", blob.len());
        }
        self.upload.own_weights.set_source(blob);
        self.upload.total_bytes = least;
        // SAFETY: the length was just checked.
        unsafe { self.container.load_blob(&mut self.upload.caller(), blob) }?;
        self.upload_unshared(blob, shared_weights)
    }

    /// Uploads what the library asked to copy from `source`, except the weights that another method holds already.
    fn upload_unshared(&mut self, source: &[u8], shared_weights: &Mutex<SharedWeights>) -> Result<Compared> {
        let mut namesakes = HashMap::new();
        let adopted = self.upload.own_weights.adopted.borrow();
        for (constant, (index, layout, _)) in stored(&self.constants).zip(adopted.iter()) {
            let Some(index) = *index else { continue };
            let Some(key) = sharing_key(constant, layout, &self.upload.weights[index]) else { continue };
            namesakes.extend(shared_weights.lock().on_device.get(&key).and_then(Weak::upgrade).map(|it| (index, it)));
        }
        let mut compared = Compared::new();
        for (index, bytes) in self.upload.take_postponed(source)? {
            let mut equal = None;
            if let Some(other) = namesakes.remove(&index) {
                equal = self.upload.has_bytes(&other, bytes)?.then_some(other);
                compared.insert(index, equal.clone());
            }
            match equal {
                Some(_) => self.upload.advance(bytes.len()),
                None => self.upload.fill(index, bytes)?,
            }
        }
        self.upload.wait().map(|()| compared)
    }

    /// The library makes its constants in order, which tells us their names.
    fn name_adopted(&mut self, mut compared: Compared, shared_weights: &Mutex<SharedWeights>) -> Result<()> {
        let adopted = self.upload.own_weights.adopted.take();
        if adopted.len() != stored(&self.constants).count() {
            return Err(lacks_weights());
        }
        let mut shared_weights = shared_weights.lock();
        for (constant, (index, layout, offset)) in stored(&self.constants).zip(adopted) {
            let Some(index) = index else {
                if !constant.is_parameter && !layout.is_empty() {
                    self.cpu_buffers.push(CpuBuffer { name: constant.original_name.clone(), key: None });
                }
                continue;
            };
            let weight = &mut self.upload.weights[index];
            if constant.is_parameter {
                weight.mark_as_parameter();
            }
            // Equal weights are kept once. Whether a written one is shared is settled when the methods have been tried.
            if let Some(equal) = compared.remove(&index) {
                *weight = equal.unwrap_or_else(|| weight.clone());
            } else if let Some(key) = sharing_key(constant, &layout, weight) {
                let known = shared_weights.on_device.entry(key).or_default();
                // Another thread may have loaded a method meanwhile.
                match known.upgrade() {
                    Some(other) if other.equals(self.upload.gpu, weight)? => *weight = other,
                    Some(_) => {}
                    None => *known = Arc::downgrade(weight),
                }
            }
            self.named.push(NamedWeight { name: constant.original_name.clone(), index, offset, layout, key: None });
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
                off_graph_cache(name).map_or(Ok(()), Err)?;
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
            self.upload.own_weights.has_cpu_constants.update(|has| has || index.is_none());
            if let Some(index) = index.filter(|&index| seen.insert(index) && constant.is_parameter) {
                self.upload.weights[index].mark_as_parameter();
            }
            if index.is_none() && !constant.is_parameter {
                self.cpu_buffers.push(CpuBuffer { name: name.clone(), key: Some(weight.storage_key.clone()) });
            }
            let shift = weight.offset as isize * weight.dtype.size() as isize;
            self.named.extend(index.map(|index| NamedWeight {
                name: name.clone(),
                index,
                offset: shift as usize,
                layout: layout.clone(),
                key: Some(weight.storage_key.clone()),
            }));
            tensors.push((&constant.name, Tensor::whole(storage, layout.clone()).view(shift, layout)?));
        }
        self.container.set_constants(&mut self.upload.caller(), tensors)
    }
}

/// A storage, and its index among the uploaded weights unless it is on the CPU.
type Stored = (Arc<Storage>, Option<WeightId>);
/// By key.
type Storages<'a> = HashMap<&'a str, Stored>;

fn check_by_key<'a>(key: &str, subject: String, bytes: &'a [u8]) -> Option<Check<'a>> {
    Digest::in_key(key).map(|digest| Check { subject, bytes, digest })
}

pub fn check_of_blob<'a>(key: &str, bytes: &'a [u8]) -> Option<Check<'a>> {
    check_by_key(key, "the blob of weights".into(), bytes)
}

pub fn check_of<'a>(weight: &payload::Weight, bytes: &'a [u8]) -> Option<Check<'a>> {
    check_by_key(&weight.storage_key, format!("the weight {:?}", weight.name), bytes)
}

pub fn check_size(weight: &payload::Weight, bytes: usize) -> Result<()> {
    if bytes != weight.storage_bytes {
        let payload::Weight { name, storage_bytes: needed, .. } = weight;
        fail!(DEVBOUND_ERROR_INVALID_FILE, "the weight {name:?} has {bytes} bytes, but the program needs {needed}");
    }
    Ok(())
}

/// Uploads the weights that the file lists by name, which needs none of the library's code.
pub fn upload_named<'a>(
    upload: &mut Upload,
    source: &WeightSource<'a>,
    shared_weights: &mut SharedWeights,
    checks_weights: bool,
) -> Result<Storages<'a>> {
    let mut storages = Storages::new();
    let WeightSource::Keyed(payload::Weights::Named(weights), data) = *source else { return Ok(storages) };
    let mut keys = HashSet::new();
    let distinct: Vec<_> = weights.iter().filter(|weight| keys.insert(&weight.storage_key)).collect();
    upload.total_bytes = distinct.iter().fold(0, |total, weight| weight.storage_bytes.saturating_add(total));

    let mut batch = Vec::new();
    let mut lent_bytes = 0;
    for (number, &weight) in (1..).zip(&distinct) {
        if let Some(shared) = shared_weights.find(upload, weight)? {
            storages.insert(&weight.storage_key, shared);
        } else {
            let bytes = data.get(&weight.storage_key)?;
            check_size(weight, bytes.len())?;
            lent_bytes += bytes.len();
            batch.push((weight, bytes));
        }
        if lent_bytes >= data.most_lent() || number == distinct.len() {
            for (weight, made) in upload_batch(upload, std::mem::take(&mut batch), checks_weights)? {
                shared_weights.add(upload, weight, &made);
                storages.insert(&weight.storage_key, made);
            }
            lent_bytes = 0;
        }
    }
    Ok(storages)
}

fn upload_batch<'w>(
    upload: &mut Upload,
    batch: Vec<(&'w payload::Weight, Data)>,
    checks_weights: bool,
) -> Result<Vec<(&'w payload::Weight, Stored)>> {
    let checks = Vec::from_iter(batch.iter().filter(|_| checks_weights).filter_map(|(it, bytes)| check_of(it, bytes)));
    let files = upload.own_weights.files;
    let mut store = |weight: &payload::Weight, bytes: &[u8]| match weight.on_host {
        true => Ok((copy_on_cpu(files, bytes)?, None)),
        false => upload.upload(bytes).and_then(|index| Ok((upload.storage(index)?, Some(index)))),
    };
    check_beside(files, &checks, || batch.iter().map(|(weight, bytes)| Ok((*weight, store(weight, bytes)?))).collect())
}

impl SharedWeights {
    fn find(&self, upload: &mut Upload, weight: &payload::Weight) -> Result<Option<Stored>> {
        if weight.on_host {
            let Some(shared) = self.on_cpu.get(&weight.storage_key).and_then(Weak::upgrade) else { return Ok(None) };
            return check_size(weight, shared.bytes).map(|()| Some((shared, None)));
        }
        let Some(shared) = self.on_device.get(&weight.storage_key).and_then(Weak::upgrade) else { return Ok(None) };
        check_size(weight, shared.bytes)?;
        upload.advance(shared.bytes);
        let index = upload.weights.push(shared);
        Ok(Some((upload.storage(index)?, Some(index))))
    }

    fn add(&mut self, upload: &Upload, weight: &payload::Weight, (storage, index): &Stored) {
        let key = weight.storage_key.clone();
        match *index {
            Some(index) => _ = self.on_device.insert(key, Arc::downgrade(&upload.weights[index])),
            None => _ = self.on_cpu.insert(key, Arc::downgrade(storage)),
        }
    }
}
