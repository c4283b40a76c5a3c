//! Convolutions in one to three dimensions, plain and transposed.

mod cudnn;
mod depthwise;

use super::product::check_operands;
use super::shapes::row_major;
use super::{Operator, Queue, Tensor};
use crate::error::Result;
use crate::plan::Layout;
use crate::plan::operators::{Window, order_of};

/// The window has an entry for each dimension of `input` after its batch and its channels.
pub struct Convolution<'t> {
    pub input: &'t Tensor,
    pub weight: &'t Tensor,
    pub bias: Option<&'t Tensor>,
    pub window: Window,
    /// Whether the result is row-major whatever the operands are, as it is without cuDNN.
    pub gives_row_major: bool,
}

fn in_format(like: &Layout, channels_last: bool) -> Layout {
    Layout::dense(like.dtype, &like.shape, order_of(like.shape.len(), channels_last))
}

impl Convolution<'_> {
    fn is_line(&self) -> bool {
        self.window.stride.len() == 1
    }

    /// As in ATen, a line is a row-major image of height 1.
    fn gives_channels_last(&self) -> Result<bool> {
        if self.gives_row_major {
            return Ok(false);
        }
        if !self.is_line() {
            return Ok(self.window.gives_channels_last(&self.input.layout, &self.weight.layout));
        }
        let mut image = self.input.unsqueeze(2)?.layout;
        if !image.is_row_major() {
            image = in_format(&image, false);
        }
        Ok(self.window.gives_channels_last(&image, &self.weight.unsqueeze(2)?.layout))
    }

    /// With two or three spatial dimensions.
    fn convolve(&self, queue: &mut Queue, output: &Tensor, channels_last: bool) -> Result<()> {
        if depthwise::takes(self, output) && !queue.settings.wants_library(depthwise::is_slower(self, channels_last)) {
            return depthwise::convolve(queue, self, output);
        }
        cudnn::convolve(queue, self, output, channels_last)
    }
}

impl Operator for Convolution<'_> {
    const MAY_BE_SKIPPED: bool = true;

    fn outputs(&self) -> Result<[Layout; 1]> {
        let (input, weight) = (&self.input.layout, &self.weight.layout);
        check_operands(input.dtype, self.bias.iter().map(|bias| bias.layout.dtype).chain([weight.dtype]))?;
        let output = row_major(input.dtype, &self.window.output_shape(&input.shape, &weight.shape)?)?;
        self.bias.map(|bias| bias.expand(&output.shape[1..2])).transpose()?;
        Ok([in_format(&output, self.gives_channels_last()?)])
    }

    fn compute(&self, queue: &mut Queue, [output]: &[Tensor; 1]) -> Result<()> {
        let channels_last = self.gives_channels_last()?;
        if !self.is_line() {
            return self.convolve(queue, output, channels_last);
        }
        let mut window = self.window.clone();
        let Window { stride, padding, dilation, output_padding, .. } = &mut window;
        for (list, neutral) in [(stride, 1), (padding, 0), (dilation, 1), (output_padding, 0)] {
            list.insert(0, neutral);
        }
        let (input, weight) = (&self.input.unsqueeze(2)?, &self.weight.unsqueeze(2)?);
        Convolution { input, weight, window, ..*self }.convolve(queue, &output.unsqueeze(2)?, channels_last)
    }
}
