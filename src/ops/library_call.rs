//! Work that one of NVIDIA's libraries queues for an operator.

use super::{Queue, Tensor};
use crate::device::Gpu;
use crate::driver::RawStream;
use crate::error::{Result, error};
use crate::format::DType;
use crate::plan::{Access, Address, LibraryCall, Operand, Step};

/// cuBLASLt asks for this much.
const WORKSPACE_ALIGNMENT: usize = 256;

/// Where a call's tensors are when it is queued: the written ones and then the others, with 0 for each that is absent.
pub struct Queued<'q, 'd> {
    pub gpu: &'q Gpu<'d>,
    pub addresses: &'q [usize],
    pub workspace: usize,
    pub stream: RawStream,
}

struct Call<Work> {
    name: String,
    /// For each tensor, and then for the workspace.
    is_present: Vec<bool>,
    work: Work,
}

impl<Work: Fn(Queued) -> Result<()> + Send + Sync> LibraryCall for Call<Work> {
    fn name(&self) -> &str {
        &self.name
    }

    fn queue(&self, gpu: &Gpu, addresses: &[usize], stream: RawStream) -> Result<()> {
        let mut given = addresses.iter().copied();
        let all = self.is_present.iter().map(|&is_present| is_present.then(|| given.next()).flatten().unwrap_or(0));
        let mut addresses: Vec<usize> = all.collect();
        let workspace = addresses.pop().unwrap_or(0).next_multiple_of(WORKSPACE_ALIGNMENT);
        (self.work)(Queued { gpu, addresses: &addresses, workspace, stream }).map_err(|error| error.about(&self.name))
    }
}

impl Queue<'_, '_> {
    pub(super) fn call_library(
        &mut self,
        name: String,
        written: &[Option<&Tensor>],
        read: &[Option<&Tensor>],
        workspace_bytes: usize,
        work: impl Fn(Queued) -> Result<()> + Send + Sync + 'static,
    ) -> Result<()> {
        let padded = (workspace_bytes + WORKSPACE_ALIGNMENT) as i64;
        let workspace = (workspace_bytes > 0).then(|| self.scratch(DType::Uint8, &[padded])).transpose()?;
        let (mut is_present, mut operands) = (Vec::new(), Vec::new());
        for (tensors, access) in
            [(written, Access::Write), (read, Access::Read), (&[workspace.as_ref()], Access::Write)]
        {
            is_present.extend(tensors.iter().map(Option::is_some));
            for tensor in tensors.iter().flatten() {
                let on_cpu = || error!(DEVBOUND_ERROR_MODEL, "the model passes a CPU tensor to {name}");
                operands.push(Operand { address: Address::of(tensor.pointer()).ok_or_else(on_cpu)?, access });
            }
        }
        self.executor.submit(Step::library(Box::new(Call { name, is_present, work }), operands))
    }
}
