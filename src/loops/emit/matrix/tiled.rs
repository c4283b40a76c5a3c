//! A product whose factors are gathered by functions, so that it can be a convolution too.

use num_integer::div_ceil;

use super::cores::{Left, PANEL_COLUMNS, Right, STEP_BYTES};
use super::panels::{Gather, Panel};
use super::results::Results;
use super::{GROUP_ROWS, LINE_BYTES, Seat, Tile};
use crate::format::DType;
use crate::loops::Call;
use crate::loops::emit::code::{Class, Register};
use crate::loops::emit::{Emission, Writer};

/// With no more, a thread has registers to hold its epilogue's operands while it multiplies.
const FEW_SUMS: i64 = 32;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Tiled {
    /// `float16`, `bfloat16`, or `float32` that is multiplied as TF32. Sums are in `float32`.
    pub dtype: DType,
    /// The batch, the rows, the columns and the inner size.
    pub lengths: [i64; 4],
    pub left: Factor,
    pub right: Factor,
    /// What happens at each batch, row and column.
    pub epilogue: Call,
    pub tile: Tile,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Factor {
    /// A function of the batch, the row or the column, and the inner index. It only moves elements.
    pub elements: Call,
    /// Whether its last two axes are the other way round. Only a right factor of 16 bits may be.
    pub is_transposed: bool,
}

/// A factor, as one block sees it.
struct Side<'s> {
    gather: Gather<'s>,
    is_transposed: bool,
    /// The tile's rows or columns.
    first: Register,
    count: i64,
    /// In a stage.
    offset: i64,
}

struct Block<'b> {
    seat: Seat,
    batch: [Register; 1],
    sides: [Side<'b>; 2],
    memory: Register,
    stage_bytes: i64,
    /// The block's part of the inner dimension.
    first_turn: Register,
    turns: i64,
}

impl Tiled {
    fn depth(&self) -> i64 {
        LINE_BYTES / self.dtype.size() as i64
    }
}

impl Writer<'_> {
    /// The block's batch, first row and first column. Neighbours share the larger factor, which is then read once.
    fn corner(&mut self, product: &Tiled) -> [Register; 3] {
        let Tiled { lengths: [_, rows, columns, _], tile, .. } = *product;
        let code = &mut self.code;
        let mut rest = code.index("div", self.block, tile.splits);
        let mut first = [rest; 2];
        for side in if columns > rows { [0, 1] } else { [1, 0] } {
            let size = [tile.rows, tile.columns][side];
            let tiles = div_ceil([rows, columns][side], size);
            let own = code.index("rem", rest, tiles);
            (first[side], rest) = (code.index("mul.lo", own, size), code.index("div", rest, tiles));
        }
        [rest, first[0], first[1]]
    }

    fn side<'s>(&self, product: &Tiled, factor: &'s Factor, side: usize, first: Register) -> Emission<Side<'s>> {
        let tile = product.tile;
        let count = [tile.rows, tile.columns][side];
        let lines = div_ceil(product.lengths[1 + side], count) * count;
        let turns = div_ceil(product.lengths[3], product.depth() * tile.splits) * tile.splits;
        if factor.is_transposed && (count / tile.groups[1]) % PANEL_COLUMNS != 0 {
            return Err("has too few columns for a transposed factor".into());
        }
        let covered =
            if factor.is_transposed { [turns * product.depth(), lines / PANEL_COLUMNS] } else { [lines, turns] };
        let gather = Gather::new(self, &factor.elements, covered, factor.is_transposed)?;
        Ok(Side {
            gather,
            is_transposed: factor.is_transposed,
            first,
            count,
            offset: side as i64 * tile.rows * LINE_BYTES,
        })
    }

    /// A factor's panels in the block's turn with that number, which has that stage.
    fn panels<'b>(&mut self, block: &'b Block, side: &Side, turn: Register, stage: Register) -> Vec<Panel<'b>> {
        let code = &mut self.code;
        let start = code.scaled_plus(stage, block.stage_bytes, block.memory);
        let (address, turn, outer) =
            (code.index("add", start, side.offset), code.plus(block.first_turn, turn), &block.batch);
        if !side.is_transposed {
            return vec![Panel { address, lines: side.count, outer, first_line: side.first, part: turn }];
        }
        let (first_line, first_part) =
            (code.index("mul.lo", turn, PANEL_COLUMNS), code.index("div", side.first, PANEL_COLUMNS));
        let panel = |part| Panel {
            address: code.index("add", address, part * PANEL_COLUMNS * LINE_BYTES),
            lines: PANEL_COLUMNS,
            outer,
            first_line,
            part: code.index("add", first_part, part),
        };
        (0..side.count / PANEL_COLUMNS).map(panel).collect()
    }

    fn load_turn(&mut self, block: &Block, sides: &[Side], turn: Register, stage: Register) -> Emission<()> {
        for side in sides {
            for panel in self.panels(block, side, turn, stage) {
                self.load_panel(&side.gather, &block.seat, panel)?;
            }
        }
        Ok(())
    }

    /// Fills the stages. With `commits`, each turn's copies but the last's can be waited for by themselves.
    fn load_first_turns(&mut self, block: &Block, sides: &[Side], stages: i64, commits: bool) -> Emission<()> {
        let zero = self.code.constant(Class::Bits32, 0);
        let turns = self.code.begin_loop(zero);
        if commits {
            self.code.line("cp.async.commit_group");
        }
        self.load_turn(block, sides, turns.turn, turns.turn)?;
        self.code.end_loop(turns, stages);
        Ok(())
    }

    pub(in crate::loops::emit) fn write_tiled(&mut self, product: &Tiled) -> Emission<()> {
        let tile = product.tile;
        let [batch, first_row, first_column] = self.corner(product);
        let turns = div_ceil(product.lengths[3], product.depth() * tile.splits);
        let rank = self.code.index("rem", self.block, tile.splits);
        let block = Block {
            seat: Seat::new(&mut self.code, &tile),
            batch: [batch],
            sides: [
                self.side(product, &product.left, 0, first_row)?,
                self.side(product, &product.right, 1, first_column)?,
            ],
            memory: self.code.dynamic_shared(tile.shared_bytes()),
            stage_bytes: tile.stage_bytes(),
            first_turn: self.code.index("mul.lo", rank, turns),
            turns,
        };
        let epilogue = (&product.epilogue, tile, &block.seat);
        let mut results = Results::new(&mut self.code, epilogue, &block.batch, [first_row, first_column], rank)?;

        // Weights are loaded while the kernel before still runs.
        let is_ready = |operand: usize| self.launch.ready_operands.contains(&operand);
        let right = &product.right.elements;
        let is_right_ready = right.moved().and_then(|load| right.operand(load.tensor)).is_some_and(is_ready);
        let (late, early) = block.sides.split_at(if is_right_ready { 1 } else { 2 });
        let (stages, has_registers) = (tile.stages.min(turns), tile.sums_for_a_thread() <= FEW_SUMS);
        if is_right_ready {
            self.load_first_turns(&block, early, stages, false)?;
        }
        if has_registers {
            self.prepare_columns(&results, is_ready)?;
        }
        self.wait(&[]);
        self.load_first_turns(&block, late, stages, true)?;
        if has_registers {
            self.load_for_rows(&mut results)?;
        }
        let sums = self.write_tiled_turns(product, &block, stages)?;
        self.write_results(results, &block.seat, &sums, block.memory)
    }

    /// A turn's multiplications run while the stage of the turn before is filled again.
    fn write_tiled_turns(&mut self, product: &Tiled, block: &Block, stages: i64) -> Emission<Vec<Vec<Register>>> {
        let tile = product.tile;
        let row_blocks = tile.rows / tile.groups[0] / GROUP_ROWS;
        let sums =
            Vec::from_iter((0..row_blocks).map(|_| self.code.variables(tile.sums_for_a_thread() / row_blocks, 0.0)));
        let refills = block.turns > stages;
        if !refills {
            self.code.line("cp.async.commit_group");
        }
        let zero = self.code.constant(Class::Bits32, 0);
        let turns = self.code.begin_loop(zero);
        let stage = if refills { self.code.index("rem", turns.turn, stages) } else { turns.turn };

        // A stage is free only in the turn after its own, so one fewer is under way.
        self.code.line(format_args!("cp.async.wait_group {}", stages - 1 - i64::from(refills)));
        if product.dtype == DType::Float32 {
            for side in &block.sides {
                for panel in self.panels(block, side, turns.turn, stage) {
                    self.round_panel(&side.gather, &block.seat, panel);
                }
            }
        }
        self.share_panels();
        self.multiply_turn(product, block, &sums, stage);
        self.wait_for_sums(1);
        if refills {
            let before = self.code.index("add", turns.turn, -1);
            let is_due = self.code.is_below(before, block.turns - stages);
            let branch = self.code.begin_if(is_due);
            self.code.line("bar.sync 0");
            let (next, free) = (self.code.index("add", before, stages), self.code.index("rem", before, stages));
            self.load_turn(block, &block.sides, next, free)?;
            self.code.end_if(branch);
        }
        self.code.line("cp.async.commit_group");
        self.code.end_loop(turns, block.turns);
        self.wait_for_sums(0);
        Ok(sums)
    }

    fn multiply_turn(&mut self, product: &Tiled, block: &Block, sums: &[Vec<Register>], stage: Register) {
        let (code, right) = (&mut self.code, &block.sides[1]);
        let start = code.scaled_plus(stage, block.stage_bytes, block.memory);
        let [rows, columns] = block.seat.first.map(|first| code.scaled_plus(first, LINE_BYTES, start));
        let address = code.index("add", columns, right.offset);
        let transposed_by = right.is_transposed.then_some(PANEL_COLUMNS * LINE_BYTES);
        let bytes = (product.lengths[3] * product.dtype.size() as i64).min(LINE_BYTES);
        self.begin_multiplying();
        for step in 0..div_ceil(bytes, STEP_BYTES) {
            self.multiply_step(
                &block.seat,
                product.dtype,
                sums,
                Left::Panel(rows, step),
                Right { address, step, transposed_by },
            );
        }
        self.end_multiplying();
    }
}
