//! Convolutions.

use std::sync::atomic::Ordering::Relaxed;

use super::arguments::{List, Out, give};
use crate::aoti::session::Session;
use crate::error::fail;
use crate::ops::Tensor;
use crate::ops::convolution::Convolution;
use crate::plan::Dims;
use crate::plan::operators::Window;

operators!(
    fn aoti_torch_cuda_convolution(
        session: &mut Session,
        input: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
        (stride, strides): List,
        (padding, paddings): List,
        (dilation, dilations): List,
        transposed: bool,
        (output_padding, output_paddings): List,
        groups: i64,
        out: Out,
    ) {
        let rank @ 1..=3 = input.layout.shape.len().saturating_sub(2) else {
            fail!(DEVBOUND_ERROR_UNSUPPORTED, "the model convolves {}; 1 to 3 spatial dimensions work", input.layout);
        };
        let each = |values: &[i64]| match values {
            &[all] => Ok(Dims::from_elem(all, rank)),
            values if values.len() == rank => Ok(Dims::from_slice(values)),
            values => fail!(DEVBOUND_ERROR_MODEL, "the model convolves {} with steps of {values:?}", input.layout),
        };
        let window = Window {
            stride: each(stride)?,
            padding: each(padding)?,
            dilation: each(dilation)?,
            output_padding: each(if transposed { output_padding } else { &[0] })?,
            transposed,
            groups,
        };
        let gives_row_major = session.settings.convolves_row_major.load(Relaxed);
        let results = session.run(&Convolution { input, weight, bias, window, gives_row_major })?;
        if let Some(survey) = &mut session.kernels.survey {
            survey.note_result(&results[0]);
        }
        give([out], results)
    }
);
