//! Modules and checked launches. The model runner launches through the same [`Kernel`] as a host does.

mod arguments;
mod builtin;
pub mod code;
mod module;
pub mod portability;
mod rewritten;

use std::sync::{Arc, OnceLock, Weak};

use smallvec::SmallVec;

pub use self::arguments::{Argument, Given};
#[cfg(test)]
pub use self::builtin::declared_fields;
pub use self::builtin::{Arguments, Builtin, Builtins, Guard, Parameter, Reads, Ready, Seed, Writes, spread_over};
pub(crate) use self::builtin::{builtin, parameters};
pub use self::module::Module;
pub use self::rewritten::{WaitingCode, machine_code};
use crate::device::{Gpu, Label, Stream};
use crate::driver::{Function, Launch};
use crate::error::{Result, fail};
use crate::plan::Geometry;
use crate::sync::Mutex;

/// A launch's arguments, laid out as the kernel's parameters are.
pub type Packed = SmallVec<[u8; 512]>;

pub struct Kernel {
    pub name: Arc<str>,
    pub label: Label,
    pub function: Function,
    /// The same with code that first waits for the kernel before it, so that it may be launched early. It is `None` if
    /// there can be no such thing, and unset until that is known.
    pub early_form: OnceLock<Option<Arc<Kernel>>>,
    /// The kernel whose early form this is.
    original: Option<Weak<Kernel>>,
    allowed_shared_bytes: Mutex<u32>,
    /// The PTX of one that devbound has emitted.
    pub text: Option<Arc<str>>,
}

fn is_within([x, y, z]: [u32; 3], most: [u32; 3]) -> bool {
    x.wrapping_sub(1) < most[0] && y.wrapping_sub(1) < most[1] && z.wrapping_sub(1) < most[2]
}

impl Kernel {
    fn new(name: Arc<str>, function: Function) -> Self {
        let label = format!("kernel {name}").into();
        let allowed_shared_bytes = Mutex::new(function.default_shared_bytes);
        Self { name, label, function, early_form: OnceLock::new(), original: None, allowed_shared_bytes, text: None }
    }

    /// Itself, unless it is an early form.
    pub fn original(self: &Arc<Self>) -> Arc<Self> {
        self.original.as_ref().and_then(Weak::upgrade).unwrap_or_else(|| self.clone())
    }

    /// Refuses a geometry beyond the limits of the device or the kernel, and opts in to large shared memory.
    pub fn admit(&self, gpu: &Gpu, geometry: Geometry) -> Result<()> {
        let Geometry { grid, block, shared_bytes } = geometry;
        let (limits, name) = (&gpu.device.properties, &self.name);
        let parts = [("grid", grid, limits.max_grid), ("block", block, limits.max_block)];
        if let Some((what, sizes, most)) = parts.into_iter().find(|&(_, sizes, most)| !is_within(sizes, most)) {
            fail!(
                DEVBOUND_ERROR_INVALID_ARGUMENT,
                "the {what} of kernel {name} is {sizes:?}, but GPU {} allows [1, 1, 1] to {most:?}",
                gpu.ordinal()
            );
        }
        let (threads, most) = (block.iter().product::<u32>(), self.function.max_threads);
        if threads > most {
            fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "the block has {threads} threads, but kernel {name} allows {most}");
        }
        self.opt_in(gpu, shared_bytes)
    }

    fn opt_in(&self, gpu: &Gpu, bytes: u32) -> Result<()> {
        let most = gpu.device.properties.max_shared_bytes.saturating_sub(self.function.static_shared_bytes);
        if bytes > most {
            fail!(
                DEVBOUND_ERROR_INVALID_ARGUMENT,
                "the launch asks for {bytes} bytes of shared memory, but kernel {} can have {most} on GPU {}",
                self.name,
                gpu.ordinal()
            );
        }
        let mut allowed = self.allowed_shared_bytes.lock();
        if bytes > *allowed {
            gpu.allow_shared_bytes(&self.function, bytes)?;
            *allowed = bytes;
        }
        Ok(())
    }

    /// Queues a launch of this kernel that [`Kernel::admit`] has passed.
    pub fn queue(&self, gpu: &Gpu, launch: &Launch, stream: Stream) -> Result<()> {
        if gpu.device.debug && !stream.is_capturing() {
            return gpu.isolate(stream, || gpu.launch(launch, stream.raw), || self.describe(launch));
        }
        gpu.launch(launch, stream.raw)
    }

    fn describe(&self, launch: &Launch) -> String {
        let hex = |bytes: &[u8]| bytes.iter().rev().map(|byte| format!("{byte:02x}")).collect::<String>();
        let arguments = Vec::from_iter(launch.arguments().map(|bytes| format!("0x{}", hex(bytes))));
        let Geometry { grid, block, shared_bytes } = launch.geometry;
        format!(
            "kernel {}, with grid {grid:?}, block {block:?}, {shared_bytes} bytes of shared memory and arguments ({})",
            self.name,
            arguments.join(", ")
        )
    }
}
