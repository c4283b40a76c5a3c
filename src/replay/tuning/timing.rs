//! Times cuBLASLt's suggestions for each of a plan's products, on zeros in memory of its own.
//!
//! cuDNN's are not timed: some take many seconds to build or to run, and nothing can stop one.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::forgive;
use super::memo::Memo;
use crate::device::Gpu;
use crate::error::Result;
use crate::memory::Block;
use crate::nvidia::cublas;
use crate::ops::{Code, Slots, TIMING};
use crate::plan::operators::{LibraryCall, ProductProblem};
use crate::plan::passes::pack;
use crate::plan::{GRANULE, Step, Work};
use crate::replay::{Destination, Linked};

const RANKS: usize = 8;
/// What is left then is timed by the next process, which finds the rest in the cache.
const PATIENCE: Duration = Duration::from_secs(4);
/// A smaller lead may be noise, or come of finding the weights in the cache.
const LEAST_GAIN: f64 = 1.08;

pub(super) fn choose_fastest(destination: &Destination, linked: &mut Linked) -> Result<()> {
    let (gpu, deadline) = (destination.gpu, Instant::now() + PATIENCE);
    let (mut chosen, mut count) = (HashMap::<String, Option<Code>>::new(), 0);
    for index in linked.plan.constant_steps..linked.plan.steps.len() {
        let step = &linked.plan.steps[index];
        let (Work::Library(call), Some(code)) = (&step.work, step.code) else { continue };
        let LibraryCall::Product { problem, .. } = &**call else { continue };
        let key = format!("cuBLASLt {} {problem:?}", cublas::version(gpu)?);
        if !chosen.contains_key(&key) {
            let memo = Memo::new(gpu, &key);
            let choice = match memo.read(RANKS) {
                Some(rank) => rank.map_or(Ok(None), |rank| suggestion(gpu, problem, rank)),
                None if Instant::now() > deadline => Ok(None),
                None => fastest(destination, step, call, problem, &linked.code[code]).map(|best| {
                    let (rank, code) = best.unzip();
                    memo.write(rank);
                    code
                }),
            };
            chosen.insert(key.clone(), forgive(choice, call)?);
        }
        if let Some(faster) = &chosen[&key] {
            linked.plan.set_workspace(index, faster.workspace_bytes());
            linked.code[code] = faster.clone();
            count += 1;
        }
    }
    if count > 0 {
        linked.plan = pack(std::mem::take(&mut linked.plan));
    }
    linked.plan.note(TIMING, count, "steps that take a faster algorithm");
    Ok(())
}

/// Each is as exact as the precision demands.
fn suggestion(gpu: &Gpu, problem: &ProductProblem, rank: usize) -> Result<Option<Code>> {
    Ok(cublas::suggestion(gpu, problem, rank)?.map(Code::Cublas))
}

/// The best suggestion with its rank, if it beats `usual`.
fn fastest(
    destination: &Destination,
    step: &Step,
    call: &LibraryCall,
    problem: &ProductProblem,
    usual: &Code,
) -> Result<Option<(usize, Code)>> {
    let mut bench = Bench { destination, call, slots: Slots::default(), blocks: Vec::new() };
    for operand in step.operands.iter().filter(|operand| operand.slot < LibraryCall::WORKSPACE) {
        // The address keeps its alignment.
        let before =
            (operand.address.offset - operand.bytes.start).next_multiple_of(GRANULE) + operand.address.offset % GRANULE;
        bench.slots[operand.slot] =
            before + bench.zeros(before + operand.bytes.len() + call.batch_reach(operand.slot))?;
    }
    let (mut best, mut to_beat) = (None, bench.time(usual)?.div_f64(LEAST_GAIN));
    for rank in 1..RANKS {
        let Some(code) = suggestion(destination.gpu, problem, rank)? else { continue };
        let time = forgive(bench.time(&code).map(Some), call)?;
        if let Some(time) = time.filter(|&time| time < to_beat) {
            (best, to_beat) = (Some((rank, code)), time);
        }
    }
    Ok(best)
}

struct Bench<'b, 'd> {
    destination: &'b Destination<'b, 'd>,
    call: &'b LibraryCall,
    slots: Slots,
    blocks: Vec<Block>,
}

impl Bench<'_, '_> {
    fn zeros(&mut self, bytes: usize) -> Result<usize> {
        let &Destination { gpu, resources, .. } = self.destination;
        let block = resources.memory.device.block(gpu, bytes, None)?;
        let address = block.address;
        self.blocks.push(block);
        // SAFETY: the block has that many bytes, and is kept until the stream has been waited for.
        unsafe { gpu.fill(address, 0, bytes, gpu.service_stream().raw) }.map(|()| address)
    }

    /// Of several calls in a row in a graph, as a plan has them.
    fn time(&mut self, code: &Code) -> Result<Duration> {
        const CALLS: usize = 12;
        const LAUNCHES: usize = 4;
        let (gpu, mut slots) = (self.destination.gpu, self.slots);
        slots[LibraryCall::WORKSPACE] = self.zeros(code.workspace_bytes() + LibraryCall::WORKSPACE_ALIGNMENT)?;
        let (mut graph, stream) = (gpu.create_graph()?, gpu.service_stream().raw);
        gpu.add_captured(&mut graph, &[], |stream| {
            // SAFETY: the code is for this call, and each tensor has a block of its extent.
            (0..CALLS).try_for_each(|_| unsafe { code.queue_library(gpu, self.call, slots, stream) })
        })?;
        let (mut executable, mut least) = (gpu.instantiate(graph)?, Duration::MAX);
        for _ in 0..LAUNCHES {
            let started = Instant::now();
            gpu.launch_graph(&mut executable, stream).and_then(|()| gpu.wait_for_stream(stream))?;
            least = least.min(started.elapsed());
        }
        self.blocks.pop();
        Ok(least)
    }
}

impl Drop for Bench<'_, '_> {
    fn drop(&mut self) {
        _ = self.destination.gpu.wait_for_stream(self.destination.gpu.service_stream().raw);
    }
}
