//! The shape and layout of a convolution, by ATen's rules.

use crate::error::{Result, fail};
use crate::format::DType;
use crate::plan::{Dims, Layout};

/// How the filter moves, with one entry for each spatial dimension.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub stride: Dims,
    pub padding: Dims,
    pub dilation: Dims,
    /// All zero unless it is transposed.
    pub output_padding: Dims,
    pub transposed: bool,
    pub groups: i64,
}

/// The dimensions from the outermost in.
pub fn order_of(rank: usize, channels_last: bool) -> impl DoubleEndedIterator<Item = usize> {
    let (early, late) = if channels_last { (None, Some(1)) } else { (Some(1), None) };
    [0].into_iter().chain(early).chain(2..rank).chain(late)
}

/// Whether ATen takes these strides for channels-last. Where sizes of 1 leave both readings open, it mostly does not.
pub fn looks_channels_last(Layout { shape, strides, .. }: &Layout) -> bool {
    let follow = |least: i64, dim: usize| {
        let is_ambiguous = dim == 0 && least == strides[1];
        (shape[dim] > 0 && strides[dim] >= least && !is_ambiguous).then(|| strides[dim].saturating_mul(shape[dim]))
    };
    strides[1] != 0 && order_of(shape.len(), true).rev().try_fold(0, follow).is_some()
}

impl Window {
    pub fn output_shape(&self, input: &[i64], weight: &[i64]) -> Result<Dims> {
        let Self { stride, padding, dilation, output_padding, transposed, groups } = self;
        let within = |values: &[i64], least: i64| values.iter().all(|value| (least..=i32::MAX.into()).contains(value));
        let is_sound = input.len() == weight.len()
            && [&**stride, dilation, weight, &[*groups]].iter().all(|values| within(values, 1))
            && [&**padding, output_padding, input].iter().all(|values| within(values, 0))
            && weight[0] % groups == 0
            && input[1] == if *transposed { weight[0] } else { weight[1] * groups };
        let size = |dim: usize| {
            let (size, reach) = (input[dim + 2], dilation[dim] * (weight[dim + 2] - 1) + 1);
            match transposed {
                true => (size - 1) * stride[dim] - 2 * padding[dim] + reach + output_padding[dim],
                false => (size + 2 * padding[dim] - reach).div_euclid(stride[dim]) + 1,
            }
        };
        if !is_sound || (0..stride.len()).any(|dim| size(dim) < 1) {
            fail!(DEVBOUND_ERROR_MODEL, "the model cannot convolve {input:?} with {weight:?} under {self:?}");
        }
        let channels = if *transposed { weight[1] * groups } else { weight[0] };
        Ok([input[0], channels].into_iter().chain((0..stride.len()).map(size)).collect())
    }

    /// How many zeros to put after the input in each spatial dimension. cuDNN transposes only a convolution that
    /// would give back the input's size, which an output padding as large as the stride does not.
    pub fn input_padding(&self) -> impl Iterator<Item = i64> {
        self.output_padding.iter().zip(&self.stride).map(|(padding, stride)| padding / stride)
    }

    /// Whether ATen's result is channels-last. Generated code assumes that without asking.
    pub fn gives_channels_last(&self, input: &Layout, weight: &Layout) -> bool {
        let goes_to_cudnn = !input.is_empty() && self.input_padding().all(|zeros| zeros == 0);
        goes_to_cudnn && input.dtype != DType::Float64 && (looks_channels_last(input) || looks_channels_last(weight))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn window(stride: i64, padding: i64, dilation: i64, output_padding: Option<i64>, groups: i64) -> Window {
        let both = |value| Dims::from_elem(value, 2);
        Window {
            stride: both(stride),
            padding: both(padding),
            dilation: both(dilation),
            output_padding: both(output_padding.unwrap_or(0)),
            transposed: output_padding.is_some(),
            groups,
        }
    }

    fn dense(shape: [i64; 4], channels_last: bool) -> Layout {
        Layout::dense(DType::Float32, &shape, order_of(4, channels_last))
    }

    #[test]
    fn the_output_has_the_shape_that_pytorch_gives() {
        let shape = |window: Window, weight: [i64; 4]| window.output_shape(&[2, 8, 9, 10], &weight).unwrap().to_vec();
        assert_eq!(shape(window(1, 1, 1, None, 4), [12, 2, 3, 3]), [2, 12, 9, 10]);
        assert_eq!(shape(window(2, 0, 2, None, 1), [4, 8, 3, 2]), [2, 4, 3, 4]);
        assert_eq!(shape(window(2, 1, 1, Some(1), 2), [8, 2, 3, 3]), [2, 4, 18, 20]);
    }

    #[test]
    fn a_weight_that_does_not_fit_the_input_is_refused() {
        for weight in [&[4, 7, 3, 3][..], &[4, 8, 10, 3], &[4, 8, 3]] {
            assert!(window(2, 0, 1, None, 1).output_shape(&[2, 8, 9, 10], weight).is_err(), "{weight:?}");
        }
    }

    #[test]
    fn either_operand_makes_the_output_channels_last() {
        let gives = |input, weight| {
            window(1, 0, 1, None, 1).gives_channels_last(&dense([2, 8, 9, 10], input), &dense([4, 8, 3, 3], weight))
        };
        assert_eq!([gives(false, false), gives(true, false), gives(false, true)], [false, true, true]);
    }

    #[test]
    fn sizes_of_one_are_read_by_their_strides() {
        assert!(looks_channels_last(&dense([4, 8, 1, 1], true)) && !looks_channels_last(&dense([4, 8, 1, 1], false)));
        assert!(looks_channels_last(&dense([4, 1, 3, 3], true)) && !looks_channels_last(&dense([4, 1, 3, 3], false)));
        assert!(!looks_channels_last(&dense([4, 1, 1, 1], true)));
    }

    #[test]
    fn float64_and_large_output_padding_give_row_major_outputs() {
        let image = dense([2, 8, 9, 10], true);
        let wide = Layout { dtype: DType::Float64, ..image.clone() };
        assert!(!window(1, 0, 1, None, 1).gives_channels_last(&wide, &wide));
        assert!(!window(1, 0, 2, Some(1), 1).gives_channels_last(&image, &image));
    }
}
