//! Convolutions through cuDNN, which takes dense tensors of one format, or through the reference kernel in its place.

use std::sync::Arc;

use super::Convolution;
use crate::device::Gpu;
use crate::error::{Result, fail};
use crate::format::DType;
use crate::nvidia::cudnn::{self, Element, Engine, Note, Pick, Plan, Slide, Wish, errata};
use crate::nvidia::{Choices, Nearby, round_size};
use crate::ops::arithmetic::Arithmetic;
use crate::ops::numbers::Term;
use crate::ops::{Code, Float32Work, Library, Place, Precision, Queue, Tensor};
use crate::plan::Layout;
use crate::plan::operators::{ConvolutionProblem as Problem, LibraryCall, Window};

impl Problem {
    /// The same with a batch and sides that are up to a quarter larger.
    fn with_round_sizes(&self) -> Option<Self> {
        let [_, mut input, weight] = self.shapes.clone();
        input[0] = round_size(input[0], 4, 1);
        input[2..].iter_mut().for_each(|side| *side = round_size(*side, 4, 1));
        let output = self.window.output_shape(&input, &weight).ok().filter(|_| !self.window.transposed)?;
        Some(Self { shapes: [output, input, weight], ..self.clone() })
    }

    /// On the engine that cuDNN suggests for round sizes, where that works. No kernel is compiled unless there is no other.
    pub(in crate::ops) fn plan_in_a_hurry(&self, gpu: &Gpu, choices: &Choices) -> Result<Option<Arc<Plan>>> {
        let engine_for = |round: Self| -> Result<Option<Engine>> {
            choices.get(gpu, &round, || round.plan(gpu, Pick::Ready)?.map_or(Ok(None), |plan| plan.engine(gpu)))
        };
        choices.get(gpu, &Nearby(self.clone()), || {
            let engine = self.with_round_sizes().map_or(Ok(None), engine_for)?;
            let picks = engine.iter().map(Pick::Given).chain([Pick::Ready, Pick::First]);
            picks.filter_map(|pick| self.plan(gpu, pick).transpose()).next().transpose()
        })
    }

    pub(in crate::ops) fn plan(&self, gpu: &Gpu, pick: Pick) -> Result<Option<Arc<Plan>>> {
        let mut unwanted = vec![Note::NarrowsInputs];
        if self.is_strict {
            // These lose digits, where the others sum the products as they are.
            unwanted.extend([Note::NarrowSums, Note::Fourier, Note::Winograd]);
            unwanted.extend((self.dtype == DType::Float32).then_some(Note::TensorCores));
        }
        let (layouts, Window { stride, padding, dilation, transposed, .. }) = (self.layouts(), &self.window);
        let sums = if self.dtype == DType::Float64 { Element::Double } else { Element::Float };
        // Enough to hold every operand in another format, which the fast kernels often want.
        let most_workspace = (64 << 20) + 4 * layouts.iter().map(Layout::span_bytes).sum::<usize>();
        let setting = Some(errata::Setting {
            version: cudnn::version(gpu)?,
            architecture: gpu.device.properties.architecture,
            dimensions: stride.len(),
            is_transposed: *transposed,
        });
        let plan = |unwanted: &[Note]| {
            Plan::new(gpu, Wish { unwanted, setting, most_workspace, pick }, |graph| {
                let nodes = [graph.memory(&layouts[0])?, graph.memory(&layouts[1])?, graph.memory(&layouts[2])?];
                graph.convolve(nodes.each_ref(), &Slide { stride, padding, dilation, transposed: *transposed }, sums)
            })
        };
        // An engine that adds with atomics changes its last digits from call to call, so it is the last resort.
        let repeatable = plan(&[&unwanted[..], &[Note::Nondeterministic]].concat())?;
        if repeatable.is_none() && pick == Pick::First { plan(&unwanted) } else { Ok(repeatable) }
    }
}

/// The tensor as `layout` has it, followed by zeros where that is larger.
fn padded(queue: &mut Queue, tensor: &Tensor, layout: Layout) -> Result<Tensor> {
    if layout.shape == tensor.layout.shape {
        return queue.arranged(tensor, layout);
    }
    let copy = queue.empty(layout, Place::Device)?;
    queue.zero(&copy)?;
    queue.copy(&copy.cut_to(&tensor.layout.shape)?, tensor).map(|()| copy)
}

/// Says whether cuDNN can work in the problem's format.
fn try_format(queue: &mut Queue, convolution: &Convolution, output: &Tensor, problem: &Problem) -> Result<bool> {
    let call = LibraryCall::Convolution(problem.clone().into());
    let code = if queue.settings.uses(Library::Cudnn) {
        let (choices, is_hurried) = (&queue.resources.choices, queue.executor.haste().is_hurried());
        let Some(code) = Code::for_convolution(queue.gpu, choices, problem, is_hurried)? else { return Ok(false) };
        code
    } else {
        queue.reference_for(&call)?
    };
    let [wanted, input, weight] = problem.layouts();
    let (input, weight) = (padded(queue, convolution.input, input)?, queue.arranged(convolution.weight, weight)?);
    let spare = (!output.layout.is_like(&wanted)).then(|| queue.empty(wanted, Place::Device)).transpose()?;
    let result = spare.as_ref().unwrap_or(output);
    queue.call_library(call, code, &[Some(result), Some(&input), Some(&weight)])?;
    if let Some(bias) = convolution.bias {
        let per_channel = (2..output.layout.shape.len()).try_fold(bias.at_least_1d()?, |bias, _| bias.unsqueeze(1))?;
        queue.run_into(&Arithmetic::Add(Term::Tensor(result), Term::Tensor(&per_channel), 1.0), output)?;
    } else if let Some(spare) = &spare {
        queue.copy(output, spare)?;
    }
    Ok(true)
}

pub fn convolve(queue: &mut Queue, convolution: &Convolution, output: &Tensor, channels_last: bool) -> Result<()> {
    let (dtype, window) = (output.layout.dtype, convolution.window.clone());
    let mut shapes = [output, convolution.input, convolution.weight].map(|tensor| tensor.layout.shape.clone());
    shapes[1][2..].iter_mut().zip(window.input_padding()).for_each(|(size, zeros)| *size += zeros);
    let is_strict = match dtype {
        DType::Float32 => !queue.settings.allows_tf32(Float32Work::Convolutions),
        _ => queue.settings.precision == Precision::Strict,
    };
    let problem = Problem { dtype, shapes, window, channels_last, is_strict };
    if !try_format(queue, convolution, output, &problem)?
        && !try_format(queue, convolution, output, &Problem { channels_last: !channels_last, ..problem.clone() })?
    {
        fail!(
            DEVBOUND_ERROR_UNSUPPORTED,
            "cuDNN has no engine on this GPU for {problem:?}; DEVBOUND_LOG=info shows its reasons"
        );
    }
    Ok(())
}
