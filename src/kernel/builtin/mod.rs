//! Launching the library's own kernels. `tools/generate_ptx.py` makes the PTX in `kernel/generated` from their CUDA source, so
//! that building needs no toolkit.

mod clock;
mod copy;
mod parameters;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::CStr;
use std::sync::Arc;

#[cfg(test)]
pub use self::parameters::declared_fields;
pub(crate) use self::parameters::parameters;
pub use self::parameters::{Arguments, Guard, Parameter, Reads, Seed, Writes};
use super::{Kernel, Module};
use crate::device::{Gpu, Stream};
use crate::driver::Launch;
use crate::error::{Result, fail};
use crate::plan::{Access, Address, Geometry, KernelArgument, KernelCall, Operand, Step, Work};
use crate::sync::Mutex;

#[derive(Clone, Copy)]
pub struct Builtin {
    /// Kernels with the same file name share a module.
    pub file: &'static str,
    pub ptx: &'static [u8],
    pub name: &'static CStr,
}

/// The kernel of that name in a file of `kernel/generated`.
macro_rules! builtin {
    ($file:literal, $name:literal) => {
        $crate::kernel::Builtin {
            file: $file,
            ptx: include_bytes!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/kernel/generated/", $file)),
            name: $name,
        }
    };
}

pub(crate) use builtin;

/// A device's modules of ours, each compiled when first needed.
#[derive(Default)]
pub struct Builtins {
    modules: Mutex<HashMap<&'static str, (Module, &'static [u8])>>,
}

/// A launch of one of our kernels that lacks only its stream.
pub struct Ready {
    pub kernel: Arc<Kernel>,
    pub geometry: Geometry,
    pub arguments: Arguments,
}

/// For a kernel that loops over `items` with a stride of the whole grid.
pub fn spread_over(gpu: &Gpu, items: usize) -> Geometry {
    const THREADS: usize = 256;
    const BLOCKS_PER_MULTIPROCESSOR: usize = 16;
    let most = gpu.device.properties.multiprocessors as usize * BLOCKS_PER_MULTIPROCESSOR;
    let blocks = items.div_ceil(THREADS).clamp(1, most) as u32;
    Geometry { grid: [blocks, 1, 1], block: [THREADS as u32, 1, 1], shared_bytes: 0 }
}

impl Builtins {
    pub fn kernel(&self, gpu: &Gpu, builtin: Builtin) -> Result<Arc<Kernel>> {
        let mut modules = self.modules.lock();
        let (module, _) = match modules.entry(builtin.file) {
            Entry::Occupied(loaded) => loaded.into_mut(),
            Entry::Vacant(slot) => {
                slot.insert((Module::adapted(gpu, &builtin.name.to_string_lossy(), builtin.ptx)?, builtin.ptx))
            }
        };
        module.kernel(gpu, builtin.name)
    }

    /// The PTX of a kernel, if it is one of these.
    pub fn image_of(&self, kernel: &Arc<Kernel>) -> Option<&'static [u8]> {
        self.modules.lock().values().find(|(module, _)| module.has(kernel)).map(|&(_, ptx)| ptx)
    }

    pub fn ready(&self, gpu: &Gpu, builtin: Builtin, geometry: Geometry, job: &impl Parameter) -> Result<Ready> {
        let (kernel, mut arguments) = (self.kernel(gpu, builtin)?, Arguments::default());
        kernel.admit(gpu, geometry)?;
        job.append_to(&mut arguments);
        assert_eq!(arguments.bytes.len(), kernel.function.argument_bytes(), "the parameters of {}", kernel.name);
        Ok(Ready { kernel, geometry, arguments })
    }
}

impl Ready {
    /// Its pointers must be stand-ins. `checks` are as in [`KernelCall`].
    pub fn into_step(self, checks: Option<Arc<[String]>>) -> Result<(Step, Arc<Kernel>)> {
        let Self { kernel, geometry, arguments } = self;
        let mut operands = Vec::new();
        let mut known = Vec::new();
        for pointer in &arguments.pointers {
            let Some(address) = Address::of(pointer.address) else {
                fail!(DEVBOUND_ERROR_MODEL, "the model passes a CPU tensor to {}", kernel.name);
            };
            let bytes = pointer.offset..pointer.offset + size_of::<usize>();
            known.push((bytes, KernelArgument::Pointer { operand: operands.len() }));
            operands.push(Operand::whole(address, if pointer.is_written { Access::Write } else { Access::Read }));
        }
        known.extend(arguments.seed.map(|at| (at..at + size_of::<Seed>(), KernelArgument::Seed { draw: 0 })));
        known.extend(arguments.guard.map(|at| (at..at + size_of::<Guard>(), KernelArgument::Guard)));
        let call = KernelCall { checks, ..KernelCall::new(kernel.name.clone(), geometry, &arguments.bytes, known) };
        Ok((Step::new(Work::Kernel(call), operands), kernel))
    }

    pub fn queue(&self, gpu: &Gpu, stream: Stream) -> Result<()> {
        let mut launch = Launch::new(&self.kernel.function, self.geometry, &[]);
        launch.add_packed(&self.arguments.bytes);
        self.kernel.queue(gpu, &launch, stream)
    }
}
