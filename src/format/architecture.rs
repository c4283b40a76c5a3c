//! The GPUs that a kernel was compiled for.

use std::fmt;

/// The architectures of the usual GPUs, each with the most shared memory that a block can have.
pub const KNOWN_GPUS: [(u32, u32); 7] = [
    (75, 64 << 10),
    (80, 163 << 10),
    (86, 99 << 10),
    (89, 99 << 10),
    (90, 227 << 10),
    (100, 227 << 10),
    (120, 99 << 10),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Architecture {
    /// The compute capability as ten times its major number plus its minor: 90 for 9.0.
    pub sm: u32,
    /// `a` for code tied to this very architecture, `f` for code tied to its family.
    pub suffix: Option<char>,
    pub is_ptx: bool,
}

impl Architecture {
    /// Whether a GPU of compute capability `device_sm` can run the code, once the driver has compiled any PTX.
    pub fn runs_on(self, device_sm: u32) -> bool {
        match self.suffix {
            Some('a') => device_sm == self.sm,
            None if self.is_ptx => device_sm >= self.sm,
            _ => device_sm >= self.sm && device_sm / 10 == self.sm / 10,
        }
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}_{}", if self.is_ptx { "compute" } else { "sm" }, self.sm)?;
        self.suffix.map_or(Ok(()), |suffix| write!(formatter, "{suffix}"))
    }
}
