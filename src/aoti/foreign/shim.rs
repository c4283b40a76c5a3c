//! Describes one of PyTorch's C functions for an ATen operator, and reads its arguments by their kinds.

use std::ffi::c_char;

use crate::aoti::c_values::{CPU, CUDA, dtype, list, tensor, text};
use crate::error::{Result, error, fail};
use crate::ops::Tensor;
use crate::ops::host::Request;
use crate::plan::operators::Value;

/// The bits of an argument.
pub type Word = u64;

pub trait FromWord {
    fn from_word(word: Word) -> Self;
    fn to_word(self) -> Word;
}

macro_rules! words {
    ($($type:ty: $from:expr, $to:expr;)*) => {$(
        impl FromWord for $type {
            fn from_word(word: Word) -> Self {
                ($from)(word)
            }

            fn to_word(self) -> Word {
                ($to)(self)
            }
        }
    )*};
}

words! {
    Word: std::convert::identity, std::convert::identity;
    i32: |word| word as i32, |number| number as Word;
    f64: f64::from_bits, f64::to_bits;
}

macro_rules! kinds {
    ($($type:ty: $($(#[doc = $doc:literal])* $kind:ident),*;)*) => {
        /// A parameter of a shim. One that may be absent is a pointer, and a list is followed by its length.
        #[derive(Clone, Copy, PartialEq)]
        pub enum Kind { $($($(#[doc = $doc])* $kind,)*)* }

        /// How C passes each kind.
        pub mod passed { $($(pub type $kind = $type;)*)* }
    };
}

kinds! {
    u64: Tensor, MaybeTensor, Tensors, MaybeTensors, Int, MaybeInt, Ints, MaybeInts, MaybeFloat, MaybeFloats, MaybeBool,
        Bools, Text, MaybeText, MaybeDType, MaybeLayout, MaybeMemoryFormat, MaybeDevice, Generator, Length,
        /// Where a new tensor goes. It is null if the model has no use for one.
        Result,
        /// Where an integer goes, which the model has already put there.
        KnownResult;
    i32: Bool, DType, DeviceIndex;
    f64: Float;
}

pub struct Parameter {
    pub name: &'static str,
    pub kind: Kind,
    pub is_written: bool,
}

pub struct Shim {
    pub operator: &'static str,
    /// Without the prefix of its family.
    pub function: &'static str,
    pub parameters: &'static [Parameter],
    /// Calls the function at that address, which must have this signature, with a word for each parameter.
    pub call: unsafe fn(usize, &[Word]) -> i32,
    /// One for each family that has the function.
    pub imports: &'static [(usize, *const ())],
}

impl Parameter {
    /// As the operator's schema has it.
    pub fn name(&self) -> &'static str {
        self.name.trim_end_matches('_')
    }
}

/// `None` for a parameter that only C has.
///
/// # Safety
/// `word` must be of that kind, and `next` the word after it.
unsafe fn value(kind: Kind, word: Word, next: Word) -> Result<Option<Value<Tensor>>> {
    type Handle<'t> = Option<&'t Tensor>;
    let of_handle = |handle: Handle| handle.cloned().map_or(Value::None, Value::Tensor);
    let named = |names: &[&str], code: i32| {
        let unknown = || error!(DEVBOUND_ERROR_UNSUPPORTED, "it is given the layout or memory format number {code}");
        names.get(code as usize).map(|&name| Value::Text(name.into())).ok_or_else(unknown)
    };
    // SAFETY: each pointer is read as the type that its kind has in PyTorch's header.
    unsafe {
        let length = next as i64;
        let pointee = || *(word as *const Word);
        let small = || *(word as *const i32);
        let ints =
            |start: Word| Value::List(list(start as *const i64, length).iter().copied().map(Value::Int).collect());
        let string = |start: Word| Value::Text(text(start as *const c_char).to_string_lossy().into());
        Ok(Some(match kind {
            Kind::Length | Kind::DeviceIndex | Kind::Result | Kind::KnownResult => return Ok(None),
            Kind::Generator if word == 0 => return Ok(None),
            Kind::Generator => fail!(DEVBOUND_ERROR_UNSUPPORTED, "it is given a generator of random numbers"),
            Kind::Tensor => Value::Tensor(tensor((word as *const Tensor).as_ref())?.clone()),
            Kind::Tensors => Value::List(list(word as *const Handle, length).iter().copied().map(of_handle).collect()),
            Kind::MaybeTensors => {
                let handles = list(word as *const Option<&Handle>, length).iter();
                Value::List(handles.map(|handle| of_handle(handle.copied().flatten())).collect())
            }
            Kind::Int => Value::Int(word as i64),
            Kind::Ints => ints(word),
            Kind::Float => Value::Float(f64::from_word(word)),
            Kind::Bool => Value::Bool(word != 0),
            Kind::Bools => {
                Value::List(list(word as *const i32, length).iter().map(|&it| Value::Bool(it != 0)).collect())
            }
            Kind::Text => string(word),
            Kind::DType => Value::DType(dtype(word as i32)?),
            _ if word == 0 => Value::None,
            Kind::MaybeTensor => of_handle(*(word as *const Handle)),
            Kind::MaybeInt => Value::Int(pointee() as i64),
            Kind::MaybeInts => ints(pointee()),
            Kind::MaybeFloat => Value::Float(f64::from_word(pointee())),
            Kind::MaybeFloats => {
                Value::List(list(pointee() as *const f64, length).iter().copied().map(Value::Float).collect())
            }
            Kind::MaybeBool => Value::Bool(small() != 0),
            Kind::MaybeText => string(pointee()),
            Kind::MaybeDType => Value::DType(dtype(small())?),
            Kind::MaybeLayout => named(&["strided"], small())?,
            Kind::MaybeMemoryFormat => {
                named(&["contiguous_format", "preserve_format", "channels_last", "channels_last_3d"], small())?
            }
            Kind::MaybeDevice if [CPU, CUDA].contains(&small()) => Value::Device { is_host: small() == CPU },
            Kind::MaybeDevice => fail!(DEVBOUND_ERROR_UNSUPPORTED, "it is given the device type {}", small()),
        }))
    }
}

impl Shim {
    /// The places in a call's words of the results that the model wants.
    pub fn wanted_results<'w>(&'w self, words: &'w [Word]) -> impl Iterator<Item = usize> + Clone + 'w {
        (0..words.len()).filter(|&at| self.parameters[at].kind == Kind::Result && words[at] != 0)
    }

    /// # Safety
    /// The words must be arguments for it, as PyTorch's header describes them.
    pub unsafe fn request(&self, words: &[Word]) -> Result<Request<'static>> {
        let argument = |(at, parameter): (usize, &Parameter)| {
            // SAFETY: passed on from the caller.
            let value = unsafe { value(parameter.kind, words[at], words.get(at + 1).copied().unwrap_or(0)) };
            value.map(|value| Some((parameter.name().to_owned(), value?))).transpose()
        };
        let arguments = self.parameters.iter().enumerate().filter_map(argument).collect::<Result<_>>();
        let arguments = arguments.map_err(|error| error.about(format_args!("operator {}", self.operator)))?;
        let mut request = Request::new(self.operator, &arguments, self.wanted_results(words).count());
        self.parameters.iter().filter(|it| it.is_written).try_for_each(|it| request.note_write(it.name()))?;
        Ok(request)
    }
}
