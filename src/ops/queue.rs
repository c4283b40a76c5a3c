//! Where an operator gets its memory and puts its work.

use std::sync::Arc;

use super::shapes::row_major;
use super::{Code, Place, Settings, Storage, Tensor};
use crate::device::{Device, Gpu, Stream};
use crate::error::{Error, Result, fail};
use crate::format::DType;
use crate::kernel::{Builtin, Builtins, Parameter, Ready, spread_over};
use crate::memory::{Memory, StridedCopy};
use crate::nvidia::Choices;
use crate::plan::operators::{ALIGNMENT, AttentionProblem, Purpose};
use crate::plan::{Access, Address, Base, BufferId, Geometry, Layout, Role, Step, Work};

/// A reason for [`Executor::forbid_replay`].
pub const STEPS_ON_CPU: &str = "it has steps that run on the CPU";

/// Whether a call is waiting for work whose sizes may never come again.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Haste {
    /// The libraries choose for the very sizes, and compile what they like.
    #[default]
    None,
    /// Their choices for nearby sizes will do, and a kernel of theirs only if it is compiled already.
    Hurried,
    /// Not even then, so that no result depends on when that was.
    Repeatable,
}

impl Haste {
    pub fn is_hurried(self) -> bool {
        self != Self::None
    }
}

/// What becomes of the work that a model asks for: it is recorded, launched, or part of loading.
pub trait Executor {
    /// Device memory, as a stand-in.
    fn allocate(&mut self, bytes: usize) -> Result<Arc<Storage>>;

    /// Makes a buffer that `allocate` gave at least this large, keeping what it holds.
    fn enlarge(&mut self, _buffer: BufferId, _bytes: usize) -> Result<()> {
        Ok(())
    }

    /// `None` if there is no such buffer or weight.
    fn bytes_of(&self, base: Base) -> Option<usize>;

    fn knows(&self, base: Base) -> bool {
        self.bytes_of(base).is_some()
    }

    /// The next step must never run, for that reason.
    fn refuse(&mut self, reason: Error) -> Result<()> {
        Err(reason)
    }

    fn submit(&mut self, step: Step, code: Code) -> Result<()>;

    fn haste(&self) -> Haste {
        Haste::None
    }

    /// A kernel of ours takes the place of the library's, which is yet to be compiled.
    fn put_off(&mut self, _problem: &AttentionProblem) {}

    /// Asked once before each launch of the model's own, and before each operator that [may be skipped](super::Operator::MAY_BE_SKIPPED).
    fn has_run_it_already(&mut self) -> bool {
        false
    }

    /// The run now depends on something that a recording cannot see. `reason` completes "because".
    fn forbid_replay(&mut self, _reason: &str) -> Result<()> {
        Ok(())
    }

    /// Waits for the work so far, and copies device memory to the CPU.
    fn read(&mut self, to: &mut [u8], from: Address) -> Result<()>;

    fn write(&mut self, to: Address, from: &[u8]) -> Result<()>;

    /// Where code that is not ours may queue work now. Unless that takes any values, no kernel before it has been stopped.
    fn stream_for_host(&mut self, takes_any_values: bool) -> Result<Stream>;

    /// The real address, for such code.
    fn expose(&mut self, address: Address, access: Access) -> Result<usize>;
}

/// What the programs of one device share.
pub struct Resources {
    pub builtins: Builtins,
    pub choices: Choices,
    pub memory: Arc<Memory>,
    pub device: Arc<Device>,
}

pub struct Queue<'q, 'd> {
    pub gpu: &'q Gpu<'d>,
    pub resources: &'q Resources,
    pub settings: &'q Settings,
    pub executor: &'q mut dyn Executor,
}

impl Queue<'_, '_> {
    pub fn empty(&mut self, layout: Layout, place: Place) -> Result<Tensor> {
        let Ok(0) = usize::try_from(layout.span().start) else {
            fail!(DEVBOUND_ERROR_MODEL, "the model asks for a tensor with negative strides");
        };
        let storage = if place == Place::Cpu {
            self.executor.forbid_replay(STEPS_ON_CPU)?;
            Storage::on_cpu(layout.span_bytes())?
        } else {
            self.executor.allocate(layout.span_bytes())?
        };
        Ok(Tensor::whole(storage, layout))
    }

    /// A new tensor with the values of `source`.
    pub fn duplicate(&mut self, source: &Tensor, layout: Layout, place: Place) -> Result<Tensor> {
        let copy = self.empty(layout, place)?;
        self.copy(&copy, source).map(|()| copy)
    }

    pub fn row_major_copy(&mut self, source: &Tensor, place: Place) -> Result<Tensor> {
        self.duplicate(source, Layout::row_major(source.layout.dtype, &source.layout.shape), place)
    }

    pub fn scratch(&mut self, dtype: DType, shape: &[i64]) -> Result<Tensor> {
        self.empty(row_major(dtype, shape)?, Place::Device)
    }

    /// The tensor, or a copy if it is on the CPU.
    pub fn on_device(&mut self, tensor: &Tensor) -> Result<Tensor> {
        if tensor.on_cpu() { self.row_major_copy(tensor, Place::Device) } else { Ok(tensor.clone()) }
    }

    /// The tensor if it is aligned device memory with that layout, and otherwise a copy that is.
    pub fn arranged(&mut self, tensor: &Tensor, layout: Layout) -> Result<Tensor> {
        let lies_so = tensor.layout.dtype == layout.dtype && tensor.layout.is_like(&layout);
        if lies_so && !tensor.on_cpu() && tensor.pointer().is_multiple_of(ALIGNMENT) {
            return Ok(Tensor { layout, ..tensor.clone() });
        }
        self.duplicate(tensor, layout, Place::Device)
    }

    pub fn contiguous(&mut self, tensor: &Tensor) -> Result<Tensor> {
        self.arranged(tensor, Layout::row_major(tensor.layout.dtype, &tensor.layout.shape))
    }

    /// Submits one of our kernels.
    pub fn launch(&mut self, builtin: Builtin, geometry: Geometry, job: &impl Parameter) -> Result<()> {
        self.submit(self.resources.builtins.ready(self.gpu, builtin, geometry, job)?)
    }

    /// Submits one with what the passes need to know of it. `roles` are those of its pointers that are not null.
    pub fn submit_as(&mut self, ready: Ready, purpose: Purpose, roles: impl IntoIterator<Item = Role>) -> Result<()> {
        let (mut step, kernel) = ready.into_step(None)?;
        for (operand, role) in step.operands.iter_mut().zip(roles) {
            operand.role = role;
            if let Purpose::Product(product) = &purpose {
                operand.bytes = operand.address.offset..operand.address.offset + product.bytes(role);
            }
        }
        if let Work::Kernel(call) = &mut step.work {
            call.purpose = Some(purpose.into());
        }
        self.executor.submit(step, Code::Kernel(kernel))
    }

    /// Submits one that loops over `items` with a stride of the whole grid.
    pub fn launch_over(&mut self, builtin: Builtin, items: usize, job: &impl Parameter) -> Result<()> {
        self.launch_checking(builtin, items, job, &[])
    }

    /// As [`Queue::launch_over`], for a job with a guard. Each of `checks` is what that one says when it fails.
    pub fn launch_checking(
        &mut self,
        builtin: Builtin,
        items: usize,
        job: &impl Parameter,
        checks: &[String],
    ) -> Result<()> {
        if items == 0 {
            return Ok(());
        }
        let ready = self.resources.builtins.ready(self.gpu, builtin, spread_over(self.gpu, items), job)?;
        self.submit_checking(ready, checks)
    }

    pub fn submit_checking(&mut self, ready: Ready, checks: &[String]) -> Result<()> {
        let is_guarded = ready.arguments.guard.is_some() && self.settings.is_guarded();
        let (step, kernel) = ready.into_step(is_guarded.then(|| checks.into()))?;
        self.executor.submit(step, Code::Kernel(kernel))
    }

    pub fn submit(&mut self, ready: Ready) -> Result<()> {
        let (step, kernel) = ready.into_step(None)?;
        self.executor.submit(step, Code::Kernel(kernel))
    }

    /// Copies in any direction, converting and broadcasting `from`.
    pub fn copy(&mut self, to: &Tensor, from: &Tensor) -> Result<()> {
        let is_literal = from.storage.is_number && from.cpu_value().is_some() && !to.on_cpu();
        if to.layout.dtype != from.layout.dtype || is_literal {
            return self.convert(to, from);
        }
        let from = from.expand(&to.layout.shape)?;
        if to.layout.is_empty() {
            return Ok(());
        }
        let copy = StridedCopy::new(&to.layout, &from.layout);
        match (to.on_cpu(), from.on_cpu()) {
            (false, false) => {
                self.submit(self.resources.builtins.strided_copy(self.gpu, to.pointer(), from.pointer(), &copy)?)
            }
            (true, true) => {
                self.executor.forbid_replay(STEPS_ON_CPU)?;
                // SAFETY: each view lies in its storage.
                unsafe { copy.on_cpu(to.pointer(), from.pointer()) };
                Ok(())
            }
            // SAFETY: both tensors are one run of that many bytes.
            _ if copy.loops.is_empty() => unsafe { self.copy_bytes(to.pointer(), from.pointer(), copy.run_bytes) },
            _ => {
                let near = self.row_major_copy(&from, from.storage.place)?;
                let far = self.row_major_copy(&near, to.storage.place)?;
                self.copy(to, &far)
            }
        }
    }

    /// # Safety
    /// A pointer that is not a stand-in must be to `bytes` of CPU memory.
    pub unsafe fn copy_bytes(&mut self, to: usize, from: usize, bytes: usize) -> Result<()> {
        match (Address::of(to), Address::of(from)) {
            _ if bytes == 0 => Ok(()),
            (None, Some(from)) => {
                // SAFETY: the caller vouches for the CPU side.
                self.executor.read(unsafe { std::slice::from_raw_parts_mut(to as *mut u8, bytes) }, from)
            }
            (Some(to), None) => {
                // SAFETY: as above.
                self.executor.write(to, unsafe { std::slice::from_raw_parts(from as *const u8, bytes) })
            }
            (on_device, _) => {
                let place = if on_device.is_some() { Place::Device } else { Place::Cpu };
                let layout = Layout::row_major(DType::Uint8, &[bytes as i64]);
                let [to, from] =
                    [to, from].map(|address| Tensor::whole(Storage::at(address, bytes, place), layout.clone()));
                self.copy(&to, &from)
            }
        }
    }

    pub fn zero(&mut self, tensor: &Tensor) -> Result<()> {
        if tensor.on_cpu() {
            let scalar = Layout::row_major(tensor.layout.dtype, &[]);
            return self.empty(scalar, Place::Cpu).and_then(|zero| self.copy(tensor, &zero));
        }
        if tensor.layout.is_empty() {
            return Ok(());
        }
        let whole = StridedCopy::new(&tensor.layout, &tensor.layout);
        self.submit(self.resources.builtins.strided_copy(self.gpu, tensor.pointer(), 0, &whole)?)
    }
}
