mod checks;
mod fusion;
mod optimizer;
mod passes;
mod properties;

use std::ops::Range;

use super::operators::{FourierProblem, HostCall, LibraryCall, Matrix, ProductProblem};
use super::*;
use crate::format::DType;
use crate::loops::emit::Machine;
use crate::plan::passes::{Contest, Target};

/// Its weights are constant, and each has 256 bytes of one block.
struct Imagined {
    bytes_for_constants: usize,
    may_compile: bool,
}

const TARGET: Imagined = Imagined { bytes_for_constants: 1024, may_compile: false };

impl Target for Imagined {
    fn is_constant(&self, _weight: WeightId) -> bool {
        true
    }

    fn place_of(&self, weight: WeightId) -> Option<WeightPlace> {
        Some(WeightPlace { block: 0, offset: 256 * weight.index() })
    }

    fn workspace_for(&self, _problem: &ProductProblem) -> Option<usize> {
        Some(0)
    }

    fn bytes_for_constants(&self) -> usize {
        self.bytes_for_constants
    }

    fn emitter(&self) -> Option<Emitter> {
        self.may_compile
            .then(|| Emitter::new(Machine { architecture: 90, multiprocessors: 4, shared_bytes: 1 << 17 }, ""))
    }

    fn judge(&self, _plan: &Plan, contests: &[Contest]) -> crate::error::Result<Vec<Option<usize>>> {
        Ok(vec![Some(0); contests.len()])
    }
}

/// The lines of the steps, without their geometry.
fn steps(plan: &Plan) -> Vec<String> {
    let text = plan.to_string().replace(" grid [1, 1, 1] block [32, 1, 1]", "");
    text.lines().filter(|line| line.starts_with("step")).map(String::from).collect()
}

fn buffer(index: usize) -> Base {
    Base::Buffer(index.into())
}

fn weight_at(index: usize) -> Base {
    Base::Weight(index.into())
}

fn operand(base: Base, access: Access, bytes: Range<usize>) -> Operand {
    Operand { bytes: bytes.clone(), ..Operand::whole(Address { base, offset: bytes.start }, access) }
}

fn reads(index: usize) -> Operand {
    operand(buffer(index), Access::Read, Operand::WHOLE)
}

fn writes(index: usize) -> Operand {
    operand(buffer(index), Access::Write, Operand::WHOLE)
}

fn kernel(name: &str, operands: impl IntoIterator<Item = Operand>) -> Step {
    let geometry = Geometry { grid: [1, 1, 1], block: [32, 1, 1], shared_bytes: 0 };
    Step::new(Work::Kernel(KernelCall::new(name.into(), geometry, &[], Vec::new())), operands)
}

fn library(call: LibraryCall, operands: impl IntoIterator<Item = Operand>) -> Step {
    let in_roles =
        operands.into_iter().zip(call.roles().iter().cycle()).map(|(operand, &role)| Operand { role, ..operand });
    Step::new(Work::Library(call.into()), in_roles)
}

fn transform(operands: impl IntoIterator<Item = Operand>) -> Step {
    let problem = FourierProblem { input: DType::Complex64, lengths: [8][..].into(), batch: 1, stride: 1, distance: 8 };
    library(LibraryCall::Fourier { problem, is_forward: true }, operands)
}

/// Of two `float32` matrices of 8 by 8, which have 256 bytes.
fn product(out: usize, left: usize, weight: usize) -> Step {
    let layout = Layout::row_major(DType::Float32, &[1, 8, 8]);
    let matrix = Matrix::new(&layout, 0).unwrap();
    let problem = ProductProblem::new(matrix, matrix, matrix, true);
    let tensor = |base, access| Operand::of_tensor(Address { base, offset: 0 }, &layout, access, Role::Argument);
    let operands = [
        tensor(buffer(out), Access::Write),
        tensor(buffer(left), Access::Read),
        tensor(weight_at(weight), Access::Read),
    ];
    library(LibraryCall::Product { problem, alpha_and_beta: [1.0, 0.0].map(f64::to_bits) }, operands)
}

/// As [`product`], with a right factor that lies as a linear layer's does, which suits our kernel.
fn layer(out: usize, left: usize, weight: usize) -> Step {
    let mut step = product(out, left, weight);
    if let Work::Library(call) = &mut step.work
        && let LibraryCall::Product { problem, .. } = &mut **call
    {
        problem.right.transposed = true;
    }
    step
}

/// Its first buffer is the input and its last the output.
fn plan(buffers: &[usize], steps: impl IntoIterator<Item = Step>) -> Plan {
    let argument = |buffer: usize| Argument {
        buffer: buffer.into(),
        layout: Layout::row_major(DType::Uint8, &[buffers[buffer] as i64]),
    };
    let arguments = vec![argument(0), argument(buffers.len() - 1)];
    Plan {
        buffers: buffers.iter().copied().collect(),
        arguments,
        input_count: 1,
        steps: steps.into_iter().collect(),
        ..Plan::default()
    }
}

/// Two branches of two steps each, which the last step joins.
fn diamond() -> Plan {
    let steps = [
        kernel("left", [reads(0), writes(1)]),
        kernel("left_end", [reads(1), writes(2)]),
        kernel("right", [reads(0), writes(3)]),
        kernel("right_end", [reads(3), writes(4)]),
        kernel("join", [reads(2), reads(4), writes(5)]),
    ];
    plan(&[256, 1024, 256, 1024, 256, 256], steps)
}
