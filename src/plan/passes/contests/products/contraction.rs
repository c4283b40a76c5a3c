//! A product or a convolution as one sum: `out[batch, row, column] = Σ left[batch, row, inner] * right[batch, column, inner]`.

use itertools::{Itertools, izip};

use crate::format::DType;
use crate::plan::operators::{ConvolutionProblem, LibraryCall, Matrix, ProductProblem};
use crate::plan::passes::contests::indexed::{Index, Indexed, Nest};
use crate::plan::{Layout, Role, Step, Work};

pub const BATCH: usize = 0;
pub const ROW: usize = 1;
pub const COLUMN: usize = 2;
pub const INNER: usize = 3;

#[derive(Clone)]
pub struct Contraction {
    pub nest: Nest,
    pub left: Indexed,
    pub right: Indexed,
    pub out: Indexed,
    pub bias: Option<Indexed>,
    pub is_convolution: bool,
    /// Whether the precision allows the tensor cores.
    pub is_coarse: bool,
}

fn layout_of(matrix: &Matrix, batch: i64) -> Layout {
    let (shape, strides) = matrix.rows_and_columns();
    Layout::unchecked(matrix.dtype, &[batch, shape[0], shape[1]], Some(&strides))
}

impl Contraction {
    pub fn of(step: &Step) -> Option<Self> {
        let Work::Library(call) = &step.work else { return None };
        let contraction = match &**call {
            LibraryCall::Product { problem, alpha_and_beta } if alpha_and_beta.map(f64::from_bits) == [1.0, 0.0] => {
                Self::of_product(step, problem)?
            }
            LibraryCall::Convolution(problem) if problem.window.transposed => Self::of_transposed(step, problem)?,
            LibraryCall::Convolution(problem) => Self::of_convolution(step, problem)?,
            _ => return None,
        };
        let dtype = contraction.out.dtype;
        let is_plain = matches!(dtype, DType::Float16 | DType::Bfloat16 | DType::Float32)
            && [&contraction.left, &contraction.right].into_iter().chain(&contraction.bias).all(|it| it.dtype == dtype);
        is_plain.then_some(Self { is_coarse: contraction.is_coarse || dtype != DType::Float32, ..contraction })
    }

    pub fn lengths(&self) -> [i64; 4] {
        [BATCH, ROW, COLUMN, INNER].map(|axis| self.nest.length(axis))
    }

    fn of_product(step: &Step, problem: &ProductProblem) -> Option<Self> {
        let [left, right, out] =
            [&problem.left, &problem.right, &problem.out].map(|it| layout_of(it, problem.batch.into()));
        let mut nest = Nest::default();
        let counts = [(BATCH, out.shape[0]), (ROW, out.shape[1]), (COLUMN, out.shape[2]), (INNER, left.shape[2])];
        let [batch, row, column, inner] = counts.map(|(axis, count)| nest.add(axis, count));
        // An index moves even in a size of 1, since the inner loop may be padded.
        let tensor = |role, layout, loops: [usize; 3]| {
            Some(Indexed::new(step.operand(role)?, layout, loops.map(|place| (0, vec![(place, 1)]))))
        };
        let bias = problem.bias.map(|dtype| Layout::unchecked(dtype, &out.shape, Some(&[problem.bias_stride, 0, 1])));
        problem.scaling.is_none().then_some(Self {
            left: tensor(Role::Left, &left, [batch, row, inner])?,
            right: tensor(Role::Right, &right, [batch, inner, column])?,
            out: tensor(Role::Out, &out, [batch, row, column])?,
            bias: bias.as_ref().and_then(|bias| tensor(Role::Bias, bias, [batch, row, column])),
            nest,
            is_convolution: false,
            is_coarse: problem.is_coarse,
        })
    }

    fn convolution(step: &Step, problem: &ConvolutionProblem, nest: Nest, indices: [Vec<Index>; 3]) -> Option<Self> {
        let tensors = izip!([Role::Out, Role::Input, Role::Weight], problem.layouts(), indices);
        let tensors =
            tensors.filter_map(|(role, layout, indices)| Some(Indexed::new(step.operand(role)?, &layout, indices)));
        let [out, left, right] = tensors.collect_array()?;
        Some(Self { nest, left, right, out, bias: None, is_convolution: true, is_coarse: !problem.is_strict })
    }

    /// A group is a batch, a pixel is a row, and the inner loops go through the filter as it lies in memory.
    fn of_convolution(step: &Step, problem: &ConvolutionProblem) -> Option<Self> {
        let ConvolutionProblem { shapes: [out, _, weight], window, .. } = problem;
        let (filters, channels) = (weight[0] / window.groups, weight[1]);
        let mut nest = Nest::default();
        let (group, image, filter) = (nest.add(BATCH, window.groups), nest.add(ROW, out[0]), nest.add(COLUMN, filters));
        let first_channel = (!problem.channels_last).then(|| nest.add(INNER, channels));
        let spatial = Vec::from_iter((2..out.len()).map(|dim| (nest.add(ROW, out[dim]), nest.add(INNER, weight[dim]))));
        let channel = first_channel.unwrap_or_else(|| nest.add(INNER, channels));

        let (by_image, by_filter) = ((0, vec![(image, 1)]), (0, vec![(group, filters), (filter, 1)]));
        let mut of_out = vec![by_image.clone(), by_filter.clone()];
        let mut of_input = vec![by_image, (0, vec![(group, channels), (channel, 1)])];
        let mut of_weight = vec![by_filter, (0, vec![(channel, 1)])];
        for (dim, (pixel, tap)) in spatial.into_iter().enumerate() {
            of_out.push((0, vec![(pixel, 1)]));
            of_input.push((-window.padding[dim], vec![(pixel, window.stride[dim]), (tap, window.dilation[dim])]));
            of_weight.push((0, vec![(tap, 1)]));
        }
        Self::convolution(step, problem, nest, [of_out, of_input, of_weight])
    }

    /// The result's pixels come in runs as long as the stride. A run is a row, and each place in it has columns of its
    /// own. The inner loops go through the input's pixels that reach the run.
    fn of_transposed(step: &Step, problem: &ConvolutionProblem) -> Option<Self> {
        let ConvolutionProblem { shapes: [out, _, weight], window, .. } = problem;
        let (channels, filters) = (weight[0] / window.groups, weight[1]);
        let mut nest = Nest::default();
        let (group, image) = (nest.add(BATCH, window.groups), nest.add(ROW, out[0]));
        let [mut of_out, mut of_input, mut of_weight] = [const { Vec::new() }; 3];
        for (&size, &taps, &stride, &padding, &dilation) in
            izip!(&out[2..], &weight[2..], &window.stride, &window.padding, &window.dilation)
        {
            if size % stride != 0 || dilation != 1 {
                return None;
            }
            let (ahead, behind) = ((stride - 1 + padding) / stride, (taps - 1 - padding).div_euclid(stride));
            let (run, place) = (nest.add(ROW, size / stride), nest.add(COLUMN, stride));
            let back = nest.add(INNER, (ahead + behind + 1).max(1));
            of_out.push((0, vec![(run, stride), (place, 1)]));
            of_input.push((ahead, vec![(run, 1), (back, -1)]));
            of_weight.push((padding - ahead * stride, vec![(place, 1), (back, stride)]));
        }
        let (filter, channel) = (nest.add(COLUMN, filters), nest.add(INNER, channels));
        let (by_image, by_channel) = ((0, vec![(image, 1)]), (0, vec![(group, channels), (channel, 1)]));
        of_out.splice(..0, [by_image.clone(), (0, vec![(group, filters), (filter, 1)])]);
        of_input.splice(..0, [by_image, by_channel.clone()]);
        of_weight.splice(..0, [by_channel, (0, vec![(filter, 1)])]);
        Self::convolution(step, problem, nest, [of_out, of_input, of_weight])
    }
}
