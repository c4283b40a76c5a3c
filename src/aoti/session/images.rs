//! The kernel images of a model, and what is made of each by whichever thread asks first.

use std::sync::{Arc, OnceLock};

use memchr::{memchr, memmem};

use super::guarded::GuardedKernel;
use crate::device::Gpu;
use crate::error::Result;
use crate::format::library::Library as Elf;
use crate::format::ptx_text::text_of;
use crate::kernel::code::guarding::may_assert;
use crate::kernel::code::writes;
use crate::kernel::{Kernel, Module};
use crate::sync::Mutex;

/// An image where it lies in the model's file.
#[derive(Clone)]
pub struct Stored<'a> {
    pub bytes: &'a [u8],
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

fn written_parameters(image: &[u8], kernel: &str) -> Option<u128> {
    writes::written_parameters(&text_of(image, None)?, kernel)
}

impl Made {
    fn module(&self, gpu: &Gpu, image: &[u8]) -> Result<Arc<Module>> {
        made_once(&self.module, || Module::adapted(gpu, &self.name, image).map(Arc::new))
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

    pub fn kernel(&self, gpu: &Gpu) -> Result<Arc<Kernel>> {
        self.made.module(gpu, self.bytes)?.kernel_named(gpu, self.name())
    }

    pub fn find_what_it_writes(&self) {
        self.made.written(self.bytes);
    }

    /// `None` if the kernel needs no guard, or can have none.
    pub fn guarded(&self, gpu: &Gpu) -> Option<Arc<GuardedKernel>> {
        self.made.guarded(gpu, self.bytes).ok()?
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
