//! Named ranges for profilers, through NVIDIA's NVTX.

use std::sync::LazyLock;

/// NVTX finds a profiler only through this variable. Without it, a call need not spend time on its range's name.
static HAS_PROFILER: LazyLock<bool> =
    LazyLock::new(|| std::env::var_os("NVTX_INJECTION64_PATH").is_some_and(|path| !path.is_empty()));

struct Range;

impl Drop for Range {
    fn drop(&mut self) {
        nvtx::range_pop!();
    }
}

/// Marks the time until the result is dropped as "devbound ACTION NAME".
#[must_use]
pub fn range(action: &str, name: &str) -> Option<impl Drop + use<>> {
    HAS_PROFILER.then(|| {
        nvtx::range_push!("devbound {action} {}", name.replace('\0', "\\0"));
        Range
    })
}
