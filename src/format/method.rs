//! One method of a `.pte`: follows its copies to learn how its tensors reach the CUDA delegate and come back.

use std::collections::HashMap;

use super::flatbuffer::{Table, item};
use super::limits::{MAX_ARGUMENTS, MAX_RANK, MAX_TEXT_BYTES, Total, at_most};
use super::{DType, Dim, Result, TensorSpec, check_room};

pub(super) const PLAN_VALUES: usize = 2;
pub(super) const PLAN_INPUTS: usize = 3;
pub(super) const PLAN_OUTPUTS: usize = 4;
pub(super) const PLAN_CHAINS: usize = 5;
const PLAN_OPERATORS: usize = 6;
pub(super) const PLAN_DELEGATES: usize = 7;
pub(super) const CHAIN_INSTRUCTIONS: usize = 2;
pub(super) const UNION_TYPE: usize = 0;
pub(super) const UNION_VALUE: usize = 1;
const CALL_TARGET: usize = 0;
const CALL_ARGUMENTS: usize = 1;
const OPERATOR_NAME: usize = 0;
const DELEGATE_ID: usize = 0;
pub(super) const DELEGATE_DATA: usize = 1;
const DELEGATE_SPECS: usize = 2;
const SPEC_KEY: usize = 0;
const SPEC_VALUE: usize = 1;
const TENSOR_TYPE: usize = 0;
const TENSOR_SIZES: usize = 2;
const TENSOR_DIM_ORDER: usize = 3;
const TENSOR_CONSTANT_INDEX: usize = 5;
const TENSOR_DYNAMISM: usize = 8;

const VALUE_IS_TENSOR: u8 = 5;
const KERNEL_CALL: u8 = 1;
const DELEGATE_CALL: u8 = 2;
const FREE_CALL: u8 = 5;

const ADVICE: &str = "export it so that the CUDA partitioner takes the whole graph";

/// Where the contents of a tensor come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    DelegateOutput(usize),
    Input(usize),
}

#[derive(Clone, Debug)]
pub struct Method<'a> {
    /// The delegate's processed bytes, for [`payload::parse`](super::payload::parse).
    pub payload: &'a [u8],
    pub compile_specs: Vec<(&'a str, &'a [u8])>,
    /// In the method's order. The file does not say which dimensions of a dynamic tensor vary, so all run from 0.
    pub inputs: Vec<TensorSpec>,
    pub outputs: Vec<TensorSpec>,
    /// For each input of the delegate, the method input that feeds it.
    pub delegate_inputs: Vec<usize>,
    pub delegate_output_count: usize,
    /// For each output of the method, where it comes from.
    pub output_sources: Vec<Source>,
    /// (delegate output, method input) for each input that the method changes in place.
    pub write_backs: Vec<(usize, usize)>,
}

/// How many entries the lists of an `ExecutionPlan` have, as far as they can be read.
pub(super) fn entry_count(plan: Table) -> usize {
    let own = [PLAN_VALUES, PLAN_INPUTS, PLAN_OUTPUTS, PLAN_CHAINS, PLAN_OPERATORS, PLAN_DELEGATES];
    let chains = plan.tables(PLAN_CHAINS, "chains").unwrap_or_default();
    let instructions = chains.iter().take(1).map(|chain| chain.length(CHAIN_INSTRUCTIONS));
    own.into_iter().map(|slot| plan.length(slot)).chain(instructions).flatten().sum()
}

/// Reads an `ExecutionPlan`. `delegate_data` finds the bytes behind a `BackendDelegateDataReference`.
pub(super) fn read<'a>(
    name: &str,
    plan: Table<'a>,
    delegate_data: impl FnOnce(Table<'a>) -> Result<&'a [u8]>,
) -> Result<Method<'a>> {
    let (steps, delegate) = steps(name, plan)?;
    let values = plan.tables(PLAN_VALUES, "values")?;
    let inputs = plan.scalars::<i32>(PLAN_INPUTS, MAX_ARGUMENTS, "inputs")?;
    let outputs = plan.scalars::<i32>(PLAN_OUTPUTS, MAX_ARGUMENTS, "outputs")?;
    if inputs.len() + outputs.len() > MAX_RANK {
        check_room((inputs.len() + outputs.len()) * MAX_RANK * size_of::<Dim>(), "a method's tensors")?;
    }
    let specs = |role: &str, ids: &[i32]| -> Result<Vec<TensorSpec>> {
        let spec = |(index, &id)| tensor_spec(format!("{role}{index}"), item(&values, id, "value")?);
        ids.iter().enumerate().map(spec).collect()
    };
    let (input_specs, output_specs) = (specs("input", &inputs)?, specs("output", &outputs)?);

    let mut flow = Flow::new(name, &inputs);
    for step in steps {
        match step {
            Step::Copy { from, to } => flow.copy(from, to)?,
            Step::Delegate { arguments } => flow.call_delegate(&arguments, &values)?,
        }
    }
    let mut spec_bytes = Total::new(MAX_TEXT_BYTES, "bytes of compile specs");
    let compile_spec = |spec: Table<'a>| {
        let (key, value) = (spec.string(SPEC_KEY)?, spec.bytes(SPEC_VALUE)?);
        spec_bytes.add(key.len() + value.len()).map(|()| (key, value))
    };
    let compile_specs = delegate.tables(DELEGATE_SPECS, "compile specs")?;
    Ok(Method {
        payload: delegate_data(delegate.table(DELEGATE_DATA, "the delegate's payload")?)?,
        compile_specs: compile_specs.into_iter().map(compile_spec).collect::<Result<_>>()?,
        inputs: input_specs,
        outputs: output_specs,
        output_sources: outputs.iter().map(|&id| flow.source(id)).collect::<Result<_>>()?,
        delegate_inputs: flow.delegate_inputs,
        delegate_output_count: flow.delegate_output_count,
        write_backs: flow.write_backs,
    })
}

/// An instruction that we can follow. The numbers index the method's values.
enum Step {
    /// `to` is the tensor written and the value that the operator returns, which are often the same.
    Copy {
        from: i32,
        to: [i32; 2],
    },
    Delegate {
        arguments: Vec<i32>,
    },
}

/// The method's instructions and its one delegate, or an error that names all that is in the way.
fn steps<'a>(name: &str, plan: Table<'a>) -> Result<(Vec<Step>, Table<'a>)> {
    let operators = plan.tables(PLAN_OPERATORS, "operators")?;
    let delegates = plan.tables(PLAN_DELEGATES, "delegates")?;
    let [chain] = plan.tables(PLAN_CHAINS, "chains")?[..] else {
        return Err(unsupported!("method {name:?} is not one chain of instructions; {ADVICE}"));
    };
    let (mut steps, mut cuda_calls, mut obstacles) = (Vec::new(), Vec::new(), Vec::new());
    for instruction in chain.tables(CHAIN_INSTRUCTIONS, "instructions")? {
        let call = instruction.table(UNION_VALUE, "an instruction's arguments")?;
        let arguments = || call.scalars::<i32>(CALL_ARGUMENTS, 2 * MAX_ARGUMENTS, "arguments");
        let obstacle = match instruction.scalar(UNION_TYPE)? {
            KERNEL_CALL => {
                let operator = item(&operators, call.scalar::<i32>(CALL_TARGET)?, "operator")?.string(OPERATOR_NAME)?;
                const MOST_OF_A_COPY: usize = 4;
                let few = if call.length(CALL_ARGUMENTS)? <= MOST_OF_A_COPY { arguments()? } else { Vec::new() };
                match (operator, &few[..]) {
                    ("et_copy::_h2d_copy" | "et_copy::_d2h_copy", &[from, to, result])
                    | ("aten::copy_", &[to, from, _, result]) => {
                        steps.push(Step::Copy { from, to: [to, result] });
                        continue;
                    }
                    _ => format!("the CPU operator {operator}"),
                }
            }
            DELEGATE_CALL => {
                let delegate = item(&delegates, call.scalar::<i32>(CALL_TARGET)?, "delegate")?;
                match delegate.string(DELEGATE_ID)? {
                    "CudaBackend" => {
                        if cuda_calls.is_empty() {
                            steps.push(Step::Delegate { arguments: arguments()? });
                        }
                        cuda_calls.push(delegate);
                        continue;
                    }
                    backend => format!("the backend {backend}"),
                }
            }
            FREE_CALL => continue,
            _ => "control flow outside the delegate".to_owned(),
        };
        const MOST_NAMED: usize = 8;
        if obstacles.len() < MOST_NAMED && !obstacles.contains(&obstacle) {
            obstacles.push(obstacle);
        }
    }
    match cuda_calls[..] {
        [delegate] if obstacles.is_empty() => return Ok((steps, delegate)),
        [_] => {}
        _ => obstacles.push(format!("{} calls of CudaBackend", cuda_calls.len())),
    }
    let obstacles = obstacles.join(" and ");
    Err(unsupported!("method {name:?} has {obstacles}, but only a single CudaBackend call can run; {ADVICE}"))
}

/// What each value holds so far, as the steps are followed in order.
struct Flow<'n> {
    method: &'n str,
    input_of_value: HashMap<i32, usize>,
    sources: HashMap<i32, Source>,
    delegate_inputs: Vec<usize>,
    delegate_output_count: usize,
    write_backs: Vec<(usize, usize)>,
}

impl<'n> Flow<'n> {
    fn new(method: &'n str, inputs: &[i32]) -> Self {
        let input_of_value: HashMap<i32, usize> = inputs.iter().copied().zip(0..).collect();
        Self {
            method,
            sources: input_of_value.iter().map(|(&id, &input)| (id, Source::Input(input))).collect(),
            input_of_value,
            delegate_inputs: Vec::new(),
            delegate_output_count: 0,
            write_backs: Vec::new(),
        }
    }

    fn outside_state(&self) -> super::Error {
        unsupported!("method {:?} keeps a constant or a buffer outside its CUDA delegate; {ADVICE}", self.method)
    }

    fn source(&self, id: i32) -> Result<Source> {
        self.sources.get(&id).copied().ok_or_else(|| self.outside_state())
    }

    fn copy(&mut self, from: i32, [to, result]: [i32; 2]) -> Result<()> {
        let source = self.source(from)?;
        match (self.input_of_value.get(&to), source) {
            (Some(&input), Source::DelegateOutput(output)) => self.write_backs.push((output, input)),
            (Some(&input), Source::Input(other)) if input == other => {}
            (Some(&input), Source::Input(other)) => {
                let method = self.method;
                return Err(unsupported!("method {method:?} copies input {other} over input {input}; {ADVICE}"));
            }
            // What looked like an output of the delegate was a buffer passed into it.
            (None, _) if self.sources.contains_key(&to) => return Err(self.outside_state()),
            (None, _) => {}
        }
        self.sources.extend([(to, source), (result, source)]);
        Ok(())
    }

    /// The file does not mark where a call's inputs end: they are the leading arguments that already hold something.
    fn call_delegate(&mut self, arguments: &[i32], values: &[Table<'_>]) -> Result<()> {
        for id in arguments {
            let Some(&Source::Input(input)) = self.sources.get(id) else { break };
            self.delegate_inputs.push(input);
        }
        let outputs = &arguments[self.delegate_inputs.len()..];
        self.delegate_output_count = at_most(MAX_ARGUMENTS, outputs.len(), "delegate outputs")?;
        for (index, &id) in outputs.iter().enumerate() {
            let tensor = tensor("an argument of the delegate", item(values, id, "value")?)?;
            let earlier = self.sources.insert(id, Source::DelegateOutput(index));
            if matches!(earlier, Some(Source::Input(_))) || tensor.scalar::<u32>(TENSOR_CONSTANT_INDEX)? != 0 {
                return Err(self.outside_state());
            }
        }
        Ok(())
    }
}

fn tensor<'a>(name: &str, value: Table<'a>) -> Result<Table<'a>> {
    if value.scalar::<u8>(UNION_TYPE)? != VALUE_IS_TENSOR {
        return Err(unsupported!("{name} is not a tensor; export the model with tensors for all inputs and outputs"));
    }
    value.table(UNION_VALUE, "a tensor's description")
}

fn tensor_spec(name: String, value: Table<'_>) -> Result<TensorSpec> {
    let tensor = tensor(&name, value)?;
    let dtype = DType::declared(tensor.scalar::<u8>(TENSOR_TYPE)?.into(), &name)?;
    let sizes = tensor.scalars::<i32>(TENSOR_SIZES, MAX_RANK, "dimensions")?;
    let order = tensor.scalars::<u8>(TENSOR_DIM_ORDER, MAX_RANK, "dimensions")?;
    let dim_order: Vec<usize> = order.into_iter().map(usize::from).collect();
    let is_permutation = dim_order.len() == sizes.len() && (0..sizes.len()).all(|dim| dim_order.contains(&dim));
    if !is_permutation || sizes.iter().any(|&size| size < 0) {
        return Err(malformed!("{name} is corrupt: it has sizes {sizes:?} in the order {dim_order:?}"));
    }
    let dim: fn(i64) -> Dim = match tensor.scalar::<u8>(TENSOR_DYNAMISM)? {
        0 => Dim::fixed,
        1 => Dim::up_to,
        2 => |_| Dim::up_to(i64::MAX),
        other => return Err(malformed!("{name} is corrupt: its shape has the unknown dynamism {other}")),
    };
    let dims = sizes.into_iter().map(|size| dim(size.into())).collect();
    Ok(TensorSpec { name, dtype, dims, dim_order, on_host: false })
}
