//! Runs a grid: clusters one after another, and their blocks and each block's warps in turn from barrier to barrier.

use std::sync::{Mutex, PoisonError};

use super::lower::{Action, Kernel, Preset};
use super::machine::{GlobalMemory, LANES, Mask, Memory, Outcome, Row, Warp, lanes};
use crate::POISON;

/// Register files of finished launches. Faulting in a fresh one costs more than most kernels do.
static SPARE_ROWS: Mutex<Vec<Vec<Row>>> = Mutex::new(Vec::new());

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared_bytes: u32,
}

/// Lanes of one warp that are at the same step.
#[derive(Clone, Copy)]
struct Path {
    step: usize,
    mask: Mask,
    state: State,
}

/// In order of who runs first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Ready,
    /// Wants other lanes of its warp at the same step, and goes on without them once nothing else can run.
    Gathering,
    AtBarrier,
}

fn coordinate(index: u64, extent: [u32; 3], axis: usize) -> u64 {
    index / volume(&extent[..axis]) % u64::from(extent[axis])
}

fn volume(extent: &[u32]) -> u64 {
    extent.iter().map(|&size| u64::from(size)).product()
}

/// Runs `kernel`, whose module's variables are at the address `globals`.
pub fn run(kernel: &Kernel, shape: Shape, parameters: &[u8], globals: u64, global: &dyn GlobalMemory) -> Outcome {
    let spares = || SPARE_ROWS.lock().unwrap_or_else(PoisonError::into_inner);
    let threads = volume(&shape.block) as usize;
    let warp_count = threads.div_ceil(LANES);
    let all_warps = warp_count * kernel.cluster_blocks;
    let (registers, local_bytes) = (kernel.registers.max(1), (kernel.local_bytes * LANES).max(1));
    let mut rows = spares().pop().unwrap_or_default();
    rows.resize(rows.len().max(all_warps * registers), [0; LANES]);
    let mut local = vec![POISON; all_warps * local_bytes];
    let storage = rows.chunks_mut(registers).zip(local.chunks_mut(local_bytes));
    let mut warps: Vec<Warp> =
        storage.zip((0..warp_count).cycle()).map(|((rows, local), number)| Warp { rows, local, number }).collect();
    let dynamic_shared =
        if shape.dynamic_shared_bytes == 0 { kernel.shared_bytes } else { kernel.shared_bytes.next_multiple_of(16) };
    let mut memory = Memory::new(parameters, global);
    memory.shared.resize(kernel.cluster_blocks, Vec::new());

    let value = |preset: Preset, block: u64, thread: usize| match preset {
        Preset::Value(value) => value,
        Preset::Global(offset) => globals + offset as u64,
        Preset::DynamicShared => dynamic_shared as u64,
        Preset::Thread(axis) => coordinate(thread as u64, shape.block, axis),
        Preset::BlockSize(axis) => shape.block[axis].into(),
        Preset::Block(axis) => coordinate(block, shape.grid, axis),
        Preset::GridSize(axis) => shape.grid[axis].into(),
        Preset::Lane => (thread % LANES) as u64,
        Preset::Warp => (thread / LANES) as u64,
        Preset::LaneMask(chosen) => {
            let own = 1u64 << (thread % LANES);
            [own - 1, own, !(2 * own - 1)].iter().zip(chosen).map(|(part, chosen)| part * u64::from(chosen)).sum()
        }
    };
    let outcome = (0..volume(&shape.grid)).step_by(kernel.cluster_blocks).try_for_each(|first| {
        for (&preset, &register) in
            kernel.presets.iter().filter(|(preset, _)| first == 0 || matches!(preset, Preset::Block(_)))
        {
            for (index, warp) in warps.iter_mut().enumerate() {
                let block = first + (index / warp_count) as u64;
                warp.rows[register] = std::array::from_fn(|lane| value(preset, block, warp.number * LANES + lane));
            }
        }
        for shared in &mut memory.shared {
            shared.resize(dynamic_shared + shape.dynamic_shared_bytes as usize, POISON);
        }
        run_cluster(kernel, &mut warps, threads, &mut memory)
    });
    spares().push(rows);
    outcome
}

fn run_cluster(kernel: &Kernel, warps: &mut [Warp], threads: usize, memory: &mut Memory) -> Outcome {
    let start = |first: usize| Path {
        step: 0,
        mask: Mask::MAX >> (first + LANES).saturating_sub(threads),
        state: State::Ready,
    };
    let paths = Vec::from_iter((0..threads).step_by(LANES).map(|first| vec![start(first)]));
    let mut blocks = Vec::from_iter(warps.chunks_mut(paths.len()).map(|warps| (warps, paths.clone())).enumerate());
    while !blocks.is_empty() {
        for (rank, (warps, paths)) in &mut blocks {
            memory.rank = *rank;
            run_block(kernel, warps, paths, memory)?;
        }
        blocks.retain(|(_, (_, paths))| paths.iter().any(|paths| !paths.is_empty()));
    }
    Ok(())
}

/// Until it ends, or comes to a barrier of its cluster.
fn run_block(kernel: &Kernel, warps: &mut [Warp], paths: &mut [Vec<Path>], memory: &mut Memory) -> Outcome {
    let tally = |path: &Path| match kernel.steps[path.step].action {
        Action::Barrier(tally) => tally,
        _ => None,
    };
    while paths.iter().any(|paths| !paths.is_empty()) {
        let mut count = 0u32;
        for (warp, paths) in warps.iter_mut().zip(&mut *paths) {
            run_to_barrier(kernel, warp, paths, memory)?;
            let votes = paths.iter().filter_map(|path| Some(warp.ballot(tally(path)?.0) & path.mask));
            count += votes.map(Mask::count_ones).sum::<u32>();
        }
        let waits_for_cluster =
            paths.iter().flatten().any(|it| matches!(kernel.steps[it.step].action, Action::ClusterBarrier));
        for (warp, paths) in warps.iter_mut().zip(&mut *paths) {
            for path in paths {
                if let Some((_, total)) = tally(path) {
                    lanes(path.mask).for_each(|lane| warp.rows[total][lane] = count.into());
                }
                (path.step, path.state) = (path.step + 1, State::Ready);
            }
        }
        if waits_for_cluster {
            return Ok(());
        }
    }
    memory.shared[memory.rank].clear();
    Ok(())
}

/// Always advances the path that is furthest behind, so that lanes which diverged meet again.
fn run_to_barrier(kernel: &Kernel, warp: &mut Warp, paths: &mut Vec<Path>, memory: &mut Memory) -> Outcome {
    while let Some(&next) = paths.iter().min_by_key(|path| (path.state, path.step)) {
        if next.state == State::AtBarrier {
            break;
        }
        let mask = paths.extract_if(.., |path| path.step == next.step).fold(0, |mask, path| mask | path.mask);
        advance(kernel, warp, Path { mask, ..next }, paths, memory)?;
    }
    Ok(())
}

/// Runs `path` until it branches, waits, ends or catches up with another, and leaves what is left of it in `others`.
fn advance(kernel: &Kernel, warp: &mut Warp, mut path: Path, others: &mut Vec<Path>, memory: &mut Memory) -> Outcome {
    let elsewhere = others.iter().fold(0, |mask, other| mask | other.mask);
    let meeting = others.iter().map(|other| other.step).filter(|&step| step > path.step).min();
    while Some(path.step) != meeting {
        let step = &kernel.steps[path.step];
        let active = step.guard.map_or(path.mask, |guard| path.mask & warp.ballot(guard));
        let mut leaving = 0;
        match &step.action {
            _ if active == 0 => {}
            Action::Together(members, _)
                if path.state == State::Ready
                    && lanes(active).any(|lane| warp.rows[*members][lane] as Mask & elsewhere != 0) =>
            {
                path.state = State::Gathering;
                break;
            }
            Action::Run(effect) | Action::Together(_, effect) => {
                effect(warp, memory, active).map_err(|mut fault| {
                    fault.detail = format!("{} in {}, line {}", fault.detail, kernel.name, step.line);
                    fault
                })?
            }
            Action::Jump(label) => {
                others.push(Path { step: kernel.labels[*label], mask: active, state: State::Ready });
                leaving = active;
            }
            Action::Barrier(_) | Action::ClusterBarrier => {
                others.push(Path { step: path.step, mask: active, state: State::AtBarrier });
                leaving = active;
            }
            Action::Exit => leaving = active,
        }
        path = Path { step: path.step + 1, mask: path.mask & !leaving, state: State::Ready };
        if leaving != 0 {
            break;
        }
    }
    others.extend(Some(path).filter(|path| path.mask != 0));
    Ok(())
}
