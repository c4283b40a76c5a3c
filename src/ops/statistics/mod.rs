//! Ranks, distinct values, histograms and distances.

mod distances;
mod histogram;
mod ranks;
mod unique;

pub use self::distances::Distances;
pub use self::histogram::Histogram;
pub use self::ranks::{Rank, Ranked, rank_of_all};
pub use self::unique::Unique;
