//! cuFFT. The numbers are those of cufft.h.

use std::ptr::null;
use std::sync::Arc;

use super::Choices;
use super::on_demand::{Handle, OnDemand};
use crate::device::Gpu;
use crate::driver::{Owned, RawStream};
use crate::error::{Result, fail};
use crate::format::DType;
use crate::plan::operators::FourierProblem as Problem;
use crate::status::DEVBOUND_ERROR_CAPTURE;

// A plan is an `int`, which is passed in a register as a wider number would be.
table! {
    cufftCreate(*mut u32);
    cufftDestroy(Handle);
    cufftSetAutoAllocation(Handle, i32);
    cufftSetStream(Handle, usize);
    cufftSetWorkArea(Handle, usize);
    cufftMakePlanMany64(Handle, i32, *const i64, *const i64, i64, i64, *const i64, i64, i64, u32, i64, *mut usize);
    cufftXtExec(Handle, usize, usize, i32);
}

static LIBRARY: OnDemand<Table> = OnDemand::new(
    "cuFFT",
    &[("libcufft.so.12", 13000), ("libcufft.so.11", 12000)],
    "nvidia-cufft for CUDA 13, and nvidia-cufft-cu12",
    "transform outside the model",
    Table::find,
);

const ALLOC_FAILED: u32 = 2;

pub struct Plan {
    plan: Owned,
    pub workspace_bytes: usize,
}

impl Table {
    fn check(&self, status: u32, function: &str) -> Result<()> {
        match status {
            0 => Ok(()),
            ALLOC_FAILED => fail!(DEVBOUND_ERROR_OUT_OF_MEMORY, "{function} failed: CUFFT_ALLOC_FAILED"),
            _ => fail!(DEVBOUND_ERROR_DRIVER, "{function} failed: cufftResult {status}"),
        }
    }

    fn plan(&self, gpu: &Gpu, problem: &Problem) -> Result<Plan> {
        if let Err(error) = gpu.is_capturing(RawStream::LEGACY) {
            if error.status() != DEVBOUND_ERROR_CAPTURE {
                return Err(error);
            }
            fail!(
                DEVBOUND_ERROR_CAPTURE,
                "cuFFT plans on the default stream, which would break the host's capture of a blocking stream; \
                 load and prepare the model before that capture"
            );
        }
        let &Problem { input, ref lengths, batch, stride, distance } = problem;
        let (kind, is_real) = match input {
            DType::Float32 => (0x2a, true),
            DType::Float64 => (0x6a, true),
            DType::Complex64 => (0x29, false),
            _ => (0x69, false),
        };
        let (rank, mut kept) = (lengths.len(), lengths.clone());
        if is_real {
            kept[rank - 1] = lengths[rank - 1] / 2 + 1;
        }
        let is_dense = stride == 1 && (batch == 1 || distance == lengths.iter().product::<i64>());
        let (from, to) = if is_dense { (null(), null()) } else { (lengths.as_ptr(), kept.as_ptr()) };
        let (mut raw, mut bytes, service, apart) = (0, 0, gpu.service_stream().raw, kept.iter().product());
        // SAFETY: the lists have `rank` entries, the other pointers are to locals, and the stream is alive.
        let plan = unsafe {
            call!(self, cufftCreate(&mut raw))?;
            let (plan, raw, n, rank) =
                (gpu.adopt(raw as _, self.cufftDestroy), raw as _, lengths.as_ptr(), rank as i32);
            call!(self, cufftSetAutoAllocation(raw, 0))?;
            call!(self, cufftSetStream(raw, service.handle()))?;
            call!(
                self,
                cufftMakePlanMany64(raw, rank, n, from, stride, distance, to, 1, apart, kind, batch, &mut bytes)
            )?;
            plan
        };
        // Planning may queue work that fills its tables.
        gpu.wait_for_stream(service).map(|()| Plan { plan, workspace_bytes: bytes })
    }
}

/// The library has no handle, but its place keeps two threads from using one plan at once.
fn with<T>(gpu: &Gpu, work: impl FnOnce(&Table) -> Result<T>) -> Result<T> {
    // SAFETY: the pointer is to a local, and the plan is the one just made.
    let try_out = |table: &Table, _: &mut Handle| unsafe {
        let mut plan = 0;
        call!(table, cufftCreate(&mut plan))?;
        call!(table, cufftDestroy(plan as _))
    };
    LIBRARY.with(gpu, try_out, |table, _| work(table))
}

/// No other thread uses the library on that GPU while `work` runs.
pub fn hold<T>(gpu: &Gpu, work: impl FnOnce() -> T) -> T {
    LIBRARY.hold(gpu, work)
}

/// Fails if the library is absent, or cannot work with this driver.
pub fn open(gpu: &Gpu) -> Result<()> {
    with(gpu, |_| Ok(()))
}

pub fn plan(gpu: &Gpu, choices: &Choices, problem: &Problem) -> Result<Arc<Plan>> {
    let plan = choices.get(gpu, problem, || with(gpu, |table| table.plan(gpu, problem)).map(Arc::new).map(Some))?;
    Ok(plan.expect("only plans are filed"))
}

impl Plan {
    /// # Safety
    /// The addresses must be of device memory that is as the problem says, and aligned as a complex number is.
    pub unsafe fn queue(
        &self,
        gpu: &Gpu,
        [to, from, workspace]: [usize; 3],
        is_forward: bool,
        stream: RawStream,
    ) -> Result<()> {
        // SAFETY: passed on from the caller.
        with(gpu, |table| unsafe {
            call!(table, cufftSetStream(self.plan.raw, stream.handle()))?;
            if workspace != 0 {
                call!(table, cufftSetWorkArea(self.plan.raw, workspace))?;
            }
            call!(table, cufftXtExec(self.plan.raw, from, to, if is_forward { -1 } else { 1 }))
        })
    }
}
