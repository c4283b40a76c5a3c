//! The operators that have no function in PyTorch's C interface. A package asks its proxy executor for them by name.

use super::given::Given;
use crate::error::{Result, fail};
use crate::format::DType;
use crate::ops::arithmetic::Arithmetic;
use crate::ops::elements::Term;
use crate::ops::fourier::RealSignals;
use crate::ops::random::Multinomial;
use crate::ops::statistics::{Rank, Ranked, Unique};
use crate::ops::vision::{GridSample, RoiAlign, suppress_overlaps};
use crate::ops::{Operator, Queue, Tensor, copies, views};

pub type Named = fn(&mut Queue, Given) -> Result<Vec<Tensor>>;

fn run<const N: usize>(queue: &mut Queue, operator: impl Operator<N>) -> Result<Vec<Tensor>> {
    queue.run(&operator).map(Vec::from)
}

fn one(result: Result<Tensor>) -> Result<Vec<Tensor>> {
    result.map(|result| vec![result])
}

fn median(queue: &mut Queue, given: Given, rank: Rank) -> Result<Vec<Tensor>> {
    run(
        queue,
        Ranked { source: given.get("self")?, rank, dim: given.get("dim")?, keeps_dim: given.or("keepdim", false)? },
    )
}

fn unique(queue: &mut Queue, given: Given, sorts: bool) -> Result<Vec<Tensor>> {
    if given.maybe::<i64>("dim")?.is_some() {
        fail!(
            DEVBOUND_ERROR_UNSUPPORTED,
            "it is given a dimension, and only finds distinct elements; flatten the tensor"
        );
    }
    let (wants_inverse, wants_counts) = (given.or("return_inverse", false)?, given.or("return_counts", false)?);
    Unique { source: given.get("self")?, sorts, wants_inverse, wants_counts }.find(queue).map(Vec::from)
}

/// The name is as the package has it, with any overload.
pub fn find(name: &str) -> Option<Named> {
    Some(match name {
        "torchvision::nms" => |queue, given| {
            one(suppress_overlaps(queue, given.get("dets")?, given.get("scores")?, given.get("iou_threshold")?))
        },
        "torchvision::roi_align" => |queue, given| {
            let (images, boxes, scale) = (given.get("input")?, given.get("rois")?, given.get("spatial_scale")?);
            let bins = [given.get("pooled_height")?, given.get("pooled_width")?];
            let (samples, is_centered) = (given.get("sampling_ratio")?, given.get("aligned")?);
            run(queue, RoiAlign { images, boxes, scale, bins, samples, is_centered })
        },
        "aten::grid_sampler_3d" => |queue, given| {
            let (source, grid, aligns_corners) = (given.get("input")?, given.get("grid")?, given.get("align_corners")?);
            let (interpolation, outside) = (given.get("interpolation_mode")?, given.get("padding_mode")?);
            run(queue, GridSample { source, grid, interpolation, outside, aligns_corners })
        },
        "aten::multinomial" => |queue, given| {
            let (chances, count) = (given.get("self")?, given.get("num_samples")?);
            run(queue, Multinomial { chances, count, replaces: given.or("replacement", false)? })
        },
        "aten::median.dim" => |queue, given| median(queue, given, Rank::Median),
        "aten::nanmedian.dim" => |queue, given| median(queue, given, Rank::MedianOfNumbers),
        "aten::_unique2" => |queue, given| unique(queue, given, true),
        "aten::unique_consecutive" => |queue, given| unique(queue, given, false),
        "aten::_fft_c2r" => |queue, given| {
            let (source, length) = (given.get("self")?, given.get("last_dim_size")?);
            let normalization = super::fourier::power_of(given.get("normalization")?)?;
            run(queue, RealSignals { source, dims: &given.get::<Vec<_>>("dim")?, length, normalization })
        },
        _ => return on_complex_numbers(name),
    })
}

/// Inductor generates kernels for these with any other type.
fn on_complex_numbers(name: &str) -> Option<Named> {
    Some(match name {
        "aten::complex" => |queue, given| run(queue, Arithmetic::Complex(given.get("real")?, given.get("imag")?)),
        "aten::neg" => |queue, given| run(queue, Arithmetic::Negate(given.get("self")?)),
        "aten::exp" => |queue, given| run(queue, Arithmetic::Exponential(given.get("self")?)),
        "aten::div.Tensor" => |queue, given| run(queue, Arithmetic::Divide(given.get("self")?, given.get("other")?)),
        "aten::sub.Tensor" => |queue, given| {
            // PyTorch's compiler then assumes other strides than its runtime gives.
            if given.or("alpha", 1.0)? != 1.0 {
                fail!(DEVBOUND_ERROR_UNSUPPORTED, "it is given an alpha; multiply by that first");
            }
            run(queue, Arithmetic::Add(given.get("self")?, given.get("other")?, -1.0))
        },
        "aten::_conj_physical" => |queue, given| run(queue, Arithmetic::Conjugate(given.get("self")?)),
        "aten::_conj" => |queue, given| one(copies::conjugate(queue, given.get("self")?)),
        "aten::clone" | "aten::_to_copy" => |queue, given| {
            let source: &Tensor = given.get("self")?;
            one(copies::converted(
                queue,
                source,
                given.or("dtype", source.layout.dtype)?,
                given.maybe("memory_format")?,
            ))
        },
        "prims::convert_element_type" => {
            |queue, given| one(copies::converted(queue, given.get("a")?, given.get("dtype")?, None))
        }
        "prims::rev" => |queue, given| one(copies::flipped(queue, given.get("a")?, &given.get::<Vec<_>>("dims")?)),
        "aten::copy" => |queue, given| one(copies::overwritten(queue, given.get("self")?, given.get("src")?)),
        "aten::full" => |queue, given| {
            let dtype: DType = given.get("dtype")?;
            one(copies::filled(queue, dtype, &given.get::<Vec<_>>("size")?, given.get("fill_value")?))
        },
        "aten::constant_pad_nd" => |queue, given| {
            let value = given.or("value", Term::Integer(0))?;
            one(copies::padded(queue, given.get("self")?, &given.get::<Vec<_>>("pad")?, value))
        },
        "aten::slice_scatter" => |queue, given| {
            let (dim, start, end) = (given.or("dim", 0)?, given.maybe("start")?, given.maybe("end")?);
            let part = |whole: &Tensor| views::slice(whole, dim, start, end, given.or("step", 1)?);
            one(copies::with_part(queue, given.get("self")?, given.get("src")?, part))
        },
        "aten::select.int" => |_, given| one(views::select(given.get("self")?, given.get("dim")?, given.get("index")?)),
        "aten::unsqueeze" => |_, given| one(views::unsqueeze(given.get("self")?, given.get("dim")?)),
        "aten::expand" => |_, given| one(views::expand(given.get("self")?, &given.get::<Vec<_>>("size")?)),
        _ => return None,
    })
}
