//! One table of every function, for hosts that `dlopen` the library. `build.rs` makes it from `table.txt`.

use std::ffi::{c_char, c_void};

use super::*;

/// The newest table that this header describes.
pub const DEVBOUND_API_VERSION: u32 = 3;

include!(concat!(env!("OUT_DIR"), "/table.rs"));

/// Pass `DEVBOUND_API_VERSION`. Returns a static table, or NULL if the library is older than that version.
#[unsafe(no_mangle)]
pub extern "C" fn devbound_get_api(version: u32) -> *const devbound_api {
    if (1..=DEVBOUND_API_VERSION).contains(&version) { &API } else { std::ptr::null() }
}
