//! cuBLASLt, whose calls take their stream and workspace as arguments. The numbers are those of cublasLt.h.
//!
//! cuBLAS stores columns where PyTorch stores rows, so it sees every matrix transposed. It is therefore asked for
//! `out' = right' * left'`.

use std::ffi::{CStr, c_char, c_void};

use super::choices::{Choices, Nearby, round_size};
use super::on_demand::{Descriptor, EXPORT_FOR_TRITON, Handle, OnDemand};
use crate::device::Gpu;
use crate::driver::RawStream;
use crate::error::{Result, fail};
use crate::format::DType;
use crate::plan::operators::{ALIGNMENT, Matrix, ProductProblem as Problem, Scaling};

table! {
    cublasLtCreate(*mut Handle);
    cublasLtGetVersion() -> usize;
    cublasLtGetStatusName(u32) -> *const c_char;
    cublasLtMatmulDescCreate(*mut Handle, u32, u32);
    cublasLtMatmulDescSetAttribute(Handle, u32, *const c_void, usize);
    cublasLtMatmulDescDestroy(Handle);
    cublasLtMatrixLayoutCreate(*mut Handle, u32, u64, u64, i64);
    cublasLtMatrixLayoutSetAttribute(Handle, u32, *const c_void, usize);
    cublasLtMatrixLayoutDestroy(Handle);
    cublasLtMatmulPreferenceCreate(*mut Handle);
    cublasLtMatmulPreferenceSetAttribute(Handle, u32, *const c_void, usize);
    cublasLtMatmulPreferenceDestroy(Handle);
    cublasLtMatmulAlgoGetHeuristic(Handle, Handle, Handle, Handle, Handle, Handle, Handle, i32, *mut Algorithm, *mut i32);
    cublasLtMatmulAlgoCheck(Handle, Handle, Handle, Handle, Handle, Handle, *const [u64; 8], *mut Algorithm);
    cublasLtMatmul(
        Handle, Handle, *const u64, usize, Handle, usize, Handle, *const u64, usize, Handle, usize, Handle,
        *const [u64; 8], usize, usize, usize
    );
}

static LIBRARY: OnDemand<Table> = OnDemand::new(
    "cuBLASLt",
    &[("libcublasLt.so.13", 13000), ("libcublasLt.so.12", 12000)],
    "nvidia-cublas for CUDA 13, and nvidia-cublas-cu12",
    EXPORT_FOR_TRITON,
    Table::find,
);

const STATUS_ALLOC_FAILED: u32 = 3;
const STATUS_INVALID_VALUE: u32 = 7;
const STATUS_NOT_SUPPORTED: u32 = 15;
/// Unlike its `FAST` variants, this never rounds to TF32.
const COMPUTE_32F: u32 = 68;
const COMPUTE_64F: u32 = 70;
const COMPUTE_32I: u32 = 72;
const COMPUTE_32F_FAST_TF32: u32 = 77;
const DESC_TRANSA: u32 = 3;
const DESC_TRANSB: u32 = 4;
const DESC_EPILOGUE: u32 = 7;
const DESC_BIAS_POINTER: u32 = 8;
const DESC_BIAS_BATCH_STRIDE: u32 = 10;
const DESC_SCALE_POINTERS: [u32; 2] = [17, 18];
const DESC_FAST_ACCUM: u32 = 25;
const DESC_BIAS_DATA_TYPE: u32 = 26;
const DESC_SCALE_MODES: [u32; 2] = [31, 32];
const EPILOGUE_BIAS: u32 = 4;
const LAYOUT_BATCH_COUNT: u32 = 5;
const LAYOUT_STRIDED_BATCH_OFFSET: u32 = 6;
const PREF_MAX_WORKSPACE_BYTES: u32 = 1;
const PREF_REDUCTION_SCHEME_MASK: u32 = 3;
const PREF_MIN_ALIGNMENT_BYTES: [u32; 4] = [5, 6, 7, 8];
const REDUCTION_SCHEME_COMPUTE_TYPE: u32 = 2;

/// What NVIDIA advises for Hopper. A call is given only as much as its algorithm uses.
const MOST_WORKSPACE_BYTES: u64 = 32 << 20;

/// Each is 0 where the problem has none.
pub struct Addresses {
    pub out: usize,
    pub left: usize,
    pub right: usize,
    pub bias: usize,
    pub scales: [usize; 2],
    pub workspace: usize,
}

/// For questions, in which only the alignment of these counts.
const NOWHERE: Addresses =
    Addresses { out: 0, left: 0, right: 0, bias: ALIGNMENT, scales: [ALIGNMENT; 2], workspace: 0 };

impl Problem {
    /// The same with up to an eighth more rows. `None` if that could change which algorithms can do it.
    fn with_round_rows(&self) -> Option<Self> {
        let Self { left, right, out, .. } = *self;
        let is_aligned = [left, right, out].iter().all(|matrix| matrix.alignment as usize == ALIGNMENT);
        let lines = round_size(out.lines, 8, 8);
        let longer = |matrix: Matrix| {
            let batch_stride = if matrix.batch_stride == 0 { 0 } else { lines * matrix.leading };
            Matrix { lines, batch_stride, ..matrix }
        };
        let is_plain = is_aligned && !left.transposed && left.dtype.size() > 1 && out.lines > 16;
        is_plain.then(|| Self { left: longer(left), out: longer(out), ..self.clone() })
    }

    /// How sums are made, and the type of `alpha` and `beta`.
    fn arithmetic(&self) -> (u32, DType) {
        match self.left.dtype {
            DType::Float64 => (COMPUTE_64F, DType::Float64),
            DType::Int8 => (COMPUTE_32I, DType::Int32),
            DType::Float32 if self.is_coarse => (COMPUTE_32F_FAST_TF32, DType::Float32),
            _ => (COMPUTE_32F, DType::Float32),
        }
    }
}

/// `cublasLtMatmulHeuristicResult_t`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Algorithm {
    opaque: [u64; 8],
    pub workspace_bytes: usize,
    status: u32,
    _rest: [u32; 5],
}

fn type_number(dtype: DType) -> u32 {
    match dtype {
        DType::Float64 => 1,
        DType::Float16 => 2,
        DType::Int8 => 3,
        DType::Int32 => 10,
        DType::Bfloat16 => 14,
        DType::Float8E4m3fn => 28,
        DType::Float8E5m2 => 29,
        _ => 0,
    }
}

/// Sets an attribute, whose value must have the type that the header gives for it.
macro_rules! set {
    ($table:expr, $function:ident($descriptor:expr, $attribute:expr, $value:expr)) => {{
        let value = $value;
        call!($table, $function($descriptor.raw, $attribute, (&raw const value).cast(), size_of_val(&value)))
    }};
}

impl Table {
    fn check(&self, status: u32, function: &str) -> Result<()> {
        // SAFETY: the library returns a static string for any number.
        let name = || unsafe { CStr::from_ptr((self.cublasLtGetStatusName)(status)) }.to_string_lossy();
        match status {
            0 => Ok(()),
            STATUS_ALLOC_FAILED => fail!(DEVBOUND_ERROR_OUT_OF_MEMORY, "{function} failed: {}", name()),
            _ => fail!(DEVBOUND_ERROR_DRIVER, "{function} failed: {} ({status})", name()),
        }
    }

    fn layout(&self, matrix: &Matrix, batch: i32) -> Result<Descriptor> {
        let &Matrix { dtype, line, lines, leading, batch_stride, .. } = matrix;
        // SAFETY: the arguments are as the header describes them.
        unsafe {
            let create = |raw: &mut Handle| {
                call!(self, cublasLtMatrixLayoutCreate(raw, type_number(dtype), line as u64, lines as u64, leading))
            };
            let layout = Descriptor::new(create, self.cublasLtMatrixLayoutDestroy)?;
            if batch > 1 {
                set!(self, cublasLtMatrixLayoutSetAttribute(layout, LAYOUT_BATCH_COUNT, batch))?;
                set!(self, cublasLtMatrixLayoutSetAttribute(layout, LAYOUT_STRIDED_BATCH_OFFSET, batch_stride))?;
            }
            Ok(layout)
        }
    }

    /// The operation, and the layouts of cuBLAS's A, B and result.
    fn describe(&self, product: &Problem, at: &Addresses) -> Result<[Descriptor; 4]> {
        let (Problem { batch, left, right, out, .. }, (compute, scale_type)) = (product, product.arithmetic());
        // SAFETY: the arguments are as the header describes them.
        let operation = unsafe {
            let create =
                |raw: &mut Handle| call!(self, cublasLtMatmulDescCreate(raw, compute, type_number(scale_type)));
            let operation = Descriptor::new(create, self.cublasLtMatmulDescDestroy)?;
            set!(self, cublasLtMatmulDescSetAttribute(operation, DESC_TRANSA, i32::from(right.transposed)))?;
            set!(self, cublasLtMatmulDescSetAttribute(operation, DESC_TRANSB, i32::from(left.transposed)))?;
            if let Some(dtype) = product.bias {
                set!(self, cublasLtMatmulDescSetAttribute(operation, DESC_EPILOGUE, EPILOGUE_BIAS))?;
                set!(self, cublasLtMatmulDescSetAttribute(operation, DESC_BIAS_POINTER, at.bias))?;
                if product.bias_stride != 0 {
                    set!(self, cublasLtMatmulDescSetAttribute(operation, DESC_BIAS_BATCH_STRIDE, product.bias_stride))?;
                }
                if product.scaling.is_some() {
                    set!(self, cublasLtMatmulDescSetAttribute(operation, DESC_BIAS_DATA_TYPE, type_number(dtype)))?;
                }
            }
            if let Some(scaling) = product.scaling {
                set!(self, cublasLtMatmulDescSetAttribute(operation, DESC_FAST_ACCUM, i8::from(product.is_coarse)))?;
                for (theirs, ours) in [(0, 1), (1, 0)] {
                    set!(
                        self,
                        cublasLtMatmulDescSetAttribute(operation, DESC_SCALE_POINTERS[theirs], at.scales[ours])
                    )?;
                    if scaling[ours] != Scaling::Tensor {
                        let mode = scaling[ours] as i32;
                        set!(self, cublasLtMatmulDescSetAttribute(operation, DESC_SCALE_MODES[theirs], mode))?;
                    }
                }
            }
            operation
        };
        Ok([operation, self.layout(right, *batch)?, self.layout(left, *batch)?, self.layout(out, *batch)?])
    }

    fn preference(&self, product: &Problem) -> Result<Descriptor> {
        // SAFETY: the arguments are as the header describes them.
        unsafe {
            let create = |raw: &mut Handle| call!(self, cublasLtMatmulPreferenceCreate(raw));
            let wish = Descriptor::new(create, self.cublasLtMatmulPreferenceDestroy)?;
            set!(self, cublasLtMatmulPreferenceSetAttribute(wish, PREF_MAX_WORKSPACE_BYTES, MOST_WORKSPACE_BYTES))?;
            // The other schemes add partial sums in the result's type, which loses precision in 16 bits.
            if !(product.is_coarse && product.left.dtype.size() == 2) {
                let schemes = REDUCTION_SCHEME_COMPUTE_TYPE;
                set!(self, cublasLtMatmulPreferenceSetAttribute(wish, PREF_REDUCTION_SCHEME_MASK, schemes))?;
            }
            let matrices = [product.right, product.left, product.out, product.out];
            for (attribute, matrix) in PREF_MIN_ALIGNMENT_BYTES.into_iter().zip(matrices) {
                set!(self, cublasLtMatmulPreferenceSetAttribute(wish, attribute, matrix.alignment))?;
            }
            Ok(wish)
        }
    }

    /// The suggestion of that rank, from 0 for the best.
    fn choose(&self, handle: Handle, product: &Problem, rank: usize) -> Result<Option<Algorithm>> {
        // An older library has scales only for whole tensors, though 12.8 accepts the other modes.
        const FIRST_WITH_SCALE_MODES: usize = 120900;
        let has_scale_modes = product.scaling.is_some_and(|scaling| scaling != [Scaling::Tensor; 2]);
        // SAFETY: it takes nothing.
        if has_scale_modes && unsafe { (self.cublasLtGetVersion)() } < FIRST_WITH_SCALE_MODES {
            return Ok(None);
        }
        let [operation, a, b, out] = match self.describe(product, &NOWHERE) {
            Err(error) if product.scaling.is_some() && !error.is_out_of_memory() => return Ok(None),
            described => described?,
        };
        let wish = self.preference(product)?;
        let (mut best, mut count, ask) = (vec![Algorithm::default(); rank + 1], 0, self.cublasLtMatmulAlgoGetHeuristic);
        let (room, results) = (best.len() as i32, best.as_mut_ptr());
        // SAFETY: the descriptors are alive, and there is room for that many results.
        match unsafe { ask(handle, operation.raw, a.raw, b.raw, out.raw, out.raw, wish.raw, room, results, &mut count) }
        {
            STATUS_NOT_SUPPORTED => return Ok(None),
            STATUS_INVALID_VALUE if product.scaling.is_some() => return Ok(None),
            status => self.check(status, "cublasLtMatmulAlgoGetHeuristic")?,
        }
        Ok(Some(best[rank]).filter(|it| count == room && it.status == 0))
    }

    /// With the workspace that it needs for that product, if it can do it.
    fn adapt(
        &self,
        handle: Handle,
        product: &Problem,
        Algorithm { opaque, .. }: Algorithm,
    ) -> Result<Option<Algorithm>> {
        let [operation, a, b, out] = self.describe(product, &NOWHERE)?;
        let (mut found, check) = (Algorithm::default(), self.cublasLtMatmulAlgoCheck);
        // SAFETY: the descriptors are alive, and the pointers are to locals.
        let status = unsafe { check(handle, operation.raw, a.raw, b.raw, out.raw, out.raw, &opaque, &mut found) };
        let fits = status == 0 && found.status == 0 && found.workspace_bytes as u64 <= MOST_WORKSPACE_BYTES;
        Ok(fits.then_some(Algorithm { opaque, ..found }))
    }
}

fn with<T>(gpu: &Gpu, work: impl FnOnce(&Table, Handle) -> Result<T>) -> Result<T> {
    // SAFETY: the pointer is to a local.
    LIBRARY.with(gpu, |table, handle| unsafe { call!(table, cublasLtCreate(handle)) }, work)
}

/// No other thread uses the library on that GPU while `work` runs.
pub fn hold<T>(gpu: &Gpu, work: impl FnOnce() -> T) -> T {
    LIBRARY.hold(gpu, work)
}

/// Loads the library and makes the GPU's handle, so that no later call has to.
pub fn open(gpu: &Gpu) -> Result<()> {
    with(gpu, |_, _| Ok(()))
}

/// The heuristic takes 200 µs, and a kernel that is new to the process 10 ms to load. So one who `is_hurried` gets the choice
/// for a round number of rows.
pub fn choose(gpu: &Gpu, choices: &Choices, product: &Problem, is_hurried: bool) -> Result<Option<Algorithm>> {
    let exact = |product: &Problem| choices.get(gpu, product, || suggestion(gpu, product, 0));
    let Some(round) = product.with_round_rows().filter(|_| is_hurried) else { return exact(product) };
    choices.get(gpu, &Nearby(product.clone()), || {
        let adapted = exact(&round)?.map(|it| with(gpu, |table, handle| table.adapt(handle, product, it)));
        adapted.transpose()?.flatten().map_or_else(|| exact(product), |it| Ok(Some(it)))
    })
}

pub fn suggestion(gpu: &Gpu, product: &Problem, rank: usize) -> Result<Option<Algorithm>> {
    with(gpu, |table, handle| table.choose(handle, product, rank))
}

pub fn version(gpu: &Gpu) -> Result<usize> {
    // SAFETY: it takes nothing.
    with(gpu, |table, _| Ok(unsafe { (table.cublasLtGetVersion)() }))
}

/// Queues `out = alpha * left * right + beta * out + bias`.
///
/// # Safety
/// The addresses must be of device memory that is as `product` and `algorithm` say.
pub unsafe fn multiply(
    gpu: &Gpu,
    product: &Problem,
    algorithm: &Algorithm,
    [alpha, beta]: [f64; 2],
    at: &Addresses,
    stream: RawStream,
) -> Result<()> {
    let [alpha, beta] = [alpha, beta].map(|value| match product.arithmetic().1 {
        DType::Float64 => value.to_bits(),
        DType::Int32 => value as u64,
        _ => (value as f32).to_bits().into(),
    });
    let &Addresses { out, left, right, workspace, .. } = at;
    with(gpu, |table, handle| {
        let [operation, a, b, c] = table.describe(product, at)?;
        let (operation, a, b, c, stream) = (operation.raw, a.raw, b.raw, c.raw, stream.handle());
        let Algorithm { opaque, workspace_bytes: bytes, .. } = algorithm;
        let multiply = table.cublasLtMatmul;
        // SAFETY: passed on from the caller. The library has read the scales and descriptors when it returns.
        let status = unsafe {
            multiply(
                handle, operation, &alpha, right, a, left, b, &beta, out, c, out, c, opaque, workspace, *bytes, stream,
            )
        };
        table.check(status, "cublasLtMatmul")
    })
}
