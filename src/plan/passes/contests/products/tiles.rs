//! Guesses which tiles are worth timing for a product.

use itertools::{Itertools, iproduct};
use num_integer::div_ceil;

use crate::format::DType;
use crate::loops::emit::{Machine, Tile};

const MOST_CANDIDATES: usize = 6;
const MOST_STAGES: i64 = 8;
/// What the driver keeps of a multiprocessor's shared memory for each block.
const RESERVED_BYTES: i64 = 1 << 10;

/// Rows, columns and groups.
const SHAPES: [(i64, i64, [i64; 2]); 15] = [
    (64, 16, [1, 1]),
    (64, 32, [1, 1]),
    (64, 32, [1, 2]),
    (64, 64, [1, 1]),
    (64, 64, [1, 2]),
    (64, 96, [1, 2]),
    (64, 128, [1, 2]),
    (128, 16, [2, 1]),
    (128, 32, [2, 1]),
    (128, 64, [2, 1]),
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
}

pub fn likeliest(gpu: Machine, dtype: DType, lengths: [i64; 4], is_transposed: bool) -> Vec<Tile> {
    let guesser = Guesser { gpu, lengths, turns: div_ceil(lengths[3] * dtype.size() as i64, Tile::LINE_BYTES) };
    let shapes = SHAPES.into_iter().filter(|&(_, columns, groups)| !is_transposed || (columns / groups[1]) % 64 == 0);
    let tiles = iproduct!(shapes, [1, 2, 4, 8], [1, 2, 4])
        .filter_map(|(shape, splits, sharing)| guesser.tile(shape, splits, sharing));
    let most = std::env::var("K_MOST").map_or(MOST_CANDIDATES, |it| it.parse().unwrap());
    tiles.dedup().sorted_by_cached_key(|tile| guesser.cycles(tile)).take(most).collect()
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

    /// A rough time, which only has to put the best tile among the first.
    fn cycles(&self, tile: &Tile) -> i64 {
        let in_a_row = div_ceil(tile.blocks(self.lengths), self.gpu.multiprocessors.into());
        let together =
            tile.resident_blocks().min(self.shared_bytes() / (tile.shared_bytes() + RESERVED_BYTES)).min(in_a_row);
        let (turns, area) = (div_ceil(self.turns, tile.splits), tile.rows * tile.columns);
        let turn = (area / 30).max(tile.stage_bytes() / 48);
        let epilogue = area / tile.splits * 24 / tile.threads();
        let waits = 1200 + turns * 800 / tile.stages + if tile.splits > 1 { 900 + 40 * tile.splits } else { 0 };
        let alone = turns * turn + epilogue + waits;
        (in_a_row * (turns * turn + epilogue / 2)).max(div_ceil(in_a_row, together) * alone) + alone / 4
    }
}
