//! How long calls take.

use std::time::Instant;

use anyhow::Result;

/// In microseconds, sorted. There is at least one.
pub struct Times(Vec<f64>);

impl Times {
    /// Times one call for each item. Getting the item is not part of that.
    pub fn of<T>(items: impl IntoIterator<Item = T>, call: impl Fn(&T) -> Result<()>) -> Result<Self> {
        let time = |item| {
            let start = Instant::now();
            call(&item).map(|()| start.elapsed().as_nanos() as f64 / 1e3)
        };
        let mut times = items.into_iter().map(time).collect::<Result<Vec<_>>>()?;
        times.sort_by(f64::total_cmp);
        Ok(Self(times))
    }

    pub fn mean(&self) -> f64 {
        self.0.iter().sum::<f64>() / self.0.len() as f64
    }

    /// By nearest rank.
    pub fn percentile(&self, percent: usize) -> f64 {
        self.0[(self.0.len() * percent).div_ceil(100).saturating_sub(1)]
    }
}
