//! A copy between two layouts, reduced to as few loops as it needs.

use smallvec::SmallVec;

use crate::plan::{Layout, MAX_RANK};

/// One loop of a copy. Steps are in bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Loop {
    pub count: usize,
    pub to_step: isize,
    pub from_step: isize,
}

pub struct StridedCopy {
    /// The bytes that are contiguous on both sides; 0 if there is nothing to copy.
    pub run_bytes: usize,
    /// From the innermost out.
    pub loops: SmallVec<[Loop; 4]>,
}

impl StridedCopy {
    pub fn contiguous(bytes: usize) -> Self {
        Self { run_bytes: bytes, loops: SmallVec::new() }
    }

    /// The layouts have one type and one shape.
    pub fn new(to: &Layout, from: &Layout) -> Self {
        let element = to.dtype.size();
        let step = |layout: &Layout, dim: usize| layout.strides[dim] as isize * element as isize;
        let mut copy = Self::contiguous(if to.is_empty() { 0 } else { element });
        if to.is_empty() {
            return copy;
        }
        let mut dims: SmallVec<[usize; MAX_RANK]> = (0..to.shape.len()).filter(|&dim| to.shape[dim] > 1).collect();
        dims.sort_unstable_by_key(|&dim| to.strides[dim].abs());
        for dim in dims {
            let next = Loop { count: to.shape[dim] as usize, to_step: step(to, dim), from_step: step(from, dim) };
            let continues = |count: usize, to_step: isize, from_step: isize| {
                (next.to_step, next.from_step)
                    == (to_step.wrapping_mul(count as isize), from_step.wrapping_mul(count as isize))
            };
            match copy.loops.last_mut() {
                None if continues(copy.run_bytes, 1, 1) => copy.run_bytes *= next.count,
                Some(last) if continues(last.count, last.to_step, last.from_step) => last.count *= next.count,
                _ => copy.loops.push(next),
            }
        }
        copy
    }

    /// # Safety
    /// Both addresses must be the first elements of distinct CPU tensors with the layouts given to `new`.
    pub unsafe fn on_cpu(&self, to: usize, from: usize) {
        for_each_run(&self.loops, to, from, &mut |to, from| {
            if self.run_bytes > 0 {
                // SAFETY: a run lies inside both tensors.
                unsafe { std::ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, self.run_bytes) };
            }
        });
    }

    /// # Safety
    /// `to` must be the first element of a CPU tensor with the first layout given to `new`.
    pub unsafe fn fill_on_cpu(&self, to: usize, value: u8) {
        if self.run_bytes > 0 {
            // SAFETY: a run lies inside the tensor.
            for_each_run(&self.loops, to, 0, &mut |to, _| unsafe {
                (to as *mut u8).write_bytes(value, self.run_bytes)
            });
        }
    }

    /// Writes only the runs that differ, since an input that did not change may be in read-only memory.
    ///
    /// # Safety
    /// As for [`StridedCopy::on_cpu`].
    pub unsafe fn changes_on_cpu(&self, to: usize, from: usize) {
        let bytes = self.run_bytes;
        for_each_run(&self.loops, to, from, &mut |to, from| {
            // SAFETY: a run lies inside both tensors.
            unsafe {
                if bytes > 0 && libc::memcmp(to as *const _, from as *const _, bytes) != 0 {
                    std::ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, bytes);
                }
            }
        });
    }
}

fn for_each_run(loops: &[Loop], to: usize, from: usize, visit: &mut impl FnMut(usize, usize)) {
    let Some((outer, inner)) = loops.split_last() else { return visit(to, from) };
    for index in 0..outer.count as isize {
        let (to, from) =
            (to.wrapping_add_signed(index * outer.to_step), from.wrapping_add_signed(index * outer.from_step));
        for_each_run(inner, to, from, visit);
    }
}
