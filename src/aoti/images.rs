//! The kernel images of a model, and what is made of each by whichever thread asks first.

use std::sync::{Arc, OnceLock};

use memchr::{memchr, memmem};

use super::guarded::GuardedKernel;
use crate::device::{Device, Gpu};
use crate::error::Result;
use crate::format::library::Library as Elf;
use crate::format::ptx::guarding::may_assert;
use crate::format::ptx_writes::written_parameters;
use crate::kernel::Module;
use crate::sync::{Mutex, with_helpers};

/// An image where it lies in the model's file.
#[derive(Clone)]
pub struct Stored<'a> {
    bytes: &'a [u8],
    made: Arc<Made>,
}

#[derive(Default)]
struct Made {
    /// That of the image's kernel, or of its first.
    name: String,
    module: Mutex<Option<Arc<Module>>>,
    written: OnceLock<Option<u128>>,
    guarded: Mutex<Option<Option<Arc<GuardedKernel>>>>,
}

/// Other threads wait for the first. A failure is not kept, so that each who asks hears of it.
fn made_once<T: Clone>(place: &Mutex<Option<T>>, make: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut place = place.lock();
    let made = place.take().map_or_else(make, Ok)?;
    Ok(place.insert(made).clone())
}

/// Does what the library's first use of each image would, on this thread and up to two more. What fails is done again
/// when it is needed, and reported then.
pub fn load_ahead(device: &Arc<Device>, images: &[Stored], wants_guards: impl Fn() -> bool + Sync) {
    const IMAGES_PER_HELPER: usize = 16;
    let left = Mutex::new(images.iter());
    let take_turns = || {
        let mut mine = std::iter::from_fn(|| left.lock().next());
        _ = device.enter().and_then(|gpu| mine.try_for_each(|image| image.load_ahead(&gpu, wants_guards())));
    };
    with_helpers((images.len() / IMAGES_PER_HELPER).min(2), &take_turns, take_turns);
}

impl Made {
    fn module(&self, gpu: &Gpu, image: &[u8]) -> Result<Arc<Module>> {
        made_once(&self.module, || Module::load(gpu, image).map(Arc::new))
    }

    fn guarded(&self, gpu: &Gpu, image: &[u8]) -> Result<Option<Arc<GuardedKernel>>> {
        made_once(&self.guarded, || GuardedKernel::of(gpu, image, &self.name))
    }

    fn written(&self, image: &[u8]) -> Option<u128> {
        *self.written.get_or_init(|| written_parameters(image, &self.name))
    }
}

impl<'a> Stored<'a> {
    fn new(name: &str, bytes: &'a [u8]) -> Self {
        Self { bytes, made: Arc::new(Made { name: name.into(), ..Made::default() }) }
    }

    pub fn all_in(elf: &Elf<'a>) -> Vec<Self> {
        elf.embedded_kernels().into_iter().map(|(name, bytes)| Self::new(name, bytes)).collect()
    }

    /// For an image that is a file of its own.
    pub fn of_file(bytes: &'a [u8]) -> Self {
        const ENTRY: &[u8] = b".entry ";
        let rest = memmem::find(bytes, ENTRY).map(|at| &bytes[at + ENTRY.len()..]);
        Self::new(rest.and_then(|rest| str::from_utf8(&rest[..memchr(b'(', rest)?]).ok()).unwrap_or_default(), bytes)
    }

    pub fn name(&self) -> &str {
        &self.made.name
    }

    pub fn may_assert(&self) -> bool {
        may_assert(self.bytes)
    }

    fn load_ahead(&self, gpu: &Gpu, with_guard: bool) -> Result<()> {
        self.made.module(gpu, self.bytes)?.kernel_named(gpu, self.name())?;
        self.made.written(self.bytes);
        if with_guard {
            _ = self.made.guarded(gpu, self.bytes);
        }
        Ok(())
    }

    /// `address` is where the loader has put it.
    pub fn linked_at(&self, address: usize) -> Image {
        Image { bytes: Bytes::Linked { address, length: self.bytes.len() }, made: self.made.clone() }
    }

    pub fn copied(&self) -> Image {
        Image { bytes: Bytes::Own(self.bytes.into()), made: self.made.clone() }
    }
}

#[derive(Clone)]
enum Bytes {
    Linked { address: usize, length: usize },
    Own(Arc<[u8]>),
}

/// An image that outlasts the model's file.
#[derive(Clone)]
pub struct Image {
    bytes: Bytes,
    made: Arc<Made>,
}

impl Image {
    pub fn bytes(&self) -> &[u8] {
        match &self.bytes {
            // SAFETY: the range is part of the library, which is loaded whenever its imports run.
            Bytes::Linked { address, length } => unsafe { std::slice::from_raw_parts(*address as *const u8, *length) },
            Bytes::Own(bytes) => bytes,
        }
    }

    pub fn module(&self, gpu: &Gpu) -> Result<Arc<Module>> {
        self.made.module(gpu, self.bytes())
    }

    /// As [`GuardedKernel::of`].
    pub fn guarded(&self, gpu: &Gpu, kernel: &str) -> Result<Option<Arc<GuardedKernel>>> {
        if self.made.name == kernel {
            self.made.guarded(gpu, self.bytes())
        } else {
            GuardedKernel::of(gpu, self.bytes(), kernel)
        }
    }

    pub fn written_by(&self, kernel: &str) -> Option<u128> {
        if self.made.name == kernel {
            self.made.written(self.bytes())
        } else {
            written_parameters(self.bytes(), kernel)
        }
    }
}
