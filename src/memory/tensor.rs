//! A caller's tensor, checked against the memory that it is really in.

use std::borrow::Cow;
use std::ops::Range;

use super::Memory;
use super::locate::describe;
use crate::device::Gpu;
use crate::driver::MemoryKind;
use crate::error::{Advice, Result, fail};
use crate::format::DType;
use crate::plan::{Layout, measure};

/// Where a caller says that a tensor is.
#[derive(Clone, Copy)]
pub enum Claim {
    Cpu,
    Pinned,
    Device(i32),
    Managed,
}

impl Claim {
    pub fn is_cpu(self) -> bool {
        matches!(self, Self::Cpu | Self::Pinned)
    }
}

/// A tensor at a real address, whose memory is there for as long as the call that it is given to needs it. Only making
/// one is unsafe, since nothing can change it afterwards.
#[derive(Clone, derive_more::Deref)]
pub struct RealTensor<'a>(Placement<'a>);

/// It borrows the caller's sizes, so that a call on row-major tensors copies nothing.
#[derive(Clone)]
pub struct Placement<'a> {
    /// Of the first element.
    pub address: usize,
    pub dtype: DType,
    pub shape: Cow<'a, [i64]>,
    /// `None` if it is row-major, whatever strides it was given with.
    strides: Option<Cow<'a, [i64]>>,
    /// From its lowest byte to its highest.
    pub range: Range<usize>,
    /// The CPU reads and writes it during the call; otherwise it is ordered on the stream.
    pub on_cpu: bool,
    /// In pinned CPU memory, and ordered on the stream.
    pub is_remote: bool,
    pub is_read_only: bool,
}

impl<'a> RealTensor<'a> {
    /// Stands for an output that is yet to be allocated.
    pub const ABSENT: Self = Self(Placement {
        address: 0,
        dtype: DType::Uint8,
        shape: Cow::Borrowed(&[0]),
        strides: None,
        range: 0..0,
        on_cpu: false,
        is_remote: false,
        is_read_only: false,
    });

    /// Errors are predicates.
    ///
    /// # Safety
    /// Pageable memory must hold the elements while the result is used. Any other is checked before its first use, and
    /// must then stay allocated until the work on it has run.
    pub unsafe fn new(
        address: usize,
        dtype: DType,
        shape: &'a [i64],
        strides: Option<&'a [i64]>,
        on_cpu: bool,
    ) -> Result<Self> {
        let (span, is_row_major) = measure(dtype, shape, strides)?;
        let (Some(start), Some(end)) = (address.checked_add_signed(span.start), address.checked_add_signed(span.end))
        else {
            fail!(DEVBOUND_ERROR_INVALID_POINTER, "has strides that lead outside the address space");
        };
        let (shape, strides) = (Cow::Borrowed(shape), strides.filter(|_| !is_row_major).map(Cow::Borrowed));
        Ok(Self(Placement {
            address,
            dtype,
            shape,
            strides,
            range: start..end,
            on_cpu,
            is_remote: false,
            is_read_only: false,
        }))
    }

    /// # Safety
    /// The memory must hold the elements until the work on them has run.
    pub unsafe fn with_layout(address: usize, layout: &Layout, on_cpu: bool) -> Self {
        let (span, strides) = (layout.span(), (!layout.is_row_major()).then(|| layout.strides.to_vec().into()));
        let range = address.wrapping_add_signed(span.start)..address.wrapping_add_signed(span.end);
        let (dtype, shape) = (layout.dtype, layout.shape.to_vec().into());
        Self(Placement { address, dtype, shape, strides, range, on_cpu, is_remote: false, is_read_only: false })
    }

    pub fn read_only(self) -> Self {
        Self(Placement { is_read_only: true, ..self.0 })
    }

    /// # Safety
    /// It must be in pinned memory that stays allocated until the work on it has run.
    pub unsafe fn left_to_the_stream(self) -> Self {
        Self(Placement { on_cpu: false, is_remote: true, ..self.0 })
    }

    /// Whether a change to it can be stored.
    pub fn can_change(&self) -> bool {
        !self.is_read_only && !self.may_repeat()
    }

    pub fn layout(&self) -> Layout {
        Layout::unchecked(self.dtype, &self.shape, self.strides.as_deref())
    }

    pub fn is_row_major(&self) -> bool {
        self.strides.is_none()
    }

    /// As [`Layout::may_repeat`].
    pub fn may_repeat(&self) -> bool {
        !self.is_row_major() && self.layout().may_repeat()
    }

    /// Whether the ranges do.
    pub fn overlaps(&self, other: &RealTensor) -> bool {
        self.range.start.max(other.range.start) < self.range.end.min(other.range.end)
    }
}

impl Memory {
    /// Refuses a tensor whose label is untrue, or that overruns its allocation. Returns its memory if a GPU
    /// can reach it. Errors are predicates.
    pub fn check_label(&self, gpu: &Gpu, tensor: &RealTensor, claim: Claim) -> Result<Option<MemoryKind>> {
        let (start, bytes) = (tensor.range.start, tensor.range.len());
        if bytes == 0 || (matches!(claim, Claim::Cpu) && gpu.is_pageable(start)?) {
            return Ok(None);
        }
        let kind = self.locate(gpu, start, bytes)?;
        let label = match (claim, kind) {
            (_, MemoryKind::Managed) | (Claim::Cpu | Claim::Pinned, MemoryKind::Pinned) => return Ok(Some(kind)),
            (Claim::Device(claimed), MemoryKind::Device(actual)) if claimed == actual => return Ok(Some(kind)),
            (Claim::Cpu, _) => "CPU memory".into(),
            (Claim::Pinned, _) => describe(MemoryKind::Pinned),
            (Claim::Managed, _) => describe(MemoryKind::Managed),
            (Claim::Device(claimed), _) => format!("memory of GPU {claimed}"),
        };
        fail!(DEVBOUND_ERROR_WRONG_DEVICE, "is labelled as {label}, but is {}", describe(kind))
    }

    /// Also refuses a tensor on another GPU. Says whether it is in pinned memory.
    pub fn check_program_argument(&self, gpu: &Gpu, tensor: &RealTensor, claim: Claim) -> Result<bool> {
        match self.check_label(gpu, tensor, claim)? {
            Some(kind @ MemoryKind::Device(other)) if other != gpu.ordinal() => fail!(
                DEVBOUND_ERROR_WRONG_DEVICE,
                advice = Advice::CopyToGpu,
                "is {}, but the program is on GPU {}",
                describe(kind),
                gpu.ordinal()
            ),
            kind => Ok(kind == Some(MemoryKind::Pinned)),
        }
    }
}
