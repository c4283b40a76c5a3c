//! A recorded run of a model, as plain data, and its replay.

mod address;
mod cache;
mod entry;
mod instance;
mod packing;
mod recording;
mod route;
mod step;
mod weights;

use std::sync::Arc;

pub use self::address::{Address, Base};
pub use self::cache::{Cache, Limits};
pub use self::entry::Entry;
pub use self::instance::Instance;
pub use self::recording::Recording;
pub use self::route::{copy_on_device, is_aligned_on_device, is_shared, refuse_shared_change};
pub use self::step::{Access, LibraryCall, Operand, Step};
pub use self::weights::{State, Weight, Weights};
use crate::device::{Device, Label};
use crate::kernel::Builtins;
use crate::memory::{Layout, Memory};
use crate::nvidia::Choices;

/// What the programs of one device share.
pub struct Resources {
    pub builtins: Builtins,
    pub choices: Choices,
    pub memory: Arc<Memory>,
    pub device: Arc<Device>,
}

/// The launches of one run for one set of input shapes. Every pointer in them is a buffer or a weight, and an offset.
pub struct Plan {
    pub label: Label,
    steps: Vec<Step>,
    /// The inputs, then the outputs. Each has a buffer to itself, which a caller's memory can stand in for.
    arguments: Vec<Argument>,
    input_count: usize,
    /// Where each buffer lies in the scratch memory.
    offsets: Vec<usize>,
    pub scratch_bytes: usize,
    staging_bytes: usize,
    /// The weights that a step may write, and how sure that is.
    written_weights: Vec<(usize, Access)>,
}

struct Argument {
    buffer: usize,
    layout: Layout,
    is_row_major: bool,
    bytes: usize,
    access: Access,
    /// The steps to update when its address changes.
    steps: Vec<usize>,
    staging_offset: usize,
}

impl Plan {
    pub fn outputs(&self) -> impl Iterator<Item = &Layout> + Clone {
        self.arguments[self.input_count..].iter().map(|argument| &argument.layout)
    }
}
