//! A kernel of ours for depthwise convolutions, at which cuDNN is slow in float32 unless the channels come last.

use super::{Convolution, in_format};
use crate::error::Result;
use crate::format::DType;
use crate::kernel::{Builtin, Reads, Writes, builtin, parameters};
use crate::ops::numbers::Type;
use crate::ops::{Place, Queue, Tensor};

const ANY_FILTER: Builtin = builtin!("depthwise.ptx", c"devbound_depthwise");

parameters! { "depthwise.cu":
    struct Depthwise {
        output: Writes, input: Reads, weight: Reads, bias: Reads, element: Type,
        items: u32, channels: u32, multiplier: u32, inputs: [i32; 3], outputs: [i32; 3], filter: [i32; 3],
        stride: [i32; 3], padding: [i32; 3], dilation: [i32; 3], unused: u32,
    }
}

/// The kernel counts in 32 bits, and sums in `float32`.
pub fn takes(Convolution { input, weight, window, .. }: &Convolution, output: &Tensor) -> bool {
    let is_small = [input, weight, output].iter().all(|tensor| tensor.layout.elements() <= i32::MAX as usize);
    let is_depthwise = !window.transposed && window.groups > 1 && window.groups == input.layout.shape[1];
    is_depthwise
        && is_small
        && window.padding.iter().all(|&zeros| zeros < 1 << 30)
        && input.layout.dtype != DType::Float64
}

pub fn is_slower(Convolution { input, window, .. }: &Convolution, channels_last: bool) -> bool {
    let is_plain = window.dilation[..] == [1, 1];
    channels_last || input.layout.dtype.size() == 2 && is_plain
}

pub fn convolve(queue: &mut Queue, convolution: &Convolution, output: &Tensor) -> Result<()> {
    let (window, channels) = (&convolution.window, output.layout.shape[1]);
    let (input, weight) = (queue.contiguous(convolution.input)?, queue.contiguous(convolution.weight)?);
    let bias = convolution.bias.map(|bias| queue.contiguous(&bias.expand(&[channels])?)).transpose()?;
    let wanted = in_format(&output.layout, false);
    let spare = (!output.layout.is_like(&wanted)).then(|| queue.empty(wanted, Place::Device)).transpose()?;
    let in_three = |values: &[i64], neutral| {
        std::array::from_fn(|dim| (dim + values.len()).checked_sub(3).map_or(neutral, |own| values[own] as i32))
    };
    let job = Depthwise {
        output: spare.as_ref().unwrap_or(output).writes(),
        input: input.reads(),
        weight: weight.reads(),
        bias: bias.as_ref().map(Tensor::reads).unwrap_or_default(),
        element: output.layout.dtype.into(),
        items: output.layout.elements() as u32,
        channels: channels as u32,
        multiplier: (channels / window.groups) as u32,
        inputs: in_three(&input.layout.shape[2..], 1),
        outputs: in_three(&output.layout.shape[2..], 1),
        filter: in_three(&weight.layout.shape[2..], 1),
        stride: in_three(&window.stride, 1),
        padding: in_three(&window.padding, 0),
        dilation: in_three(&window.dilation, 1),
        unused: 0,
    };
    let name = match weight.layout.shape[2..] {
        [3, 3] => c"devbound_depthwise_3x3",
        [5, 5] => c"devbound_depthwise_5x5",
        [7, 7] if input.layout.dtype == DType::Float32 => c"devbound_depthwise_7x7",
        _ => ANY_FILTER.name,
    };
    queue.launch_over(Builtin { name, ..ANY_FILTER }, output.layout.elements(), &job)?;
    spare.map_or(Ok(()), |spare| queue.copy(output, &spare))
}
