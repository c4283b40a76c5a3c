//! What does a step's work on one GPU: a loaded kernel, the way that one of NVIDIA's libraries has chosen, the
//! reference kernel in its place, or the host's function.

use std::sync::Arc;

use smallvec::SmallVec;

use super::host::HostOperator;
use super::{Queue, Tensor, reference};
use crate::device::Gpu;
use crate::driver::{Graph, Launch, Node, Nodes, RawStream};
use crate::error::{Result, error};
use crate::format::DType;
use crate::kernel::{Kernel, Ready};
use crate::nvidia::cudnn::Pick;
use crate::nvidia::{Choices, cublas, cudnn, cufft};
use crate::plan::operators::{ConvolutionProblem, LibraryCall};
use crate::plan::{Access, Address, Operand, Role, Step, Work};

#[derive(Clone)]
pub enum Code {
    Kernel(Arc<Kernel>),
    Cublas(cublas::Algorithm),
    Cudnn(Arc<cudnn::Plan>),
    Cufft(Arc<cufft::Plan>),
    /// Does a library's call. No linked plan has one, since its step has become a launch.
    Reference(Arc<Kernel>),
    Host(Arc<HostOperator>),
}

impl Code {
    pub fn workspace_bytes(&self) -> usize {
        match self {
            Self::Kernel(_) | Self::Reference(_) | Self::Host(_) => 0,
            Self::Cublas(algorithm) => algorithm.workspace_bytes,
            Self::Cudnn(plan) => plan.workspace_bytes,
            Self::Cufft(plan) => plan.workspace_bytes,
        }
    }

    /// `None` if cuDNN has no engine for it.
    pub fn for_convolution(
        gpu: &Gpu,
        choices: &Choices,
        problem: &ConvolutionProblem,
        is_hurried: bool,
    ) -> Result<Option<Self>> {
        let plan = match is_hurried {
            true => problem.plan_in_a_hurry(gpu, choices),
            false => choices.get(gpu, problem, || problem.plan(gpu, Pick::First)),
        };
        Ok(plan?.map(Self::Cudnn))
    }

    /// For a call whose library suggests several ways: all that the best of them depends on, beside the GPU.
    pub fn key_of_choice(gpu: &Gpu, call: &LibraryCall) -> Result<Option<String>> {
        Ok(match call {
            LibraryCall::Product { problem, .. } => Some(format!("cuBLASLt {} {problem:?}", cublas::version(gpu)?)),
            LibraryCall::Convolution(problem) => Some(format!("cuDNN {} {problem:?}", cudnn::version(gpu)?)),
            LibraryCall::Attention(_) | LibraryCall::Fourier { .. } => None,
        })
    }

    /// The library's suggestion of that rank, if it has one. Each is as exact as the precision demands.
    pub fn suggestion(gpu: &Gpu, choices: &Choices, call: &LibraryCall, rank: usize) -> Result<Option<Self>> {
        Ok(match call {
            LibraryCall::Product { problem, .. } => cublas::suggestion(gpu, problem, rank)?.map(Self::Cublas),
            LibraryCall::Convolution(problem) => {
                choices.get(gpu, &(problem.clone(), rank), || problem.plan(gpu, Pick::Rank(rank)))?.map(Self::Cudnn)
            }
            LibraryCall::Attention(_) | LibraryCall::Fourier { .. } => None,
        })
    }

    /// Adds to a graph what `queue` has this code put on a stream, and returns the nodes with which that ends.
    ///
    /// A library may fork the work to streams of its own. Those stay in the capture until it ends, and another thread's
    /// work on them would join it. So the library is this thread's alone until then.
    pub fn capture(
        &self,
        gpu: &Gpu,
        graph: &mut Graph,
        after: &[Node],
        queue: impl FnOnce(RawStream) -> Result<()>,
    ) -> Result<Nodes> {
        let capture = || gpu.add_captured(graph, after, queue);
        match self {
            Self::Cublas(_) => cublas::hold(gpu, capture),
            Self::Cudnn(_) => cudnn::hold(gpu, capture),
            Self::Cufft(_) => cufft::hold(gpu, capture),
            Self::Kernel(_) | Self::Reference(_) | Self::Host(_) => capture(),
        }
    }

    /// `address_of` gives 0 for a role that has no operand. Nothing is allocated on the GPU, since `stream` may be
    /// capturing.
    ///
    /// # Safety
    /// This code must have been chosen for `call`, and the addresses must be of device memory that is as that says.
    pub unsafe fn queue_library(
        &self,
        gpu: &Gpu,
        call: &LibraryCall,
        address_of: impl Fn(Role) -> usize,
        stream: RawStream,
    ) -> Result<()> {
        let workspace = address_of(Role::Workspace).next_multiple_of(LibraryCall::WORKSPACE_ALIGNMENT);
        // SAFETY: passed on from the caller.
        let queued = unsafe {
            match (self, call) {
                (Self::Cublas(algorithm), LibraryCall::Product { problem, alpha_and_beta }) => {
                    let [out, left, right, bias] = [Role::Out, Role::Left, Role::Right, Role::Bias].map(&address_of);
                    let scales = [Role::LeftScale, Role::RightScale].map(&address_of);
                    let at = cublas::Addresses { out, left, right, bias, scales, workspace };
                    cublas::multiply(gpu, problem, algorithm, alpha_and_beta.map(f64::from_bits), &at, stream)
                }
                (Self::Cudnn(plan), LibraryCall::Convolution(_) | LibraryCall::Attention(_)) => {
                    plan.queue(gpu, &Vec::from_iter(call.roles().iter().copied().map(address_of)), workspace, stream)
                }
                (Self::Cufft(plan), LibraryCall::Fourier { is_forward, .. }) => {
                    plan.queue(gpu, [address_of(Role::Out), address_of(Role::Input), workspace], *is_forward, stream)
                }
                (Self::Reference(kernel), _) => {
                    let Ready { geometry, arguments, .. } = reference::launch_of(gpu, kernel.clone(), call, address_of);
                    let mut launch = Launch::new(&kernel.function, geometry, &[]);
                    launch.add_packed(&arguments.bytes);
                    gpu.launch(&launch, stream)
                }
                _ => unreachable!("a library's step has that library's code"),
            }
        };
        queued.map_err(|error| error.about(call))
    }
}

impl Queue<'_, '_> {
    pub(super) fn reference_for(&self, call: &LibraryCall) -> Result<Code> {
        reference::kernel_for(self.gpu, &self.resources.builtins, call).map(Code::Reference)
    }

    /// `tensors` has an entry for each of the call's roles.
    pub(super) fn call_library(&mut self, call: LibraryCall, code: Code, tensors: &[Option<&Tensor>]) -> Result<()> {
        let padded = LibraryCall::workspace_buffer_bytes(code.workspace_bytes());
        let workspace = padded.map(|bytes| self.scratch(DType::Uint8, &[bytes as i64])).transpose()?;
        let mut operands = SmallVec::new();
        let in_roles = call.roles().iter().copied().zip(tensors.iter().copied());
        for (role, tensor) in in_roles.chain([(Role::Workspace, workspace.as_ref())]) {
            let Some(tensor) = tensor else { continue };
            let on_cpu = || error!(DEVBOUND_ERROR_MODEL, "the model passes a CPU tensor to {call}");
            let address = Address::of(tensor.pointer()).ok_or_else(on_cpu)?;
            let is_written = matches!(role, Role::Out | Role::LogSums | Role::Workspace);
            let access = if is_written { Access::Write } else { Access::Read };
            operands.push(Operand::of_tensor(address, &tensor.layout, access, role));
        }
        self.executor.submit(Step { work: Work::Library(call.into()), operands, code: None }, code)
    }
}
