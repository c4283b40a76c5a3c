//! What a host's operator is given.
#![warn(missing_docs)]

use std::ffi::c_void;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::device::{Gpu, first_report, operator_scope};
use crate::driver::RawStream;
use crate::error::{Error, Result, error, fail, text_of_panic};
use crate::format::DType;
use crate::ops::Place;
use crate::plan::Layout;
use crate::plan::operators::{Arguments, Value};

/// An argument or a result of an [`Operator`](crate::Operator). Its memory is lent for the work of that one call.
#[derive(Clone, Debug, PartialEq)]
pub struct OperatorTensor {
    address: usize,
    layout: Layout,
    is_on_host: bool,
}

impl OperatorTensor {
    pub(super) fn new(address: usize, layout: Layout, is_on_host: bool) -> Self {
        Self { address, layout, is_on_host }
    }

    /// Its first element. It is NULL while the results are being described.
    pub fn as_raw(&self) -> *mut c_void {
        self.address as *mut c_void
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.layout.dtype
    }

    /// Its size in each dimension.
    pub fn shape(&self) -> &[i64] {
        &self.layout.shape
    }

    /// In elements.
    pub fn strides(&self) -> &[i64] {
        &self.layout.strides
    }

    /// Whether it is in the CPU's memory, and not the GPU's.
    pub fn is_on_host(&self) -> bool {
        self.is_on_host
    }

    pub(crate) fn bytes(&self) -> Range<usize> {
        let span = self.layout.span();
        self.address.wrapping_add_signed(span.start)..self.address.wrapping_add_signed(span.end)
    }
}

type Maker<'m> = dyn FnMut(usize, Layout, Place) -> Result<OperatorTensor> + 'm;

/// One call of an [`Operator`](crate::Operator).
pub struct OperatorCall<'c> {
    pub(crate) gpu: &'c Gpu<'c>,
    /// `None` while the results are being described.
    pub(crate) stream: Option<RawStream>,
    name: &'c str,
    arguments: Arguments<OperatorTensor>,
    results: Vec<Option<OperatorTensor>>,
    make: Option<&'c mut Maker<'c>>,
}

#[crate::error::named_errors]
impl<'c> OperatorCall<'c> {
    pub(super) fn new(
        gpu: &'c Gpu<'c>,
        name: &'c str,
        arguments: Arguments<OperatorTensor>,
        results: Vec<Option<OperatorTensor>>,
        stream: Option<RawStream>,
    ) -> Self {
        Self { gpu, stream, name, arguments, results, make: None }
    }

    pub(super) fn making_results_with(self, make: &'c mut Maker<'c>) -> Self {
        Self { make: Some(make), ..self }
    }

    pub(super) fn give_to(mut self, function: &(impl Fn(&mut Self) -> Result<()> + ?Sized)) -> Result<()> {
        self.gpu.in_operator_scope(|| self.run(function).map_err(|error| self.blame(error)))
    }

    fn run(&mut self, function: &(impl Fn(&mut Self) -> Result<()> + ?Sized)) -> Result<()> {
        let mut lend = |tensor: &OperatorTensor| operator_scope::lend(tensor.bytes());
        self.arguments.iter().for_each(|(_, value)| _ = value.map(&mut lend));
        self.results.iter().flatten().for_each(lend);
        catch_unwind(AssertUnwindSafe(|| function(self)))
            .unwrap_or_else(|panic| fail!(DEVBOUND_ERROR_MODEL, "it panicked: {}", text_of_panic(&*panic)))?;
        match self.results.iter().position(Option::is_none) {
            Some(index) => fail!(DEVBOUND_ERROR_MODEL, "it did not make result {index} of {}", self.results.len()),
            None => Ok(()),
        }
    }

    fn blame(&self, error: Error) -> Error {
        match first_report(self.gpu.ordinal()) {
            Some(report) => report.clone(),
            None if error.is_out_of_memory() => error.about(format_args!("operator {}", self.name)),
            None => error!(DEVBOUND_ERROR_MODEL, "operator {}: {error}", self.name),
        }
    }

    /// The operator's name, as the model has it.
    pub fn name(&self) -> &str {
        self.name
    }

    /// With their names, in the order of the operator's schema. Keywords that the model left out may be missing.
    pub fn arguments(&self) -> &[(String, Value<OperatorTensor>)] {
        &self.arguments
    }

    /// The argument of that name.
    pub fn argument(&self, name: &str) -> Result<&Value<OperatorTensor>> {
        let found = self.arguments.iter().find(|(known, _)| known == name).map(|(_, value)| value);
        found.ok_or_else(|| error!(DEVBOUND_ERROR_NOT_FOUND, "it has no argument {name:?}"))
    }

    /// The argument of that name, which must be a tensor.
    pub fn tensor(&self, name: &str) -> Result<&OperatorTensor> {
        match self.argument(name)? {
            Value::Tensor(tensor) => Ok(tensor),
            other => fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "its argument {name:?} is {other:?}, not a tensor"),
        }
    }

    /// How many new tensors the model expects. A list counts as its items.
    pub fn result_count(&self) -> usize {
        self.results.len()
    }

    /// One that has been made.
    pub fn result(&self, index: usize) -> Result<&OperatorTensor> {
        let made = self.results.get(index).and_then(Option::as_ref);
        made.ok_or_else(|| error!(DEVBOUND_ERROR_INVALID_ARGUMENT, "it has made no result {index}"))
    }

    /// Makes a result on the GPU. No strides mean row-major. The model's kernels assume the type, the shape and the
    /// strides that the operator's fake function gave at export, and nothing checks them.
    pub fn make_result(
        &mut self,
        index: usize,
        dtype: DType,
        shape: &[i64],
        strides: Option<&[i64]>,
    ) -> Result<&OperatorTensor> {
        self.make_in(Place::Device, index, dtype, shape, strides)
    }

    /// The same in the CPU's memory.
    pub fn make_host_result(
        &mut self,
        index: usize,
        dtype: DType,
        shape: &[i64],
        strides: Option<&[i64]>,
    ) -> Result<&OperatorTensor> {
        self.make_in(Place::Cpu, index, dtype, shape, strides)
    }

    pub(crate) fn make_in(
        &mut self,
        place: Place,
        index: usize,
        dtype: DType,
        shape: &[i64],
        strides: Option<&[i64]>,
    ) -> Result<&OperatorTensor> {
        let count = self.results.len();
        let (result, make) = match (self.results.get_mut(index), &mut self.make) {
            (None, _) => {
                fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "there is no result {index}: the model expects {count}")
            }
            (Some(result @ None), Some(make)) => (result, make),
            _ => fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "result {index} is already made"),
        };
        if strides.is_some_and(|strides| strides.len() != shape.len() || strides.iter().any(|&stride| stride < 0)) {
            fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "result {index} needs one stride for each size, none below 0");
        }
        let layout = Layout::new(dtype, shape, strides).map_err(|error| error.of(format_args!("result {index}")))?;
        let made = make(index, layout, place)?;
        operator_scope::lend(made.bytes());
        Ok(result.insert(made))
    }
}
