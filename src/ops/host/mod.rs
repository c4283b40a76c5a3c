//! Operators that the host supplies.

mod call;
mod registry;

use std::sync::Arc;

pub use self::call::{OperatorCall, OperatorTensor};
pub use self::registry::{find, register, unregister};
use super::{Code, Place, Queue, STEPS_ON_CPU, Tensor};
use crate::device::{Gpu, Stream};
use crate::driver::RawStream;
use crate::error::{Result, error, fail};
use crate::plan::operators::{Arguments, HostCall};
use crate::plan::{Access, Address, Layout, Operand, Role, Step, Work};

pub type Function = dyn Fn(&mut OperatorCall) -> Result<()> + Send + Sync;

pub struct HostOperator {
    pub name: String,
    /// Makes the results from the shapes alone. Without it `run` makes them.
    pub describe: Option<Box<Function>>,
    pub run: Box<Function>,
    /// The names of the arguments that it changes.
    pub writes: Vec<String>,
    pub is_replayable: bool,
    /// Whether it stays in bounds whatever its tensors hold.
    pub takes_any_values: bool,
}

/// What a model asks of an operator that is not ours.
pub struct Request<'r> {
    name: &'r str,
    /// Each tensor is its place in `tensors`.
    arguments: Arguments<usize>,
    tensors: Vec<(Tensor, Access)>,
    results: Vec<Option<Tensor>>,
}

impl<'r> Request<'r> {
    pub fn new(name: &'r str, given: &Arguments<Tensor>, result_count: usize) -> Self {
        let mut tensors = Vec::new();
        let arguments = map_tensors(given, |tensor| {
            tensors.push((tensor.clone(), Access::Read));
            tensors.len() - 1
        });
        Self { name, arguments, tensors, results: vec![None; result_count] }
    }

    /// An unknown name is refused, since a misspelling would hide a write.
    pub fn note_write(&mut self, argument: &str) -> Result<()> {
        let Some((_, value)) = self.arguments.iter().find(|(name, _)| name == argument) else {
            let names = Vec::from_iter(self.arguments.iter().map(|(name, _)| &**name)).join(", ");
            fail!(
                DEVBOUND_ERROR_UNSUPPORTED,
                "operator {} is declared to write {argument:?}, but its arguments are: {names}",
                self.name
            );
        };
        value.map(&mut |&index| self.tensors[index].1 = Access::Write);
        Ok(())
    }

    /// The arguments' and then the results', as far as they are made.
    fn all_tensors(&self) -> impl Iterator<Item = (&Tensor, Access)> {
        let results = self.results.iter().flatten().map(|result| (result, Access::Write));
        self.tensors.iter().map(|(tensor, access)| (tensor, *access)).chain(results)
    }

    fn into_results(self) -> Vec<Tensor> {
        self.results.into_iter().flatten().collect()
    }
}

impl HostOperator {
    /// Queues a recorded call. `addresses` has one for each of its operands.
    pub fn queue(&self, gpu: &Gpu, call: &HostCall, addresses: &[usize], stream: RawStream) -> Result<()> {
        let tensor = |index: usize| OperatorTensor::new(addresses[index], call.layouts[index].clone(), false);
        let results = (call.first_result..addresses.len()).map(|index| Some(tensor(index))).collect();
        let arguments = map_tensors(&call.arguments, |&index| tensor(index));
        OperatorCall::new(gpu, &call.name, arguments, results, Some(stream)).give_to(&*self.run)
    }
}

fn map_tensors<T, U>(arguments: &Arguments<T>, mut convert: impl FnMut(&T) -> U) -> Arguments<U> {
    arguments.iter().map(|(name, value)| (name.clone(), value.map(&mut convert))).collect()
}

impl Queue<'_, '_> {
    pub fn call_host(&mut self, operator: &Arc<HostOperator>, mut request: Request) -> Result<Vec<Tensor>> {
        operator.writes.iter().try_for_each(|argument| request.note_write(argument))?;
        if let Some(describe) = &operator.describe {
            self.invoke(&mut request, None, describe)?;
        }
        let uses_cpu = request.all_tensors().any(|(tensor, _)| tensor.on_cpu());
        if operator.is_replayable && !uses_cpu {
            // Nothing in a graph can keep it from running on what a stopped kernel has left.
            if !operator.takes_any_values {
                self.settings.lose_guards(&format!("its operator {} may use values as indices", request.name));
            }
            return self.submit_host_call(operator, request);
        }
        self.executor.forbid_replay(&match uses_cpu {
            true => STEPS_ON_CPU.into(),
            false => format!("its operator {} is not registered as one that may be replayed", request.name),
        })?;
        self.call_now(request, operator.takes_any_values, &operator.run)
    }

    /// For a run that is not being recorded.
    pub fn call_now(
        &mut self,
        mut request: Request,
        takes_any_values: bool,
        run: &(impl Fn(&mut OperatorCall) -> Result<()> + ?Sized),
    ) -> Result<Vec<Tensor>> {
        let stream = self.executor.stream_for_host(takes_any_values)?;
        self.invoke(&mut request, Some(stream), run).map(|()| request.into_results())
    }

    /// Without a stream the tensors have no addresses.
    fn invoke(
        &mut self,
        request: &mut Request,
        stream: Option<Stream>,
        function: &(impl Fn(&mut OperatorCall) -> Result<()> + ?Sized),
    ) -> Result<()> {
        let expose = |queue: &mut Self, tensor: &Tensor, access| {
            let address = match Address::of(tensor.pointer()) {
                _ if stream.is_none() => 0,
                Some(address) => queue.executor.expose(address, access)?,
                None => tensor.pointer(),
            };
            Ok(OperatorTensor::new(address, tensor.layout.clone(), tensor.on_cpu()))
        };
        let exposed = request.all_tensors().map(|(tensor, access)| expose(self, tensor, access));
        let exposed = exposed.collect::<Result<Vec<_>>>()?;
        let arguments = map_tensors(&request.arguments, |&index| exposed[index].clone());
        let results = (0..request.results.len()).map(|index| exposed.get(request.tensors.len() + index).cloned());
        let call = OperatorCall::new(self.gpu, request.name, arguments, results.collect(), stream.map(|it| it.raw));
        let mut make = |index: usize, layout: Layout, place: Place| {
            let result = request.results[index].insert(self.empty(layout, place)?);
            expose(self, result, Access::Write)
        };
        call.making_results_with(&mut make).give_to(function)
    }

    fn submit_host_call(&mut self, operator: &Arc<HostOperator>, request: Request) -> Result<Vec<Tensor>> {
        let operand = |(tensor, access): (&Tensor, Access)| {
            let lacks_memory =
                || error!(DEVBOUND_ERROR_MODEL, "the model passes {} a tensor with no memory", request.name);
            let address = Address::of(tensor.pointer()).ok_or_else(lacks_memory)?;
            Ok(Operand::of_tensor(address, &tensor.layout, access, Role::Argument))
        };
        let operands = request.all_tensors().map(operand).collect::<Result<Vec<_>>>()?;
        let call = HostCall {
            name: request.name.into(),
            arguments: request.arguments.clone(),
            layouts: request.all_tensors().map(|(tensor, _)| tensor.layout.clone()).collect(),
            first_result: request.tensors.len(),
        };
        self.executor.submit(Step::new(Work::Host(call.into()), operands), Code::Host(operator.clone()))?;
        Ok(request.into_results())
    }
}
