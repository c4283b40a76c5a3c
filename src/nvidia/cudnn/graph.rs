//! Describing work to cuDNN as a graph of operations on tensors.

use super::{Handle, Table, Value};
use crate::error::Result;
use crate::format::DType;
use crate::nvidia::on_demand::Descriptor;
use crate::plan::operators::ALIGNMENT;
use crate::plan::{Dims, Layout};

/// `cudnnDataType_t`.
#[derive(Clone, Copy, PartialEq)]
pub enum Element {
    Float = 0,
    Double = 1,
    Half = 2,
    Int32 = 4,
    Bfloat16 = 9,
    Boolean = 11,
}

impl From<DType> for Element {
    /// For the real floating types.
    fn from(dtype: DType) -> Self {
        match dtype {
            DType::Float64 => Self::Double,
            DType::Float16 => Self::Half,
            DType::Bfloat16 => Self::Bfloat16,
            _ => Self::Float,
        }
    }
}

impl Element {
    fn value(self) -> Value<'static> {
        Value::Member(1, self as u32)
    }
}

#[derive(Clone, Copy)]
pub enum Function {
    Add,
    Multiply,
    Divide,
    Subtract,
    Exp,
    Log,
    IsAtLeast,
    /// Each element's index along that dimension.
    Index(i64),
    /// The first where the third is true, and otherwise the second.
    Select,
}

#[derive(Clone, Copy)]
pub enum Reduction {
    Sum = 0,
    Maximum = 3,
}

/// How a filter moves.
pub struct Slide<'s> {
    pub stride: &'s [i64],
    pub padding: &'s [i64],
    pub dilation: &'s [i64],
    pub transposed: bool,
}

/// A tensor of a graph.
#[derive(Clone)]
pub struct Node {
    raw: Handle,
    pub shape: Dims,
}

/// What a plan is given when it runs, by the ids of the graph's tensors.
#[derive(Clone, Default)]
pub(super) struct Arguments {
    pub in_memory: Vec<i64>,
    pub scalars: Vec<(i64, f32)>,
}

/// How cuDNN learns which GPU a graph is for.
#[derive(Clone, Copy)]
pub(super) enum Device {
    Handle(Handle),
    /// A descriptor of its properties, which needs no context.
    Properties(Handle),
}

pub struct Graph<'g> {
    pub(super) table: &'g Table,
    pub(super) device: Device,
    pub(super) descriptors: Vec<Descriptor>,
    pub(super) operations: Vec<Handle>,
    pub(super) arguments: Arguments,
}

impl<'g> Graph<'g> {
    pub(super) fn new(table: &'g Table, device: Device) -> Self {
        Self { table, device, descriptors: Vec::new(), operations: Vec::new(), arguments: Arguments::default() }
    }

    /// As in 90100 for 9.1.
    pub fn library_version(&self) -> usize {
        // SAFETY: it takes no arguments.
        unsafe { (self.table.cudnnGetVersion)() }
    }

    pub(super) fn describe(&mut self, kind: u32, attributes: &[(u32, Value)]) -> Result<Handle> {
        // SAFETY: every handle that this module passes is of a descriptor that the graph keeps.
        let descriptor = unsafe { self.table.make(kind, attributes) }?;
        Ok(self.descriptors.push_mut(descriptor).raw)
    }

    fn next_id(&self) -> i64 {
        self.descriptors.len() as i64 + 1
    }

    fn tensor(&mut self, element: Element, layout: &Layout, is_virtual: bool, is_scalar: bool) -> Result<Node> {
        const TENSOR: u32 = 17;
        let [alignment, data_type, dimensions, strides, unique_id, virtual_, by_value] =
            [900, 901, 902, 903, 906, 907, 908];
        let attributes = [
            (data_type, element.value()),
            (dimensions, Value::Integers(&layout.shape)),
            (strides, Value::Integers(&layout.strides)),
            (unique_id, Value::Integers(&[self.next_id()])),
            (alignment, Value::Integers(&[ALIGNMENT as i64])),
            (virtual_, Value::Flag(is_virtual)),
            (by_value, Value::Flag(is_scalar)),
        ];
        Ok(Node { raw: self.describe(TENSOR, &attributes)?, shape: layout.shape.clone() })
    }

    /// A tensor in aligned device memory. The plan takes their addresses in the order of these calls.
    pub fn memory(&mut self, layout: &Layout) -> Result<Node> {
        self.arguments.in_memory.push(self.next_id());
        self.tensor(layout.dtype.into(), layout, false, false)
    }

    /// One that is never stored.
    pub fn transient(&mut self, element: Element, shape: &[i64]) -> Result<Node> {
        self.tensor(element, &Layout::row_major(DType::Float32, shape), true, false)
    }

    pub fn scalar(&mut self, value: f32, rank: usize) -> Result<Node> {
        self.arguments.scalars.push((self.next_id(), value));
        self.tensor(Element::Float, &Layout::row_major(DType::Float32, &Dims::from_elem(1, rank)), false, true)
    }

    /// `links` are the attributes that hold descriptors.
    fn operation(&mut self, kind: u32, links: &[(u32, Handle)], others: &[(u32, Value)]) -> Result<()> {
        let links = links.iter().map(|(name, raw)| (*name, Value::Descriptors(std::slice::from_ref(raw))));
        let operation = self.describe(kind, &Vec::from_iter(links.chain(others.iter().copied())))?;
        self.operations.push(operation);
        Ok(())
    }

    pub fn pointwise_into(&mut self, output: &Node, function: Function, inputs: &[&Node]) -> Result<()> {
        const POINTWISE: u32 = 0;
        const OPERATION: u32 = 13;
        let ([mode, math, axis], [descriptor, x, b, y, t]) = ([0, 1, 9], [750, 751, 752, 753, 758]);
        let (number, element, dim) = match function {
            Function::Add => (0, Element::Float, None),
            Function::Multiply => (1, Element::Float, None),
            Function::Divide => (6, Element::Float, None),
            Function::Subtract => (9, Element::Float, None),
            Function::Exp => (13, Element::Float, None),
            Function::Log => (15, Element::Float, None),
            Function::IsAtLeast => (303, Element::Boolean, None),
            Function::Index(dim) => (501, Element::Float, Some([dim])),
            Function::Select => (601, Element::Float, None),
        };
        let mut attributes = vec![(mode, Value::Member(14, number)), (math, element.value())];
        attributes.extend(dim.as_ref().map(|dim| (axis, Value::Integers(dim))));
        let mut links = vec![(descriptor, self.describe(POINTWISE, &attributes)?), (y, output.raw)];
        links.extend([x, b, t].into_iter().zip(inputs.iter().map(|input| input.raw)));
        self.operation(OPERATION, &links, &[])
    }

    /// The result is transient, and has the shape of the first input.
    pub fn pointwise(&mut self, element: Element, function: Function, inputs: &[&Node]) -> Result<Node> {
        let output = self.transient(element, &inputs[0].shape)?;
        self.pointwise_into(&output, function, inputs).map(|()| output)
    }

    /// Along the last dimension.
    pub fn reduce(&mut self, reduction: Reduction, input: &Node) -> Result<Node> {
        const REDUCTION: u32 = 21;
        const OPERATION: u32 = 22;
        let [operator, math, x, y, descriptor] = [1600, 1601, 1610, 1611, 1612];
        let output = self.transient(Element::Float, &[&input.shape[..input.shape.len() - 1], &[1]].concat())?;
        let attributes = [(operator, Value::Member(18, reduction as u32)), (math, Element::Float.value())];
        let links = [(descriptor, self.describe(REDUCTION, &attributes)?), (x, input.raw), (y, output.raw)];
        self.operation(OPERATION, &links, &[]).map(|()| output)
    }

    pub fn multiply(&mut self, output: &Node, left: &Node, right: &Node) -> Result<()> {
        const MATMUL: u32 = 18;
        const OPERATION: u32 = 19;
        let [math, a, b, c, descriptor] = [1500, 1520, 1521, 1522, 1523];
        let product = self.describe(MATMUL, &[(math, Element::Float.value())])?;
        self.operation(OPERATION, &[(descriptor, product), (a, left.raw), (b, right.raw), (c, output.raw)], &[])
    }

    /// The number of groups follows from the shapes.
    pub fn convolve(&mut self, [output, input, weight]: [&Node; 3], slide: &Slide, sums: Element) -> Result<()> {
        const CONVOLUTION: u32 = 1;
        const CROSS_CORRELATION: Value = Value::Member(7, 1);
        let [math, mode, dilation, stride, padding_after, padding_before, rank] = [100, 101, 102, 103, 104, 105, 106];
        let attributes = [
            (math, sums.value()),
            (mode, CROSS_CORRELATION),
            (rank, Value::Integers(&[slide.stride.len() as i64])),
            (padding_before, Value::Integers(slide.padding)),
            (padding_after, Value::Integers(slide.padding)),
            (dilation, Value::Integers(slide.dilation)),
            (stride, Value::Integers(slide.stride)),
        ];
        let convolution = self.describe(CONVOLUTION, &attributes)?;
        // A transposed convolution is the backward pass of a plain one, from its `y` to its `x`.
        let (operation, [alpha, beta, descriptor, w, from, to]) =
            if slide.transposed { (12, [706, 707, 708, 709, 711, 710]) } else { (10, [700, 701, 702, 703, 704, 705]) };
        let scale =
            |value: f32| if sums == Element::Double { Value::Double(value.into()) } else { Value::Float(value) };
        let links = [(from, input.raw), (w, weight.raw), (to, output.raw), (descriptor, convolution)];
        self.operation(operation, &links, &[(alpha, scale(1.0)), (beta, scale(0.0))])
    }
}
