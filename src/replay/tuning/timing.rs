//! Times the libraries' suggestions for each of a plan's products and convolutions, on zeros in memory of its own.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::forgive;
use super::memo::Memo;
use crate::driver::{Graph, RawStream};
use crate::error::Result;
use crate::memory::Block;
use crate::ops::Code;
use crate::plan::operators::LibraryCall;
use crate::plan::passes::pack;
use crate::plan::{GRANULE, Optimization, Role, Step, Work};
use crate::replay::{Destination, Linked};

const RANKS: usize = 8;
const PATIENCE: Duration = Duration::from_secs(3);
/// A smaller lead may be noise, or come of finding the weights in the cache.
const LEAST_GAIN: f64 = 1.08;

/// One call of a suggestion that takes this much longer rules it out.
const HOPELESS: u32 = 3;
/// Some suggestions are a kernel for each group of a convolution, and the driver takes minutes to make a graph of those.
const MOST_NODES: usize = 64;

/// The choices of one `prepare`, whose plans have most of their problems in common.
pub(super) struct Algorithms {
    chosen: HashMap<String, Option<Code>>,
    /// It counts from the first choice. What is left then is timed by the next process, which finds the rest in the cache.
    deadline: LazyCell<Instant>,
}

impl Algorithms {
    pub fn new() -> Self {
        Self { chosen: HashMap::new(), deadline: LazyCell::new(|| Instant::now() + PATIENCE) }
    }

    pub fn choose(&mut self, destination: &Destination, linked: &mut Linked) -> Result<()> {
        let gpu = destination.gpu;
        let mut count = 0;
        for index in linked.plan.varying_steps() {
            let step = &linked.plan.steps[index];
            let (Work::Library(call), Some(code)) = (&step.work, step.code) else { continue };
            let Some(key) = forgive(Code::key_of_choice(gpu, call), call)? else { continue };
            if !self.chosen.contains_key(&key) {
                let memo = Memo::new(gpu, "algorithms", &key);
                let choice = match memo.read(RANKS) {
                    Some(rank) => {
                        rank.map_or(Ok(None), |rank| Code::suggestion(gpu, &destination.resources.choices, call, rank))
                    }
                    None if Instant::now() > *self.deadline => Ok(None),
                    None => self.fastest(destination, step, call, &linked.code[code]).map(|best| {
                        let (rank, code) = best.unzip();
                        memo.write(rank);
                        code
                    }),
                };
                self.chosen.insert(key.clone(), forgive(choice, call)?);
            }
            if let Some(faster) = &self.chosen[&key] {
                linked.plan.set_workspace(index, faster.workspace_bytes());
                linked.code[code] = faster.clone();
                count += 1;
            }
        }
        if count > 0 {
            linked.plan = pack(std::mem::take(&mut linked.plan));
        }
        linked.plan.record_change(Optimization::Timing, count, "steps that take a faster algorithm");
        Ok(())
    }

    /// The best suggestion with its rank, if it beats `usual`.
    fn fastest(
        &self,
        destination: &Destination,
        step: &Step,
        call: &LibraryCall,
        usual: &Code,
    ) -> Result<Option<(usize, Code)>> {
        let mut bench = Bench::new(destination, step, call)?;
        let once = bench.time_alone(usual, Duration::MAX)?;
        let in_graph = if bench.fits_a_graph(usual)? { bench.time_in_graph(usual, once)? } else { once };
        let mut to_beat = in_graph.div_f64(LEAST_GAIN);
        let mut best = None;
        for rank in (1..RANKS).take_while(|_| Instant::now() < *self.deadline) {
            let Some(code) = Code::suggestion(destination.gpu, &destination.resources.choices, call, rank)? else {
                continue;
            };
            let time = forgive(bench.time_unless_hopeless(&code, HOPELESS * once), call)?;
            if let Some(time) = time.filter(|&time| time < to_beat) {
                best = Some((rank, code));
                to_beat = time;
            }
        }
        Ok(best)
    }
}

struct Bench<'b, 'd> {
    destination: &'b Destination<'b, 'd>,
    call: &'b LibraryCall,
    addresses: HashMap<Role, usize>,
    blocks: Vec<Block>,
    workspace_bytes: usize,
}

impl<'b, 'd> Bench<'b, 'd> {
    fn new(destination: &'b Destination<'b, 'd>, step: &Step, call: &'b LibraryCall) -> Result<Self> {
        let mut bench = Self { destination, call, addresses: HashMap::new(), blocks: Vec::new(), workspace_bytes: 0 };
        for operand in step.operands.iter().filter(|operand| operand.part == 0 && operand.role != Role::Workspace) {
            // The address keeps its alignment.
            let before = (operand.address.offset - operand.bytes.start).next_multiple_of(GRANULE)
                + operand.address.offset % GRANULE;
            let block = bench.zeros(before + operand.bytes.len() + call.batch_reach(operand.role))?;
            bench.addresses.insert(operand.role, block + before);
        }
        Ok(bench)
    }

    fn zeros(&mut self, bytes: usize) -> Result<usize> {
        let &Destination { gpu, resources, .. } = self.destination;
        let block = resources.memory.device.block(gpu, bytes, None)?;
        let address = block.address;
        self.blocks.push(block);
        // SAFETY: the block has that many bytes, and is kept until the stream has been waited for.
        unsafe { gpu.fill(address, 0, bytes, gpu.service_stream().raw) }.map(|()| address)
    }

    fn make_workspace_for(&mut self, code: &Code) -> Result<()> {
        let bytes = code.workspace_bytes() + LibraryCall::WORKSPACE_ALIGNMENT;
        if bytes > self.workspace_bytes {
            // The old workspace is the last block, and the work on it has been waited for.
            if self.workspace_bytes > 0 {
                self.blocks.pop();
                self.workspace_bytes = 0;
            }
            let workspace = self.zeros(bytes)?;
            self.addresses.insert(Role::Workspace, workspace);
            self.workspace_bytes = bytes;
            self.wait()?;
        }
        Ok(())
    }

    /// For code that has been given its workspace.
    fn queue(&self, code: &Code, stream: RawStream) -> Result<()> {
        let address_of = |role| self.addresses.get(&role).copied().unwrap_or(0);
        // SAFETY: the code is for this call, and each tensor has a block of its extent.
        unsafe { code.queue_library(self.destination.gpu, self.call, address_of, stream) }
    }

    fn wait(&self) -> Result<()> {
        self.destination.gpu.wait_for_stream(self.destination.gpu.service_stream().raw)
    }

    fn graph_of(&mut self, code: &Code, calls: usize) -> Result<Graph> {
        self.make_workspace_for(code)?;
        let gpu = self.destination.gpu;
        let mut graph = gpu.create_graph()?;
        code.capture(gpu, &mut graph, &[], |stream| (0..calls).try_for_each(|_| self.queue(code, stream)))?;
        Ok(graph)
    }

    fn fits_a_graph(&mut self, code: &Code) -> Result<bool> {
        let graph = self.graph_of(code, 1)?;
        Ok(self.destination.gpu.node_count(&graph)? <= MOST_NODES)
    }

    /// Of one call without a graph. The first may load its kernels, so there is a second unless that is far over the limit.
    fn time_alone(&mut self, code: &Code, limit: Duration) -> Result<Duration> {
        const LOADING: Duration = Duration::from_millis(100);
        self.make_workspace_for(code)?;
        let gpu = self.destination.gpu;
        let time = || {
            let started = Instant::now();
            self.queue(code, gpu.service_stream().raw).and(self.wait()).map(|()| started.elapsed())
        };
        let first = time()?;
        if first.saturating_sub(LOADING) > limit { Ok(first) } else { Ok(first.min(time()?)) }
    }

    /// Of one among several calls in a row in a graph, as a plan has them. `alone` keeps a long call from being repeated much.
    fn time_in_graph(&mut self, code: &Code, alone: Duration) -> Result<Duration> {
        const MOST_CALLS: usize = 12;
        const LAUNCHES: usize = 4;
        const LAUNCH_TIME: Duration = Duration::from_millis(10);
        let calls = (LAUNCH_TIME.div_duration_f64(alone) as usize).clamp(1, MOST_CALLS);
        let gpu = self.destination.gpu;
        let mut executable = gpu.instantiate(self.graph_of(code, calls)?)?;
        let mut least = Duration::MAX;
        for _ in 0..LAUNCHES.min(1 + calls) {
            let started = Instant::now();
            gpu.launch_graph(&mut executable, gpu.service_stream().raw).and(self.wait())?;
            least = least.min(started.elapsed());
        }
        Ok(least / calls as u32)
    }

    fn time_unless_hopeless(&mut self, code: &Code, limit: Duration) -> Result<Option<Duration>> {
        if !self.fits_a_graph(code)? {
            return Ok(None);
        }
        let alone = self.time_alone(code, limit)?;
        (alone < limit).then(|| self.time_in_graph(code, alone)).transpose()
    }
}

impl Drop for Bench<'_, '_> {
    fn drop(&mut self) {
        _ = self.wait();
    }
}
