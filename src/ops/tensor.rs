//! What a model's tensor handle points to.

use std::cell::UnsafeCell;
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, OnceLock};

use super::shapes::broadcast;
use crate::error::{Result, error, fail};
use crate::kernel::{Reads, Writes};
use crate::plan::{Dims, Layout, MAX_RANK};

/// CPU memory that is aligned as PyTorch's is, and that the model's code may write at any time.
pub struct CpuBytes(Box<[UnsafeCell<Line>]>);

#[repr(align(64))]
struct Line(#[allow(dead_code)] [u8; 64]);

// SAFETY: it is only reached through raw addresses, by the one call that holds its library's lock.
unsafe impl Sync for CpuBytes {}

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// The address is a stand-in.
    Device,
    Cpu,
    /// No memory: a probe, or a handle that is yet to be assigned.
    Nowhere,
}

pub struct Storage {
    pub address: usize,
    pub bytes: usize,
    pub place: Place,
    /// A Python number that the model's code has wrapped. It follows from the shapes, so a recording may keep it.
    pub is_number: bool,
    /// How often the model's code has asked for the sizes of a tensor on this storage.
    pub size_reads: AtomicU32,
    /// What it is told the first time, which is in its input check.
    pub shape_for_check: OnceLock<Dims>,
    _owned: Option<CpuBytes>,
}

impl Storage {
    /// Memory that somebody else keeps.
    pub fn at(address: usize, bytes: usize, place: Place) -> Arc<Self> {
        Arc::new(Self::new(address, bytes, place, None))
    }

    fn new(address: usize, bytes: usize, place: Place, _owned: Option<CpuBytes>) -> Self {
        let (size_reads, shape_for_check) = Default::default();
        Self { address, bytes, place, is_number: false, size_reads, shape_for_check, _owned }
    }

    /// Zeroed CPU memory.
    pub fn on_cpu(bytes: usize) -> Result<Arc<Self>> {
        Self::zeroed(bytes).map(Arc::new)
    }

    fn zeroed(bytes: usize) -> Result<Self> {
        let mut lines = Vec::new();
        let count = bytes.div_ceil(size_of::<Line>());
        let reserved = lines.try_reserve_exact(count);
        reserved.map_err(|_| error!(DEVBOUND_ERROR_OUT_OF_MEMORY, "out of CPU memory: {bytes} bytes requested"))?;
        lines.resize_with(count, || UnsafeCell::new(Line([0; 64])));
        let owned = CpuBytes(lines.into());
        Ok(Self::new(owned.0.as_ptr() as usize, bytes, Place::Cpu, Some(owned)))
    }

    /// Zeroed room for one.
    pub fn for_number(bytes: usize) -> Result<Arc<Self>> {
        Ok(Arc::new(Self { is_number: true, ..Self::zeroed(bytes)? }))
    }
}

#[derive(Clone)]
pub struct Tensor {
    pub storage: Arc<Storage>,
    /// In bytes.
    pub offset: usize,
    pub layout: Layout,
}

impl Tensor {
    pub fn whole(storage: Arc<Storage>, layout: Layout) -> Self {
        Self { storage, offset: 0, layout }
    }

    /// A view that starts `shift` bytes after this tensor, refused if it leaves the storage.
    pub fn view(&self, shift: isize, layout: Layout) -> Result<Self> {
        let span = layout.span();
        let fits = |offset: &usize| {
            let end = offset.checked_add_signed(span.end).filter(|&end| end <= self.storage.bytes);
            span.is_empty() || offset.checked_add_signed(span.start).and(end).is_some()
        };
        let Some(offset) = self.offset.checked_add_signed(shift).filter(fits) else {
            let bytes = self.storage.bytes;
            fail!(DEVBOUND_ERROR_MODEL, "the model takes a view of {layout} that leaves its storage of {bytes} bytes");
        };
        Ok(Self { storage: self.storage.clone(), offset, layout })
    }

    /// The same elements with a dimension of size 1 at `dim`, whose stride is the one that PyTorch would give it.
    pub fn unsqueeze(&self, dim: usize) -> Result<Self> {
        let mut layout = self.layout.clone();
        if dim > layout.shape.len() || layout.shape.len() == MAX_RANK {
            fail!(DEVBOUND_ERROR_MODEL, "the model needs a new dimension {dim} in {layout}, which cannot have one");
        }
        layout.strides.insert(dim, layout.shape.get(dim).map_or(1, |size| size.saturating_mul(layout.strides[dim])));
        layout.shape.insert(dim, 1);
        self.view(0, layout)
    }

    pub fn at_least_1d(&self) -> Result<Self> {
        if self.layout.shape.is_empty() { self.unsqueeze(0) } else { Ok(self.clone()) }
    }

    pub fn expand(&self, shape: &[i64]) -> Result<Self> {
        self.view(0, broadcast(&self.layout, shape)?)
    }

    /// The first elements of each dimension.
    pub fn cut_to(&self, shape: &[i64]) -> Result<Self> {
        self.view(0, Layout { shape: shape.into(), ..self.layout.clone() })
    }

    /// `order` lists the old dimensions in their new order. Any that it leaves out stay at their first element.
    pub fn permute(&self, order: impl IntoIterator<Item = usize>) -> Self {
        let Layout { dtype, shape, strides } = &self.layout;
        let (shape, strides) = order.into_iter().map(|dim| (shape[dim], strides[dim])).unzip();
        Self { layout: Layout { dtype: *dtype, shape, strides }, ..self.clone() }
    }

    /// How many bytes apart the elements of a dimension are.
    pub fn step(&self, dim: usize) -> i64 {
        self.layout.strides[dim] * self.layout.dtype.size() as i64
    }

    pub fn reads(&self) -> Reads {
        Reads(self.pointer())
    }

    pub fn writes(&self) -> Writes {
        Writes(self.pointer())
    }

    /// The bits of its element, if it is on the CPU and has only one.
    pub fn cpu_value(&self) -> Option<[u64; 2]> {
        (self.on_cpu() && self.layout.span_bytes() == self.layout.dtype.size()).then(|| {
            let mut words = [0u64; 2];
            // SAFETY: the element lies in the storage, and no type is larger than the words.
            unsafe { (self.pointer() as *const u8).copy_to(words.as_mut_ptr().cast(), self.layout.dtype.size()) };
            words
        })
    }

    pub fn pointer(&self) -> usize {
        self.storage.address + self.offset
    }

    pub fn on_cpu(&self) -> bool {
        self.storage.place == Place::Cpu
    }
}
