//! Puts the channels last around convolutions that have them first. Tensor cores need that, so cuDNN would otherwise
//! convert each operand before the convolution, and the result after it.
//!
//! A buffer's elements change places if only such convolutions and generated kernels use it. The kernels are rewritten
//! to find them there. Any other tensor gets a copy.

use std::collections::BTreeMap;

use super::Target;
use super::contests::movable;
use super::flow::Operands;
use crate::format::DType;
use crate::loops::emit::Body;
use crate::loops::{Binary, Composer, Op, Passed, ValueId};
use crate::plan::operators::{ConvolutionProblem, LibraryCall};
use crate::plan::{Access, Address, BufferId, Emitter, Operand, Optimization, Plan, Recipe, Role, Step, Work};

const ROLES: [Role; 3] = [Role::Out, Role::Input, Role::Weight];

/// A tensor of images, or of filters.
#[derive(Clone, Copy, PartialEq)]
struct Images {
    dtype: DType,
    count: i64,
    channels: i64,
    pixels: i64,
}

impl Images {
    fn of(problem: &ConvolutionProblem, role: Role) -> Option<Self> {
        let shape = &problem.shapes[ROLES.iter().position(|&it| it == role)?];
        let images =
            Self { dtype: problem.dtype, count: shape[0], channels: shape[1], pixels: shape[2..].iter().product() };
        // Otherwise both formats are the same.
        (images.channels > 1 && images.pixels > 1).then_some(images)
    }

    fn elements(self) -> i64 {
        self.count * self.channels * self.pixels
    }

    fn bytes(self) -> usize {
        self.elements() as usize * self.dtype.size()
    }

    /// Where the element goes that was at `offset`.
    fn moved(self, composer: &mut Composer, offset: ValueId) -> ValueId {
        let image = composer.by_number(Binary::Divide, offset, self.channels * self.pixels);
        let (channel, pixel) =
            (composer.digit(offset, self.pixels, self.channels), composer.digit(offset, 1, self.pixels));
        let in_image = composer.scaled_plus(pixel, self.channels, channel);
        composer.scaled_plus(image, self.channels * self.pixels, in_image)
    }
}

/// Strict `float32` and `float64` have no tensor cores to gain.
fn with_channels_first(step: &Step) -> Option<&ConvolutionProblem> {
    let Work::Library(call) = &step.work else { return None };
    let LibraryCall::Convolution(problem) = &**call else { return None };
    let has_tensor_cores = problem.dtype.size() == 2 || problem.dtype == DType::Float32 && !problem.is_strict;
    let has_formats = ROLES.into_iter().any(|role| Images::of(problem, role).is_some());
    (!problem.channels_last && has_tensor_cores && has_formats).then_some(problem)
}

/// The buffers whose elements can change places.
fn movable_buffers(plan: &Plan) -> BTreeMap<BufferId, Images> {
    let seen_as = |step, operand: &Operand| Images::of(with_channels_first(&plan.steps[step])?, operand.role);
    let wishes = plan.operands().filter_map(|(step, operand)| Some((operand.buffer()?, seen_as(step, operand)?)));
    let mut buffers = BTreeMap::from_iter(wishes);
    buffers.retain(|&buffer, &mut images| {
        let agrees = |(step, operand): (_, &Operand)| match movable(plan, step) {
            Some(call) => {
                let mut tensors =
                    call.tensors().filter(|&(_, it)| plan.steps[step].operands[it].buffer() == Some(buffer));
                tensors.all(|(tensor, _)| call.kernel.parameters[tensor].dtype == images.dtype)
                    && operand.address.offset.is_multiple_of(images.dtype.size())
            }
            None => seen_as(step, operand) == Some(images) && operand.address.offset == 0,
        };
        !plan.is_argument(buffer) && plan.buffers[buffer] == images.bytes() && plan.uses_of(buffer).all(agrees)
    });
    buffers
}

/// `None` if a kernel cannot be emitted.
fn rewritten(step: &Step, moved: &BTreeMap<BufferId, Images>, emitter: &mut Emitter) -> Option<Step> {
    let images_in = |operand: &Operand| moved.get(&operand.buffer()?).copied();
    let call = step.generated()?;
    let mut operands = Operands::default();
    let adopted = call.with_tensors(|_, operand| {
        let operand = &step.operands[operand];
        let whole = |images: Images| Operand {
            address: Address { offset: 0, ..operand.address },
            bytes: 0..images.bytes(),
            ..operand.clone()
        };
        Passed::Tensor { operand: operands.add(&images_in(operand).map_or(operand.clone(), whole)) }
    });
    let new = Composer::rewrite(&adopted, &mut |composer, tensor, op| {
        let operand = &step.operands[call.operand(tensor)?];
        let (Op::Load(access) | Op::Store(access, _), images) = (op, images_in(operand)?) else { return None };
        let offset = composer.convert(access.offset, DType::Int64);
        let offset = composer.by_number(Binary::Add, offset, (operand.address.offset / images.dtype.size()) as i64);
        access.offset = images.moved(composer, offset);
        None
    });
    emitter.step(&Recipe::new(&step.work.to_string(), Body::Kernel(new), &operands.0)).ok()
}

/// To a tensor with its channels last, or from that if `old` is written.
fn copy(old: &Operand, new: &Operand, images: Images, emitter: &mut Emitter) -> Option<Step> {
    let mut composer = Composer::new(&[images.elements()]);
    let index = composer.indices()[0];
    let places = [(0, index), (1, images.moved(&mut composer, index))]
        .map(|(operand, offset)| (Passed::Tensor { operand }, offset));
    let [from, to] = if old.may_write() { [places[1], places[0]] } else { places };
    let element = composer.load(from.0, images.dtype, from.1);
    composer.store(to.0, to.1, element);
    emitter.step(&Recipe::new("devbound_arrange", Body::Kernel(composer.finish()), &[old.clone(), new.clone()])).ok()
}

fn changed(plan: &Plan, emitter: &mut Emitter) -> Option<Plan> {
    let moved = movable_buffers(plan);
    let is_moved = |operand: &Operand| operand.buffer().is_some_and(|buffer| moved.contains_key(&buffer));
    let mut new = Plan { steps: Default::default(), ..plan.clone() };
    for step in &plan.steps {
        let Some(problem) = with_channels_first(step) else {
            new.steps.push(if step.operands.iter().any(is_moved) {
                rewritten(step, &moved, emitter)?
            } else {
                step.clone()
            });
            continue;
        };
        let (mut operands, mut after) = (Vec::new(), None);
        for role in ROLES {
            let old = step.operand(role)?;
            let Some(images) = Images::of(problem, role).filter(|_| !is_moved(old)) else {
                operands.push(old.clone());
                continue;
            };
            let operand =
                Operand { address: new.buffers.push(images.bytes()).into(), bytes: 0..images.bytes(), ..old.clone() };
            let copy = copy(old, &operand, images, emitter)?;
            if old.access == Access::Read {
                _ = new.steps.push(copy)
            } else {
                after = Some(copy)
            }
            operands.push(operand);
        }
        let call = LibraryCall::Convolution(ConvolutionProblem { channels_last: true, ..problem.clone() }.into());
        new.steps.extend([Step::new(Work::Library(call.into()), operands)].into_iter().chain(after));
    }
    Some(new)
}

pub fn choose_layouts(plan: Plan, target: &dyn Target) -> Plan {
    let count = plan.steps.iter().filter_map(with_channels_first).count();
    let emitter = target.emitter().filter(|it| it.gpu.has_tiles() && count > 0);
    let Some(mut new) = emitter.and_then(|mut emitter| changed(&plan, &mut emitter)) else { return plan };
    new.record_change(Optimization::Layouts, count, "convolutions that get their channels last");
    new
}
