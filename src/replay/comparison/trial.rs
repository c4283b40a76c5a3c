//! Runs a contest's steps and its candidates on the same seeded random data.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use index_vec::IndexVec;

use super::numbers::{Draw, Slack, difference};
use super::stand_ins::{Sides, StandIns, Wanted};
use crate::driver::{Graph, Nodes};
use crate::error::Result;
use crate::loops::Call;
use crate::memory::Block;
use crate::ops::Code;
use crate::plan::passes::Contest;
use crate::plan::{Address, Base, CodeId, Operand, Plan, Role, Step, Work};
use crate::replay::{Destination, Runnable};

const MOST_LAUNCHES: usize = 20;
/// More than a GPU's cache holds.
const FLUSHED_BYTES: usize = 96 << 20;
/// A model with more weights than this finds them in memory on each call, and not in the cache.
const CACHED_BYTES: usize = 24 << 20;
/// The integers are those of a mask.
const DRAW: Draw = Draw { seed: 1, is_signed: true, scale: 1.0, limit: 2 };

/// Places in a trial's steps.
pub struct Side {
    pub setup: Range<usize>,
    pub work: Range<usize>,
}

pub struct Trial<'t, 'd> {
    destination: &'t Destination<'t, 'd>,
    steps: &'t [Step],
    code: &'t IndexVec<CodeId, Code>,
    /// The first has the original steps.
    sides: &'t [Side],
    tensors: StandIns<'t, 'd>,
    flusher: Option<Block>,
    /// What the originals have written, once that is known.
    expected: BTreeMap<Base, Vec<u8>>,
}

fn wanted(destination: &Destination, plan: &Plan, contest: &Contest, is_cold: bool) -> BTreeMap<Base, Wanted> {
    let mut tensors = BTreeMap::new();
    for (_, operand) in plan.operands() {
        let own = Wanted::for_operand(destination, plan, operand);
        let is_positive = operand.weight().is_some();
        let tensor = tensors.entry(operand.address.base).or_insert(Wanted { is_positive, ..own });
        tensor.bytes = tensor.bytes.max(own.bytes);
        if is_cold && (operand.weight().is_some() || operand.role == Role::Weight) {
            tensor.copies = FLUSHED_BYTES.div_ceil(tensor.bytes.max(1)).min(MOST_LAUNCHES);
        }
    }
    let mut note_types = |call: &Call, operands: &[Operand]| {
        for (tensor, operand) in call.tensors() {
            tensors
                .entry(operands[operand].address.base)
                .and_modify(|it| it.dtype = call.kernel.parameters[tensor].dtype);
        }
    };
    for step in &plan.steps {
        step.generated().inspect(|call| note_types(call, &step.operands));
    }
    for recipe in contest.candidates.iter().flat_map(|it| &it.work) {
        recipe.body.clone().calls_mut().into_iter().for_each(|call| note_types(call, &recipe.operands));
    }
    for step in plan.steps.iter().filter(|step| matches!(step.work, Work::Library(_))) {
        for operand in &step.operands {
            tensors.entry(operand.address.base).and_modify(|it| {
                it.is_positive = false;
                it.is_small |= matches!(operand.role, Role::Right | Role::Weight);
            });
        }
    }
    tensors
}

impl<'t, 'd> Trial<'t, 'd> {
    /// The plan has the steps of all sides, each with its code.
    pub fn new(
        destination: &'t Destination<'t, 'd>,
        (plan, code): (&'t Plan, &'t IndexVec<CodeId, Code>),
        contest: &Contest,
        sides: &'t [Side],
    ) -> Result<Self> {
        let is_cold = destination.weights.all.iter().map(|weight| weight.bytes).sum::<usize>() > CACHED_BYTES;
        let tensors = StandIns::new(destination, wanted(destination, plan, contest, is_cold))?;
        let flusher = is_cold
            .then(|| destination.resources.memory.device.block(destination.gpu, FLUSHED_BYTES, None))
            .transpose()?;
        Ok(Self { destination, steps: &plan.steps.raw, code, sides, tensors, flusher, expected: BTreeMap::new() })
    }

    fn runnable(&self, step: usize, launch: usize) -> Runnable<'_, impl Fn(Address) -> usize> {
        let (step, resolve) = (&self.steps[step], move |address| self.tensors.resolve(address, launch));
        let code = &self.code[step.code.expect("each step has its code")];
        Runnable { step, code, resolve, seeds: Default::default(), guard: Default::default() }
    }

    fn run(&self, steps: &Range<usize>) -> Result<()> {
        let gpu = self.destination.gpu;
        steps.clone().try_for_each(|step| self.runnable(step, 0).queue(gpu, gpu.service_stream()))
    }

    /// One for each side.
    pub fn time(&self) -> Result<Vec<Duration>> {
        self.tensors.fill(DRAW, |_| true)?;
        self.sides.iter().try_for_each(|side| self.run(&side.setup))?;
        self.times(self.destination.gpu, MOST_LAUNCHES)
    }

    fn written_by(&self, steps: &Range<usize>) -> BTreeSet<Base> {
        let operands = self.steps[steps.clone()].iter().flat_map(|step| &step.operands);
        operands.filter(|it| it.may_write()).map(|it| it.address.base).collect()
    }

    fn run_anew(&self, side: &Side) -> Result<()> {
        let written = self.written_by(&(0..self.steps.len()));
        self.tensors.fill(DRAW, |base| written.contains(&base))?;
        self.run(&side.setup).and_then(|()| self.run(&side.work))
    }

    /// How that side's results differ from the originals', as a predicate. It comes after [`Trial::time`].
    pub fn difference(&mut self, side: usize) -> Result<Option<String>> {
        let (original, side) = (&self.sides[0], &self.sides[side]);
        let results = &self.written_by(&original.work) & &self.written_by(&side.work);
        if results.iter().any(|base| !self.expected.contains_key(base)) {
            self.run_anew(original)?;
            for &base in &results {
                self.expected.insert(base, self.tensors.download(base)?);
            }
        }
        self.run_anew(side)?;
        for base in results {
            let found = self.tensors.download(base)?;
            if let Some(difference) = difference(self.tensors.dtype(base), [&self.expected[&base], &found], Slack::Sums)
            {
                return Ok(Some(difference));
            }
        }
        Ok(None)
    }
}

impl Sides for Trial<'_, '_> {
    fn count(&self) -> usize {
        self.sides.len()
    }

    fn queue(&self, side: usize) -> Result<()> {
        self.run(&self.sides[side].work)
    }

    fn add_to(&self, side: usize, launch: usize, graph: &mut Graph, after: Nodes) -> Result<Nodes> {
        let mut steps = self.sides[side].work.clone();
        steps.try_fold(after, |after, step| self.runnable(step, launch).add_to(self.destination.gpu, graph, &after))
    }

    fn before_each_graph(&self) -> Result<()> {
        let (gpu, Some(flusher)) = (self.destination.gpu, &self.flusher) else { return Ok(()) };
        // SAFETY: the block has that many bytes, and the stream is waited for before it goes.
        unsafe { gpu.fill(flusher.address, 0, FLUSHED_BYTES, gpu.service_stream().raw) }
    }
}
