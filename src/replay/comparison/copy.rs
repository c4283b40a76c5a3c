//! Compares a generated kernel with its emitted copy.

use std::collections::BTreeMap;
use std::time::Duration;

use super::numbers::{Draw, Slack, difference};
use super::stand_ins::{Sides, StandIns, Wanted};
use crate::driver::{Graph, Nodes};
use crate::error::Result;
use crate::kernel::Guard;
use crate::loops::{Call, Origin};
use crate::memory::Block;
use crate::ops::Code;
use crate::plan::{Address, Base, Operand, Plan, Step};
use crate::replay::{Destination, Runnable};

/// Above the integers of the first trial. It is halved until no index check fails.
const FIRST_LIMIT: u64 = 1 << 12;

pub struct Comparison<'c, 'd> {
    destination: &'c Destination<'c, 'd>,
    /// They have the same operands.
    sides: [(&'c Step, &'c Code); 2],
    generated: &'c Call,
    tensors: StandIns<'c, 'd>,
    /// Each that is written, and whether rounding goes into it.
    written: BTreeMap<Base, Slack>,
    /// Where the guard notes a failure, and then its report.
    notes: Block,
}

pub enum Finding {
    Agrees,
    /// How the second does, as a predicate.
    Differs(String),
    /// Random data is not safe for the kernel, or never passes its checks.
    NotCompared,
}

/// The bytes of each tensor that is written. `None` if an index check failed.
type Outcome = Option<Vec<Vec<u8>>>;

impl<'c, 'd> Comparison<'c, 'd> {
    pub fn new(destination: &'c Destination<'c, 'd>, plan: &Plan, sides: [(&'c Step, &'c Code); 2]) -> Result<Self> {
        let step = sides[0].0;
        let generated = step.generated().expect("the kernel was read");
        let (mut wanted, mut written) = (BTreeMap::new(), BTreeMap::new());
        for (index, operand) in step.operands.iter().enumerate() {
            let (base, kernel) = (operand.address.base, &generated.kernel);
            let tensor = wanted.entry(base).or_insert(Wanted::for_operand(destination, plan, operand));
            // One that is no parameter's is Triton's own scratch memory.
            let Some((parameter, _)) = generated.tensors().find(|it| it.1 == index) else { continue };
            tensor.dtype = kernel.parameters[parameter].dtype;
            tensor.is_positive |= kernel.divides_by_sum_of(parameter);
            if kernel.writes(parameter) {
                let slack = written.entry(base).or_insert(Slack::None);
                if !kernel.writes_exactly(parameter) {
                    *slack = Slack::Rounding;
                }
            }
        }
        let notes = destination.resources.memory.device.block(destination.gpu, 2 * size_of::<u64>(), None)?;
        Ok(Self { destination, sides, generated, tensors: StandIns::new(destination, wanted)?, written, notes })
    }

    pub fn run(&self) -> Result<Finding> {
        let step = self.sides[0].0;
        let kernel = &self.generated.kernel;
        if kernel.assertions().any(|(condition, _)| kernel.values[condition].origin == Origin::Data)
            && step.guarded().is_none()
        {
            return Ok(Finding::NotCompared);
        }
        // An index that nothing bounds is at least likely to be valid at 0 and 1.
        let is_bounded = self.generated.tensors().all(|(_, operand)| step.operands[operand].bytes != Operand::WHOLE);
        let mut limit = if is_bounded { FIRST_LIMIT } else { 2 };
        for (seed, is_signed) in [(1, true), (2, false)] {
            loop {
                let draw = Draw { seed, is_signed, scale: 1.0, limit };
                match [self.outcome(0, draw)?, self.outcome(1, draw)?] {
                    [Some(first), Some(second)] => match self.difference(&first, &second) {
                        Some(difference) => return Ok(Finding::Differs(difference)),
                        None => break,
                    },
                    [None, None] if limit > 1 => limit /= 2,
                    [None, None] => return Ok(Finding::NotCompared),
                    _ => return Ok(Finding::Differs("judges an index otherwise".into())),
                }
            }
        }
        Ok(Finding::Agrees)
    }

    fn difference(&self, first: &[Vec<u8>], second: &[Vec<u8>]) -> Option<String> {
        let mut results = self.written.iter().zip(first.iter().zip(second));
        results
            .find_map(|((&base, &slack), (first, second))| difference(self.tensors.dtype(base), [first, second], slack))
    }

    fn runnable(&self, side: usize) -> Runnable<'_, impl Fn(Address) -> usize> {
        let (step, code) = self.sides[side];
        let failure = self.notes.address as u64;
        let guard = Guard { failure, is_spoiled: 0, report: failure + size_of::<u64>() as u64, kernel: 0 };
        let resolve = |address| self.tensors.resolve(address, 0);
        Runnable { step, code, resolve, seeds: Default::default(), guard }
    }

    /// The second side finds what the first only read.
    fn outcome(&self, side: usize, draw: Draw) -> Result<Outcome> {
        let gpu = self.destination.gpu;
        let stream = gpu.service_stream();
        self.tensors.fill(draw, |base| side == 0 || self.written.contains_key(&base))?;
        let mut failure = [0; size_of::<u64>()];
        // SAFETY: the block holds that word, and is kept until the stream has been waited for.
        unsafe { gpu.fill(self.notes.address, 0, failure.len(), stream.raw) }?;
        self.queue(side)?;
        gpu.download(&mut failure, self.notes.address, stream.raw)?;
        let download = |&base| self.tensors.download(base);
        (u64::from_ne_bytes(failure) == 0).then(|| self.written.keys().map(download).collect()).transpose()
    }

    pub fn time(&self) -> Result<[Duration; 2]> {
        const MOST_LAUNCHES: usize = 100;
        self.times(self.destination.gpu, MOST_LAUNCHES).map(|times| [times[0], times[1]])
    }
}

impl Sides for Comparison<'_, '_> {
    fn count(&self) -> usize {
        self.sides.len()
    }

    fn queue(&self, side: usize) -> Result<()> {
        self.runnable(side).queue(self.destination.gpu, self.destination.gpu.service_stream())
    }

    fn add_to(&self, side: usize, _launch: usize, graph: &mut Graph, after: Nodes) -> Result<Nodes> {
        self.runnable(side).add_to(self.destination.gpu, graph, &after)
    }
}
