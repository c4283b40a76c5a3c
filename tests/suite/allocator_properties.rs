//! Random sequences of calls, against a model of what the pool must do.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, RngSeed, TestRng, TestRunner};

use crate::support::*;

const STREAMS: usize = 4;

#[derive(Clone, Debug)]
enum Action {
    Alloc { bytes: usize, stream: usize },
    Free { block: usize },
    FreeUnordered { block: usize },
    UseOn { block: usize, stream: usize },
    ReplaceStream(usize),
    Wait(usize),
    Trim,
}

fn action() -> impl Strategy<Value = Action> {
    let bytes = (0..13u32, 4..512usize).prop_map(|(shift, bytes)| bytes << shift);
    prop_oneof![
        10 => (bytes, 0..STREAMS).prop_map(|(bytes, stream)| Action::Alloc { bytes, stream }),
        8 => any::<usize>().prop_map(|block| Action::Free { block }),
        1 => any::<usize>().prop_map(|block| Action::FreeUnordered { block }),
        2 => (any::<usize>(), 0..STREAMS).prop_map(|(block, stream)| Action::UseOn { block, stream }),
        1 => (0..STREAMS).prop_map(Action::ReplaceStream),
        2 => (0..STREAMS).prop_map(Action::Wait),
        1 => Just(Action::Trim),
    ]
}

struct Block {
    pointer: Pointer,
    bytes: usize,
    stream: usize,
    mark: u8,
}

/// Each block is marked when it is allocated, and its ends are read back on every stream that uses it. Had it been
/// handed out early, one owner's mark would land between the other's mark and read.
struct World {
    gpu: i32,
    streams: Vec<Pointer>,
    live: Vec<Block>,
    readings: Pointer,
    expected: Vec<u8>,
}

impl World {
    /// Half of the streams are the host's.
    fn new_stream(gpu: i32, index: usize) -> Pointer {
        if index.is_multiple_of(2) { stream(gpu) } else { host_stream(gpu) }
    }

    fn order(&self, later: Pointer, earlier: Pointer) {
        cu!(cuStreamWaitEvent(later, host::record(earlier as usize), 0)).check();
    }

    fn read_back(&mut self, block: usize, stream: Pointer) {
        let Block { pointer, bytes, mark, .. } = self.live[block];
        for offset in [0, bytes - 1] {
            let to = self.readings.wrapping_byte_add(self.expected.len());
            ok(unsafe { devbound_copy(self.gpu, to, pointer.wrapping_byte_add(offset), 1, stream) });
            self.expected.push(mark);
        }
    }

    fn free(&mut self, block: usize, is_ordered: bool) {
        let stream = self.streams[self.live[block].stream];
        self.read_back(block, stream);
        let pointer = self.live.swap_remove(block).pointer;
        if is_ordered { free(self.gpu, pointer, stream) } else { ok(devbound_free_unordered(self.gpu, pointer)) }
    }

    fn apply(&mut self, step: usize, action: &Action) {
        let (gpu, count) = (self.gpu, self.live.len());
        match *action {
            Action::Alloc { bytes, stream } => {
                let (pointer, mark) = (alloc(gpu, bytes, self.streams[stream]), step as u8);
                let is_apart = |other: &Block| {
                    pointer.wrapping_byte_add(bytes) <= other.pointer
                        || other.pointer.wrapping_byte_add(other.bytes) <= pointer
                };
                assert!(self.live.iter().all(is_apart), "two live blocks overlap");
                fill(gpu, pointer, mark, bytes, self.streams[stream]);
                self.live.push(Block { pointer, bytes, stream, mark });
            }
            Action::Free { block } if count > 0 => self.free(block % count, true),
            Action::FreeUnordered { block } if count > 0 => self.free(block % count, false),
            Action::UseOn { block, stream } if count > 0 => {
                let (block, stream) = (block % count, self.streams[stream]);
                self.order(stream, self.streams[self.live[block].stream]);
                self.read_back(block, stream);
                ok(unsafe { devbound_record_use(gpu, self.live[block].pointer, stream) });
            }
            Action::ReplaceStream(index) => {
                while let Some(block) = self.live.iter().position(|block| block.stream == index) {
                    self.free(block, true);
                }
                match index % 2 {
                    0 => ok(devbound_stream_destroy(gpu, self.streams[index])),
                    _ => cu!(cuStreamDestroy_v2(self.streams[index])).check(),
                }
                self.streams[index] = Self::new_stream(gpu, index);
            }
            Action::Wait(index) => synchronize(gpu, self.streams[index]),
            Action::Trim => ok(devbound_trim(gpu)),
            _ => {}
        }
        let in_use: usize = self.live.iter().map(|block| block.bytes.next_multiple_of(256)).sum();
        assert_eq!((stats(gpu).in_use_bytes, stats(gpu).blocks_in_use), (in_use, self.live.len()));
    }
}

/// Returns whether every block held its mark until it was freed.
fn play(actions: &[Action]) -> bool {
    let gpu = start();
    let streams = (0..STREAMS).map(|index| World::new_stream(gpu, index)).collect();
    let readings = get(|pointer| unsafe { devbound_host_alloc(gpu, 4 * actions.len(), pointer) });
    let mut world = World { gpu, streams, live: Vec::new(), readings, expected: Vec::new() };
    actions.iter().enumerate().for_each(|(step, action)| world.apply(step, action));
    (0..world.live.len()).for_each(|_| world.free(0, true));
    ok(devbound_trim(gpu));
    assert_eq!(stats(gpu).reserved_bytes, 0, "memory was lost");
    cu!(cuCtxSynchronize()).check();
    let is_intact =
        unsafe { std::slice::from_raw_parts(readings.cast::<u8>(), world.expected.len()) } == world.expected;
    ok(devbound_shutdown(gpu));
    is_intact
}

fn every_sequence_is_intact() -> bool {
    let config = Config {
        cases: 48,
        rng_seed: RngSeed::Fixed(7),
        max_shrink_iters: 0,
        failure_persistence: None,
        ..Config::default()
    };
    let check = |actions: Vec<Action>| if play(&actions) { Ok(()) } else { Err(TestCaseError::fail("reused early")) };
    TestRunner::new(config).run(&prop::collection::vec(action(), 50..250), check).is_ok()
}

cases!(
    fn blocks_never_overlap_come_back_early_or_get_lost() {
        assert!(every_sequence_is_intact());
    }

    #[needs(Simulator)]
    fn those_sequences_would_expose_a_missing_wait() {
        // Without an answer to wait for, the pool takes every fence as passed.
        assert!(!sim::with_ignored_call("cuEventQuery", every_sequence_is_intact));
    }

    fn a_hundred_thousand_mixed_allocations_level_off() {
        // The most live blocks, and the largest size as a power of two.
        let loads = [(500, 22), (2000, 20), (20_000, 16)];
        for ((live_blocks, largest), stream_count) in loads.into_iter().flat_map(|it| [(it, STREAMS), (it, 1)]) {
            let gpu = start();
            let streams: Vec<_> = (0..STREAMS).map(|index| World::new_stream(gpu, index)).collect();
            let (mut random, mut blocks) = (TestRng::deterministic_rng(RngAlgorithm::ChaCha), vec![NULL; live_blocks]);
            let mut halfway = 0;
            for step in 0..100_000 {
                let (index, shift) = (random.next_u32() as usize % live_blocks, 8 + random.next_u32() % (largest - 8));
                let stream = streams[index % stream_count];
                free(gpu, blocks[index], stream);
                blocks[index] = alloc(gpu, (1 << shift) + random.next_u32() as usize % (1 << shift), stream);
                if step == 50_000 {
                    halfway = stats(gpu).driver_allocations;
                }
            }
            let stats = stats(gpu);
            let ratio = stats.peak_reserved_bytes as f64 / stats.peak_in_use_bytes as f64;
            println!("{live_blocks} blocks: ratio {ratio:.3}, {halfway} driver allocations halfway, {stats:?}");
            assert!(ratio <= 1.3 && stats.driver_allocations - halfway <= 10);
            ok(devbound_shutdown(gpu));
        }
    }
);
