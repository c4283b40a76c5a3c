//! The work that NVIDIA's libraries or the host do, or that a pass can ask of our kernels, described by its operands' layouts
//! and its options.

mod host;
mod lines;
mod matrix;
mod quantized;
mod single_query;
mod window;

use std::fmt;

pub use self::host::{Arguments, HostCall, Value};
pub use self::lines::{LinePart, LineProducts};
pub use self::matrix::Matrix;
pub use self::quantized::{Packing, QuantizedProduct};
pub use self::single_query::{AttentionPart, KeyRanges, SingleQuery};
pub use self::window::{Window, looks_channels_last, order_of};
use super::{Dims, Layout, Role};
use crate::format::DType;

/// What a tensor's address must be a multiple of for the libraries' fastest kernels.
pub const ALIGNMENT: usize = 16;

/// What a launch of one of our kernels does, where a pass can make use of that.
#[derive(Clone, Hash)]
pub enum Purpose {
    Attention(AttentionPart),
    /// Attention for many queries.
    Scores(Box<AttentionProblem>),
    Product(QuantizedProduct),
}

#[derive(Clone, Hash)]
pub enum LibraryCall {
    /// `out = alpha * left * right + beta * out + bias`, with the bits of the two as `f64`.
    Product {
        problem: ProductProblem,
        alpha_and_beta: [u64; 2],
    },
    Convolution(Box<ConvolutionProblem>),
    Attention(Box<AttentionProblem>),
    Fourier {
        problem: FourierProblem,
        is_forward: bool,
    },
}

impl LibraryCall {
    /// cuBLASLt asks for this much.
    pub const WORKSPACE_ALIGNMENT: usize = 256;

    /// The size of a buffer that holds that much aligned workspace wherever it starts. `None` if it needs no buffer.
    pub fn workspace_buffer_bytes(workspace_bytes: usize) -> Option<usize> {
        (workspace_bytes > 0).then(|| workspace_bytes + Self::WORKSPACE_ALIGNMENT)
    }

    /// Of the tensors that it can have, in the order in which its library takes them.
    pub fn roles(&self) -> &'static [Role] {
        match self {
            Self::Product { .. } => {
                &[Role::Out, Role::Left, Role::Right, Role::Bias, Role::LeftScale, Role::RightScale]
            }
            Self::Convolution(_) => &[Role::Out, Role::Input, Role::Weight],
            Self::Attention(_) => &[Role::Out, Role::LogSums, Role::Query, Role::Key, Role::Value, Role::Bias],
            Self::Fourier { .. } => &[Role::Out, Role::Input],
        }
    }

    /// How many bytes after the first matrix in that role the last one of a batch starts.
    pub fn batch_reach(&self, role: Role) -> usize {
        let Self::Product { problem, .. } = self else { return 0 };
        let stride = |matrix: Matrix| matrix.batch_stride as usize * matrix.dtype.size();
        let bytes = match (role, problem.bias) {
            (Role::Out, _) => stride(problem.out),
            (Role::Left, _) => stride(problem.left),
            (Role::Right, _) => stride(problem.right),
            (Role::Bias, Some(dtype)) => problem.bias_stride as usize * dtype.size(),
            _ => 0,
        };
        (problem.batch as usize - 1) * bytes
    }
}

impl fmt::Display for LibraryCall {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Product { problem: ProductProblem { batch, left, out: result, .. }, .. } => {
                let shape = [(*batch).into(), result.lines, result.line];
                write!(out, "cuBLAS product of {} into {} {shape:?}", left.dtype, result.dtype)
            }
            Self::Convolution(problem) => {
                let ConvolutionProblem { dtype, shapes: [_, input, weight], .. } = &**problem;
                write!(out, "cuDNN convolution of {dtype} {input:?} with {weight:?}")
            }
            Self::Attention(problem) => write!(out, "cuDNN attention of {}", problem.query),
            Self::Fourier { problem: FourierProblem { input, lengths, batch, .. }, .. } => {
                write!(out, "cuFFT transform of {batch} times {input} {lengths:?}")
            }
        }
    }
}

/// What one `float32` scale of a `float8` factor covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scaling {
    Tensor = 0,
    /// A row of the left factor, or a column of the right.
    Line = 3,
    /// 128 elements of such a line.
    Segment = 4,
    /// 128 by 128 elements.
    Block = 5,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ProductProblem {
    pub batch: i32,
    pub left: Matrix,
    pub right: Matrix,
    pub out: Matrix,
    /// The type of a contiguous, aligned vector that is added to each row of the result.
    pub bias: Option<DType>,
    /// In elements, from one matrix's bias to the next one's.
    pub bias_stride: i64,
    /// Of the left and the right factor.
    pub scaling: Option<[Scaling; 2]>,
    /// TF32 for `float32`, partial sums in the result's type for 16 bits, and sums of fewer digits for `float8`.
    pub is_coarse: bool,
}

impl ProductProblem {
    /// Of one matrix by another, with no bias or scales.
    pub fn new(out: Matrix, left: Matrix, right: Matrix, is_coarse: bool) -> Self {
        Self { batch: 1, left, right, out, bias: None, bias_stride: 0, scaling: None, is_coarse }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ConvolutionProblem {
    pub dtype: DType,
    /// Of the output, the input and the weight.
    pub shapes: [Dims; 3],
    pub window: Window,
    pub channels_last: bool,
    pub is_strict: bool,
}

impl ConvolutionProblem {
    /// Of the output, the input and the weight.
    pub fn layouts(&self) -> [Layout; 3] {
        self.shapes.each_ref().map(|shape| Layout::dense(self.dtype, shape, order_of(shape.len(), self.channels_last)))
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct AttentionProblem {
    pub out: Layout,
    pub log_sums: Option<Layout>,
    pub query: Layout,
    pub transposed_key: Layout,
    pub value: Layout,
    pub bias: Option<Layout>,
    pub scale_bits: u32,
    pub is_causal: bool,
}

/// A batch of transforms in up to three dimensions, into dense memory. That of real numbers keeps half of the last.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FourierProblem {
    pub input: DType,
    pub lengths: Dims,
    pub batch: i64,
    /// Of the input's elements, which are otherwise dense, and of its signals.
    pub stride: i64,
    pub distance: i64,
}
