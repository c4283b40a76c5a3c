//! Writes PTX for one launch. Its sizes become constants, and its only parameters are its step's operands.

mod code;
mod function;
mod guard;
pub(super) mod math;
mod matrix;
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
use self::function::Function;
use self::guard::Guard;
pub use self::matrix::{Attention, Factor, Reach, Tile, Tiled, vector_width};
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
/// From this architecture on, a kernel can be launched while the one before it still runs.
pub const FIRST_THAT_WAITS: u32 = 90;

/// The work of some of a launch's blocks. No body of a launch may depend on another.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Body {
    Kernel(Call),
    Product(Box<Product>),
    /// These two have a launch to themselves.
    Tiled(Box<Tiled>),
    Attention(Box<Attention>),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Launch {
    pub bodies: Vec<Body>,
    /// For each operand, how many bytes it lies after a multiple of 16.
    pub misalignments: Vec<i64>,
    /// Those that the kernel before leaves alone.
    pub ready_operands: Vec<usize>,
    /// The declarations of the guard's fields, which then follow the operands. Without them, a failed check traps.
    pub guard: Option<&'static str>,
    pub gpu: Machine,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Machine {
    pub architecture: u32,
    pub multiprocessors: u32,
    /// The most that a block can have.
    pub shared_bytes: u32,
}

pub struct Emitted {
    pub ptx: String,
    pub blocks: u32,
    pub threads: u32,
    pub dynamic_shared_bytes: u32,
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
    /// Whether the kernel has instructions that only Hopper has.
    is_for_hopper: bool,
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
    variations: &'e IndexVec<TermId, Variation>,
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
    let mut writer =
        Writer { launch, code, calls: math::Calls::default(), guard, block, staged: None, is_for_hopper: false };
    let mut blocks = 0;
    for body in &launch.bodies {
        blocks += writer.write_body(body, blocks, threads)?;
    }
    let dynamic_bytes = writer.code.dynamic_bytes;
    let has_room = writer.code.shared_bytes() <= MOST_SHARED_BYTES && dynamic_bytes <= launch.gpu.shared_bytes.into();
    if blocks > MOST_VECTORS || !has_room {
        return Err("needs too many blocks or too much shared memory".into());
    }

    let mut module = writer.calls.module();
    let target = ARCHITECTURES.into_iter().find(|&it| it <= launch.gpu.architecture).unwrap_or(70);
    module.header.target = vec![format!("sm_{target}{}", if writer.is_for_hopper { "a" } else { "" }).into()];
    let operands = (0..launch.misalignments.len()).map(|operand| format!(".param .u64 operand_{operand}"));
    let parameters =
        operands.chain(launch.guard.unwrap_or_default().split_terminator(';').map(String::from)).join(", ");
    let mut bounds = format!(".maxntid {threads}, 1, 1");
    if let Some(resident @ 1..) = launch.bodies.iter().map(|body| body.resident_blocks(threads)).min() {
        bounds += &format!("\n.minnctapersm {resident}");
    }
    if let [Body::Tiled(product)] = &launch.bodies[..]
        && product.tile.splits > 1
    {
        bounds += &format!("\n.reqnctapercluster {}, 1, 1", product.tile.splits);
    }
    let memory = if dynamic_bytes > 0 { ".extern .shared .align 1024 .b8 dynamic_memory[];\n" } else { "" };
    Ok(Emitted {
        ptx: format!(
            "{module}\n{memory}.visible .entry {name}({parameters})\n{bounds}\n{{\n{}}}\n",
            writer.code.finish()
        ),
        blocks: blocks as u32,
        threads: threads as u32,
        dynamic_shared_bytes: dynamic_bytes as u32,
        checks: writer.guard.into_messages(),
    })
}

impl Body {
    /// In a block, if it has the choice.
    fn threads(&self, gpu: Machine) -> Emission<i64> {
        match self {
            Self::Kernel(call) => Ok(tile(call, gpu, Room::Any)?.threads()),
            Self::Product(product) => Ok(product.threads(gpu)),
            Self::Tiled(product) => Ok(product.tile.threads()),
            Self::Attention(attention) => Ok(attention.tile.threads()),
        }
    }

    /// How many blocks must fit on a multiprocessor, or 0 if the assembler may choose.
    fn resident_blocks(&self, threads: i64) -> i64 {
        match self {
            Self::Kernel(_) => 0,
            Self::Product(product) => product.resident_blocks(threads),
            Self::Tiled(product) => product.tile.resident_blocks(),
            Self::Attention(attention) => attention.resident_blocks(),
        }
    }

    /// Of one that is not a product of a few rows.
    pub fn calls_mut(&mut self) -> Vec<&mut Call> {
        match self {
            Self::Kernel(call) => vec![call],
            Self::Product(_) => unreachable!("its pass keeps its own operands"),
            Self::Tiled(product) => {
                vec![&mut product.left.elements, &mut product.right.elements, &mut product.epilogue]
            }
            Self::Attention(attention) => attention.calls_mut(),
        }
    }
}

/// Whether a generated kernel can be emitted, in far less time than that takes.
pub fn check(call: &Call, gpu: Machine) -> Emission<()> {
    let converted = call.kernel.values.iter().filter_map(|value| match value.op {
        Op::Convert(from) => Some((call.kernel.values[from].dtype, value.dtype)),
        _ => None,
    });
    converted.into_iter().try_for_each(|(from, to)| scalars::check_conversion(from, to, gpu.architecture))?;
    tile(call, gpu, Room::Any).map(drop)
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
        let mut tiling = Tiling::default();
        let blocks = match body {
            Body::Kernel(call) => {
                tiling = tile(call, self.launch.gpu, Room::Threads(threads))?;
                tiling.blocks()
            }
            Body::Product(product) => product.blocks(),
            Body::Tiled(product) => product.tile.blocks(product.lengths),
            Body::Attention(attention) => attention.blocks(),
        };
        self.code.begin_branch();
        let launched = self.code.compute(Class::Bits32, "mov.u32", "%ctaid.x");
        self.block = self.code.index("add", launched, -first);
        let next = self.code.new_label();
        if self.launch.bodies.len() > 1 {
            let is_ours = self.code.is_below(self.block, blocks);
            self.code.line(format_args!("@!{is_ours} bra.uni {next}"));
        }
        match body {
            Body::Kernel(call) => {
                self.wait(&[call]);
                self.with_emitter(&Function::tiled(call, tiling), |emitter, block| emitter.emit_passes(block))?;
            }
            Body::Product(product) => self.write_product(product, threads)?,
            Body::Tiled(product) => self.write_tiled(product)?,
            Body::Attention(attention) => self.write_attention(attention)?,
        }
        self.guard.end(&mut self.code);
        self.code.place_label(&next);
        Ok(blocks)
    }

    /// Where a launch that starts early waits for the kernel before it. These calls come after that.
    fn wait(&mut self, calls: &[&Call]) {
        if self.launch.gpu.architecture >= FIRST_THAT_WAITS {
            // Waiting comes first, so at most one earlier kernel is ever unfinished.
            self.code.append("griddepcontrol.wait;\ngriddepcontrol.launch_dependents;\n");
        }
        self.guard.ask(&mut self.code, calls.iter().any(|call| call.kernel.may_meet_a_bad_index()));
    }

    /// `work` also gets the block's number.
    fn with_emitter<T>(&mut self, function: &Function, work: impl FnOnce(&mut Emitter, Register) -> T) -> T {
        let Function { call, tiling, sized, variations } = function;
        let mut emitter = Emitter {
            call,
            kernel: &call.kernel,
            sized,
            tiling,
            launch: self.launch,
            thread: Thread::new(&mut self.code, tiling),
            code: &mut self.code,
            calls: &mut self.calls,
            guard: &mut self.guard,
            staged: self.staged,
            stores_globally: None,
            variations,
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
