//! A step, with the neighbours whose work its replacement would do too.

use itertools::Itertools;

use super::indexed::{Indexed, Nest, Place};
use super::{Candidate, Contest};
use crate::format::DType;
use crate::loops::emit::{Body, vector_width};
use crate::loops::{Binary, Call, Composer, Dense, ParameterId, Passed, ValueId};
use crate::plan::operators::ALIGNMENT;
use crate::plan::passes::flow::Operands;
use crate::plan::{Operand, Plan, Recipe, Role, StepId};

/// The steps that other sites have.
#[derive(Default)]
struct Claims {
    replaced: Vec<StepId>,
    /// Makers that stay. What they read must stay too.
    copied: Vec<StepId>,
}

#[derive(Clone)]
pub struct Site<'p> {
    pub plan: &'p Plan,
    claims: &'p Claims,
    step: StepId,
    makers: Vec<Link<'p>>,
    consumer: Option<Link<'p>>,
    operands: Operands,
}

/// A pointwise kernel, and a tensor that has one element for each of its points.
#[derive(Clone)]
pub struct Link<'p> {
    pub step: StepId,
    call: &'p Call,
    tensor: ParameterId,
    dense: Dense,
    operand: &'p Operand,
    /// For a maker: whether other steps need its results too.
    stays: bool,
}

/// What may become of a maker whose work a site takes in.
#[derive(Clone, Copy, PartialEq)]
pub enum Maker {
    Goes,
    /// Other steps may use its results.
    MayStay,
    /// It runs only once, so it must not count in the time of the steps.
    IsConstant,
}

/// The work of a generated kernel that can be copied into another, and run on any data.
pub fn movable(plan: &Plan, step: StepId) -> Option<&Call> {
    let is_whole = |call: &&Call| call.kernel.gap.is_none() && call.kernel.obstacle_to_proof().is_none();
    plan.steps[step]
        .generated()
        .filter(is_whole)
        .filter(|call| !call.kernel.has_atomics() && !call.may_meet_a_bad_index())
}

impl<'p> Link<'p> {
    /// For the one operand of that step's which meets `other`.
    fn new(plan: &'p Plan, step: StepId, other: &Operand, dtype: DType) -> Option<Self> {
        let (call, operands) = (movable(plan, step).filter(|call| call.is_pointwise())?, &plan.steps[step].operands);
        let (tensor, operand) =
            call.tensors().filter(|&(_, it)| operands[it].conflicts_with(other)).exactly_one().ok()?;
        let dense = call.sized().one_to_one(tensor).filter(|_| call.kernel.parameters[tensor].dtype == dtype)?;
        Some(Self { step, call, tensor, dense, operand: &operands[operand], stays: false })
    }

    fn covers(&self, other: &Operand) -> bool {
        let (start, size) = (self.operand.address.offset, self.call.kernel.parameters[self.tensor].dtype.size());
        let is_within = other.bytes.start >= start && other.bytes.end <= start + self.dense.elements as usize * size;
        self.operand.address.base == other.address.base
            && is_within
            && (other.address.offset - start).is_multiple_of(size)
    }

    pub fn elements(&self) -> i64 {
        self.dense.elements
    }
}

impl<'p> Site<'p> {
    fn new(plan: &'p Plan, claims: &'p Claims, step: StepId) -> Self {
        Self { plan, claims, step, makers: Vec::new(), consumer: None, operands: Operands::default() }
    }

    fn steps(&self) -> Vec<StepId> {
        let joined = self.makers.iter().filter(|it| !it.stays).chain(&self.consumer).map(|it| it.step);
        joined.chain([self.step]).sorted().dedup().collect()
    }

    pub fn has_neighbours(&self) -> bool {
        self.consumer.is_some() || self.makers.iter().any(|maker| !maker.stays)
    }

    pub fn tensor(&mut self, operand: &Operand) -> Passed {
        Passed::Tensor { operand: self.operands.add(operand) }
    }

    pub fn adopt(&mut self, step: StepId, call: &Call) -> Call {
        self.operands.adopt(&self.plan.steps[step], call)
    }

    /// How many elements of a function of this site's tensors can be copied at a time, if more than one.
    pub fn vector_width(&self, function: &Call) -> Option<i64> {
        vector_width(function, |operand| (self.operands.0[operand].address.offset % ALIGNMENT) as i64)
    }

    /// All the work moves to the last step's place, where its blocks run in any order.
    fn keeps_meaning(&self) -> bool {
        let (plan, steps) = (self.plan, self.steps());
        let last = steps[steps.len() - 1];
        let written =
            || plan.steps[last].operands.iter().chain(&plan.steps[self.step].operands).filter(|it| it.may_write());
        let is_safe = |step: StepId, operand: &Operand| {
            let is_overwritten = written().any(|it| it.conflicts_with(operand));
            operand.role == Role::Workspace
                || plan.can_move(operand, step, last, &steps)
                    && (!is_overwritten || (step == self.step && operand.may_write()))
        };
        let maker_is_safe = |maker: &Link| {
            let read = maker.call.tensors().filter(|&(tensor, _)| maker.call.kernel.reads(tensor));
            let mut read = read.map(|(_, operand)| plan.steps[maker.step].operands[operand].as_read());
            read.all(|operand| is_safe(maker.step, &operand))
        };
        let own = &plan.steps[self.step].operands;
        self.makers.iter().all(maker_is_safe) && (last == self.step || own.iter().all(|it| is_safe(self.step, it)))
    }

    /// Takes in the kernel that first uses the result, if that has a point for each element.
    pub fn take_consumer(&mut self, out: &Indexed) {
        let plan = self.plan;
        let user = out.operand.buffer().and_then(|buffer| plan.later_users(self.step, buffer).next());
        let link = user
            .filter(|user| !self.claims.replaced.contains(user) && !self.claims.copied.contains(user))
            .and_then(|it| Link::new(plan, it, &out.operand, out.dtype));
        self.consumer = link.filter(|link| {
            let (call, operands) = (link.call, &plan.steps[link.step].operands);
            link.covers(&out.operand)
                && link.dense.elements == out.elements()
                && call.kernel.reads(link.tensor)
                && !call.is_tangled()
                && operands.iter().tuple_combinations().all(|(one, other)| !one.conflicts_with(other))
        });
        if !self.keeps_meaning() {
            self.consumer = None;
        }
    }

    /// Takes in the kernel that fills what the step reads there.
    pub fn take_maker(&mut self, read: &Operand, dtype: DType, fate: Maker) -> Option<&Link<'p>> {
        let plan = self.plan;
        let step = plan.last_writer(self.step, read).filter(|step| !self.claims.replaced.contains(step))?;
        let mut link = Link::new(plan, step, read, dtype).filter(|link| link.covers(read))?;
        let written = Vec::from_iter(plan.steps[step].operands.iter().filter(|it| it.may_write()));
        let is_private = |buffer| {
            let uses = plan.steps[self.step].operands.iter().filter(|it| it.buffer() == Some(buffer)).count();
            !plan.is_argument(buffer) && uses == 1 && plan.later_users(step, buffer).all(|user| user == self.step)
        };
        link.stays = fate == Maker::IsConstant || written.len() > 1 || !read.buffer().is_some_and(is_private);
        let changes_what_it_reads = link.call.tensors().any(|(tensor, operand)| {
            link.call.kernel.reads(tensor)
                && written.iter().any(|it| it.conflicts_with(&plan.steps[step].operands[operand]))
        });
        if link.stays && (fate == Maker::Goes || changes_what_it_reads) {
            return None;
        }
        self.makers.push(link);
        if !self.keeps_meaning() {
            self.makers.pop();
            return None;
        }
        self.makers.last()
    }

    /// Takes in the maker of that tensor, if that `is_wanted` once it is in.
    pub fn try_maker(&mut self, read: &Indexed, fate: Maker, is_wanted: impl FnOnce(&mut Self) -> bool) {
        if self.take_maker(&read.operand, read.dtype, fate).is_some() && !is_wanted(self) {
            self.makers.pop();
        }
    }

    fn maker_of(&self, operand: &Operand) -> Option<Link<'p>> {
        self.makers.iter().find(|maker| maker.covers(operand)).cloned()
    }

    /// From memory, or as its maker computes it.
    pub fn read(&mut self, composer: &mut Composer, operand: &Operand, dtype: DType, (offset, mask): Place) -> ValueId {
        let Some(maker) = self.maker_of(operand) else {
            return composer.load_if(self.tensor(operand), dtype, offset, mask);
        };
        let before = (operand.address.offset - maker.operand.address.offset) / dtype.size();
        let offset = composer.convert(offset, DType::Int64);
        let offset = composer.by_number(Binary::Add, offset, before as i64);
        composer.stored_by(&self.adopt(maker.step, maker.call), (maker.tensor, &maker.dense), offset, mask)
    }

    /// `indices` has one for each axis of the nest that the tensor moves along.
    pub fn element(
        &mut self,
        composer: &mut Composer,
        nest: &Nest,
        tensor: &Indexed,
        indices: &[(usize, ValueId)],
    ) -> ValueId {
        let place = tensor.place(composer, nest, indices, self.maker_of(&tensor.operand).is_some());
        self.read(composer, &tensor.operand, tensor.dtype, place)
    }

    /// The tensor as a function of those axes of the nest.
    pub fn function(&mut self, nest: &Nest, tensor: &Indexed, axes: &[usize]) -> Call {
        let (mut composer, indices) = over(nest, axes);
        let element = self.element(&mut composer, nest, tensor, &indices);
        composer.finish_with(element)
    }

    /// Stores an element of the result if any other step needs it, and does the consumer's work on it.
    pub fn write(&mut self, composer: &mut Composer, out: &Operand, offset: ValueId, result: ValueId) {
        let Some(consumer) = self.consumer.clone() else { return composer.store(self.tensor(out), offset, result) };
        let is_needed =
            |buffer| self.plan.is_argument(buffer) || self.plan.later_users(consumer.step, buffer).next().is_some();
        let is_kept = !consumer.operand.may_write() && out.buffer().is_none_or(is_needed);
        let call = self.adopt(consumer.step, consumer.call);
        composer.inline(&call, (&consumer.dense, offset), |tensor| (tensor == consumer.tensor).then_some(result));
        if is_kept {
            composer.store(self.tensor(out), offset, result);
        }
    }

    /// For a body whose calls have this site's tensors.
    pub fn recipe(&self, name: &str, body: Body) -> Recipe {
        Recipe::new(name, body, &self.operands.0)
    }

    /// The name of a kernel that does all of the site's work.
    pub fn name(&self, own: &str) -> String {
        self.consumer
            .as_ref()
            .map_or(own.into(), |consumer| format!("{own}_then_{}", self.plan.steps[consumer.step].work))
    }

    pub fn contest(self, candidates: Vec<Candidate>, is_promising: bool) -> Option<Contest> {
        let setup = self.makers.iter().filter(|it| it.stays).map(|it| it.step).collect();
        (!candidates.is_empty()).then(|| Contest { steps: self.steps(), setup, candidates, is_promising })
    }
}

/// A kernel with those axes of the nest, and its index along each.
pub fn over(nest: &Nest, axes: &[usize]) -> (Composer, Vec<(usize, ValueId)>) {
    let mut composer = Composer::new(&Vec::from_iter(axes.iter().map(|&axis| nest.length(axis))));
    let indices = axes.iter().copied().zip(composer.indices()).collect();
    (composer, indices)
}

/// Asks for a contest at each step that no other has taken. The last go first, since a kernel that uses several results
/// can follow only the last of them.
pub fn gather(plan: &Plan, mut contest_at: impl FnMut(Site, StepId) -> Option<Contest>) -> Vec<Contest> {
    let (mut claims, mut contests) = (Claims::default(), Vec::new());
    for step in plan.steps.indices().rev() {
        if !claims.replaced.contains(&step)
            && let Some(contest) = contest_at(Site::new(plan, &claims, step), step)
        {
            claims.replaced.extend_from_slice(&contest.steps);
            claims.copied.extend_from_slice(&contest.setup);
            contests.push(contest);
        }
    }
    contests
}
