//! The operators that a model leaves to its runtime.
//!
//! An operator is a plain description of its operands and options. It has a shape rule, and back ends: kernels of our
//! own, NVIDIA's libraries, or both. Each family has a folder. Nothing here knows how a model's library calls it.

pub mod arithmetic;
pub mod attention;
pub mod bags;
pub mod convolution;
pub mod copies;
pub mod elements;
pub mod fourier;
pub mod host;
pub mod indexing;
pub mod product;
pub mod quantized;
pub mod random;
pub mod reference;
pub mod sort;
pub mod statistics;
pub mod views;
pub mod vision;

mod code;
mod libraries;
mod numbers;
mod queue;
mod settings;
mod shapes;
mod tensor;

pub use self::code::Code;
pub use self::libraries::open_libraries;
pub use self::numbers::{Category, category};
pub use self::queue::{Executor, Haste, Queue, Resources, STEPS_ON_CPU};
pub use self::settings::{CapturedFailure, Float32Work, KernelChoice, Library, Precision, Settings};
pub use self::shapes::{about_tensor, dense_like};
pub use self::tensor::{Place, Storage, Tensor};
use crate::error::{Result, fail};
use crate::plan::Layout;

/// An operator with `N` outputs.
pub trait Operator<const N: usize = 1> {
    /// Whether `compute` is dear, and only queues steps. A run whose steps were launched ahead then leaves it out.
    const MAY_BE_SKIPPED: bool = false;

    /// Checks the operands, and lays out the outputs as PyTorch's meta function does. Generated code assumes those
    /// strides without asking.
    fn outputs(&self) -> Result<[Layout; N]>;

    /// Chooses a back end and queues its work. It is not called if every output is empty.
    fn compute(&self, queue: &mut Queue, outputs: &[Tensor; N]) -> Result<()>;
}

impl Queue<'_, '_> {
    pub fn run<const N: usize>(&mut self, operator: &impl Operator<N>) -> Result<[Tensor; N]> {
        let outputs = operator.outputs()?.into_iter().map(|layout| self.empty(layout, Place::Device));
        let outputs = outputs.collect::<Result<Vec<_>>>()?.try_into().ok().expect("there is one for each layout");
        self.compute(operator, &outputs).map(|()| outputs)
    }

    /// For the operators whose output the model supplies. It may have any strides.
    pub fn run_into(&mut self, operator: &impl Operator, output: &Tensor) -> Result<()> {
        let [layout] = operator.outputs()?;
        let given = &output.layout;
        if !layout.describes(given.dtype, &given.shape) {
            fail!(DEVBOUND_ERROR_MODEL, "the model wants a result of {layout} in a tensor of {given}");
        }
        self.compute(operator, std::array::from_ref(output))
    }

    fn compute<const N: usize, O: Operator<N>>(&mut self, operator: &O, outputs: &[Tensor; N]) -> Result<()> {
        let is_empty = outputs.iter().all(|output| output.layout.is_empty());
        if is_empty || (O::MAY_BE_SKIPPED && self.executor.has_run_it_already()) {
            Ok(())
        } else {
            operator.compute(self, outputs)
        }
    }
}
