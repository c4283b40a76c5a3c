//! The one error type: a status for programs and a message for people.

use std::cell::Cell;

use crate::status::*;

thread_local! {
    /// Whether this thread is running the library's code, whose panics must not be printed.
    pub static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// The result of a call of devbound.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call failed: a [kind](Error::kind) for programs, and a message for people.
// Boxed, so that a `Result` on the fast path fits in registers.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", .0.message)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    status: devbound_status,
    message: String,
}

impl Error {
    #[cold]
    #[doc(hidden)]
    pub fn new(status: devbound_status, message: String) -> Self {
        Self(Box::new(Details { status, message }))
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
        if self.is_terminal() { self } else { Self::new(self.status(), format!("{subject}: {self}")) }
    }

    /// Completes a message that is a predicate, such as "is NULL".
    #[cold]
    #[doc(hidden)]
    pub fn of(self, subject: impl std::fmt::Display) -> Self {
        match self.status() {
            DEVBOUND_ERROR_FAULT | DEVBOUND_ERROR_DRIVER => self,
            status => Self::new(status, format!("{subject} {self}")),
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

pub fn text_of_panic(panic: &(dyn std::any::Any + Send)) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref::<&str>().copied());
    text.unwrap_or("a panic")
}

/// What the dynamic loader said, which `libloading` keeps behind a text of its own.
pub fn cause_of(error: &libloading::Error) -> String {
    std::error::Error::source(error).map_or_else(|| error.to_string(), ToString::to_string)
}

/// Builds an [`Error`] from a status name and a format string.
macro_rules! error {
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
