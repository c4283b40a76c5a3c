//! Writes PTX for one launch. Its sizes become constants, and its only parameters are its step's operands.

mod code;
mod function;
mod guard;
pub(super) mod math;
mod memory;
mod passes;
mod places;
mod product;
mod reductions;
mod scalars;
mod terms;
mod tiling;

use index_vec::IndexVec;
use itertools::Itertools;
use num_integer::div_ceil;
use rustc_hash::FxHashMap;

use self::code::{Class, Code, Register};
use self::guard::Guard;
use self::places::{Point, Round, Thread, Variation};
pub use self::product::{Product, Weights};
use self::tiling::{Room, Tiling};
use super::{Call, Kernel, Op, Sized, TermId};

/// The error says why there is no PTX, as a predicate.
pub type Emission<T> = Result<T, String>;

/// Of values times the points that a thread has in hand. More would take long to assemble.
const MOST_WORK: i64 = 1 << 16;
const MOST_POINTS: i64 = 1 << 40;
/// Vectors and blocks are numbered in 32 bits.
const MOST_VECTORS: i64 = 1 << 30;
const MOST_SHARED_BYTES: i64 = 48 << 10;

/// The work of some of a launch's blocks. No body of a launch may depend on another.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Body {
    Kernel(Call),
    Product(Box<Product>),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Launch {
    pub bodies: Vec<Body>,
    /// For each operand, how many bytes it lies after a multiple of 16.
    pub misalignments: Vec<i64>,
    /// The declarations of the guard's fields, which then follow the operands. Without them, a failed check traps.
    pub guard: Option<&'static str>,
    pub gpu: Machine,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Machine {
    pub architecture: u32,
    pub multiprocessors: u32,
}

pub struct Emitted {
    pub ptx: String,
    pub blocks: u32,
    pub threads: u32,
    /// What each assertion says. The kernel reports them by their place here, plus one.
    pub checks: Vec<String>,
}

/// What the parts of one kernel share while it is written.
struct Writer<'w> {
    launch: &'w Launch,
    code: Code,
    calls: math::Calls,
    guard: Guard,
    /// The body's own number for the block.
    block: Register,
    /// The address of a product's left factor in shared memory.
    staged: Option<Register>,
}

/// Writes one call's part.
struct Emitter<'e> {
    call: &'e Call,
    kernel: &'e Kernel,
    sized: &'e Sized<'e>,
    tiling: &'e Tiling,
    launch: &'e Launch,
    code: &'e mut Code,
    calls: &'e mut math::Calls,
    guard: &'e mut Guard,
    staged: Option<Register>,
    thread: Thread,
    /// Where several blocks do the same work, whether this is the one that stores to the GPU's memory.
    stores_globally: Option<Register>,
    variations: IndexVec<TermId, Variation>,
    /// Those that are in hand.
    rounds: Vec<Round>,
    registers: FxHashMap<(TermId, Point), Register>,
}

pub fn emit(name: &str, launch: &Launch) -> Emission<Emitted> {
    const ARCHITECTURES: [u32; 3] = [90, 89, 80];
    let threads = launch.bodies.iter().map(|body| body.threads(launch.gpu)).fold_ok(0, i64::max)?;
    let mut code = Code::default();
    let block = code.fresh(Class::Bits32);
    let guard = Guard::new(&mut code, launch.guard.is_some());
    let mut writer = Writer { launch, code, calls: math::Calls::default(), guard, block, staged: None };
    let mut blocks = 0;
    for body in &launch.bodies {
        blocks += writer.write_body(body, blocks, threads)?;
    }
    if blocks > MOST_VECTORS || writer.code.shared_bytes() > MOST_SHARED_BYTES {
        return Err("needs too many blocks or too much shared memory".into());
    }

    let mut module = writer.calls.module();
    let target = ARCHITECTURES.into_iter().find(|&it| it <= launch.gpu.architecture).unwrap_or(70);
    module.header.target = vec![format!("sm_{target}").into()];
    let operands = (0..launch.misalignments.len()).map(|operand| format!(".param .u64 operand_{operand}"));
    let parameters =
        operands.chain(launch.guard.unwrap_or_default().split_terminator(';').map(String::from)).join(", ");
    let resident = launch.bodies.iter().map(|body| body.resident_blocks(threads)).min().unwrap_or(1);
    let bounds = format!(
        ".maxntid {threads}, 1, 1{}",
        if resident > 0 { format!("\n.minnctapersm {resident}") } else { String::new() }
    );
    let ptx = format!("{module}\n.visible .entry {name}({parameters})\n{bounds}\n{{\n{}}}\n", writer.code.finish());
    Ok(Emitted { ptx, blocks: blocks as u32, threads: threads as u32, checks: writer.guard.into_messages() })
}

impl Body {
    /// In a block, if it has the choice.
    fn threads(&self, gpu: Machine) -> Emission<i64> {
        match self {
            Self::Kernel(call) => Ok(tile(call, gpu, Room::Any)?.threads()),
            Self::Product(product) => Ok(product.threads(gpu)),
        }
    }

    /// How many blocks must fit on a multiprocessor, or 0 if the assembler may choose.
    fn resident_blocks(&self, threads: i64) -> i64 {
        if let Self::Product(product) = self { product.resident_blocks(threads) } else { 0 }
    }
}

fn tile(call: &Call, gpu: Machine, room: Room) -> Emission<Tiling> {
    let kernel = &call.kernel;
    if let Some(obstacle) = kernel.gap.clone().or_else(|| kernel.obstacle_to_proof()) {
        return Err(obstacle);
    }
    let sized = Sized::whole(kernel, &call.numbers());
    check_order_is_free(&sized)?;
    if !(1..=MOST_POINTS).contains(&sized.points()) {
        return Err("has a domain that is empty or too large".into());
    }
    let tiling = Tiling::choose(&sized, gpu.multiprocessors, room);
    if [&tiling.kept, &tiling.reduced].iter().any(|factors| tiling::count(factors) > MOST_VECTORS) {
        return Err("has a domain that is too large".into());
    }
    if kernel.values.len() as i64 * tiling.unrolled * tiling.vector_points() > MOST_WORK {
        return Err("is too long".into());
    }
    Ok(tiling)
}

/// Refuses a kernel whose result could depend on which thread takes which points.
fn check_order_is_free(sized: &Sized) -> Emission<()> {
    let kernel = sized.kernel;
    let long_axes: u8 = sized.lengths.iter().enumerate().map(|(axis, &length)| u8::from(length > 1) << axis).sum();
    for (id, access) in kernel.accesses() {
        let missing = long_axes & !kernel.values[id].axes;
        let is_tangled = match kernel.values[id].op {
            Op::AtomicAdd(..) => missing & kernel.reduced_axes() != 0,
            Op::Store(..) => missing & !kernel.reduced_axes() != 0 && kernel.reads(access.tensor),
            _ => false,
        };
        if is_tangled {
            return Err(format!("changes an element of {} from several points", kernel.parameters[access.tensor].name));
        }
    }
    Ok(())
}

impl Writer<'_> {
    /// For the blocks from `first` on. Returns how many it takes.
    fn write_body(&mut self, body: &Body, first: i64, threads: i64) -> Emission<i64> {
        let tiling = match body {
            Body::Kernel(call) => Some(tile(call, self.launch.gpu, Room::Threads(threads))?),
            Body::Product(_) => None,
        };
        let blocks = match (body, &tiling) {
            (Body::Product(product), _) => product.blocks(),
            (_, tiling) => tiling.as_ref().map_or(0, Tiling::blocks),
        };
        self.code.begin_branch();
        let launched = self.code.compute(Class::Bits32, "mov.u32", "%ctaid.x");
        self.block = self.code.index("add", launched, -first);
        let next = self.code.new_label();
        if self.launch.bodies.len() > 1 {
            let is_ours = self.code.is_below(self.block, blocks);
            self.code.line(format_args!("@!{is_ours} bra.uni {next}"));
        }
        match (body, &tiling) {
            (Body::Kernel(call), Some(tiling)) => {
                self.wait(&[call]);
                self.with_emitter(call, tiling, |emitter, block| emitter.emit_passes(block))?;
            }
            (Body::Product(product), _) => self.write_product(product, threads)?,
            (Body::Kernel(_), None) => unreachable!("a kernel has been tiled"),
        }
        self.guard.end(&mut self.code);
        self.code.place_label(&next);
        Ok(blocks)
    }

    /// Where a launch that starts early waits for the kernel before it. These calls come after that.
    fn wait(&mut self, calls: &[&Call]) {
        self.code.append("//! wait here\n");
        self.guard.ask(&mut self.code, calls.iter().any(|call| call.kernel.may_meet_a_bad_index()));
    }

    /// `work` also gets the block's number.
    fn with_emitter<T>(&mut self, call: &Call, tiling: &Tiling, work: impl FnOnce(&mut Emitter, Register) -> T) -> T {
        let sized = Sized::with_digits(&call.kernel, &call.numbers(), &tiling.digits);
        let mut emitter = Emitter {
            call,
            kernel: &call.kernel,
            sized: &sized,
            tiling,
            launch: self.launch,
            thread: Thread::new(&mut self.code, tiling),
            code: &mut self.code,
            calls: &mut self.calls,
            guard: &mut self.guard,
            staged: self.staged,
            stores_globally: None,
            variations: places::variations(&sized, tiling),
            rounds: Vec::new(),
            registers: FxHashMap::default(),
        };
        work(&mut emitter, self.block)
    }
}

impl Tiling {
    fn blocks(&self) -> i64 {
        div_ceil(tiling::count(&self.kept), self.kept_threads * if self.is_reduction { 1 } else { self.rounds })
    }
}
