//! Proves each launch of a generated kernel as the wrapper asks for it, and says what was and was not proved.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use index_vec::IndexVec;
use itertools::Itertools;

use crate::error::{Error, error};
use crate::logging::log_line;
use crate::loops::{self, Call, Fault, Given, ParameterId, Passed, Proof, Reach, Sources};
use crate::ops::Executor;
use crate::plan::{Base, Layout, Operand};
use crate::sync::Mutex;

/// How many of a method's generated kernels are proved to stay inside their tensors, at the sizes of each call.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct KernelProofs {
    /// The kernels in the file. devbound's own and the libraries' are not among them.
    pub generated: usize,
    /// It falls if a call's sizes leave one in doubt.
    pub proved: usize,
    /// A sentence for each reason why some are not. Those run as they would in PyTorch.
    pub why_unproved: Vec<String>,
}

/// A method's generated kernels.
#[derive(Default)]
pub struct Generation {
    pub sources: Sources,
    names: BTreeSet<String>,
    /// Why a kernel that was read is not proved, once a launch has shown that.
    doubts: Mutex<BTreeMap<Arc<str>, String>>,
}

impl Generation {
    /// `images` are the names of the compiled kernels.
    pub fn new<'n>(wrapper: Option<&str>, images: impl IntoIterator<Item = &'n str>) -> Self {
        let sources = Sources::in_wrapper(wrapper.unwrap_or_default());
        let mut names = BTreeSet::from_iter(sources.names().map(String::from));
        names.extend(images.into_iter().filter(|name| !name.is_empty()).map(String::from));
        Self { sources, names, doubts: Mutex::default() }
    }

    pub fn note_doubt(&self, kernel: &Arc<str>, doubt: &str) {
        if self.doubts.lock().insert(kernel.clone(), doubt.into()).is_none() {
            log_line!(Info, "kernel {kernel} is not proved, because it {doubt}");
        }
    }

    pub fn proofs(&self) -> KernelProofs {
        let generated = self.names.len();
        if self.sources.names().next().is_none() {
            let why = "the file has no source of its kernels, so nothing shows how far they read or write";
            return KernelProofs {
                generated,
                proved: 0,
                why_unproved: Vec::from_iter((generated > 0).then(|| why.into())),
            };
        }
        let doubts = self.doubts.lock().clone();
        let why = |name: &String| {
            let why = match self.sources.kernel(name) {
                Ok(kernel) => kernel.obstacle_to_proof().or_else(|| doubts.get(&**name).cloned())?,
                Err(why) => why.into(),
            };
            Some(format!("kernel {name} {why}"))
        };
        let why_unproved = Vec::from_iter(self.names.iter().filter_map(why));
        KernelProofs { generated, proved: generated - why_unproved.len(), why_unproved }
    }
}

/// An input of the run, for a refusal to name.
pub struct NamedInput {
    pub base: Option<Base>,
    pub layout: Layout,
    /// Its only dynamic dimension, if it has just one.
    pub grows_along: Option<usize>,
}

type Verdict = Result<Proof, Fault>;

/// The latest verdicts on one kernel. A model's layers launch it alike.
#[derive(Default)]
pub struct Verdicts(VecDeque<(IndexVec<ParameterId, Given>, Verdict)>);

impl Verdicts {
    const KEPT: usize = 4;

    /// Narrows the operands to the bytes that the launch can touch. Returns what is left in doubt.
    pub fn prove(
        &mut self,
        launch: &Call,
        operands: &mut [Operand],
        executor: &dyn Executor,
        inputs: &[NamedInput],
    ) -> Result<Option<&str>, Error> {
        let size = |parameter: ParameterId| launch.kernel.parameters[parameter].dtype.size() as i64;
        let given = launch.arguments.iter_enumerated().map(|(parameter, passed)| match *passed {
            Passed::Number(number) => Given::Number(number),
            Passed::Split { .. } | Passed::Sum(_) => unreachable!("the wrapper launches no fused kernel"),
            Passed::Tensor { operand } => {
                let address = operands[operand].address;
                let (before, all) = (address.offset as i64, executor.bytes_of(address.base).unwrap_or(0) as i64);
                Given::Tensor(-before / size(parameter)..(all - before).div_euclid(size(parameter)))
            }
        });
        let given: IndexVec<_, _> = given.collect();
        let place = self.0.iter().position(|(known, _)| *known == given).unwrap_or_else(|| {
            let verdict = loops::prove(&launch.kernel, &given);
            self.0.truncate(Self::KEPT - 1);
            self.0.push_front((given, verdict));
            0
        });
        let (given, verdict) = &self.0[place];
        let proof = verdict.as_ref().map_err(|fault| refusal(fault, launch, given, operands, inputs))?;
        for (parameter, operand) in launch.tensors() {
            let operand = &mut operands[operand];
            let at = |offset: i64| operand.address.offset.saturating_add_signed((offset * size(parameter)) as isize);
            operand.bytes = match &proof.reaches[parameter] {
                Reach::Nothing => 0..0,
                Reach::Offsets(offsets) => at(offsets.start)..at(offsets.end),
                Reach::Anywhere => Operand::WHOLE,
            };
        }
        Ok(proof.doubt.as_deref())
    }
}

fn refusal(
    fault: &Fault,
    launch: &Call,
    given: &IndexVec<ParameterId, Given>,
    operands: &[Operand],
    inputs: &[NamedInput],
) -> Error {
    let kernel = &launch.kernel.name;
    let problem = match *fault {
        Fault::Outside { tensor, offset, writes } => {
            let (Some(operand), Given::Tensor(memory)) = (launch.operand(tensor), &given[tensor]) else {
                unreachable!("only a tensor is accessed")
            };
            let (base, element) = (operands[operand].address.base, offset - memory.start);
            let verb = if writes { "write" } else { "read" };
            let input = inputs.iter().position(|input| input.base == Some(base));
            if let Some(index) = input.filter(|_| element >= 0) {
                let layout = &inputs[index].layout;
                let size = launch.kernel.parameters[tensor].dtype.size() as i64;
                let needed = element.saturating_mul(size) / layout.dtype.size() as i64 + 1;
                return error!(
                    DEVBOUND_ERROR_TENSOR_MISMATCH,
                    "input {index} is too small for the call's other sizes: it has shape {:?}, and kernel {kernel} would \
                     {verb} past its end; it needs {}",
                    layout.shape,
                    least_size(&inputs[index], needed)
                );
            }
            let what = match (input, base) {
                (Some(index), _) => format!("input {index}"),
                (_, Base::Weight(_)) => "a weight".into(),
                (_, Base::Buffer(_)) => "one of the model's tensors".into(),
            };
            format!("would {verb} element {element} of {what}, which has {}", memory.end - memory.start)
        }
        Fault::Overflow { index } => {
            format!("would overflow a 32-bit index, with {index}; export it with larger examples or bounds")
        }
        Fault::NotMultiple { number, of } => {
            format!("would get a size of {number}, and was compiled for a multiple of {of}")
        }
        Fault::TooLong { length, most } => {
            format!("would go over {length} elements, and was compiled for at most {most}")
        }
    };
    let shapes = inputs.iter().enumerate().map(|(index, input)| format!("input {index} {:?}", input.layout.shape));
    let sizes = if inputs.is_empty() { "the model's own sizes".into() } else { shapes.take(8).join(", ") };
    error!(DEVBOUND_ERROR_TENSOR_MISMATCH, "with {sizes}, kernel {kernel} {problem}")
}

fn least_size(input: &NamedInput, elements: i64) -> String {
    let Layout { shape, strides, .. } = &input.layout;
    let is_outermost =
        |&dim: &usize| strides[dim] > 0 && (0..shape.len()).all(|it| shape[it] == 1 || strides[it] <= strides[dim]);
    match input.grows_along.filter(is_outermost) {
        Some(dim) => format!("a size of at least {} in dimension {dim}", num_integer::div_ceil(elements, strides[dim])),
        None => format!("at least {elements} elements"),
    }
}
