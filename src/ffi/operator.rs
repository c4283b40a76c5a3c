//! Operators of the host's own.

use std::any::Any;
use std::ffi::{c_char, c_void};

use super::arguments::{Growing, Promised, is_null, optional_text, read_growing, text};
use super::barrier::c_function;
use super::tensor::{DEVBOUND_DEVICE_CPU, DEVBOUND_DEVICE_CUDA, devbound_device, devbound_dtype, devbound_tensor};
use crate::api::Operator;
use crate::device::operator_scope;
use crate::error::{Error, Result, fail};
use crate::host::c_string;
use crate::ops::Place;
use crate::ops::host::{Function, OperatorCall, OperatorTensor};
use crate::plan::operators::Value;
use crate::status::{DEVBOUND_OK, devbound_status};

/// Python's `None`.
pub const DEVBOUND_VALUE_NONE: u64 = 0;
pub const DEVBOUND_VALUE_TENSOR: u64 = 1;
pub const DEVBOUND_VALUE_INT: u64 = 2;
/// PyTorch's C interface passes every `Scalar` as one.
pub const DEVBOUND_VALUE_FLOAT: u64 = 3;
pub const DEVBOUND_VALUE_BOOL: u64 = 4;
/// A string, or PyTorch's name for a layout or a memory format.
pub const DEVBOUND_VALUE_TEXT: u64 = 5;
pub const DEVBOUND_VALUE_DTYPE: u64 = 6;
pub const DEVBOUND_VALUE_DEVICE: u64 = 7;
/// Its items are not lists.
pub const DEVBOUND_VALUE_LIST: u64 = 8;

/// An argument of an operator. The fields that its kind does not use are zero.
#[repr(C)]
#[derive(Default)]
pub struct devbound_value {
    /// The library's `sizeof(devbound_value)`.
    pub size: usize,
    /// As the operator's schema has it. An item of a list has that list's.
    pub name: *const c_char,
    /// A `DEVBOUND_VALUE_*`.
    pub kind: u64,
    /// It always has strides. A value that is a type or a device has only that field of this.
    pub tensor: devbound_tensor,
    /// Also a truth value, as 0 or 1.
    pub integer: i64,
    pub real: f64,
    pub text: *const c_char,
    pub items: *const *const devbound_value,
    pub item_count: usize,
}

/// One call of an operator. All that it points to lasts until the function returns, and its tensors' memory until the work
/// that was queued on `stream` is done.
#[repr(C)]
pub struct devbound_operator_call {
    /// The library's `sizeof(devbound_operator_call)`.
    pub size: usize,
    pub name: *const c_char,
    /// The ordinal of the model's GPU, which is current.
    pub device: i32,
    /// Where the work goes. It may be capturing.
    pub stream: *mut c_void,
    /// In the order of the operator's schema. Keywords that the model left out may be missing.
    pub arguments: *const *const devbound_value,
    pub argument_count: usize,
    /// The new tensors that the model expects, where a list counts as its items. Each is zeroed until it is made.
    pub results: *const devbound_tensor,
    pub result_count: usize,
    /// A function that fails may point this at its reason, such as `devbound_last_error()`. The text must outlast the
    /// function, and is copied at once.
    pub message: *const c_char,
}

/// It may run on any thread, several at once. Unlike other callbacks it may allocate, copy and launch through devbound, but
/// not load or use a program, trim, init or shut down. A failure becomes `DEVBOUND_ERROR_MODEL` for the model's call, unless
/// it is `DEVBOUND_ERROR_OUT_OF_MEMORY`.
pub type devbound_operator_function =
    Option<unsafe extern "C" fn(user: *mut c_void, call: *mut devbound_operator_call) -> devbound_status>;

/// Its work can be captured once and replayed: it waits for nothing, and what it queues follows from the arguments' shapes,
/// numbers and addresses. It needs `describe`. Without this flag, a model that uses the operator has no graph.
pub const DEVBOUND_OPERATOR_REPLAYABLE: u64 = 1;
/// It stays in bounds whatever its tensors hold. Without this flag a call waits before it to see that no index was bad or,
/// if it is replayable, the model is not guarded against bad indices.
pub const DEVBOUND_OPERATOR_ANY_VALUES: u64 = 2;

/// A function of the host's for an operator that devbound lacks: a custom one, or a rare one of ATen.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct devbound_operator {
    /// Set this to `sizeof(devbound_operator)`.
    pub size: usize,
    /// Like "aten::cummax" or "aten::sort.stable".
    pub name: *const c_char,
    /// Any of `DEVBOUND_OPERATOR_*`.
    pub flags: u64,
    /// The names of the arguments that it changes, with commas between them, or NULL. Those of an ATen import are known.
    pub writes: *const c_char,
    /// Makes every result with `devbound_operator_make_result`, from tensors that have no data. It queues nothing, and a
    /// load also tries it on shapes that no call has. If it is NULL, `run` makes the results.
    pub describe: devbound_operator_function,
    /// Queues the work.
    pub run: devbound_operator_function,
    pub user: *mut c_void,
}

// SAFETY: it starts with its size, and is plain data without padding.
unsafe impl Growing for devbound_operator {}

/// What a `devbound_operator_call` is the start of.
#[repr(C)]
struct Frame<'f, 'c> {
    shown: devbound_operator_call,
    call: &'f mut OperatorCall<'c>,
    pointees: Pointees,
}

/// Keeps what a call's structs point to.
#[derive(Default)]
struct Pointees(Vec<Box<dyn Any>>);

fn device(is_cpu: bool, ordinal: i32) -> devbound_device {
    match is_cpu {
        true => devbound_device { device_type: DEVBOUND_DEVICE_CPU, device_id: 0 },
        false => devbound_device { device_type: DEVBOUND_DEVICE_CUDA, device_id: ordinal },
    }
}

impl Pointees {
    fn list<T: 'static>(&mut self, mut items: Vec<T>) -> *mut T {
        let start = items.as_mut_ptr();
        self.0.push(Box::new(items));
        start
    }

    fn text(&mut self, text: &str) -> *const c_char {
        self.list(c_string(text).into_bytes_with_nul()).cast()
    }

    fn tensor(&mut self, tensor: &OperatorTensor, ordinal: i32) -> devbound_tensor {
        devbound_tensor {
            data: tensor.as_raw(),
            device: device(tensor.is_on_host(), ordinal),
            ndim: tensor.shape().len() as i32,
            dtype: devbound_dtype::from(tensor.dtype()),
            shape: self.list(tensor.shape().into()),
            strides: self.list(tensor.strides().into()),
            byte_offset: 0,
        }
    }

    fn value(&mut self, name: &str, value: &Value<OperatorTensor>, ordinal: i32) -> *const devbound_value {
        let mut shown =
            devbound_value { size: size_of::<devbound_value>(), name: self.text(name), ..Default::default() };
        match value {
            Value::None => {}
            Value::Tensor(tensor) => (shown.kind, shown.tensor) = (DEVBOUND_VALUE_TENSOR, self.tensor(tensor, ordinal)),
            &Value::Int(number) => (shown.kind, shown.integer) = (DEVBOUND_VALUE_INT, number),
            &Value::Float(number) => (shown.kind, shown.real) = (DEVBOUND_VALUE_FLOAT, number),
            &Value::Bool(truth) => (shown.kind, shown.integer) = (DEVBOUND_VALUE_BOOL, truth.into()),
            Value::Text(text) => (shown.kind, shown.text) = (DEVBOUND_VALUE_TEXT, self.text(text)),
            &Value::DType(dtype) => (shown.kind, shown.tensor.dtype) = (DEVBOUND_VALUE_DTYPE, dtype.into()),
            &Value::Device { is_host } => {
                (shown.kind, shown.tensor.device) = (DEVBOUND_VALUE_DEVICE, device(is_host, ordinal));
            }
            Value::List(items) => {
                let pointers = items.iter().map(|item| self.value(name, item, ordinal)).collect();
                (shown.kind, shown.items, shown.item_count) = (DEVBOUND_VALUE_LIST, self.list(pointers), items.len());
            }
        }
        self.list(vec![shown])
    }
}

/// # Safety
/// The function must be callable with `user` on any thread, for as long as the result is called.
unsafe fn adapt(function: devbound_operator_function, user: *mut c_void) -> Option<Box<Function>> {
    let (function, user) = (function?, user as usize);
    Some(Box::new(move |call| {
        let (mut pointees, ordinal) = (Pointees::default(), call.ordinal());
        let arguments = call.arguments().iter().map(|(name, value)| pointees.value(name, value, ordinal)).collect();
        let result = |index| call.result(index).map(|it| pointees.tensor(it, ordinal)).unwrap_or_default();
        let results = (0..call.result_count()).map(result).collect();
        let shown = devbound_operator_call {
            size: size_of::<devbound_operator_call>(),
            name: pointees.text(call.name()),
            device: ordinal,
            stream: call.stream().as_raw(),
            arguments: pointees.list(arguments),
            argument_count: call.arguments().len(),
            results: pointees.list(results),
            result_count: call.result_count(),
            message: std::ptr::null(),
        };
        let mut frame = Frame { shown, call, pointees };
        match function(user as *mut c_void, (&raw mut frame).cast()) {
            DEVBOUND_OK => Ok(()),
            status => {
                let message = optional_text(frame.shown.message).unwrap_or(c"it failed, and gave no reason");
                Err(Error::new(status, message.to_string_lossy().into()))
            }
        }
    }))
}

/// Offers an operator to every later load in the process, on any GPU. It needs no `devbound_init`. Its functions and `user`
/// must stay valid until it is unregistered and the programs that were loaded meanwhile are destroyed.
#[c_function]
pub unsafe fn devbound_operator_register(definition: *const devbound_operator) -> Result<()> {
    const KNOWN_FLAGS: u64 = DEVBOUND_OPERATOR_REPLAYABLE | DEVBOUND_OPERATOR_ANY_VALUES;
    if definition.is_null() {
        return Err(is_null("definition"));
    }
    let devbound_operator { name, flags, writes, describe, run, user, .. } = read_growing(definition, "definition")?;
    if flags & !KNOWN_FLAGS != 0 {
        fail!(DEVBOUND_ERROR_UNSUPPORTED, "definition->flags has the unknown bits {:#x}", flags & !KNOWN_FLAGS);
    }
    let run = adapt(run, user).ok_or_else(|| is_null("definition->run"))?;
    let mut operator = Operator::with_function(&text(name, "definition->name")?.to_string_lossy(), run);
    operator.0.describe = adapt(describe, user);
    operator.0.is_replayable = flags & DEVBOUND_OPERATOR_REPLAYABLE != 0;
    operator.0.takes_any_values = flags & DEVBOUND_OPERATOR_ANY_VALUES != 0;
    let writes = optional_text(writes).unwrap_or_default().to_string_lossy();
    writes.split(',').map(str::trim).filter(|name| !name.is_empty()).fold(operator, Operator::writes).register()
}

/// Programs that are already loaded go on using it.
#[c_function]
pub unsafe fn devbound_operator_unregister(name: *const c_char) -> Result<()> {
    Operator::unregister(&text(name, "name")?.to_string_lossy())
}

/// Makes `call->results[index]`, from within the function that was given `call`, on its thread. It gets the type, the shape
/// and the strides of `like`, and is on the host if that is, or else on the model's GPU. The model's kernels assume those
/// that the operator's fake function gave at export, and nothing checks them.
#[c_function]
pub unsafe fn devbound_operator_make_result(
    call: *mut devbound_operator_call,
    index: usize,
    like: *const devbound_tensor,
) -> Result<()> {
    let like = &Promised::slice(like, 1, "like")?[0];
    let layout = like.layout().map_err(|error| error.of("like"))?;
    let strides = (!like.strides.is_null()).then(|| std::slice::from_raw_parts(like.strides, layout.shape.len()));
    let place = if like.device.device_type == DEVBOUND_DEVICE_CPU { Place::Cpu } else { Place::Device };
    if call.is_null() || !operator_scope::is_inside() {
        fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "call is not that of an operator which this thread is running");
    }
    let Frame { shown, call, pointees } = &mut *call.cast::<Frame>();
    let ordinal = call.ordinal();
    let made = pointees.tensor(call.make_in(place, index, layout.dtype, &layout.shape, strides)?, ordinal);
    shown.results.cast_mut().add(index).write(made);
    Ok(())
}
