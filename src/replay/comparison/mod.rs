//! Runs a generated kernel and its emitted copy on the same seeded random data, in memory of their own, and times both.

mod numbers;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::{Duration, Instant};

use self::numbers::{Draw, difference};
use super::{Destination, Runnable};
use crate::driver::Nodes;
use crate::error::Result;
use crate::format::DType;
use crate::kernel::Guard;
use crate::loops::{Call, Origin};
use crate::memory::Block;
use crate::ops::Code;
use crate::plan::{Address, Base, Operand, Plan, Step};

/// Above the integers of the first trial. It is halved until no index check fails.
const FIRST_LIMIT: u64 = 1 << 12;

/// Stands in for a buffer or a weight.
struct Tensor {
    block: Block,
    bytes: usize,
    dtype: DType,
    /// With both signs, their sum could be near zero, and magnify any rounding.
    holds_weights: bool,
    /// `None` if it is only read, and otherwise whether no rounding goes into what is written.
    is_written_exactly: Option<bool>,
}

pub struct Comparison<'c, 'd> {
    destination: &'c Destination<'c, 'd>,
    /// They have the same operands.
    sides: [(&'c Step, &'c Code); 2],
    generated: &'c Call,
    tensors: BTreeMap<Base, Tensor>,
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
        let allocate = |bytes: usize| destination.resources.memory.device.block(destination.gpu, bytes.max(1), None);
        let step = sides[0].0;
        let generated = step.generated().expect("the kernel was read");
        let mut tensors = BTreeMap::<Base, Tensor>::new();
        for (index, operand) in step.operands.iter().enumerate() {
            // One that is no parameter's is Triton's own scratch memory.
            let parameter = generated.tensors().find(|it| it.1 == index).map(|it| it.0);
            let tensor = match tensors.entry(operand.address.base) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    let bytes = match operand.address.base {
                        Base::Buffer(buffer) => plan.buffers[buffer],
                        Base::Weight(weight) => destination.weights.all[weight].bytes,
                    };
                    let dtype = parameter.map_or(DType::Uint8, |it| generated.kernel.parameters[it].dtype);
                    let holds_weights = parameter.is_some_and(|it| generated.kernel.divides_by_sum_of(it));
                    new.insert(Tensor {
                        block: allocate(bytes)?,
                        bytes,
                        dtype,
                        holds_weights,
                        is_written_exactly: None,
                    })
                }
            };
            if let Some(parameter) = parameter.filter(|&it| generated.kernel.writes(it)) {
                let is_exact = generated.kernel.writes_exactly(parameter);
                tensor.is_written_exactly = Some(is_exact && tensor.is_written_exactly != Some(false));
            }
        }
        Ok(Self { destination, sides, generated, tensors, notes: allocate(2 * size_of::<u64>())? })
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
                let draw = Draw { seed, is_signed, limit };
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

    fn written(&self) -> impl Iterator<Item = (&Tensor, bool)> {
        self.tensors.values().filter_map(|tensor| Some((tensor, tensor.is_written_exactly?)))
    }

    fn difference(&self, first: &[Vec<u8>], second: &[Vec<u8>]) -> Option<String> {
        let mut results = self.written().zip(first.iter().zip(second));
        results.find_map(|((tensor, is_exact), (first, second))| difference(tensor.dtype, [first, second], is_exact))
    }

    fn runnable(&self, side: usize) -> Runnable<'_, impl Fn(Address) -> usize> {
        let (step, code) = self.sides[side];
        let failure = self.notes.address as u64;
        let guard = Guard { failure, is_spoiled: 0, report: failure + size_of::<u64>() as u64, kernel: 0 };
        let resolve = |address: Address| self.tensors[&address.base].block.address + address.offset;
        Runnable { step, code, resolve, seeds: Default::default(), guard }
    }

    /// The second side finds what the first only read.
    fn outcome(&self, side: usize, draw: Draw) -> Result<Outcome> {
        let gpu = self.destination.gpu;
        let stream = gpu.service_stream();
        for (tensor, place) in
            self.tensors.values().zip(0..).filter(|(it, _)| side == 0 || it.is_written_exactly.is_some())
        {
            let is_signed = draw.is_signed && !tensor.holds_weights;
            let bytes = Draw { seed: draw.seed << 32 | place, is_signed, ..draw }.tensor(tensor.dtype, tensor.bytes);
            // SAFETY: the block holds that many bytes, and the driver has read a pageable source when it returns.
            unsafe { gpu.copy(tensor.block.address, bytes.as_ptr() as usize, bytes.len(), stream.raw) }?;
        }
        let mut failure = [0; size_of::<u64>()];
        // SAFETY: the block holds that word, and is kept until the stream has been waited for.
        unsafe { gpu.fill(self.notes.address, 0, failure.len(), stream.raw) }?;
        self.runnable(side).queue(gpu, stream)?;
        gpu.download(&mut failure, self.notes.address, stream.raw)?;
        let download = |(tensor, _): (&Tensor, bool)| {
            let mut bytes = crate::host::zeroed(tensor.bytes)?;
            gpu.download(&mut bytes, tensor.block.address, stream.raw).map(|()| bytes)
        };
        (u64::from_ne_bytes(failure) == 0).then(|| self.written().map(download).collect()).transpose()
    }

    /// Of one among many launches in a row in a graph. The two take turns.
    pub fn times(&self) -> Result<[Duration; 2]> {
        const PATIENCE: Duration = Duration::from_millis(1);
        const MOST_LAUNCHES: u32 = 100;
        const TURNS: usize = 4;
        let gpu = self.destination.gpu;
        let stream = gpu.service_stream();
        let started = Instant::now();
        self.runnable(0).queue(gpu, stream).and(gpu.wait_for_stream(stream.raw))?;
        let launches = (PATIENCE.div_duration_f64(started.elapsed()) as u32).clamp(1, MOST_LAUNCHES);
        let graph_of = |side| {
            let mut graph = gpu.create_graph()?;
            (0..launches).try_fold(Nodes::new(), |last, _| self.runnable(side).add_to(gpu, &mut graph, &last))?;
            gpu.instantiate(graph)
        };
        let mut graphs = [(graph_of(0)?, Duration::MAX), (graph_of(1)?, Duration::MAX)];
        for _ in 0..TURNS.min(launches as usize) {
            for (graph, least) in &mut graphs {
                let started = Instant::now();
                gpu.launch_graph(graph, stream.raw).and(gpu.wait_for_stream(stream.raw))?;
                *least = started.elapsed().min(*least);
            }
        }
        Ok(graphs.map(|(_, least)| least / launches))
    }
}

impl Drop for Comparison<'_, '_> {
    fn drop(&mut self) {
        _ = self.destination.gpu.wait_for_stream(self.destination.gpu.service_stream().raw);
    }
}
