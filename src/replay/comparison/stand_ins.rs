//! Memory of a comparison's own in the place of a plan's buffers and weights, and timing on that.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::numbers::Draw;
use crate::device::Gpu;
use crate::driver::{Graph, Nodes};
use crate::error::Result;
use crate::format::DType;
use crate::memory::Block;
use crate::plan::{Address, Base, GRANULE, Operand, Plan};
use crate::replay::Destination;

#[derive(Clone, Copy)]
pub struct Wanted {
    pub bytes: usize,
    pub dtype: DType,
    /// Such as a variance, or weights whose sum could otherwise be near zero and magnify any rounding.
    pub is_positive: bool,
    /// Such as a product's weights, whose sums would otherwise saturate the activation after them.
    pub is_small: bool,
    /// Launches take them in turn, so that none finds its own in the GPU's cache.
    pub copies: usize,
}

pub struct StandIns<'s, 'd> {
    gpu: &'s Gpu<'d>,
    tensors: BTreeMap<Base, (Wanted, Block)>,
}

impl Wanted {
    /// Bytes of no type, enough for the operand. That of a batch can reach into the next weight.
    pub fn for_operand(destination: &Destination, plan: &Plan, operand: &Operand) -> Self {
        let bytes = match operand.address.base {
            Base::Buffer(buffer) => plan.buffers[buffer],
            Base::Weight(weight) => destination.weights.all[weight].bytes,
        };
        let reached = if operand.bytes == Operand::WHOLE { 0 } else { operand.bytes.end };
        Self { bytes: bytes.max(reached), dtype: DType::Uint8, is_positive: false, is_small: false, copies: 1 }
    }

    fn stride(&self) -> usize {
        self.bytes.max(1).next_multiple_of(GRANULE)
    }
}

impl<'s, 'd> StandIns<'s, 'd> {
    pub fn new(destination: &Destination<'s, 'd>, wanted: BTreeMap<Base, Wanted>) -> Result<Self> {
        let &Destination { gpu, resources, .. } = destination;
        let allocate = |(base, it): (Base, Wanted)| {
            Ok((base, (it, resources.memory.device.block(gpu, it.stride() * it.copies, None)?)))
        };
        Ok(Self { gpu, tensors: wanted.into_iter().map(allocate).collect::<Result<_>>()? })
    }

    pub fn dtype(&self, base: Base) -> DType {
        self.tensors[&base].0.dtype
    }

    pub fn resolve(&self, address: Address, launch: usize) -> usize {
        let (wanted, block) = &self.tensors[&address.base];
        block.address + launch % wanted.copies * wanted.stride() + address.offset
    }

    /// Each tensor gets numbers of its own, and the same ones every time.
    pub fn fill(&self, draw: Draw, is_chosen: impl Fn(Base) -> bool) -> Result<()> {
        let stream = self.gpu.service_stream().raw;
        for ((_, (wanted, block)), place) in self.tensors.iter().zip(0..).filter(|it| is_chosen(*it.0.0)) {
            let bytes = wanted.stride() * wanted.copies;
            let (is_signed, scale) =
                (draw.is_signed && !wanted.is_positive, if wanted.is_small { 1.0 / 32.0 } else { 1.0 });
            let draw = Draw { seed: draw.seed << 32 | place, is_signed, scale, ..draw };
            let period = draw.period(wanted.dtype, bytes);
            // SAFETY: the block holds that many bytes, and the driver has read a pageable source when it returns.
            unsafe { self.gpu.copy(block.address, period.as_ptr() as usize, period.len(), stream) }?;
            for done in
                std::iter::successors(Some(period.len()), |done| Some(2 * done)).take_while(|&done| done < bytes)
            {
                // SAFETY: both ranges are in the block, and apart.
                unsafe { self.gpu.copy(block.address + done, block.address, done.min(bytes - done), stream) }?;
            }
        }
        Ok(())
    }

    pub fn download(&self, base: Base) -> Result<Vec<u8>> {
        let (wanted, block) = &self.tensors[&base];
        let mut bytes = crate::host::zeroed(wanted.bytes)?;
        self.gpu.download(&mut bytes, block.address, self.gpu.service_stream().raw).map(|()| bytes)
    }
}

impl Drop for StandIns<'_, '_> {
    fn drop(&mut self) {
        _ = self.gpu.wait_for_stream(self.gpu.service_stream().raw);
    }
}

/// Several ways to do one piece of work.
pub trait Sides {
    fn count(&self) -> usize;

    fn queue(&self, side: usize) -> Result<()>;

    /// Returns the nodes with which that launch ends.
    fn add_to(&self, side: usize, launch: usize, graph: &mut Graph, after: Nodes) -> Result<Nodes>;

    fn before_each_graph(&self) -> Result<()> {
        Ok(())
    }

    /// Of one among up to that many launches in a row in a graph. The sides take turns.
    fn times(&self, gpu: &Gpu, most_launches: usize) -> Result<Vec<Duration>> {
        const PATIENCE: Duration = Duration::from_millis(2);
        const TURNS: usize = 4;
        let stream = gpu.service_stream().raw;
        let time = |work: &mut dyn FnMut() -> Result<()>| {
            gpu.wait_for_stream(stream)?;
            let started = Instant::now();
            work().and(gpu.wait_for_stream(stream)).map(|()| started.elapsed())
        };
        // The first may load a library's kernels.
        let once = time(&mut || self.queue(0))?.min(time(&mut || self.queue(0))?);
        let launches = (PATIENCE.div_duration_f64(once) as usize).clamp(1, most_launches);
        let graph_of = |side| {
            let mut graph = gpu.create_graph()?;
            (0..launches).try_fold(Nodes::new(), |last, launch| self.add_to(side, launch, &mut graph, last))?;
            Ok((gpu.instantiate(graph)?, Duration::MAX))
        };
        let mut graphs = (0..self.count()).map(graph_of).collect::<Result<Vec<_>>>()?;
        for _ in 0..TURNS.min(1 + launches) {
            for (graph, least) in &mut graphs {
                self.before_each_graph()?;
                *least = time(&mut || gpu.launch_graph(graph, stream))?.min(*least);
            }
        }
        Ok(graphs.into_iter().map(|(_, least)| least / launches as u32).collect())
    }
}
