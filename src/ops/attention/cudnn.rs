//! Attention through cuDNN, which recognizes it in a graph of its steps and compiles a kernel for each shape.

use std::sync::Arc;

use super::{Attention, Flavor};
use crate::device::Gpu;
use crate::error::Result;
use crate::format::DType;
use crate::logging::log_line;
use crate::nvidia::Choices;
use crate::nvidia::cudnn::{
    self, Compiler, Element, Function, Graph, Pick, Plan, Reduction, UnloadedPlan, Wish, errata,
};
use crate::ops::{Code, Haste, Queue, Tensor};
use crate::plan::operators::{ALIGNMENT, AttentionProblem as Problem, LibraryCall};
use crate::plan::{Dims, Layout};

impl Problem {
    /// It takes about 50 ms the first time. `None` if cuDNN is not there, or cannot do it.
    pub fn compile(&self, gpu: &Gpu, choices: &Choices) -> Result<Option<Arc<Plan>>> {
        choices.get(gpu, self, || match cudnn::version(gpu) {
            Ok(version) if !errata::has_sound_attention(version) => Ok(None),
            Ok(_) => Plan::new(gpu, self.wish(), |graph| self.describe(graph)),
            Err(error) if error.is_out_of_memory() => Err(error),
            Err(error) => {
                log_line!(Info, "attention of {} does without cuDNN: {error}", self.query);
                Ok(None)
            }
        })
    }

    /// The same for a thread that may use no context.
    pub fn compile_apart(&self, compiler: &Compiler) -> Result<Option<UnloadedPlan>> {
        if !errata::has_sound_attention(compiler.version()?) {
            return Ok(None);
        }
        compiler.compile(self.wish(), |graph| self.describe(graph))
    }

    /// From then on it is compiled.
    pub fn take_up(&self, gpu: &Gpu, choices: &Choices, plan: UnloadedPlan) -> Result<()> {
        // A refusal is not remembered, since `compile` may still succeed.
        plan.load(gpu)?.map_or(Ok(()), |plan| choices.get(gpu, self, || Ok(Some(plan))).map(drop))
    }

    pub fn is_compiled(&self, choices: &Choices) -> bool {
        choices.known::<_, Arc<Plan>>(self).is_some()
    }

    fn wish(&self) -> Wish<'static> {
        // Its fused engines need next to no workspace, and any other would store the scores.
        let most_workspace = (1 << 20) + 4 * self.out.span_bytes();
        Wish { unwanted: &[], setting: None, most_workspace, pick: Pick::First }
    }

    fn describe(&self, graph: &mut Graph) -> Result<()> {
        use Element::{Boolean, Float, Int32};
        let out = graph.memory(&self.out)?;
        let log_sums = self.log_sums.as_ref().map(|layout| graph.memory(layout)).transpose()?;
        let [query, key, value] =
            [graph.memory(&self.query)?, graph.memory(&self.transposed_key)?, graph.memory(&self.value)?];

        let products = graph.transient(Float, &[&query.shape[..3], &key.shape[3..]].concat())?;
        graph.multiply(&products, &query, &key)?;
        let scale = graph.scalar(f32::from_bits(self.scale_bits), 4)?;
        let mut scores = graph.pointwise(Float, Function::Multiply, &[&products, &scale])?;
        if let Some(bias) = &self.bias {
            let bias = graph.memory(bias)?;
            scores = graph.pointwise(Float, Function::Add, &[&scores, &bias])?;
        }
        if self.is_causal {
            let row = graph.pointwise(Int32, Function::Index(2), &[&scores])?;
            let column = graph.pointwise(Int32, Function::Index(3), &[&scores])?;
            let is_seen = graph.pointwise(Boolean, Function::IsAtLeast, &[&row, &column])?;
            // What each version expects for a masked score.
            let masked = graph.scalar(if graph.library_version() < 91000 { f32::MIN } else { f32::NEG_INFINITY }, 4)?;
            scores = graph.pointwise(Float, Function::Select, &[&scores, &masked, &is_seen])?;
        }

        let most = graph.reduce(Reduction::Maximum, &scores)?;
        let lowered = graph.pointwise(Float, Function::Subtract, &[&scores, &most])?;
        let raised = graph.pointwise(Float, Function::Exp, &[&lowered])?;
        let sum = graph.reduce(Reduction::Sum, &raised)?;
        let log = graph.pointwise(Float, Function::Log, &[&sum])?;
        // The pattern has this step even if nothing keeps its result.
        let log_sums = log_sums.map_or_else(|| graph.transient(Float, &most.shape), Ok)?;
        graph.pointwise_into(&log_sums, Function::Add, &[&most, &log])?;
        let weights = graph.pointwise(self.query.dtype.into(), Function::Divide, &[&raised, &sum])?;
        graph.multiply(&out, &weights, &value)
    }
}

/// With sound strides for the dimensions of size 1. `None` if its rows are not contiguous and aligned.
fn plain_layout(tensor: &Tensor) -> Option<Layout> {
    let Layout { dtype, shape, strides } = &tensor.layout;
    let beyond = (tensor.layout.span_bytes().next_multiple_of(ALIGNMENT) / dtype.size()) as i64;
    let strides: Dims = (0..4).map(|dim| if shape[dim] == 1 { beyond } else { strides[dim] }).collect();
    let is_aligned = |bytes: i64| bytes > 0 && bytes % ALIGNMENT as i64 == 0;
    let suits = shape[3] > 1 && strides[3] == 1 && tensor.pointer().is_multiple_of(ALIGNMENT) && !tensor.on_cpu();
    (suits && strides[..3].iter().all(|stride| is_aligned(stride * dtype.size() as i64))).then(|| Layout {
        dtype: *dtype,
        shape: shape.clone(),
        strides,
    })
}

/// `None` if cuDNN cannot do it, or might not give this flavor's result for a query that sees no key.
fn problem(attention: &Attention, bias: Option<&Tensor>, out: &Tensor, log_sums: Option<&Tensor>) -> Option<Problem> {
    let Attention { query, key, value, flavor, .. } = attention;
    let queries = query.layout.shape[2];
    let keys = key.layout.shape[2];
    let is_causal = attention.is_causal()?;
    let has_plain_heads =
        [key, value].iter().all(|tensor| matches!(tensor.layout.shape[3], 8..=256) && tensor.layout.shape[3] % 8 == 0);
    if query.layout.dtype.size() != 2 || !has_plain_heads || queries == 1 || keys <= 1 || attention.scale() <= 0.0 {
        return None;
    }
    let bias = match bias {
        Some(bias) if *flavor == Flavor::Cudnn && bias.layout.dtype == query.layout.dtype => {
            // It broadcasts by sizes of 1, and not by strides of 0.
            let Layout { shape, strides, .. } = &bias.layout;
            let sizes: Dims = (0..4).map(|dim| if dim < 2 && strides[dim] == 0 { 1 } else { shape[dim] }).collect();
            Some(plain_layout(&bias.cut_to(&sizes).ok()?)?)
        }
        Some(_) => return None,
        None => None,
    };
    let log_sums = match log_sums.map(|log_sums| &log_sums.layout.shape) {
        Some(shape) if shape[2] != queries => return None,
        shape => shape.map(|shape| Layout::row_major(DType::Float32, &[shape[0], shape[1], queries, 1])),
    };
    let mut transposed_key = plain_layout(key)?;
    transposed_key.shape.swap(2, 3);
    transposed_key.strides.swap(2, 3);
    let out = plain_layout(out)?;
    let query = plain_layout(query)?;
    let value = plain_layout(value)?;
    Some(Problem {
        out,
        log_sums,
        query,
        transposed_key,
        value,
        bias,
        scale_bits: (attention.scale() as f32).to_bits(),
        is_causal,
    })
}

/// Its kernels win by using the instructions of Hopper and later, once there is enough work to pay for their start.
fn is_faster(queue: &Queue, Problem { query, value, .. }: &Problem) -> bool {
    const LEAST_FOR_A_MULTIPROCESSOR: i64 = 750_000;
    let gpu = &queue.gpu.device.properties;
    let multiplications =
        query.shape[..3].iter().product::<i64>().saturating_mul(value.shape[2] * (query.shape[3] + value.shape[3]));
    gpu.architecture >= 90
        && query.shape[2] > 64
        && multiplications >= LEAST_FOR_A_MULTIPROCESSOR * i64::from(gpu.multiprocessors)
}

/// Queues the work, and says whether cuDNN is there and is the one to do it.
pub fn attend(
    queue: &mut Queue,
    attention: &Attention,
    bias: Option<&Tensor>,
    out: &Tensor,
    log_sums: Option<&Tensor>,
) -> Result<bool> {
    let wanted =
        problem(attention, bias, out, log_sums).filter(|it| queue.settings.wants_library(is_faster(queue, it)));
    let Some(problem) = wanted else { return Ok(false) };
    let choices = &queue.resources.choices;
    let has_to_wait = queue.settings.wants_library(false);
    let plan = match queue.executor.haste() {
        Haste::Repeatable if !has_to_wait => None,
        Haste::Hurried if !has_to_wait => choices.known(&problem).unwrap_or_else(|| {
            queue.executor.put_off(&problem);
            None
        }),
        _ => problem.compile(queue.gpu, choices)?,
    };
    let Some(plan) = plan else { return Ok(false) };
    let Attention { query, key, value, .. } = attention;
    let tensors = [Some(out), log_sums, Some(query), Some(key), Some(value), bias];
    queue.call_library(LibraryCall::Attention(problem.into()), Code::Cudnn(plan), &tensors).map(|()| true)
}
