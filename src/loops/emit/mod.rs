//! Writes PTX for one launch of a kernel. Its sizes become constants, and its only parameters are the pointers.

mod code;
mod guard;
pub(super) mod math;
mod memory;
mod passes;
mod places;
mod reductions;
mod scalars;
mod terms;
mod tiling;

use index_vec::{IndexSlice, IndexVec};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use self::code::{Code, Register};
use self::guard::Guard;
use self::places::{Point, Round, Thread, Variation};
use self::tiling::{Tiling, ceil_div};
use super::{Kernel, Numbers, Op, ParameterId, Sized, TermId};

/// The error says why there is no PTX, as a predicate.
pub type Emission<T> = Result<T, String>;

/// Of values times the points that a thread has in hand. More would take long to assemble.
const MOST_WORK: i64 = 1 << 16;
const MOST_POINTS: i64 = 1 << 40;
/// Vectors are numbered in 32 bits.
const MOST_VECTORS: i64 = 1 << 30;

pub struct Launch<'l> {
    pub numbers: &'l Numbers,
    /// For each pointer, how many bytes it lies after a multiple of 16.
    pub misalignments: &'l IndexSlice<ParameterId, [i64]>,
    pub architecture: u32,
    pub multiprocessors: u32,
    /// The declarations of the guard's fields, which then follow the pointers. Without them, a failed check traps.
    pub guard: Option<&'l str>,
}

pub struct Emitted {
    /// Its kernel has the original's name.
    pub ptx: String,
    pub blocks: u32,
    pub threads: u32,
    /// What each assertion says. The kernel reports them by their place here, plus one.
    pub checks: Vec<String>,
}

struct Emitter<'e> {
    kernel: &'e Kernel,
    launch: &'e Launch<'e>,
    sized: &'e Sized<'e>,
    tiling: &'e Tiling,
    code: Code,
    calls: math::Calls,
    thread: Thread,
    guard: Guard,
    variations: IndexVec<TermId, Variation>,
    /// Those that are in hand.
    rounds: Vec<Round>,
    registers: FxHashMap<(TermId, Point), Register>,
    shared_bytes: i64,
}

pub fn emit(kernel: &Kernel, launch: &Launch) -> Emission<Emitted> {
    if let Some(obstacle) = kernel.gap.clone().or_else(|| kernel.obstacle_to_proof()) {
        return Err(obstacle);
    }
    let plain = Sized::whole(kernel, launch.numbers);
    check_order_is_free(&plain)?;
    if !(1..=MOST_POINTS).contains(&plain.lengths.iter().fold(1, |all, length| length.saturating_mul(all))) {
        return Err("has a domain that is empty or too large".into());
    }
    let tiling = Tiling::choose(&plain, launch.multiprocessors);
    let vectors = [&tiling.kept, &tiling.reduced].map(|factors| tiling::count(factors));
    if vectors.iter().any(|&count| count > MOST_VECTORS) {
        return Err("has a domain that is too large".into());
    }
    if kernel.values.len() as i64 * tiling.unrolled * tiling.vector_points() > MOST_WORK {
        return Err("is too long".into());
    }
    let sized = Sized::with_digits(kernel, launch.numbers, &tiling.digits);
    let mut code = Code::default();
    let mut emitter = Emitter {
        kernel,
        launch,
        sized: &sized,
        tiling: &tiling,
        calls: math::Calls::default(),
        thread: Thread::new(&mut code, &tiling),
        guard: Guard::begin(&mut code, kernel, launch.guard.is_some()),
        code,
        variations: places::variations(&sized, &tiling),
        rounds: Vec::new(),
        registers: FxHashMap::default(),
        shared_bytes: 0,
    };
    emitter.emit_passes()?;
    let per_block = tiling.kept_threads * if kernel.reduced_axes() == 0 { tiling.rounds } else { 1 };
    Ok(Emitted {
        ptx: emitter.finish(),
        blocks: ceil_div(vectors[0], per_block) as u32,
        threads: tiling.threads() as u32,
        checks: kernel.assertions().map(|(_, message)| message.into()).collect(),
    })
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

impl Emitter<'_> {
    fn finish(mut self) -> String {
        const ARCHITECTURES: [u32; 3] = [90, 89, 80];
        self.guard.end(&mut self.code);
        let mut module = self.calls.module();
        let target = ARCHITECTURES.into_iter().find(|&it| it <= self.launch.architecture).unwrap_or(70);
        module.header.target = vec![format!("sm_{target}").into()];
        let pointers = self.kernel.parameters.iter_enumerated().filter(|(_, it)| it.is_pointer);
        let pointers = pointers.map(|(id, _)| format!(".param .u64 tensor{}", id.index()));
        let guard = self.launch.guard.unwrap_or_default().split_terminator(';').map(String::from);
        format!(
            "{module}\n.visible .entry {}({})\n.maxntid {}, 1, 1\n{{\n{}}}\n",
            self.kernel.name,
            pointers.chain(guard).join(", "),
            self.tiling.threads(),
            self.code.finish()
        )
    }
}
