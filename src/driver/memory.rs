//! Allocations, copies, and what the driver knows of an address.

use std::ffi::c_void;
use std::ops::Range;
use std::time::Duration;

use cudarc::driver::sys::CUDA_POINTER_ATTRIBUTE_ACCESS_FLAGS;
use cudarc::driver::sys::CUpointer_attribute::{self, *};
use cudarc::driver::sys::{CU_MEMHOSTALLOC_DEVICEMAP, CU_MEMHOSTALLOC_PORTABLE, CUmemorytype};

use super::context::Owned;
use super::{Context, Current, Driver, RawStream};
use crate::error::Result;

/// Dropping one may wait for all work in the context.
pub struct Allocation(Owned);

impl Allocation {
    pub fn address(&self) -> usize {
        self.0.raw
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MemoryKind {
    /// Ordinary CPU memory, or no memory at all.
    Pageable,
    Pinned,
    Managed,
    Device(i32),
}

pub struct PointerFacts {
    pub kind: MemoryKind,
    /// The GPU that was current when the memory was allocated, even if it is CPU memory.
    pub ordinal: i32,
    /// The allocation, or for a virtual-memory mapping the whole reservation.
    pub range: Range<usize>,
    /// False for driver pools and virtual-memory mappings, which belong to a device and not to a context.
    pub has_context: bool,
}

impl Driver {
    /// No attribute is wider than a word, and the machine is little-endian, so each is read into a zeroed word.
    fn attributes<const N: usize>(&self, address: usize, wanted: [CUpointer_attribute; N]) -> Result<[usize; N]> {
        let mut values = [0usize; N];
        let slots = values.each_mut().map(|value| std::ptr::from_mut(value).cast::<c_void>());
        let wanted = wanted.map(|attribute| attribute as u32);
        // SAFETY: both arrays have N entries, and the address is only looked up.
        unsafe { call!(self, cuPointerGetAttributes(N as u32, wanted.as_ptr(), slots.as_ptr(), address)) }?;
        Ok(values)
    }
}

impl Current<'_> {
    pub fn allocate(&self, bytes: usize) -> Result<Allocation> {
        let (driver, mut address) = (self.relaxed()?, 0);
        // SAFETY: the pointer is to a local.
        unsafe { call!(driver, cuMemAlloc_v2(&mut address, bytes)) }?;
        Ok(Allocation(self.own(address, driver.table.cuMemFree_v2)))
    }

    /// Every GPU can reach the result at its CPU address.
    pub fn allocate_pinned(&self, bytes: usize) -> Result<Allocation> {
        let (driver, mut address) = (self.relaxed()?, 0);
        let flags = CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP;
        // SAFETY: the pointer is to a local.
        unsafe { call!(driver, cuMemHostAlloc(&mut address, bytes, flags)) }?;
        Ok(Allocation(self.own(address, driver.table.cuMemFreeHost)))
    }

    /// Waits for all work in the context.
    ///
    /// Every call that promises to do so breaks a capture on another thread. Freeing memory does not, and drivers wait for
    /// the same work in it without promising to. So a slow marker is queued first, to show whether this free has waited.
    pub fn drain(&self) -> Result<()> {
        extern "C" fn dawdle(_: usize) {
            std::thread::sleep(Duration::from_micros(200));
        }
        let (driver, marked, byte) = (self.relaxed()?, self.create_stream()?, self.allocate(1)?);
        // SAFETY: the stream is alive, and this library is never unloaded.
        unsafe { call!(driver, cuLaunchHostFunc(marked.raw().0, dawdle, 0)) }?;
        drop(byte);
        if self.is_idle(marked.raw())? {
            return Ok(());
        }
        // SAFETY: takes no argument.
        unsafe { call!(driver, cuCtxSynchronize()) }
    }

    pub fn free_bytes(&self) -> Result<usize> {
        let (driver, mut free, mut total) = (self.relaxed()?, 0, 0);
        // SAFETY: the pointers are to locals.
        unsafe { call!(driver, cuMemGetInfo_v2(&mut free, &mut total)) }.map(|()| free)
    }

    pub fn pointer_facts(&self, address: usize) -> Result<PointerFacts> {
        let [kind, managed, ordinal, start, bytes, context] = self.driver().attributes(
            address,
            [
                CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                CU_POINTER_ATTRIBUTE_IS_MANAGED,
                CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                CU_POINTER_ATTRIBUTE_RANGE_SIZE,
                CU_POINTER_ATTRIBUTE_CONTEXT,
            ],
        )?;
        // An unknown address gets zeros, so the type is read before the ordinal.
        let kind = match kind {
            0 => MemoryKind::Pageable,
            _ if managed != 0 => MemoryKind::Managed,
            _ if kind == CUmemorytype::CU_MEMORYTYPE_HOST as usize => MemoryKind::Pinned,
            _ => MemoryKind::Device(ordinal as i32),
        };
        Ok(PointerFacts {
            kind,
            ordinal: ordinal as i32,
            range: start..start.saturating_add(bytes),
            has_context: context != 0,
        })
    }

    /// The cheapest question, and the only one that most CPU tensors need.
    pub fn is_pageable(&self, address: usize) -> Result<bool> {
        Ok(self.driver().attributes(address, [CU_POINTER_ATTRIBUTE_MEMORY_TYPE])? == [0])
    }

    /// Where the mapping that holds `address` ends, if one does.
    pub fn mapping_end(&self, address: usize) -> Result<Option<usize>> {
        let wanted = [CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR, CU_POINTER_ATTRIBUTE_MAPPING_SIZE];
        let [start, bytes] = self.driver().attributes(address, wanted)?;
        Ok((start..start + bytes).contains(&address).then_some(start + bytes))
    }

    /// Whether this context's GPU may read and write `address`.
    pub fn can_access(&self, address: usize) -> Result<bool> {
        const READ_WRITE: usize =
            CUDA_POINTER_ATTRIBUTE_ACCESS_FLAGS::CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE as usize;
        Ok(self.bound()?.attributes(address, [CU_POINTER_ATTRIBUTE_ACCESS_FLAGS])? == [READ_WRITE])
    }

    /// # Safety
    /// Both ranges must be valid until the copy has run; a pageable source only during the call.
    pub unsafe fn copy(&self, to: usize, from: usize, bytes: usize, stream: RawStream) -> Result<()> {
        let driver = self.relaxed()?;
        // SAFETY: the caller vouches for the ranges.
        unsafe { call!(driver, cuMemcpyAsync(to, from, bytes, stream.0)) }
    }

    /// Copies between two GPUs. Each end is an address and a context of the GPU that it is on.
    ///
    /// # Safety
    /// Both ranges must be valid until the copy has run.
    pub unsafe fn copy_between(&self, ends: [(usize, &Context); 2], bytes: usize, stream: RawStream) -> Result<()> {
        let (driver, [(to, target), (from, source)]) = (self.relaxed()?, ends);
        // SAFETY: the caller vouches for the ranges, and both contexts are retained.
        unsafe { call!(driver, cuMemcpyPeerAsync(to, target.raw, from, source.raw, bytes, stream.0)) }
    }

    /// Waits for the work on `stream`, and copies device memory to the host.
    pub fn download(&self, to: &mut [u8], from: usize, stream: RawStream) -> Result<()> {
        // SAFETY: the slice is borrowed until the wait is over.
        unsafe { self.copy(to.as_mut_ptr() as usize, from, to.len(), stream) }?;
        self.wait_for_stream(stream)
    }

    /// # Safety
    /// The range must be valid until the fill has run.
    pub unsafe fn fill(&self, to: usize, value: u8, bytes: usize, stream: RawStream) -> Result<()> {
        let driver = self.relaxed()?;
        // SAFETY: the caller vouches for the range.
        unsafe { call!(driver, cuMemsetD8Async(to, value, bytes, stream.0)) }
    }
}
