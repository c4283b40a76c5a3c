//! Kernels that multiply tiles on the tensor cores: large products, convolutions and attention.
//!
//! Factors are copied to shared memory several turns ahead of their use. A *group* of four warps multiplies 64 rows at a
//! time, with Hopper's instruction for that or with one for each warp. The sums then go through shared memory to the
//! epilogue, so that neighbouring threads get neighbouring elements.

mod attention;
mod cores;
mod panels;
mod results;
mod softmax;
mod tiled;

use num_integer::div_ceil;

pub use self::attention::{Attention, Reach};
pub use self::panels::vector_width;
pub use self::tiled::{Factor, Tiled};
use super::Machine;
use super::code::{Class, Code, Register};

const WARP: i64 = 32;
const GROUP_THREADS: i64 = 128;
/// What a group multiplies at a time.
const GROUP_ROWS: i64 = 64;
/// Of one line of a factor in one turn.
const LINE_BYTES: i64 = 128;

/// The part of a result that a block makes, and how.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tile {
    pub rows: i64,
    pub columns: i64,
    /// How many groups share the rows, and how many the columns.
    pub groups: [i64; 2],
    /// For how many turns the shared memory has room.
    pub stages: i64,
    /// How many blocks of a cluster share the inner dimension.
    pub splits: i64,
}

impl Machine {
    pub fn has_tiles(self) -> bool {
        self.architecture >= 80
    }

    /// Only Hopper has the instruction for a whole group.
    fn multiplies_by_groups(self) -> bool {
        self.architecture == 90
    }

    pub fn has_clusters(self) -> bool {
        self.architecture == 90
    }
}

impl Tile {
    pub const LINE_BYTES: i64 = LINE_BYTES;

    pub fn threads(&self) -> i64 {
        GROUP_THREADS * self.groups[0] * self.groups[1]
    }

    /// For a product of that batch, rows, columns and inner size.
    pub fn blocks(&self, [batch, rows, columns, _]: [i64; 4]) -> i64 {
        batch * div_ceil(rows, self.rows) * div_ceil(columns, self.columns) * self.splits
    }

    pub fn stage_bytes(&self) -> i64 {
        (self.rows + self.columns) * LINE_BYTES
    }

    /// The sums take the place of the factors at the end.
    pub fn shared_bytes(&self) -> i64 {
        (self.stages * self.stage_bytes()).max(results::table_bytes(self.rows, self.columns))
    }

    pub fn sums_for_a_thread(&self) -> i64 {
        self.rows * self.columns / self.threads()
    }

    /// As many as have registers for their sums, and for the work beside those.
    pub fn resident_blocks(&self) -> i64 {
        const REGISTERS: i64 = 1 << 16;
        (REGISTERS / self.threads() / (self.sums_for_a_thread() + 64).max(128)).max(1)
    }
}

/// Where a thread works in its block.
struct Seat {
    thread: Register,
    threads: i64,
    lane: Register,
    /// Its group's first row and column in the tile.
    first: [Register; 2],
    /// Its warp's first row among 64.
    warp_row: Register,
}

impl Seat {
    fn new(code: &mut Code, tile: &Tile) -> Self {
        let thread = code.compute(Class::Bits32, "mov.u32", "%tid.x");
        let warp = code.index("div", thread, WARP);
        // The assembler then knows that all lanes have the same.
        let warp = code.compute(Class::Bits32, "shfl.sync.idx.b32", format_args!("{warp}, 0, 31, 0xffffffff"));
        let (group, in_group) = (code.index("div", warp, 4), code.index("rem", warp, 4));
        let (down, across) = (code.index("div", group, tile.groups[1]), code.index("rem", group, tile.groups[1]));
        let first = [
            code.index("mul.lo", down, tile.rows / tile.groups[0]),
            code.index("mul.lo", across, tile.columns / tile.groups[1]),
        ];
        let (lane, warp_row) = (code.index("rem", thread, WARP), code.index("mul.lo", in_group, 16));
        Self { thread, threads: tile.threads(), lane, first, warp_row }
    }

    /// The row and the column of its first sum. The second is beside that, and the next two are eight rows below.
    fn first_sum(&self, code: &mut Code) -> [Register; 2] {
        let (line, in_quad) = (code.index("div", self.lane, 4), code.index("rem", self.lane, 4));
        let warp_row = code.plus(self.first[0], self.warp_row);
        [code.plus(warp_row, line), code.scaled_plus(in_quad, 2, self.first[1])]
    }
}

impl Code {
    fn plus(&mut self, one: Register, other: Register) -> Register {
        self.compute(Class::Bits32, "add.u32", format_args!("{one}, {other}"))
    }

    /// Registers that will change.
    fn variables(&mut self, count: i64, value: f32) -> Vec<Register> {
        (0..count).map(|_| self.define(Class::Bits32, "mov.b32", real(value))).collect()
    }
}

fn real(value: f32) -> String {
    format!("0f{:08x}", value.to_bits())
}
