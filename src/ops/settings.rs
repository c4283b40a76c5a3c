//! What a caller can say about how a program's operators are computed.

use std::ffi::{CStr, CString};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use itertools::Itertools;

use crate::error::{Result, error, fail};
use crate::host::c_string;
use crate::logging::log_line;
use crate::plan::{Optimization, Optimizations};

/// Where `float32` operands may be rounded to TF32, which keeps 11 of their 24 binary digits. All but `Strict` also
/// let the libraries round partial sums to a 16-bit result's type, as PyTorch does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Precision {
    /// Nowhere.
    Strict,
    /// In convolutions only, as PyTorch does by default.
    Pytorch,
    /// In convolutions and products.
    Tf32,
}

/// Which back end an operator takes if it has two.
#[derive(Clone, Copy, PartialEq)]
pub enum Preference {
    Faster,
    Own,
    Library,
    /// As `Own`, and products and convolutions take the reference kernels.
    Reference,
}

/// One of NVIDIA's libraries whose work the reference kernels can do.
#[derive(Clone, Copy, Debug)]
pub enum Library {
    Cublas = 1,
    Cudnn = 2,
}

/// Which code runs a generated kernel that devbound could emit itself.
#[derive(Clone, Copy, PartialEq)]
pub enum KernelChoice {
    Original,
    Emitted,
    /// The emitted one, once it has agreed with the original on random data.
    Compared,
}

/// What a bad index does in a graph that the host has captured, where there is no call to return it.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum CapturedFailure {
    /// It ends the context, as in PyTorch.
    #[default]
    Fatal,
    /// It is kept until the host asks for it.
    Kept,
    /// There is none, because the program refuses to be captured.
    Refused,
}

/// Work whose result and speed depend on the [`Precision`].
#[derive(Clone, Copy)]
pub enum Float32Work {
    Convolutions = 1,
    Products = 2,
}

pub struct Settings {
    pub precision: Precision,
    pub preference: Preference,
    pub kernels: KernelChoice,
    pub skipped_passes: Optimizations,
    pub captured_failure: CapturedFailure,
    /// Why a bad index would end the context, once that is known.
    why_unguarded: OnceLock<CString>,
    seen: AtomicU32,
    /// A bit for each [`Library`] that the program does without.
    unused_libraries: AtomicU32,
    /// Whether the model was compiled for convolutions whose results are always row-major, as without cuDNN.
    pub convolves_row_major: AtomicBool,
}

/// `None` if the variable is unset or empty.
fn from_environment<T: Copy>(variable: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
    let Some(value) = std::env::var_os(variable).filter(|value| !value.is_empty()) else { return Ok(None) };
    let Some(&(_, choice)) = choices.iter().find(|(name, _)| value == *name) else {
        let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
        fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "{variable} is {value:?}; set it to one of {}", names.join(", "));
    };
    Ok(Some(choice))
}

fn skipped_passes() -> Result<Optimizations> {
    const VARIABLE: &str = "DEVBOUND_SKIP_PASSES";
    let value = std::env::var_os(VARIABLE).unwrap_or_default();
    let known = |given: &str| {
        Optimization::ALL.into_iter().find(|pass| pass.name() == given).ok_or_else(|| {
            let names = Optimization::ALL.iter().map(|pass| pass.name()).sorted().join(", ");
            error!(DEVBOUND_ERROR_INVALID_ARGUMENT, "{VARIABLE} has {given:?}; list some of {names}")
        })
    };
    value.to_string_lossy().split(',').map(str::trim).filter(|name| !name.is_empty()).map(known).collect()
}

impl Settings {
    /// The environment supplies what the caller leaves open.
    pub fn new(precision: Option<Precision>, optimizes: bool, chooses_by_timing: bool) -> Result<Self> {
        let precisions = [("strict", Precision::Strict), ("pytorch", Precision::Pytorch), ("tf32", Precision::Tf32)];
        let preferences =
            [("own", Preference::Own), ("library", Preference::Library), ("reference", Preference::Reference)];
        let precision = match precision {
            None => from_environment("DEVBOUND_PRECISION", &precisions)?.unwrap_or(Precision::Strict),
            Some(given) => given,
        };
        let preference = from_environment("DEVBOUND_PREFER", &preferences)?.unwrap_or(Preference::Faster);
        let choices = [
            ("original", KernelChoice::Original),
            ("emitted", KernelChoice::Emitted),
            ("compared", KernelChoice::Compared),
        ];
        let kernels = from_environment("DEVBOUND_KERNELS", &choices)?.unwrap_or(KernelChoice::Original);
        let mut skipped_passes = if optimizes { skipped_passes()? } else { Optimization::ALL.into() };
        skipped_passes.extend((!chooses_by_timing).then_some(Optimization::Timing));
        let settings = Self {
            precision,
            preference,
            kernels,
            skipped_passes,
            captured_failure: CapturedFailure::default(),
            why_unguarded: OnceLock::new(),
            seen: AtomicU32::new(0),
            unused_libraries: AtomicU32::new(0),
            convolves_row_major: AtomicBool::new(false),
        };
        if from_environment("DEVBOUND_INDEX_GUARDS", &[("on", true), ("off", false)])? == Some(false) {
            settings.give_up_guards("DEVBOUND_INDEX_GUARDS is off");
        }
        Ok(settings)
    }

    pub fn is_guarded(&self) -> bool {
        self.why_unguarded.get().is_none()
    }

    pub fn why_unguarded(&self) -> Option<&CStr> {
        self.why_unguarded.get().map(CString::as_c_str)
    }

    /// For all the program's kernels, since one that goes on after another has stopped might write anywhere. `reason`
    /// completes "because".
    pub fn give_up_guards(&self, reason: &str) {
        _ = self.why_unguarded.set(c_string(reason));
    }

    /// As [`Settings::give_up_guards`], when the caller has not asked for that.
    pub fn lose_guards(&self, reason: &str) {
        if self.why_unguarded.set(c_string(reason)).is_ok() {
            log_line!(Warn, "a bad index will be a fatal fault of the GPU, because {reason}");
        }
    }

    /// Asking also notes that the program has such work.
    pub(super) fn allows_tf32(&self, work: Float32Work) -> bool {
        self.seen.fetch_or(work as u32, Relaxed);
        match work {
            Float32Work::Convolutions => self.precision != Precision::Strict,
            Float32Work::Products => self.precision == Precision::Tf32,
        }
    }

    pub fn has_seen(&self, work: Float32Work) -> bool {
        self.seen.load(Relaxed) & work as u32 != 0
    }

    /// For good, so that a library that appears later does not change the program's answers.
    pub(super) fn do_without(&self, library: Library) {
        self.unused_libraries.fetch_or(library as u32, Relaxed);
    }

    pub fn uses(&self, library: Library) -> bool {
        self.unused_libraries.load(Relaxed) & library as u32 == 0
    }

    pub fn wants_library(&self, is_faster: bool) -> bool {
        self.preference == Preference::Library || self.preference == Preference::Faster && is_faster
    }
}
