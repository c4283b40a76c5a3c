//! Runs several ways to do the same work on seeded random data, in memory of their own, and compares and times them.

mod copy;
mod numbers;
mod stand_ins;
mod trial;

pub use self::copy::{Comparison, Finding};
pub use self::trial::{Side, Trial};
