//! What an operator's import is given, from the C types of PyTorch's headers.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;

use crate::aoti::c_values::{dtype, list, tensor, text};
use crate::error::{Result, error};
use crate::format::DType;
use crate::ops::Tensor;

/// Defines a file's `IMPORTS` from functions of a queue and of [`Argument`]s. A list is a pair, since
/// C passes its length after it. `#[also(name)]` gives a function a second name.
macro_rules! operators {
    ($(
        $(#[doc = $doc:literal])* $(#[also($alias:ident)])?
        fn $name:ident($queue:ident: &mut $context:ident $(, $($plain:ident)? $(($list:ident, $length:ident))?: $type:ty)* $(,)?) $body:block
    )*) => {
        pub(super) const IMPORTS: &[$crate::aoti::imports::operators::arguments::Import] = &[$({
            use $crate::aoti::imports::operators::arguments::{Argument, Import};
            #[allow(clippy::too_many_arguments)]
            unsafe extern "C" fn import($($($plain)? $($list)?: <$type as Argument>::Raw, $($length: i64,)?)*) -> i32 {
                // SAFETY: the library passes what PyTorch's header says.
                $(let $($plain)? $($list)? = unsafe { <$type>::parse($($plain)? $($list)?, 0 $(+ $length)?) };)*
                $crate::aoti::session::in_session(|session| {
                    let $queue: &mut $context = session;
                    $(let $($plain)? $($list)? = $($plain)? $($list)??;)*
                    $body
                })
            }
            Import { names: &[stringify!($name) $(, stringify!($alias))?], address: import as *const (), c_types: &[$(<$type>::C_TYPE),*] }
        }),*];
    };
}

pub struct Import {
    pub names: &'static [&'static str],
    pub address: *const (),
    #[cfg_attr(not(test), expect(dead_code))]
    pub c_types: &'static [&'static str],
}

pub trait Argument: Sized {
    type Raw;
    /// As the headers spell it, without `const`. A list's type includes that of its length.
    const C_TYPE: &str;

    /// `length` is that of a list, and otherwise 0.
    ///
    /// # Safety
    /// `raw` must be as the header describes it, and outlive the result.
    unsafe fn parse(raw: Self::Raw, length: i64) -> Result<Self>;
}

macro_rules! arguments {
    ($($type:ty, $c_type:literal, |$raw:ident: $raw_type:ty, $length:pat_param| $parse:expr;)*) => {$(
        #[allow(clippy::extra_unused_lifetimes)]
        impl<'a> Argument for $type {
            type Raw = $raw_type;
            const C_TYPE: &'static str = $c_type;

            #[allow(unused_unsafe)]
            unsafe fn parse($raw: Self::Raw, $length: i64) -> Result<Self> {
                // SAFETY: passed on from the caller.
                unsafe { $parse }
            }
        }
    )*};
}

/// A `bool` of C. The generated functions take an `int32_t` instead.
pub struct CBool(pub bool);

/// A list of handles, any of which may be null.
pub struct Handles<'a>(pub &'a [Option<&'a Tensor>]);

/// A generator of random numbers, which must be left out.
pub struct NoGenerator;

pub type List<'a> = &'a [i64];

/// Where the library wants a new handle, which it then owns. It passes null for a result that the meta function lacks.
pub struct Out<'a>(Option<&'a mut Option<Box<Tensor>>>);

arguments! {
    i64, "int64_t", |raw: i64, _| Ok(raw);
    f64, "double", |raw: f64, _| Ok(raw);
    i32, "int32_t", |raw: i32, _| Ok(raw);
    bool, "int32_t", |raw: i32, _| Ok(raw != 0);
    CBool, "bool", |raw: bool, _| Ok(CBool(raw));
    DType, "int32_t", |raw: i32, _| dtype(raw);
    &'a CStr, "char*", |raw: *const c_char, _| Ok(text(raw));
    &'a Tensor, "AtenTensorHandle", |raw: Option<&'a Tensor>, _| tensor(raw);
    Option<i64>, "int64_t*", |raw: *const i64, _| Ok(raw.as_ref().copied());
    List<'a>, "int64_t*, int64_t", |raw: *const i64, length| Ok(list(raw, length));
    Handles<'a>, "AtenTensorHandle*, uint32_t", |raw: *const Option<&'a Tensor>, length| {
        Ok(Handles(list(raw, (length as u32).into())))
    };
    Option<&'a Tensor>, "AtenTensorHandle*", |raw: *const Option<&'a Tensor>, _| Ok(raw.as_ref().copied().flatten());
    Vec<Option<&'a Tensor>>, "AtenTensorHandle**, int64_t", |raw: *const Option<&'a Option<&'a Tensor>>, length| {
        Ok(list(raw, length).iter().map(|handle| handle.copied().flatten()).collect())
    };
    Option<&'a mut i64>, "int64_t*", |raw: Option<&'a mut MaybeUninit<i64>>, _| Ok(raw.map(|it| it.write(0)));
    // The handle is null after a failure, which generated code does not always check.
    Out<'a>, "AtenTensorHandle*", |raw: Option<&'a mut MaybeUninit<Option<Box<Tensor>>>>, _| {
        Ok(Out(raw.map(|handle| handle.write(None))))
    };
    Vec<&'a Tensor>, "AtenTensorHandle*, int64_t", |raw: *const Option<&'a Tensor>, length| {
        list(raw, length).iter().copied().map(tensor).collect()
    };
    NoGenerator, "AtenGeneratorHandle*", |raw: usize, _| {
        let given = || error!(DEVBOUND_ERROR_UNSUPPORTED, "the model draws from a generator of its own; leave that out");
        (raw == 0).then_some(NoGenerator).ok_or_else(given)
    };
    Option<f64>, "double*", |raw: *const f64, _| Ok(raw.as_ref().copied());
    Option<i32>, "int32_t*", |raw: *const i32, _| Ok(raw.as_ref().copied());
    Option<DType>, "int32_t*", |raw: *const i32, _| raw.as_ref().map(|&code| dtype(code)).transpose();
}

impl Out<'_> {
    pub fn give(self, result: Tensor) -> Result<()> {
        self.give_if_wanted(|| Ok(result))
    }

    pub fn give_if_wanted(self, make: impl FnOnce() -> Result<Tensor>) -> Result<()> {
        self.0.map_or(Ok(()), |handle| make().map(|result| *handle = Some(Box::new(result))))
    }
}

pub fn give<const N: usize>(outs: [Out; N], results: [Tensor; N]) -> Result<()> {
    outs.into_iter().zip(results).try_for_each(|(out, result)| out.give(result))
}
