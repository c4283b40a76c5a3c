//! What a program takes and gives, and the check of a call's inputs against it. A front end writes it at load, and
//! every later question is answered from it.

mod conditions;
mod coverage;
mod declarations;
mod ranges;
mod relations;
mod small_sizes;
mod stated;

use std::ffi::CString;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub use self::conditions::Condition;
pub use self::declarations::Declarations;
pub use self::ranges::SizeRanges;
pub use self::relations::{Axis, Formula, OPEN, Relation, size_in};
use self::relations::{Relations, axes_of};
pub use self::small_sizes::LeastSize;
use crate::error::{Advice, Error, Result, error, fail};
use crate::format::{DType, TensorSpec};
use crate::logging::log_line;
use crate::memory::RealTensor;
use crate::plan::{Access, Dims, Layout};

#[derive(Clone)]
pub struct Spec {
    pub name: CString,
    pub dtype: DType,
    pub min: Dims,
    /// `i64::MAX` where there is no bound.
    pub max: Dims,
}

#[derive(Clone)]
pub struct Input {
    pub spec: Spec,
    /// The dimensions from the outermost in, as the compiled code wants them.
    pub order: Vec<usize>,
    /// The strides that are compiled in.
    pub strides: Vec<Option<i64>>,
    pub on_cpu: bool,
    pub doubt: Option<Doubt>,
    /// The lower bounds that the compiled code checks, or higher ones that were declared. Those of `spec` may be lower.
    pub stated_min: Dims,
    pub change: Change,
}

/// Whether calls change an input in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    /// They only read it.
    Never,
    /// Only a run can tell, as for a program that cannot be recorded.
    Possible,
    /// They write to it.
    Certain,
}

impl From<Access> for Change {
    fn from(access: Access) -> Self {
        match access {
            Access::Read => Self::Never,
            Access::Unknown => Self::Possible,
            Access::Write => Self::Certain,
        }
    }
}

/// Why an input's order may be wrong.
#[derive(Clone, Copy)]
pub enum Doubt {
    /// The reason completes "because".
    Unknown(&'static str),
    /// It is right if a call's tensor lies so too.
    UnlessGivenSo,
}

pub struct Output {
    /// `None` where only running the model tells.
    pub spec: Option<Spec>,
    is_none: AtomicBool,
}

impl Output {
    /// Whether a run has shown it to be Python's `None`. An empty tensor stands in for it.
    pub fn is_none(&self) -> bool {
        self.is_none.load(Relaxed)
    }

    pub fn mark_as_none(&self) {
        self.is_none.store(true, Relaxed);
    }
}

pub struct Signature {
    pub inputs: Vec<Input>,
    pub outputs: Vec<Output>,
    pub relations: Relations,
    /// The dimensions that the code computes from others, in a way that is not known for sure.
    unsure: Vec<Axis>,
    /// Whether the exporter has tried sizes 0 and 1, so that its lower bounds are final.
    has_tried_small_sizes: bool,
}

impl Spec {
    pub fn stated(stated: &TensorSpec) -> Self {
        let (min, max) = stated.dims.iter().map(|dim| (dim.min, dim.max)).unzip();
        Self { name: CString::new(&*stated.name).unwrap_or_default(), dtype: stated.dtype, min, max }
    }

    pub fn is_fixed(&self) -> bool {
        self.min == self.max
    }

    /// Exported code is compiled for sizes from 2 up, whatever else it allows.
    pub fn least_usual(&self, dim: usize) -> i64 {
        self.min[dim].max(2).min(self.max[dim])
    }

    pub fn admits(&self, layout: &Layout) -> bool {
        let within = |dim: usize| (self.min[dim]..=self.max[dim]).contains(&layout.shape[dim]);
        layout.dtype == self.dtype && layout.shape.len() == self.min.len() && (0..self.min.len()).all(within)
    }
}

impl std::fmt::Display for Spec {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let range = |(&min, &max): (&i64, &i64)| match max {
            _ if min == max => min.to_string(),
            i64::MAX => format!("{min} or more"),
            _ => format!("{min} to {max}"),
        };
        let dims: Vec<_> = self.min.iter().zip(&self.max).map(range).collect();
        write!(formatter, "{} [{}]", self.dtype, dims.join(", "))
    }
}

impl Input {
    pub fn new(spec: Spec, order: Vec<usize>, strides: Vec<Option<i64>>, on_cpu: bool) -> Self {
        Self { stated_min: spec.min.clone(), spec, order, strides, on_cpu, doubt: None, change: Change::Possible }
    }

    /// The dimensions whose place in the order is not compiled in as a number, from the outermost in.
    pub fn open_dims(&self) -> Vec<usize> {
        self.order.iter().copied().filter(|&dim| self.strides[dim].is_none() && self.spec.max[dim] > 1).collect()
    }

    /// The order in which the open dimensions are `open`.
    pub fn order_with(&self, open: &[usize]) -> Vec<usize> {
        let mut next = open.iter();
        self.order.iter().filter_map(|dim| if open.contains(dim) { next.next() } else { Some(dim) }).copied().collect()
    }

    /// The order that `stated` means, if that has each dimension once and agrees with the strides that are compiled in.
    pub fn order_like(&self, stated: &[usize]) -> Option<Vec<usize>> {
        let (open, rank) = (self.open_dims(), self.order.len());
        if stated.len() != rank || (0..rank).any(|dim| !stated.contains(&dim)) {
            return None;
        }
        let order = self.order_with(&Vec::from_iter(stated.iter().copied().filter(|dim| open.contains(dim))));
        let matters = |dim: &&usize| self.spec.max[**dim] > 1;
        order.iter().filter(matters).eq(stated.iter().filter(matters)).then_some(order)
    }

    /// How the compiled code wants an input of this shape laid out.
    pub fn layout(&self, shape: &[i64]) -> Result<Layout> {
        let (mut strides, mut next) = (Dims::from_slice(shape), 1i64);
        for &dim in self.order.iter().rev() {
            strides[dim] = self.strides[dim].unwrap_or(next);
            next = if shape[dim] > 1 { strides[dim].saturating_mul(shape[dim]) } else { next };
        }
        Layout::new(self.spec.dtype, shape, Some(&strides))
    }
}

fn refuse_unknown_order(index: usize, reason: &str) -> Error {
    let how = format!("outermost first, as in \"input{index}.order = 0, 1, 2\", or export from a contiguous example");
    error!(
        DEVBOUND_ERROR_UNSUPPORTED,
        advice = Advice::Declare(how),
        "the order in memory of input {index}'s dimensions at export is not known, because {reason}"
    )
}

impl Signature {
    pub fn new(inputs: Vec<Input>, outputs: Vec<Option<Spec>>) -> Self {
        let outputs = outputs.into_iter().map(|spec| Output { spec, is_none: false.into() }).collect();
        Self { inputs, outputs, relations: Relations::default(), unsure: Vec::new(), has_tried_small_sizes: false }
    }

    pub fn has(&self, Axis(input, dim): Axis) -> bool {
        self.inputs.get(input).is_some_and(|input| dim < input.order.len())
    }

    /// With each dynamic size [`OPEN`].
    pub fn open_shapes(&self) -> Vec<Dims> {
        let size = |(&min, &max): (&i64, &i64)| if min == max { min } else { OPEN };
        self.inputs.iter().map(|Input { spec, .. }| spec.min.iter().zip(&spec.max).map(size).collect()).collect()
    }

    pub fn dynamic_axes(&self) -> impl Iterator<Item = Axis> {
        let shapes = self.open_shapes();
        Vec::from_iter(axes_of(&shapes).filter(|&Axis(input, dim)| shapes[input][dim] == OPEN)).into_iter()
    }

    /// Chooses each open size: as the others demand, or else as `usual` says.
    pub fn complete(&self, shapes: &mut [Dims], usual: fn(&Spec, usize) -> i64) {
        self.relations.complete(shapes, |Axis(input, dim)| usual(&self.inputs[input].spec, dim));
    }

    /// Chooses the sizes that a caller leaves [`OPEN`], each as small as the others allow. `given` has, for each input,
    /// nothing or its rank and at least that many sizes.
    pub fn complete_given<'s>(&self, given: impl Iterator<Item = Option<(i64, &'s [i64])>>) -> Result<Vec<Dims>> {
        let mut shapes = self.open_shapes();
        for (index, (given, shape)) in given.zip(&mut shapes).enumerate() {
            let Some((rank, sizes)) = given else { continue };
            if rank != shape.len() as i64 {
                let spec = &self.inputs[index].spec;
                fail!(
                    DEVBOUND_ERROR_TENSOR_MISMATCH,
                    "input {index} has {rank} dimensions, but the program expects {spec}"
                );
            }
            shape.iter_mut().zip(sizes).filter(|(_, size)| **size != OPEN).for_each(|(known, size)| *known = *size);
        }
        self.complete(&mut shapes, Spec::least_usual);
        let layout = |(input, shape): (&Input, &Dims)| Layout::new(input.spec.dtype, shape, None);
        let layouts = self.inputs.iter().zip(&shapes).map(layout).collect::<Result<Vec<_>>>();
        self.check_inputs(&layouts.map_err(|error| error.of("an input"))?).map(|()| shapes)
    }

    /// Adds what was found out about a dimension that the code does not read. `must_be_known` is for one that the code
    /// surely relies on.
    pub fn relate(&mut self, relation: Relation, must_be_known: bool) {
        if must_be_known && relation.formulas.len() != 1 {
            self.unsure.push(relation.axis);
        }
        if !relation.formulas.is_empty() {
            self.relations.all.push(relation);
        }
    }

    /// Logs what neither the file nor the caller has settled.
    pub fn report_gaps(&self, program: &str) {
        for axis in &self.unsure {
            log_line!(
                Warn,
                "program {program} computes {axis} from other sizes, and its file does not show how; calls are \
                 refused until it is declared"
            );
        }
        for (index, input) in self.inputs.iter().enumerate() {
            if let Some(Doubt::Unknown(reason)) = input.doubt {
                log_line!(Warn, "program {program} refuses every call: {}", refuse_unknown_order(index, reason));
            } else if !input.order.is_sorted() {
                log_line!(Debug, "program {program} takes input {index} in the order {:?}", input.order);
            }
        }
    }

    /// Refuses a tensor whose strides say that the order which is assumed is wrong.
    pub fn check_given_orders(&self, tensors: &[RealTensor]) -> Result<()> {
        for (index, (input, tensor)) in self.inputs.iter().zip(tensors).enumerate() {
            if let Some(Doubt::UnlessGivenSo) = input.doubt
                && !tensor.is_row_major()
                && let Layout { shape, strides, .. } = tensor.layout()
                && !input.open_dims().iter().filter(|&&dim| shape[dim] > 1).is_sorted_by_key(|&dim| -strides[dim])
            {
                return Err(refuse_unknown_order(index, "a delegate does not state it, and the tensor is permuted"));
            }
        }
        Ok(())
    }

    pub fn is_fixed(&self) -> bool {
        self.inputs.iter().all(|input| input.spec.is_fixed())
    }

    pub fn check_count(what: &str, given: usize, wanted: usize) -> Result<()> {
        if given != wanted {
            fail!(DEVBOUND_ERROR_TENSOR_MISMATCH, "the number of {what} is {given}, but the program has {wanted}");
        }
        Ok(())
    }

    pub fn check_inputs(&self, layouts: &[Layout]) -> Result<()> {
        for (index, Input { spec, .. }) in self.inputs.iter().enumerate() {
            if !spec.admits(&layouts[index]) {
                fail!(
                    DEVBOUND_ERROR_TENSOR_MISMATCH,
                    advice = self.advice_on_small_sizes(index, &layouts[index].shape),
                    "input {index} is {}, but the program expects {spec}",
                    layouts[index]
                );
            }
        }
        let shapes = Vec::from_iter(layouts.iter().map(|layout| layout.shape.clone()));
        self.relations.check(&shapes)?;
        self.unsure.iter().try_for_each(|&axis| self.relations.check_beyond_doubt(axis, &shapes))?;
        // Orders come last, since declaring a relation may settle one.
        self.inputs.iter().enumerate().try_for_each(|(index, input)| match input.doubt {
            Some(Doubt::Unknown(reason)) => Err(refuse_unknown_order(index, reason)),
            _ => Ok(()),
        })
    }
}
