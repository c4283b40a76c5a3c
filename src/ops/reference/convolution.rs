//! The reference kernel for what cuDNN would convolve.

use super::tiles::Sizes;
use crate::format::DType;
use crate::kernel::{Builtin, Reads, Writes, builtin, parameters};
use crate::ops::numbers::Type;
use crate::plan::operators::ConvolutionProblem as Problem;
use crate::plan::{Layout, Role};

parameters! { "convolution.cu":
    pub struct Images { image_step: i64, group_step: i64, channel_step: i64, steps: [i64; 3], sizes: [i64; 3] }
    pub struct Filters { group_step: i64, output_step: i64, input_step: i64, steps: [i64; 3], sizes: [i64; 3] }
    pub struct Convolution {
        out: Writes, input: Reads, weight: Reads, element: Type, outputs: Images, inputs: Images, filters: Filters,
        sizes: Sizes, stride: [i64; 3], padding: [i64; 3], dilation: [i64; 3], is_transposed: u64,
    }
}

pub fn builtin(problem: &Problem) -> Builtin {
    const NARROW: Builtin = builtin!("reference_convolution.ptx", c"devbound_reference_convolution");
    match problem.dtype {
        DType::Float64 => Builtin { name: c"devbound_reference_convolution_float64", ..NARROW },
        _ => NARROW,
    }
}

/// An image is a volume of depth 1.
fn in_three(values: &[i64], neutral: i64) -> [i64; 3] {
    let mut three = [neutral; 3];
    three[3 - values.len()..].copy_from_slice(values);
    three
}

fn steps_of(layout: &Layout) -> Vec<i64> {
    layout.strides.iter().map(|stride| stride * layout.dtype.size() as i64).collect()
}

fn images(layout: &Layout, groups: i64) -> Images {
    let steps = steps_of(layout);
    Images {
        image_step: steps[0],
        group_step: layout.shape[1] / groups * steps[1],
        channel_step: steps[1],
        steps: in_three(&steps[2..], 0),
        sizes: in_three(&layout.shape[2..], 1),
    }
}

/// The groups divide a weight's first dimension. That goes over the output's channels, or the input's if it is transposed.
fn filters(layout: &Layout, groups: i64, is_transposed: bool) -> Filters {
    let steps = steps_of(layout);
    let [output_step, input_step] = if is_transposed { [steps[1], steps[0]] } else { [steps[0], steps[1]] };
    Filters {
        group_step: layout.shape[0] / groups * steps[0],
        output_step,
        input_step,
        steps: in_three(&steps[2..], 0),
        sizes: in_three(&layout.shape[2..], 1),
    }
}

pub fn job(problem: &Problem, address_of: impl Fn(Role) -> usize) -> Convolution {
    let [out, input, weight] = problem.layouts();
    let window = &problem.window;
    let area = |layout: &Layout| layout.shape[2..].iter().product::<i64>();
    Convolution {
        out: Writes(address_of(Role::Out)),
        input: Reads(address_of(Role::Input)),
        weight: Reads(address_of(Role::Weight)),
        element: problem.dtype.into(),
        outputs: images(&out, window.groups),
        inputs: images(&input, window.groups),
        filters: filters(&weight, window.groups, window.transposed),
        sizes: Sizes {
            count: window.groups,
            rows: out.shape[1] / window.groups,
            columns: out.shape[0] * area(&out),
            inner: input.shape[1] / window.groups * area(&weight),
        },
        stride: in_three(&window.stride, 1),
        padding: in_three(&window.padding, 0),
        dilation: in_three(&window.dilation, 1),
        is_transposed: window.transposed.into(),
    }
}
