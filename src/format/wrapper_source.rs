//! A model's inputs, read from the C++ that AOTInductor generated. A package describes them nowhere else.
//!
//! Each `check_input_N` function gives a type, a device, the fixed sizes and strides, and the bounds of the other
//! sizes. Which sizes must agree shows in the size assertions of PyTorch 2.15, and else only in the size variables.

use std::cmp::Reverse;
use std::collections::HashMap;

use itertools::Itertools;
use memchr::memmem;

use super::limits::{MAX_ARGUMENTS, MAX_NAME_BYTES, MAX_RANK, at_most};
use super::{DType, Dim, Result, TensorSpec, lines};

const ASSERTION: &str = "assert_size_stride(";
const INPUT_CHECK: &str = "static void check_input_";

/// The inputs in order, or `None` if the source has no checks to read them from.
pub fn inputs(source: &str) -> Result<Option<Vec<TensorSpec>>> {
    if !source.contains("__check_inputs_outputs") {
        return Ok(None);
    }
    let assertions: HashMap<_, _> = lines_with(source, &[ASSERTION]).filter_map(assertion).collect();
    let variables: HashMap<_, _> = lines_with(source, &["_size["]).filter_map(size_variable).collect();
    let mut specs = Vec::new();
    let starts = memmem::find_iter(source.as_bytes(), INPUT_CHECK).chain([source.len()]);
    for function in starts.tuple_windows().map(|(start, next)| &source[start + INPUT_CHECK.len()..next]) {
        let index = at_most(MAX_ARGUMENTS, specs.len(), "inputs")?;
        let body = function.split_once("\n}").filter(|_| function.starts_with(&format!("{index}(")));
        let mut checks = body.and_then(|(body, _)| Checks::read(body)).ok_or_else(|| {
            unsupported!("the check of input {index} in the package's wrapper source is corrupt or of an unknown form")
        })?;
        let layout = assertions.get(checks.name).filter(|layout| layout.describes(&checks.dims));
        for (axis, dim) in checks.dims.iter_mut().enumerate().filter(|(_, dim)| dim.fixed_size().is_none()) {
            let variable = variables.get(&(checks.name, axis)).copied();
            dim.symbol = layout.map(|layout| layout.sizes[axis]).or(variable).map(str::to_owned);
        }
        specs.push(checks.into_spec(index, layout)?);
    }
    match_repeated_sizes(&mut specs);
    Ok(Some(specs))
}

/// Reads `in_spec_ = R"(...)";`.
pub fn text_member<'s>(source: &'s str, name: &str) -> Option<&'s str> {
    between(source, &format!(" {name}_ = R\"("), ")\";\n")
}

pub fn output_count(source: &str) -> usize {
    source.lines().filter(|line| line.trim_start().starts_with("outputs_info_[") && line.contains("].name = ")).count()
}

/// Only the first dimension of each free size is read into a variable, so any other dynamic one repeats such a size
/// or is computed from them. Arithmetic would move its bounds: if just one size has the same, it repeats that one.
fn match_repeated_sizes(specs: &mut [TensorSpec]) {
    let mut sole_symbol = HashMap::<(i64, i64), Option<String>>::new();
    for dim in specs.iter().flat_map(|spec| &spec.dims).filter(|dim| dim.symbol.is_some()) {
        let symbol = sole_symbol.entry((dim.min, dim.max)).or_insert_with(|| dim.symbol.clone());
        symbol.take_if(|earlier| Some(&*earlier) != dim.symbol.as_ref());
    }
    sole_symbol.remove(&(0, i64::MAX));
    for dim in specs.iter_mut().flat_map(|spec| &mut spec.dims).filter(|dim| dim.symbol.is_none()) {
        dim.symbol = sole_symbol.get(&(dim.min, dim.max)).cloned().flatten();
    }
}

/// Those that say what is looked for here are short.
fn lines_with<'s>(source: &'s str, marks: &[&str]) -> impl Iterator<Item = &'s str> {
    lines::marked(source.as_bytes(), marks).filter(|line| line.len() <= MAX_NAME_BYTES).map(|line| &source[line])
}

fn between<'s>(text: &'s str, before: &str, after: &str) -> Option<&'s str> {
    Some(text.split_once(before)?.1.split_once(after)?.0)
}

/// What one `check_input_N` function demands.
struct Checks<'s> {
    name: &'s str,
    dtype: &'s str,
    on_host: bool,
    dims: Vec<Dim>,
    /// `None` where the stride depends on a dynamic size.
    strides: Vec<Option<i64>>,
}

impl<'s> Checks<'s> {
    fn read(body: &'s str) -> Option<Self> {
        let mut checks = Self {
            name: between(body, "ConstantHandle ", " =")?,
            dtype: between(body, "_expected_dtype = aoti_torch_dtype_", "(")?,
            on_host: between(body, "_expected_device_type = ", ";") == Some("0"),
            dims: Vec::new(),
            strides: Vec::new(),
        };
        for condition in body.lines().filter_map(|line| between(line, "if (", ") {")) {
            match condition.split(' ').collect::<Vec<_>>()[..] {
                [size, "!=", field] if field.contains("_size[") => *checks.dim(field)? = Dim::fixed(size.parse().ok()?),
                [stride, "!=", field] if field.contains("_stride[") => {
                    let axis = checks.axis(field)?;
                    checks.strides[axis] = Some(stride.parse().ok()?);
                }
                // A bound that is not an integer is an infinity.
                [field, "<", min] => checks.dim(field)?.min = min.parse().unwrap_or(0).max(0),
                [field, ">", max] => checks.dim(field)?.max = max.parse().unwrap_or(i64::MAX),
                _ => {}
            }
        }
        checks.dims.iter().all(|dim| 0 <= dim.min && dim.min <= dim.max).then_some(checks)
    }

    /// The subscript in `field`, which shows that the tensor has at least that dimension.
    fn axis(&mut self, field: &str) -> Option<usize> {
        let axis = between(field, "[", "]")?.parse().ok().filter(|&axis| axis < MAX_RANK)?;
        let rank = self.dims.len().max(axis + 1);
        self.dims.resize(rank, Dim::up_to(i64::MAX));
        self.strides.resize(rank, None);
        Some(axis)
    }

    fn dim(&mut self, field: &str) -> Option<&mut Dim> {
        let axis = self.axis(field)?;
        self.dims.get_mut(axis)
    }

    fn into_spec(self, index: usize, layout: Option<&Layout<'_>>) -> Result<TensorSpec> {
        let dtype = DType::from_name(self.dtype)
            .ok_or_else(|| unsupported!("input {index} has type {}, which is not supported", self.dtype))?;
        let mut dim_order: Vec<usize> = (0..self.dims.len()).collect();
        dim_order.sort_by_key(|&axis| {
            let dynamic_factors = layout.map_or(0, |layout| layout.strides[axis].matches('s').count());
            // Of two dimensions with one stride, the inner has size 1.
            let is_outer = self.dims[axis].fixed_size() != Some(1);
            let stride = self.strides[axis];
            Reverse((stride.unwrap_or(i64::MAX), dynamic_factors, stride.is_some() && is_outer))
        });
        if !self.is_dense(&dim_order) {
            return Err(unsupported!(
                "input {index} was compiled for a layout with gaps or overlaps; export with a contiguous example"
            ));
        }
        Ok(TensorSpec { name: self.name.to_owned(), dtype, dims: self.dims, dim_order, on_host: self.on_host })
    }

    /// Whether the known strides are those of a tensor packed in this order.
    fn is_dense(&self, dim_order: &[usize]) -> bool {
        let mut packed = 1_i64;
        for &axis in dim_order.iter().rev() {
            let size = self.dims[axis].fixed_size();
            if size.is_none_or(|size| size > 1) && self.strides[axis].is_some_and(|stride| stride != packed) {
                return false;
            }
            let Some(size) = size else { break };
            packed = packed.saturating_mul(size.max(1));
        }
        true
    }
}

/// A tensor's sizes and strides, as C++ expressions.
struct Layout<'s> {
    sizes: Vec<&'s str>,
    strides: Vec<&'s str>,
}

impl Layout<'_> {
    fn describes(&self, dims: &[Dim]) -> bool {
        self.strides.len() == dims.len()
            && self
                .sizes
                .iter()
                .map(|size| size.trim_end_matches('L').parse().ok())
                .eq(dims.iter().map(Dim::fixed_size))
    }
}

/// Reads `assert_size_stride(arg0_1, {s7, 32L}, {32L, 1L}, "input");`.
fn assertion(line: &str) -> Option<(&str, Layout<'_>)> {
    let (name, lists) = line.split_once(ASSERTION)?.1.split_once(',')?;
    let list = |opening| Some(between(lists, opening, "}")?.split_terminator(", ").take(MAX_RANK + 1).collect());
    Some((name, Layout { sizes: list("{")?, strides: list("}, {")? }))
}

/// Reads `int64_t s7 = arg0_1_size[0];` as the tensor and dimension, then the variable.
fn size_variable(line: &str) -> Option<((&str, usize), &str)> {
    let (variable, value) = line.trim().strip_prefix("int64_t ")?.split_once(" = ")?;
    let (tensor, axis) = value.strip_suffix("];")?.split_once("_size[")?;
    Some(((tensor, axis.parse().ok()?), variable))
}
