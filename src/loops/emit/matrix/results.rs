//! Takes a tile's sums through a table in shared memory to the epilogue.
//!
//! A thread keeps to one vector of columns, so what depends only on the column, such as a norm's factor, is computed once.

use itertools::Itertools;
use num_integer::div_ceil;

use super::{GROUP_ROWS, Seat, Tile};
use crate::loops::Call;
use crate::loops::emit::code::{Class, Code, Register, list};
use crate::loops::emit::function::{Function, Known};
use crate::loops::emit::{Emission, Writer};

/// In one turn of the loop over a thread's rows.
const MOST_POINTS: i64 = 32;
const MOST_ROWS: i64 = 8;

/// A row of the table has the first four of every eight columns, and then the others. With these gaps after each half,
/// neither writing nor reading meets a bank twice.
const GAPS: [i64; 2] = [16, 4];

fn pitch(columns: i64) -> i64 {
    4 * (columns + GAPS[0] + GAPS[1])
}

pub fn table_bytes(rows: i64, columns: i64) -> i64 {
    rows * pitch(columns)
}

pub struct Results<'r> {
    function: Function<'r>,
    tile: Tile,
    /// The function's indices before those of the row.
    outer: Vec<Register>,
    first_row: Register,
    /// The thread's first row and column in the tile, and its vector in the whole result.
    row: Register,
    column: Register,
    vector: Register,
    /// The end of the block's own rows in the tile.
    end: Register,
    has_vector: Option<Register>,
    /// How many rows the block takes at a time, and how often.
    down: i64,
    passes: i64,
    /// What each row of the only turn has loaded, if that is done.
    loaded: Option<Vec<Known>>,
}

/// One of a thread's vectors.
struct Row {
    place: Vec<Register>,
    in_tile: Register,
    is_inside: Option<Register>,
}

impl<'r> Results<'r> {
    /// `first` has the tile's first row and column. Each block of a cluster takes the share of the rows with its `rank`.
    pub fn new(
        code: &mut Code,
        (epilogue, tile, seat): (&'r Call, Tile, &Seat),
        outer: &[Register],
        first: [Register; 2],
        rank: Register,
    ) -> Emission<Self> {
        let share = tile.rows / tile.splits;
        let stored = epilogue.kernel.accesses().filter(|&(id, _)| epilogue.kernel.values[id].op.writes());
        let narrowest = stored.map(|(_, store)| epilogue.kernel.parameters[store.tensor].dtype.size()).min();
        let most = (share * tile.columns / seat.threads).clamp(1, if narrowest < Some(4) { 8 } else { 4 });
        let widths = [8, 4, 2, 1].into_iter().filter(|&width| width <= most);
        let function = widths.filter_map(|width| Function::new(epilogue, width).ok()).next().expect("any has width 1");
        let (width, columns) = (function.width(), function.sized.lengths[outer.len() + 1]);
        let across = tile.columns / width;
        if across > seat.threads {
            return Err("has more columns in a tile than threads".into());
        }
        let down = seat.threads / across;
        let (row, in_row) = (code.index("div", seat.thread, across), code.index("rem", seat.thread, across));
        let first_vector = code.index("div", first[1], width);
        let mut vector = code.plus(first_vector, in_row);
        let mut has_vector = (down * across < seat.threads).then(|| code.is_below(row, down));
        if columns % tile.columns != 0 {
            let is_inside = code.is_below(vector, columns / width);
            has_vector = code.both(has_vector, Some(is_inside));
            vector = code.index("min", vector, columns / width - 1);
        }
        let start = code.index("mul.lo", rank, share);
        Ok(Self {
            function,
            tile,
            outer: outer.into(),
            first_row: first[0],
            row: code.plus(start, row),
            column: code.index("mul.lo", in_row, width),
            vector,
            end: code.index("add", start, share),
            has_vector,
            down,
            passes: div_ceil(share, down),
            loaded: None,
        })
    }

    fn unrolled(&self) -> i64 {
        let most = (MOST_POINTS / self.function.width()).min(MOST_ROWS);
        div_ceil(self.passes, div_ceil(self.passes, most))
    }

    /// A row beyond the result stands in for the last one, so that its loads are safe.
    fn rows(&self, code: &mut Code, turn: Register) -> Vec<Row> {
        let (unrolled, rows) = (self.unrolled(), self.function.sized.lengths[self.outer.len()]);
        let overruns = self.passes.cast_unsigned().next_multiple_of(unrolled as u64) as i64 * self.down
            > self.tile.rows / self.tile.splits;
        let first = code.scaled_plus(turn, unrolled * self.down, self.row);
        let row = |pass| {
            let (mut in_tile, mut is_inside) = (code.index("add", first, pass * self.down), self.has_vector);
            if overruns {
                let is_own = code.compute(Class::Predicate, "setp.lt.u32", format_args!("{in_tile}, {}", self.end));
                is_inside = code.both(is_inside, Some(is_own));
            }
            if overruns || self.has_vector.is_some() {
                in_tile = code.index("min", in_tile, self.tile.rows - 1);
            }
            let mut row = code.plus(self.first_row, in_tile);
            if rows % self.tile.rows != 0 {
                let exists = code.is_below(row, rows);
                is_inside = code.both(is_inside, Some(exists));
                row = code.index("min", row, rows - 1);
            }
            Row { place: [&self.outer[..], &[row, self.vector]].concat(), in_tile, is_inside }
        };
        (0..unrolled).map(row).collect()
    }

    fn half_bytes(&self) -> i64 {
        4 * (self.tile.columns / 2 + GAPS[0])
    }

    fn address(&self, code: &mut Code, table: Register, [row, column]: [Register; 2]) -> Register {
        let (eight, four) = (code.index("div", column, 8), code.index("div", column, 4));
        let (half, in_four) = (code.index("rem", four, 2), code.index("rem", column, 4));
        let steps = [(in_four, 4), (eight, 16), (half, self.half_bytes()), (row, pitch(self.tile.columns))];
        steps.into_iter().fold(table, |address, (index, step)| code.scaled_plus(index, step, address))
    }

    /// The sums of one vector in one block's table.
    fn read(&self, code: &mut Code, address: Register, space: &str) -> Vec<Register> {
        let sums = Vec::from_iter((0..self.function.width()).map(|_| code.fresh(Class::Bits32)));
        for (half, sums) in (0..).zip(sums.chunks(4)) {
            let vector = if sums.len() > 1 { format!(".v{}", sums.len()) } else { String::new() };
            code.line(format_args!("ld.{space}{vector}.b32 {}, [{address}+{}]", list(sums), half * self.half_bytes()));
        }
        sums
    }

    /// Over the blocks of the cluster, always in the same order.
    fn totals(&self, code: &mut Code, table: Register, row: &Row) -> Vec<Register> {
        let address = self.address(code, table, [row.in_tile, self.column]);
        if self.tile.splits == 1 {
            return self.read(code, address, "shared");
        }
        let parts = Vec::from_iter((0..self.tile.splits).map(|rank| {
            let remote = code.compute(Class::Bits32, "mapa.shared::cluster.u32", format_args!("{address}, {rank}"));
            self.read(code, remote, "shared::cluster")
        }));
        let mut add = |(one, other)| code.define(Class::Bits32, "add.rn.f32", format_args!("{one}, {other}"));
        let total = parts.into_iter().tree_reduce(|one, other| one.into_iter().zip(other).map(&mut add).collect());
        total.expect("a cluster has blocks")
    }
}

impl Writer<'_> {
    /// Computes what is the same in every row, as far as it reads only operands that may be read now.
    pub(super) fn prepare_columns(&mut self, results: &Results, may_read: impl Fn(usize) -> bool) -> Emission<()> {
        let function = &results.function;
        let is_forbidden =
            |term| function.load(term).is_some_and(|load| !function.call.operand(load.tensor).is_some_and(&may_read));
        let must_wait = function.following(|term| {
            function.is_along(term, results.outer.len()) || function.sum(term).is_some() || is_forbidden(term)
        });
        let any_row = self.code.constant(Class::Bits32, 0);
        let place = [&results.outer[..], &[any_row, results.vector]].concat();
        self.compute_ahead(function, &place, |term| !must_wait[term]).map(drop)
    }

    /// Starts the epilogue's loads, if one turn has them all.
    pub(super) fn load_for_rows(&mut self, results: &mut Results) -> Emission<()> {
        if results.loaded.is_none() && results.unrolled() == results.passes {
            let only = self.code.constant(Class::Bits32, 0);
            let rows = results.rows(&mut self.code, only);
            results.loaded =
                Some(rows.iter().map(|row| self.begin_epilogue(&results.function, &row.place)).try_collect()?);
        }
        Ok(())
    }

    /// `sums` has the thread's for each 64 rows of its group. The table may be where the factors were.
    pub(super) fn write_results(
        &mut self,
        mut results: Results,
        seat: &Seat,
        sums: &[Vec<Register>],
        table: Register,
    ) -> Emission<()> {
        let code = &mut self.code;
        code.line("bar.sync 0");
        let first = seat.first_sum(code);
        let address = results.address(code, table, first);
        for (block, sums) in (0..).zip(sums) {
            for (place, pair) in (0..).zip(sums.chunks(2)) {
                let offset = (block * GROUP_ROWS + place % 2 * 8) * pitch(results.tile.columns) + place / 2 * 16;
                code.line(format_args!("st.shared.v2.b32 [{address}+{offset}], {}", list(pair)));
            }
        }
        self.load_for_rows(&mut results)?;
        self.prepare_columns(&results, |_| true)?;
        let is_split = results.tile.splits > 1;
        self.meet(is_split);

        let zero = self.code.constant(Class::Bits32, 0);
        let turns = results.loaded.is_none().then(|| self.code.begin_loop(zero));
        let rows = results.rows(&mut self.code, turns.as_ref().map_or(zero, |it| it.turn));
        let loaded = match results.loaded.take() {
            Some(loaded) => loaded,
            None => rows.iter().map(|row| self.begin_epilogue(&results.function, &row.place)).try_collect()?,
        };
        let totals = Vec::from_iter(rows.iter().map(|row| results.totals(&mut self.code, table, row)));
        // No block may end while another reads its table. Arriving waits for those loads.
        let leave = |code: &mut Code| code.line("barrier.cluster.arrive");
        if is_split && turns.is_none() {
            leave(&mut self.code);
        }
        for (row, loaded, totals) in itertools::izip!(&rows, loaded, totals) {
            let sums = Vec::from_iter(totals.into_iter().map(|total| vec![total]));
            self.finish_epilogue(&results.function, (&row.place, row.is_inside), loaded, &sums)?;
        }
        if let Some(turns) = turns {
            self.code.end_loop(turns, div_ceil(results.passes, results.unrolled()));
            if is_split {
                leave(&mut self.code);
            }
        }
        if is_split {
            self.code.line("barrier.cluster.wait");
        }
        Ok(())
    }

    fn meet(&mut self, whole_cluster: bool) {
        if whole_cluster {
            self.code.line("barrier.cluster.arrive");
            self.code.line("barrier.cluster.wait");
        } else {
            self.code.line("bar.sync 0");
        }
    }
}
