//! Loading programs.

use std::ffi::{c_char, c_void};

use super::arguments::{Growing, is_null, optional_text, path, read_growing, result, slice, text};
use super::barrier::c_function;
use crate::aoti::{Data, NamedData, Origin};
use crate::api::{Gpu, LoadOptions};
use crate::error::{Error, Result, fail};
use crate::host::c_string;
use crate::ops::Precision;
use crate::program::{ModelKind, StateSharing};
use crate::status::{DEVBOUND_OK, devbound_status};

/// 0 is never valid; a stale or foreign value is detected.
pub type devbound_program = u64;

/// Run the model's own wrapper on every call, instead of replaying a recorded CUDA graph.
pub const DEVBOUND_LOAD_NO_REPLAY: u64 = 1;
/// Let a dynamic dimension whose lower bound is 2 also be 0 or 1. PyTorch writes that bound whether the model was
/// exported with a minimum of 0, 1 or 2, so only the caller knows. `declarations` can do it for one dimension.
pub const DEVBOUND_LOAD_ALLOW_SIZES_BELOW_2: u64 = 2;
/// Do not check the digests that the file has of its weights. Code is always checked, and so are weights inside it.
pub const DEVBOUND_LOAD_SKIP_WEIGHT_CHECK: u64 = 4;
/// Replay the model's own kernels and library calls, one after another.
pub const DEVBOUND_LOAD_NO_OPTIMIZER: u64 = 8;
/// Choose no algorithm by timing, so that results repeat bit for bit between processes.
pub const DEVBOUND_LOAD_NO_TIMING: u64 = 16;
/// Leave the model's checks of indices as they are, so that a bad one is a fatal fault.
pub const DEVBOUND_LOAD_NO_INDEX_GUARDS: u64 = 32;
/// Leave the ATen imports that neither devbound nor a registered operator supplies to libtorch: the one in the process, or
/// else on the loader's path. A model that needs it is not replayed.
pub const DEVBOUND_LOAD_LIBTORCH: u64 = 64;
/// Refuse to be captured in a graph, the one place where `devbound_execute` cannot await its index checks.
pub const DEVBOUND_LOAD_AWAIT_INDEX_CHECKS: u64 = 128;
/// The host promises to ask `devbound_program_check` after the launches of a graph in which it has captured a call.
/// Otherwise a bad index there is a fatal fault, as in PyTorch, since nobody would learn of it.
pub const DEVBOUND_LOAD_CHECK_CAPTURED_CALLS: u64 = 256;
/// The methods' buffers of one name that calls write are one buffer, as the cache of a prefill and a decode is. Where
/// the file does not say, `devbound_model_load` refuses such buffers without this flag or the next.
pub const DEVBOUND_LOAD_SHARED_STATE: u64 = 512;
/// Each method has its own, as unrelated models do.
pub const DEVBOUND_LOAD_SEPARATE_STATE: u64 = 1024;

/// Where `float32` operands may be rounded to TF32, which is several times faster and keeps 11 of their 24 binary digits.
/// It applies to the products and convolutions that a model leaves to cuBLASLt and cuDNN. Unless it is strict, those
/// may also round the partial sums of a 16-bit result, as they do in PyTorch.
pub type devbound_precision = u64;
/// What the environment variable `DEVBOUND_PRECISION` says (`strict`, `pytorch` or `tf32`), or else strict.
pub const DEVBOUND_PRECISION_DEFAULT: devbound_precision = 0;
/// Nowhere.
pub const DEVBOUND_PRECISION_STRICT: devbound_precision = 1;
/// In convolutions, as PyTorch does by default.
pub const DEVBOUND_PRECISION_PYTORCH: devbound_precision = 2;
/// In convolutions and products.
pub const DEVBOUND_PRECISION_TF32: devbound_precision = 3;

pub(super) const PRECISIONS: [(devbound_precision, Precision); 3] = [
    (DEVBOUND_PRECISION_STRICT, Precision::Strict),
    (DEVBOUND_PRECISION_PYTORCH, Precision::Pytorch),
    (DEVBOUND_PRECISION_TF32, Precision::Tf32),
];

/// Called on the loading thread as weights are uploaded. On the last call the two counts are equal.
pub type devbound_progress_callback =
    Option<unsafe extern "C" fn(user: *mut c_void, done_bytes: u64, total_bytes: u64)>;

/// Every field's default is zero. Nothing that it points to is needed after the load.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct devbound_load_options {
    /// Set this to `sizeof(devbound_load_options)`.
    pub size: usize,
    /// Any of `DEVBOUND_LOAD_*`.
    pub flags: u64,
    /// The method of a .pte or the model of a .pt2. NULL means the only one, or else "forward" or "model".
    pub method: *const c_char,
    /// The .ptd of a .pte file. NULL means the one in the same folder.
    pub weights_path: *const c_char,
    /// These three must be zero.
    pub reserved_0: u64,
    pub reserved_1: *const c_void,
    pub reserved_2: usize,
    /// How many sets of input shapes keep their plans, beside prepared ones. 0 means 4,096, or as many as have half a
    /// million steps.
    pub max_plans: usize,
    /// How much scratch memory stays on the GPU between their calls. Those plans share it. 0 means 1 GiB.
    pub max_scratch_bytes: usize,
    /// How many calls of shapes that are not prepared can be on the GPU at once; more wait their turn. 0 means 8.
    pub max_concurrency: usize,
    pub progress: devbound_progress_callback,
    pub progress_user: *mut c_void,
    /// One of `DEVBOUND_PRECISION_*`.
    pub precision: devbound_precision,
    /// What the file does not show of its inputs, as statements with semicolons between them. One such as
    /// `input1[0] = 2 * input0[0] + 1` relates sizes, and replaces what was found out about that dimension. One such as
    /// `input0.order = 2, 1, 0` gives the order in memory of the example at export, from the outermost dimension in.
    /// One such as `input0[0] >= 1` vouches that the model is right from that size up; `*` is every input or dimension.
    pub declarations: *const c_char,
    /// The SHA-256 that the whole .pte or .pt2 must have, as 64 hexadecimal digits.
    pub model_sha256: *const c_char,
    /// The same for the .ptd.
    pub weights_sha256: *const c_char,
}

// SAFETY: it starts with its size, and is plain data without padding.
unsafe impl Growing for devbound_load_options {}

/// ExecuTorch's named data, served by the host on the loading thread.
#[repr(C)]
pub struct devbound_named_data {
    /// Set this to `sizeof(devbound_named_data)`.
    pub size: usize,
    pub user: *mut c_void,
    /// Finds the bytes under `key`, or returns the status that the load should fail with.
    pub get: Option<
        unsafe extern "C" fn(
            user: *mut c_void,
            key: *const c_char,
            data: *mut *const c_void,
            bytes: *mut usize,
        ) -> devbound_status,
    >,
    /// Called once after each successful `get`, as soon as its bytes are no longer needed. May be NULL.
    pub release: Option<unsafe extern "C" fn(user: *mut c_void, data: *const c_void)>,
}

// SAFETY: it starts with its size, and is plain data without padding.
unsafe impl Growing for devbound_named_data {}

#[derive(derive_more::Deref)]
struct Lent<'a> {
    #[deref(forward)]
    bytes: &'a [u8],
    data: *const c_void,
    owner: &'a devbound_named_data,
}

impl Drop for Lent<'_> {
    fn drop(&mut self) {
        if let Some(release) = self.owner.release {
            // SAFETY: the host vouches for its callback.
            unsafe { release(self.owner.user, self.data) }
        }
    }
}

impl NamedData for devbound_named_data {
    /// Enough to keep the threads that check them busy.
    fn most_lent(&self) -> usize {
        32 << 20
    }

    fn get(&self, key: &str) -> Result<Data<'_>> {
        let (get, mut data, mut bytes) = (self.get.ok_or_else(|| is_null("data->get"))?, std::ptr::null(), 0);
        // SAFETY: the host vouches for its callback.
        match unsafe { get(self.user, c_string(key).as_ptr(), &mut data, &mut bytes) } {
            DEVBOUND_OK => {}
            status => {
                return Err(Error::from_host(
                    status,
                    format!("the named data lacks {key:?}; is the program's .ptd loaded?"),
                ));
            }
        }
        let mut lent = Lent { bytes: &[], data, owner: self };
        // SAFETY: the host lends that many bytes until `release`.
        lent.bytes = unsafe { slice(data.cast(), bytes, "the named data") }?;
        Ok(Box::new(lent))
    }
}

fn state_sharing(flags: u64) -> Result<Option<StateSharing>> {
    match flags & (DEVBOUND_LOAD_SHARED_STATE | DEVBOUND_LOAD_SEPARATE_STATE) {
        0 => Ok(None),
        DEVBOUND_LOAD_SHARED_STATE => Ok(Some(StateSharing::Shared)),
        DEVBOUND_LOAD_SEPARATE_STATE => Ok(Some(StateSharing::Separate)),
        _ => fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "options->flags asks for both shared and separate state"),
    }
}

/// # Safety
/// The pointers in `options` must be as the header states.
unsafe fn with_options(options: &devbound_load_options, load: impl FnOnce(&LoadOptions) -> Result<()>) -> Result<()> {
    /// Every bit up to that of the newest flag.
    const KNOWN_FLAGS: u64 = 2 * DEVBOUND_LOAD_SEPARATE_STATE - 1;
    if options.flags & !KNOWN_FLAGS != 0 {
        fail!(DEVBOUND_ERROR_UNSUPPORTED, "options->flags has the unknown bits {:#x}", options.flags & !KNOWN_FLAGS);
    }
    let precision = PRECISIONS.iter().find(|(number, _)| *number == options.precision).map(|&(_, it)| it);
    if precision.is_none() && options.precision != DEVBOUND_PRECISION_DEFAULT {
        fail!(
            DEVBOUND_ERROR_UNSUPPORTED,
            "options->precision is {}, which is no DEVBOUND_PRECISION_*",
            options.precision
        );
    }
    let [method, declarations, model_sha256, weights_sha256] =
        [options.method, options.declarations, options.model_sha256, options.weights_sha256]
            .map(|text| optional_text(text).map(|text| text.to_string_lossy()));
    if options.reserved_0 != 0 || options.reserved_2 != 0 {
        let instead = "load the methods as one model, and relate sizes in options->declarations";
        fail!(DEVBOUND_ERROR_UNSUPPORTED, "a reserved option is set: share_with and shared_dims are gone; {instead}");
    }
    let progress = |done: usize, total: usize| {
        options.progress.inspect(|progress| progress(options.progress_user, done as u64, total as u64));
    };
    let mut converted = LoadOptions::new()
        .method(method.as_deref())
        .weights(optional_text(options.weights_path).map(path))
        .replay(options.flags & DEVBOUND_LOAD_NO_REPLAY == 0)
        .optimize(options.flags & DEVBOUND_LOAD_NO_OPTIMIZER == 0)
        .choose_by_timing(options.flags & DEVBOUND_LOAD_NO_TIMING == 0)
        .guard_indices(options.flags & DEVBOUND_LOAD_NO_INDEX_GUARDS == 0)
        .allow_sizes_below_2(options.flags & DEVBOUND_LOAD_ALLOW_SIZES_BELOW_2 != 0)
        .check_weights(options.flags & DEVBOUND_LOAD_SKIP_WEIGHT_CHECK == 0)
        .await_index_checks(options.flags & DEVBOUND_LOAD_AWAIT_INDEX_CHECKS != 0)
        .check_captured_calls(options.flags & DEVBOUND_LOAD_CHECK_CAPTURED_CALLS != 0)
        .libtorch(options.flags & DEVBOUND_LOAD_LIBTORCH != 0)
        .state_sharing(state_sharing(options.flags)?)
        .precision(precision)
        .declare(declarations.as_deref().unwrap_or_default())
        .model_sha256(model_sha256.as_deref())
        .weights_sha256(weights_sha256.as_deref())
        .progress(&progress);
    let limits = &mut converted.limits;
    for (limit, given) in [
        (&mut limits.plans, options.max_plans),
        (&mut limits.steps, if options.max_plans == 0 { 0 } else { usize::MAX }),
        (&mut limits.scratch_bytes, options.max_scratch_bytes),
        (&mut limits.instances, options.max_concurrency),
    ] {
        *limit = if given == 0 { *limit } else { given };
    }
    load(&converted)
}

/// # Safety
/// The pointers must be as the header states.
pub(super) unsafe fn from_file(
    device: i32,
    path: *const c_char,
    options: *const devbound_load_options,
    handle: &mut u64,
    kind: ModelKind,
) -> Result<()> {
    let options = read_growing(options, "options")?;
    let origin = Origin::File {
        path: self::path(text(path, "path")?),
        weights: optional_text(options.weights_path).map(self::path),
    };
    with_options(&options, |options| options.load_as(kind, &Gpu::borrowed(device), &origin).map(|it| *handle = it))
}

/// # Safety
/// The pointers must be as the header states.
pub(super) unsafe fn from_bytes(
    device: i32,
    (model, model_bytes, name): (*const c_void, usize, &str),
    (weights, weights_bytes): (*const c_void, usize),
    options: *const devbound_load_options,
    handle: &mut u64,
    kind: ModelKind,
) -> Result<()> {
    let options = read_growing(options, "options")?;
    let weights = Some(slice(weights.cast(), weights_bytes, "weights")?).filter(|_| !weights.is_null());
    let origin = Origin::Bytes { model: slice(model.cast(), model_bytes, name)?, weights };
    with_options(&options, |options| options.load_as(kind, &Gpu::borrowed(device), &origin).map(|it| *handle = it))
}

/// # Safety
/// The pointers must be as the header states.
pub(super) unsafe fn from_delegate(
    device: i32,
    (payload, payload_bytes): (*const c_void, usize),
    data: *const devbound_named_data,
    options: *const devbound_load_options,
    load: impl FnOnce(&LoadOptions, &Gpu, &Origin) -> Result<()>,
) -> Result<()> {
    let options = read_growing(options, "options")?;
    let payload = slice(payload.cast(), payload_bytes, "payload")?;
    let origin = Origin::Delegate { payload, data: &read_growing(data, "data")? };
    with_options(&options, |options| load(options, &Gpu::borrowed(device), &origin))
}

/// Loads an ExecuTorch .pte or an AOTInductor .pt2 onto the GPU. The files are not needed afterwards. A model holds
/// native code, so loading one is running it.
#[c_function]
pub unsafe fn devbound_load(
    device: i32,
    path: *const c_char,
    options: *const devbound_load_options,
    program: *mut devbound_program,
) -> Result<()> {
    from_file(device, path, options, result(program, "program", 0)?, ModelKind::OneProgram)
}

/// As `devbound_load`, from bytes that are not needed afterwards. `weights` is the .ptd of a .pte, or else NULL.
#[c_function]
pub unsafe fn devbound_load_bytes(
    device: i32,
    model: *const c_void,
    model_bytes: usize,
    weights: *const c_void,
    weights_bytes: usize,
    options: *const devbound_load_options,
    program: *mut devbound_program,
) -> Result<()> {
    let program = result(program, "program", 0)?;
    from_bytes(device, (model, model_bytes, "model"), (weights, weights_bytes), options, program, ModelKind::OneProgram)
}

/// Loads one CUDA delegate, for a backend inside ExecuTorch. `payload` is its processed bytes, and `options->method` its
/// method's name. The program's inputs and outputs are the delegate's.
#[c_function]
pub unsafe fn devbound_load_delegate(
    device: i32,
    payload: *const c_void,
    payload_bytes: usize,
    data: *const devbound_named_data,
    options: *const devbound_load_options,
    program: *mut devbound_program,
) -> Result<()> {
    let program = result(program, "program", 0)?;
    from_delegate(device, (payload, payload_bytes), data, options, |options, gpu, origin| {
        options.load_as(ModelKind::OneProgram, gpu, origin).map(|loaded| *program = loaded)
    })
}
