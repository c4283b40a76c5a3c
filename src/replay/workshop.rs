//! What one `prepare` has compiled and decided. It makes several plans, which have most of that in common.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::compiling::compile_each;
use super::emitted::emitter_for;
use crate::device::Gpu;
use crate::error::Result;
use crate::kernel::{Kernel, machine_code};
use crate::plan::{Emitter, KernelCall, Step, Work};

pub struct Workshop {
    pub(super) emitter: Emitter,
    /// By their PTX.
    kernels: RefCell<FxHashMap<Arc<str>, Arc<Kernel>>>,
    /// By the contests' fingerprints.
    pub(super) verdicts: RefCell<HashMap<u64, Option<usize>>>,
    /// No contest is begun after it. `None` if nothing is to be chosen by timing.
    pub(super) deadline: Option<Instant>,
}

impl Workshop {
    pub fn until(gpu: &Gpu, deadline: Option<Instant>) -> Self {
        Self { emitter: emitter_for(gpu), kernels: RefCell::default(), verdicts: RefCell::default(), deadline }
    }

    /// From now on, products are fused only with the kernels that it has.
    pub fn close(&mut self) {
        self.emitter.is_closed = true;
    }

    /// Of the steps that a pass has emitted.
    pub(super) fn compile<'s>(&self, gpu: &Gpu, steps: impl IntoIterator<Item = &'s Step>) -> Result<()> {
        const JOBS_FOR_A_HELPER: usize = 2;
        let source = |step: &'s Step| match &step.work {
            Work::Kernel(KernelCall { ptx: Some(ptx), name, .. }) => Some((ptx, name)),
            _ => None,
        };
        let mut kernels = self.kernels.borrow_mut();
        let sources = steps.into_iter().filter_map(source).unique_by(|(ptx, _)| ptx.as_ptr());
        let new = Vec::from_iter(sources.filter(|(ptx, _)| !kernels.contains_key(*ptx)));
        for ((ptx, name), code) in
            compile_each(gpu, new, JOBS_FOR_A_HELPER, None, |gpu, (ptx, _)| machine_code(gpu, ptx))
        {
            kernels.insert(ptx.clone(), Kernel::emitted(gpu, &code?, ptx.clone(), name)?);
        }
        Ok(())
    }

    /// It has been compiled.
    pub(super) fn kernel(&self, ptx: &str) -> Arc<Kernel> {
        self.kernels.borrow()[ptx].clone()
    }
}
