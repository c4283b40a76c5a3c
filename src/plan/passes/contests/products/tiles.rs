//! Guesses which tiles are worth timing for a product.

use itertools::{Itertools, iproduct};
use num_integer::div_ceil;

use crate::format::DType;
use crate::loops::emit::{Machine, Tile};

const MOST_CANDIDATES: usize = 8;
const MOST_STAGES: i64 = 8;
/// What the driver keeps of a multiprocessor's shared memory for each block.
const RESERVED_BYTES: i64 = 1 << 10;

/// Rows, columns and groups.
const SHAPES: [(i64, i64, [i64; 2]); 17] = [
    (64, 16, [1, 1]),
    (64, 32, [1, 1]),
    (64, 32, [1, 2]),
    (64, 64, [1, 1]),
    (64, 64, [1, 2]),
    (64, 96, [1, 1]),
    (64, 96, [1, 2]),
    (64, 128, [1, 2]),
    (128, 16, [2, 1]),
    (128, 32, [2, 1]),
    (128, 64, [2, 1]),
    (128, 96, [2, 1]),
    (128, 128, [2, 1]),
    (128, 192, [2, 1]),
    (128, 256, [2, 1]),
    (256, 64, [2, 1]),
    (256, 128, [2, 1]),
];

struct Guesser {
    gpu: Machine,
    lengths: [i64; 4],
    /// Of a tile that is not split.
    turns: i64,
    /// Whether the factors are rounded in shared memory.
    rounds: bool,
}

pub fn likeliest(gpu: Machine, dtype: DType, lengths: [i64; 4], is_transposed: bool) -> Vec<Tile> {
    let guesser = Guesser {
        gpu,
        lengths,
        turns: div_ceil(lengths[3] * dtype.size() as i64, Tile::LINE_BYTES),
        rounds: dtype == DType::Float32,
    };
    let shapes = SHAPES.into_iter().filter(|&(_, columns, groups)| !is_transposed || (columns / groups[1]) % 64 == 0);
    let tiles = iproduct!(shapes, [1, 2, 4, 8], [1, 2, 4])
        .filter_map(|(shape, splits, sharing)| guesser.tile(shape, splits, sharing));
    tiles.dedup().sorted_by_cached_key(|tile| guesser.cycles(tile)).take(MOST_CANDIDATES).collect()
}

impl Guesser {
    /// With as many stages as leave room for `sharing` blocks on a multiprocessor. `None` if it makes no sense.
    fn tile(&self, (rows, columns, groups): (i64, i64, [i64; 2]), splits: i64, sharing: i64) -> Option<Tile> {
        let mut tile = Tile { rows, columns, groups, stages: 1, splits };
        let (blocks, processors) = (tile.blocks(self.lengths), i64::from(self.gpu.multiprocessors));
        let (room, turns) = (self.shared_bytes() / sharing - RESERVED_BYTES, div_ceil(self.turns, splits));
        tile.stages = (room / tile.stage_bytes()).min(MOST_STAGES).min(turns);
        let can_split = self.gpu.has_clusters() && blocks <= 2 * processors && turns * (splits - 1) < self.turns;
        let is_used = (sharing > 1 || blocks <= processors || tile.resident_blocks() == 1)
            && (sharing < 4 || blocks > 2 * processors);
        let has_room = tile.stages >= turns.min(3) && tile.shared_bytes() <= room && sharing <= tile.resident_blocks();
        ((splits == 1 || can_split) && is_used && has_room).then_some(tile)
    }

    fn shared_bytes(&self) -> i64 {
        i64::from(self.gpu.shared_bytes) + RESERVED_BYTES
    }

    /// A rough time, which only has to put the best tile among the first. Its numbers were fitted on an H100.
    fn cycles(&self, tile: &Tile) -> i64 {
        // Large clusters leave some multiprocessors over.
        let processors = i64::from(self.gpu.multiprocessors);
        let in_a_row =
            div_ceil(tile.blocks(self.lengths), processors - if tile.splits > 2 { processors / 11 } else { 0 });
        let room = tile.resident_blocks().min(self.shared_bytes() / (tile.shared_bytes() + RESERVED_BYTES));
        let (turns, area) = (div_ceil(self.turns, tile.splits), tile.rows * tile.columns);
        let turn = (area / 48).max(tile.stage_bytes() / if self.rounds { 49 } else { 88 });
        let (joining, meeting) = if tile.splits > 1 { (area / 9, 1000) } else { (0, 0) };
        let work = turns * turn + area / tile.splits * 26 / tile.threads() + joining;
        let alone = work + meeting + 1300 + turns * (16 + 1100 / tile.stages);
        // The next kernel's blocks can load their weights early only if there is room for them.
        let crowding = if room <= in_a_row { 600 } else { 0 };
        (in_a_row * turns * turn).max(div_ceil(in_a_row, room) * alone) + in_a_row * work + crowding
    }
}
