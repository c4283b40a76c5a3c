//! A caller's tensor, checked against the memory that it is really in.

use std::borrow::Cow;
use std::ops::Range;

use super::Memory;
use super::locate::describe;
use crate::device::Gpu;
use crate::driver::MemoryKind;
use crate::error::{Result, fail};
use crate::format::DType;
use crate::plan::{Layout, measure};

/// Where a caller says that a tensor is.
#[derive(Clone, Copy)]
pub enum Claim {
    Host,
    Pinned,
    Device(i32),
    Managed,
}

/// It borrows the caller's sizes, so that a call on row-major tensors copies nothing.
#[derive(Clone)]
pub struct Tensor<'a> {
    /// Of the first element.
    pub address: usize,
    pub dtype: DType,
    pub shape: Cow<'a, [i64]>,
    /// `None` if it is row-major, whatever strides it was given with.
    strides: Option<Cow<'a, [i64]>>,
    /// From its lowest byte to its highest.
    pub range: Range<usize>,
    /// The CPU reads and writes it during the call; otherwise it is ordered on the stream.
    pub on_host: bool,
}

impl<'a> Tensor<'a> {
    /// Stands for an output that is yet to be allocated.
    pub const ABSENT: Self = Self {
        address: 0,
        dtype: DType::Uint8,
        shape: Cow::Borrowed(&[0]),
        strides: None,
        range: 0..0,
        on_host: false,
    };

    /// Errors are predicates.
    #[inline]
    pub fn new(
        address: usize,
        dtype: DType,
        shape: &'a [i64],
        strides: Option<&'a [i64]>,
        on_host: bool,
    ) -> Result<Self> {
        let (span, is_row_major) = measure(dtype, shape, strides)?;
        let (Some(start), Some(end)) = (address.checked_add_signed(span.start), address.checked_add_signed(span.end))
        else {
            fail!(DEVBOUND_ERROR_INVALID_POINTER, "has strides that lead outside the address space");
        };
        let strides = strides.filter(|_| !is_row_major).map(Cow::Borrowed);
        Ok(Self { address, dtype, shape: Cow::Borrowed(shape), strides, range: start..end, on_host })
    }

    pub fn with_layout(address: usize, layout: &Layout, on_host: bool) -> Self {
        let (span, strides) = (layout.span(), (!layout.is_row_major()).then(|| layout.strides.to_vec().into()));
        let range = address.wrapping_add_signed(span.start)..address.wrapping_add_signed(span.end);
        Self { address, dtype: layout.dtype, shape: layout.shape.to_vec().into(), strides, range, on_host }
    }

    pub fn layout(&self) -> Layout {
        Layout::unchecked(self.dtype, &self.shape, self.strides.as_deref())
    }

    #[inline]
    pub fn is_row_major(&self) -> bool {
        self.strides.is_none()
    }

    /// As [`Layout::may_repeat`].
    #[inline]
    pub fn may_repeat(&self) -> bool {
        !self.is_row_major() && self.layout().may_repeat()
    }

    #[inline]
    pub fn overlaps(&self, other: &Tensor) -> bool {
        self.range.start.max(other.range.start) < self.range.end.min(other.range.end)
    }
}

impl Memory {
    /// Refuses a tensor whose label is untrue, or that overruns its allocation. Returns its memory if a GPU
    /// can reach it. Errors are predicates.
    #[inline]
    pub fn check_label(&self, gpu: &Gpu, tensor: &Tensor, claim: Claim) -> Result<Option<MemoryKind>> {
        let (start, bytes) = (tensor.range.start, tensor.range.len());
        if bytes == 0 || (matches!(claim, Claim::Host) && gpu.is_pageable(start)?) {
            return Ok(None);
        }
        let kind = self.locate(gpu, start, bytes)?;
        let label = match (claim, kind) {
            (_, MemoryKind::Managed) | (Claim::Host | Claim::Pinned, MemoryKind::Pinned) => return Ok(Some(kind)),
            (Claim::Device(claimed), MemoryKind::Device(actual)) if claimed == actual => return Ok(Some(kind)),
            (Claim::Host, _) => "host memory".into(),
            (Claim::Pinned, _) => describe(MemoryKind::Pinned),
            (Claim::Managed, _) => describe(MemoryKind::Managed),
            (Claim::Device(claimed), _) => format!("memory of GPU {claimed}"),
        };
        fail!(DEVBOUND_ERROR_WRONG_DEVICE, "is labelled as {label}, but is {}", describe(kind))
    }

    /// Also refuses a tensor on another GPU.
    #[inline]
    pub fn check_program_argument(&self, gpu: &Gpu, tensor: &Tensor, claim: Claim) -> Result<()> {
        match self.check_label(gpu, tensor, claim)? {
            Some(kind @ MemoryKind::Device(other)) if other != gpu.ordinal() => fail!(
                DEVBOUND_ERROR_WRONG_DEVICE,
                "is {}, but the program is on GPU {}; copy it with devbound_copy",
                describe(kind),
                gpu.ordinal()
            ),
            _ => Ok(()),
        }
    }
}
