//! Runs a shim in the user's libtorch, through its stable C interface, on our tensors and our stream.

use std::ffi::{CStr, c_char};

use libloading::os::unix::Library;

use super::shim::{Kind, Shim, Word};
use crate::aoti::c_values::{CPU, CUDA, dtype, list};
use crate::driver::RawStream;
use crate::error::{Error, Result, cause_of, error, fail};
use crate::format::DType;
use crate::host::{blame_loading, open_first};
use crate::ops::host::{OperatorCall, OperatorTensor, Request};
use crate::ops::{Place, Queue, Tensor};
use crate::plan::operators::Value;

type Handle = Word;
type Getter<T> = unsafe extern "C" fn(Handle, *mut T) -> i32;
type Release = unsafe extern "C" fn(Handle) -> i32;
type FromBlob = unsafe extern "C" fn(usize, i64, *const i64, *const i64, i64, i32, i32, i32, *mut Handle) -> i32;

/// One of libtorch's functions for an operator, with those for its tensors.
pub struct Forwarded {
    function: usize,
    from_blob: FromBlob,
    delete_tensor: Release,
    is_defined: Getter<bool>,
    get_dim: Getter<i64>,
    get_sizes: Getter<*const i64>,
    get_strides: Getter<*const i64>,
    get_dtype: Getter<i32>,
    get_device_type: Getter<i32>,
    get_data_ptr: Getter<usize>,
    /// What makes a stream current and what undoes that, unless the model is for the CPU.
    stream_scope: Option<(unsafe extern "C" fn(usize, i32, *mut Handle) -> i32, Release)>,
    /// Older versions only print it.
    last_failure: Option<unsafe extern "C" fn() -> *const c_char>,
}

/// A tensor or a scope of libtorch's in which a stream is current.
struct Held(Handle, Release);

impl Drop for Held {
    fn drop(&mut self) {
        if self.0 != 0 {
            // SAFETY: the function is the one for this handle, which is ours alone.
            unsafe { (self.1)(self.0) };
        }
    }
}

/// What the words of one call point to.
#[derive(Default)]
struct Lent {
    tensors: Vec<Held>,
    lists: Vec<Vec<Word>>,
}

impl Lent {
    fn list(&mut self, mut words: Vec<Word>) -> Word {
        let start = words.as_mut_ptr() as Word;
        self.lists.push(words);
        start
    }
}

impl Forwarded {
    pub fn find(import: &str, is_for_cpu: bool) -> Result<Self> {
        let file = if is_for_cpu { "libtorch_cpu.so" } else { "libtorch_cuda.so" };
        // It stays open even if it lacks the function, since it may have started threads.
        let find = |library: &Library| Ok(Self::in_library(library, import, is_for_cpu));
        let (_, found) = open_first([file].into_iter(), find).map_err(|causes| {
            blame_loading(error!(
                DEVBOUND_ERROR_UNSUPPORTED,
                "the model needs libtorch for {import}, which does not load ({causes}). Add PyTorch's folder `lib` to \
                 LD_LIBRARY_PATH"
            ))
        })?;
        found.map_err(|cause| {
            let cause = cause_of(&cause);
            error!(
                DEVBOUND_ERROR_UNSUPPORTED,
                "{cause}; use a libtorch at least as new as the one that exported the model"
            )
        })
    }

    fn in_library(library: &Library, import: &str, is_for_cpu: bool) -> std::result::Result<Self, libloading::Error> {
        // SAFETY: the types are those of PyTorch's shim.h.
        unsafe {
            Ok(Self {
                function: *library.get(import)?,
                from_blob: *library.get("aoti_torch_create_tensor_from_blob")?,
                delete_tensor: *library.get("aoti_torch_delete_tensor_object")?,
                is_defined: *library.get("aoti_torch_is_defined")?,
                get_dim: *library.get("aoti_torch_get_dim")?,
                get_sizes: *library.get("aoti_torch_get_sizes")?,
                get_strides: *library.get("aoti_torch_get_strides")?,
                get_dtype: *library.get("aoti_torch_get_dtype")?,
                get_device_type: *library.get("aoti_torch_get_device_type")?,
                get_data_ptr: *library.get("aoti_torch_get_data_ptr")?,
                stream_scope: match is_for_cpu {
                    true => None,
                    false => Some((
                        *library.get("aoti_torch_create_cuda_stream_guard")?,
                        *library.get("aoti_torch_delete_cuda_stream_guard")?,
                    )),
                },
                last_failure: library.get("torch_exception_get_what_without_backtrace").ok().map(|it| *it),
            })
        }
    }

    /// # Safety
    /// This must be that shim's function, and the words and the request those of one call of it.
    pub unsafe fn run(&self, queue: &mut Queue, shim: &Shim, words: &[Word], request: Request) -> Result<Vec<Tensor>> {
        queue.executor.forbid_replay(&format!("libtorch runs its operator {}", shim.operator))?;
        // SAFETY: passed on from the caller.
        queue.call_now(request, false, &|call: &mut OperatorCall| unsafe { self.call(call, shim, words) })
    }

    /// # Safety
    /// As for [`Forwarded::run`].
    unsafe fn call(&self, call: &mut OperatorCall, shim: &Shim, given: &[Word]) -> Result<()> {
        let ordinal = call.gpu.ordinal();
        let stream = call.stream.expect("a call that runs has a stream");
        let _scope = self.make_current(stream, ordinal)?;
        let mut lent = Lent::default();
        let mut words = given.to_vec();
        let mut results = Vec::from_iter(words.iter().map(|_| Held(0, self.delete_tensor)));
        // Numbers, strings and their lists are passed on as they came.
        for ((word, parameter), result) in words.iter_mut().zip(shim.parameters).zip(&mut results) {
            let value = call.argument(parameter.name()).ok();
            *word = match (parameter.kind, value) {
                (Kind::Tensor | Kind::MaybeTensor | Kind::Tensors | Kind::MaybeTensors, Some(value)) => {
                    let is_optional = matches!(parameter.kind, Kind::MaybeTensor | Kind::MaybeTensors);
                    self.lend(value, is_optional, ordinal, &mut lent)?
                }
                // The model takes its GPU for number 0, and gives the CPU -1.
                (Kind::DeviceIndex, _) if *word as i32 >= 0 && self.stream_scope.is_some() => ordinal as Word,
                (Kind::Result, _) => &raw mut result.0 as Word,
                (Kind::KnownResult, _) => lent.list(vec![0]),
                _ => *word,
            };
        }
        // SAFETY: each word is what the model passed, or libtorch's own form of that.
        self.check(unsafe { (shim.call)(self.function, &words) })?;
        shim.wanted_results(given).enumerate().try_for_each(|(index, at)| self.take(call, index, &results[at], stream))
    }

    fn make_current(&self, stream: RawStream, ordinal: i32) -> Result<Option<Held>> {
        let Some((create, delete)) = self.stream_scope else { return Ok(None) };
        // libtorch would take an odd handle for one of its own streams.
        let handle = if stream == RawStream::LEGACY { 0 } else { stream.handle() };
        let mut scope = Held(0, delete);
        // SAFETY: the stream is of that GPU, and outlives the scope.
        self.check(unsafe { create(handle, ordinal, &mut scope.0) }).map(|()| Some(scope))
    }

    fn lend(&self, value: &Value<OperatorTensor>, is_optional: bool, ordinal: i32, lent: &mut Lent) -> Result<Word> {
        Ok(match value {
            Value::Tensor(tensor) => {
                let shape = tensor.shape();
                let strides = tensor.strides();
                let mut held = Held(0, self.delete_tensor);
                let (kind, index) = if tensor.is_on_host() { (CPU, -1) } else { (CUDA, ordinal) };
                let data = tensor.as_raw() as usize;
                let rank = shape.len() as i64;
                let code = tensor.dtype().torch();
                // SAFETY: the memory is as described, and outlives the handle.
                self.check(unsafe {
                    (self.from_blob)(data, rank, shape.as_ptr(), strides.as_ptr(), 0, code, kind, index, &mut held.0)
                })?;
                let handle = held.0;
                lent.tensors.push(held);
                if is_optional { lent.list(vec![handle]) } else { handle }
            }
            Value::List(items) => {
                let words =
                    items.iter().map(|item| self.lend(item, is_optional, ordinal, lent)).collect::<Result<_>>()?;
                lent.list(words)
            }
            _ if is_optional => 0,
            _ => fail!(DEVBOUND_ERROR_MODEL, "the model passes a null tensor"),
        })
    }

    /// Copies a result to memory of ours with the same strides. libtorch frees its own in the stream's order.
    fn take(&self, call: &mut OperatorCall, index: usize, result: &Held, stream: RawStream) -> Result<()> {
        if result.0 == 0 || !self.ask(self.is_defined, result)? {
            return call.make_result(index, DType::Uint8, &[0], None).map(drop);
        }
        let rank = self.ask(self.get_dim, result)?;
        let from = self.ask(self.get_data_ptr, result)?;
        let [shape, strides] = [self.ask(self.get_sizes, result)?, self.ask(self.get_strides, result)?];
        let place = if self.ask(self.get_device_type, result)? == CPU { Place::Cpu } else { Place::Device };
        let dtype = dtype(self.ask(self.get_dtype, result)?)?;
        let gpu = call.gpu;
        // SAFETY: a tensor has that many sizes and strides, and the two span as many bytes since they have the same.
        unsafe {
            let to = call.make_in(place, index, dtype, list(shape, rank), Some(list(strides, rank)))?.bytes();
            match place {
                _ if to.is_empty() => {}
                Place::Cpu => (from as *const u8).copy_to(to.start as *mut u8, to.len()),
                _ => gpu.copy(to.start, from, to.len(), stream)?,
            }
        }
        Ok(())
    }

    fn ask<T: Default>(&self, get: Getter<T>, tensor: &Held) -> Result<T> {
        let mut answer = T::default();
        // SAFETY: the tensor is alive.
        self.check(unsafe { get(tensor.0, &mut answer) }).map(|()| answer)
    }

    fn check(&self, status: i32) -> Result<()> {
        if status == 0 { Ok(()) } else { Err(self.failure()) }
    }

    fn failure(&self) -> Error {
        // SAFETY: it gives a C string that lasts until this thread's next failure.
        match self.last_failure.map(|get| unsafe { CStr::from_ptr(get()) }.to_string_lossy()) {
            Some(message) => error!(DEVBOUND_ERROR_MODEL, "libtorch reports: {message}"),
            None => error!(DEVBOUND_ERROR_MODEL, "it failed in libtorch, which has written why to standard error"),
        }
    }
}
