//! A plan on a GPU: recording it, its code, the memory and graphs that calls run it with, and a program's weights.

mod cache;
mod comparison;
mod compiling;
mod emitted;
mod entry;
mod instance;
mod instances;
mod linked;
mod linking;
mod pace;
mod profile;
mod recorder;
mod referee;
mod revision;
mod route;
mod state;
mod step;
mod target;
mod tuning;
mod weights;
mod workshop;

pub use self::cache::Cache;
pub use self::entry::Entry;
pub use self::instance::Instance;
pub use self::instances::Limits;
pub use self::linked::Linked;
pub use self::pace::Pace;
pub use self::recorder::Recorder;
pub use self::revision::Revision;
pub use self::route::{cannot_keep_change, copy_on_device, is_aligned_on_device, refuse_lost_change};
pub use self::state::{State, Values};
pub use self::step::{Runnable, Seeds};
pub use self::target::Destination;
pub use self::tuning::Front;
pub use self::weights::{Weight, Weights};
pub use self::workshop::Workshop;
