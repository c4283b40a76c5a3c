//! The statuses as a Rust enum, and by name.

use std::ffi::c_char;

use crate::error::Error;
use crate::status::*;

macro_rules! kinds {
    ($($kind:ident = $status:ident,)*) => {
        /// What went wrong, for a program to act on. There is one for each status of the C interface.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ErrorKind {
            $(#[doc = concat!("See [`", stringify!($status), "`].")] $kind,)*
        }

        pub(crate) fn status_name(status: devbound_status) -> *const c_char {
            match status {
                DEVBOUND_OK => c"DEVBOUND_OK".as_ptr(),
                $($status => concat!(stringify!($status), "\0").as_ptr().cast(),)*
                _ => c"unknown status".as_ptr(),
            }
        }

        impl Error {
            /// What went wrong. The message says more, for people.
            pub fn kind(&self) -> ErrorKind {
                match self.status() {
                    $($status => ErrorKind::$kind,)*
                    _ => ErrorKind::Internal,
                }
            }
        }
    };
}

kinds! {
    InvalidArgument = DEVBOUND_ERROR_INVALID_ARGUMENT,
    NoDriver = DEVBOUND_ERROR_NO_DRIVER,
    NoSuchDevice = DEVBOUND_ERROR_NO_SUCH_DEVICE,
    NotInitialized = DEVBOUND_ERROR_NOT_INITIALIZED,
    WrongDevice = DEVBOUND_ERROR_WRONG_DEVICE,
    InvalidHandle = DEVBOUND_ERROR_INVALID_HANDLE,
    InvalidPointer = DEVBOUND_ERROR_INVALID_POINTER,
    TensorMismatch = DEVBOUND_ERROR_TENSOR_MISMATCH,
    OutOfMemory = DEVBOUND_ERROR_OUT_OF_MEMORY,
    NotFound = DEVBOUND_ERROR_NOT_FOUND,
    InvalidFile = DEVBOUND_ERROR_INVALID_FILE,
    Unsupported = DEVBOUND_ERROR_UNSUPPORTED,
    WrongArchitecture = DEVBOUND_ERROR_WRONG_ARCHITECTURE,
    Capture = DEVBOUND_ERROR_CAPTURE,
    Timeout = DEVBOUND_ERROR_TIMEOUT,
    Fault = DEVBOUND_ERROR_FAULT,
    ContextReset = DEVBOUND_ERROR_CONTEXT_RESET,
    Forked = DEVBOUND_ERROR_FORKED,
    Model = DEVBOUND_ERROR_MODEL,
    Driver = DEVBOUND_ERROR_DRIVER,
    Internal = DEVBOUND_ERROR_INTERNAL,
    OutOfResources = DEVBOUND_ERROR_OUT_OF_RESOURCES,
    BadIndex = DEVBOUND_ERROR_BAD_INDEX,
    StateSpoiled = DEVBOUND_ERROR_STATE_SPOILED,
}
