//! Adds up what a block's warps have summed, in shared memory.

use itertools::{Itertools, izip};

use super::{LINES, Product, ROWS, Seat};
use crate::loops::emit::Writer;
use crate::loops::emit::code::{Class, Register};

impl Writer<'_> {
    pub(super) fn add(&mut self, one: Register, other: Register) -> Register {
        self.code.compute(Class::Bits32, "add.rn.f32", format_args!("{one}, {other}"))
    }

    /// Puts each warp's sums in a table by warp, row and line, and returns its address.
    pub(super) fn share_sums(
        &mut self,
        product: &Product,
        seat: &Seat,
        sums: &[[Register; 4]],
        warps: i64,
    ) -> Register {
        let code = &mut self.code;
        let table = code.shared(4 * warps * product.rows * LINES);
        let own_row = code.index("mul.lo", seat.in_quad, 2);
        let row = code.scaled_plus(seat.warp, product.rows, own_row);
        let entry = code.scaled_plus(row, LINES, seat.line);
        let address = code.scaled_plus(entry, 4, table);
        for (group, sums) in (0..).zip(sums) {
            for (sum, line, row) in izip!(sums, [0, 0, LINES / 2, LINES / 2], [0, 1, 0, 1]) {
                let row = group * ROWS + row;
                if row < product.rows {
                    let exists = code.is_below(own_row, product.rows - row);
                    code.line(format_args!("@{exists} st.shared.b32 [{address}+{}], {sum}", 4 * (row * LINES + line)));
                }
            }
        }
        code.line("bar.sync 0");
        table
    }

    /// The thread's elements of the block's result.
    pub(super) fn results(&mut self, product: &Product, seat: &Seat, threads: i64) -> Vec<Element> {
        let (across, code) = (product.columns_in_a_block(), &mut self.code);
        let elements = product.rows * across;
        let element = |first| {
            let number = code.index("add", seat.thread, first);
            let (row, line) = (code.index("div", number, across), code.index("rem", number, across));
            let column = code.scaled_plus(line, 1, seat.first_column);
            let (has_row, has_column) = (code.is_below(row, product.rows), code.is_below(column, product.columns));
            let (row, column) =
                (code.index("min", row, product.rows - 1), code.index("min", column, product.columns - 1));
            let entry = code.scaled_plus(row, LINES, line);
            Element { place: [seat.batch, row, column], is_inside: code.both(Some(has_row), Some(has_column)), entry }
        };
        (0..elements).step_by(threads as usize).map(element).collect()
    }

    /// Of the warps' sums for the line `offset` after an entry.
    pub(super) fn total(
        &mut self,
        product: &Product,
        table: Register,
        entry: Register,
        offset: i64,
        warps: i64,
    ) -> Register {
        let address = self.code.scaled_plus(entry, 4, table);
        let part = |warp| {
            let place = format!("[{address}+{}]", 4 * (warp * product.rows * LINES + offset));
            self.code.define(Class::Bits32, "ld.shared.b32", place)
        };
        let parts = Vec::from_iter((0..warps).map(part));
        parts.into_iter().tree_reduce(|one, other| self.add(one, other)).expect("a block has a warp")
    }
}

pub(super) struct Element {
    /// Its batch, row and column.
    pub place: [Register; 3],
    pub is_inside: Option<Register>,
    /// In a warp's part of the table of sums.
    pub entry: Register,
}
