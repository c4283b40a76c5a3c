//! The one error type: a status for programs and a message for people.

mod advice;
#[cfg(test)]
mod tests;

use std::cell::Cell;

pub(crate) use devbound_macros::named_errors;

pub use self::advice::{Advice, Wording};
use crate::status::*;

thread_local! {
    /// Whether this thread is running the library's code, whose panics must not be printed.
    pub static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// The result of a call of devbound.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call failed: a [kind](Error::kind) for programs, and a message for people.
///
/// The message starts with the function that was called. Only the report of a fatal fault does not, since every call
/// gives the same one.
// Boxed, so that a `Result` on the fast path fits in registers.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", self.worded_for(Wording::Rust))]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    status: devbound_status,
    /// The one that the user called.
    function: Option<&'static str>,
    reason: String,
    advice: Option<Advice>,
}

impl Error {
    #[cold]
    #[doc(hidden)]
    pub fn new(status: devbound_status, reason: String) -> Self {
        Self(Box::new(Details { status, function: None, reason, advice: None }))
    }

    pub(crate) fn advising(mut self, advice: impl Into<Option<Advice>>) -> Self {
        self.0.advice = advice.into();
        self
    }

    /// Changes the reason, and keeps the advice. Formatting the error into a new one would fix that in Rust's words.
    pub(crate) fn restated(mut self, status: devbound_status, restate: impl FnOnce(&str) -> String) -> Self {
        self.0.status = status;
        self.0.reason = restate(&self.0.reason);
        self
    }

    /// The message, for a reader of that interface.
    #[doc(hidden)]
    pub fn worded_for(&self, wording: Wording) -> String {
        // The readers of these two have called no function of this library.
        let function = self.0.function.filter(|_| !matches!(wording, Wording::Python | Wording::Command));
        let start = function.map(|function| format!("{function}: ")).unwrap_or_default();
        let end = self.0.advice.as_ref().map(|it| format!("; {}", it.spelled_for(wording))).unwrap_or_default();
        format!("{start}{}{end}", self.0.reason)
    }

    /// For a status that a callback returned, which must not pass for the death of the device.
    #[doc(hidden)]
    pub fn from_host(status: devbound_status, message: String) -> Self {
        let mut error = Self::new(status, message);
        if error.is_terminal() {
            error.0.status = DEVBOUND_ERROR_NOT_FOUND;
        }
        error
    }

    #[doc(hidden)]
    pub fn from_panic(panic: Box<dyn std::any::Any + Send>) -> Self {
        Self::new(DEVBOUND_ERROR_INTERNAL, format!("a bug in devbound: {}", text_of_panic(&*panic)))
    }

    /// The status that the C interface would return.
    pub fn status(&self) -> devbound_status {
        self.0.status
    }

    /// Says which file or argument the message is about.
    #[cold]
    #[doc(hidden)]
    pub fn about(self, subject: impl std::fmt::Display) -> Self {
        let status = self.status();
        if self.is_terminal() { self } else { self.restated(status, |reason| format!("{subject}: {reason}")) }
    }

    /// Completes a message that is a predicate, such as "is NULL".
    #[cold]
    #[doc(hidden)]
    pub fn of(self, subject: impl std::fmt::Display) -> Self {
        match self.status() {
            DEVBOUND_ERROR_FAULT | DEVBOUND_ERROR_DRIVER => self,
            status => self.restated(status, |predicate| format!("{subject} {predicate}")),
        }
    }

    #[doc(hidden)]
    pub fn is_out_of_memory(&self) -> bool {
        self.status() == DEVBOUND_ERROR_OUT_OF_MEMORY
    }

    /// Whether the context is beyond use, so that nothing queued in it will touch memory again.
    #[doc(hidden)]
    pub fn is_terminal(&self) -> bool {
        matches!(self.status(), DEVBOUND_ERROR_FAULT | DEVBOUND_ERROR_CONTEXT_RESET | DEVBOUND_ERROR_NO_DRIVER)
    }
}

/// Runs the body of a public function, and names that in its error. Where one calls another, the outer is named.
pub fn in_function<T>(name: &'static str, body: impl FnOnce() -> Result<T>) -> Result<T> {
    body().map_err(|mut error| {
        error.0.function = (error.status() != DEVBOUND_ERROR_FAULT).then_some(name);
        error
    })
}

pub fn text_of_panic(panic: &(dyn std::any::Any + Send)) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref::<&str>().copied());
    text.unwrap_or("a panic")
}

/// What the dynamic loader said, which `libloading` keeps behind a text of its own.
pub fn cause_of(error: &libloading::Error) -> String {
    std::error::Error::source(error).map_or_else(|| error.to_string(), ToString::to_string)
}

/// Builds an [`Error`] from a status name and a format string. `advice = ...` may come between the two.
macro_rules! error {
    ($status:ident, advice = $advice:expr, $($message:tt)+) => {
        $crate::error::error!($status, $($message)+).advising($advice)
    };
    ($status:ident, $($message:tt)+) => {
        $crate::error::Error::new($crate::status::$status, format!($($message)+))
    };
}

/// Returns an [`Error`] from the enclosing function.
macro_rules! fail {
    ($($error:tt)+) => {
        return Err($crate::error::error!($($error)+))
    };
}

pub(crate) use {error, fail};

impl From<std::collections::TryReserveError> for Error {
    fn from(cause: std::collections::TryReserveError) -> Self {
        Self::new(DEVBOUND_ERROR_OUT_OF_MEMORY, format!("out of CPU memory: {cause}"))
    }
}

impl From<crate::format::Error> for Error {
    fn from(error: crate::format::Error) -> Self {
        match error {
            crate::format::Error::Malformed(message) => Self::new(DEVBOUND_ERROR_INVALID_FILE, message),
            crate::format::Error::Unsupported(message) => Self::new(DEVBOUND_ERROR_UNSUPPORTED, message),
            crate::format::Error::OutOfMemory(_) => Self::new(DEVBOUND_ERROR_OUT_OF_MEMORY, error.to_string()),
        }
    }
}
