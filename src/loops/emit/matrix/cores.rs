//! The tensor cores' instructions. With either kind, a thread holds four sums for every eight columns of 64 rows.

use super::panels::swizzled;
use super::{GROUP_ROWS, LINE_BYTES, Seat};
use crate::format::DType;
use crate::loops::emit::code::{Class, Register, list};
use crate::loops::emit::{Machine, Writer};

/// Of the inner dimension, in one instruction.
pub const STEP_BYTES: i64 = 32;
/// In a line of a transposed factor.
pub const PANEL_COLUMNS: i64 = 64;

#[derive(Clone, Copy)]
pub enum Left<'l> {
    /// The address of the group's first row in a panel, and the step in that.
    Panel(Register, i64),
    /// Pairs of elements, in the order of the sums of 16 columns.
    Registers(&'l [Register]),
}

#[derive(Clone, Copy)]
pub struct Right {
    /// Of the group's first column.
    pub address: Register,
    pub step: i64,
    /// If its lines go along the columns: the bytes from one panel to the next.
    pub transposed_by: Option<i64>,
}

impl Machine {
    pub(super) fn to_tf32(self) -> &'static str {
        if self.architecture >= 90 { "cvt.rn.tf32.f32" } else { "cvt.rna.tf32.f32" }
    }
}

pub fn type_name(dtype: DType) -> &'static str {
    match dtype {
        DType::Float16 => "f16",
        DType::Bfloat16 => "bf16",
        _ => "tf32",
    }
}

impl Writer<'_> {
    /// Comes between other work on the sums and [`Writer::multiply_step`].
    pub(super) fn begin_multiplying(&mut self) {
        if self.launch.gpu.multiplies_by_groups() {
            self.is_for_hopper = true;
            self.code.line("wgmma.fence.sync.aligned");
        }
    }

    /// Ends a batch of steps.
    pub(super) fn end_multiplying(&mut self) {
        if self.launch.gpu.multiplies_by_groups() {
            self.code.line("wgmma.commit_group.sync.aligned");
        }
    }

    /// Waits until at most that many batches are left.
    pub(super) fn wait_for_sums(&mut self, left: i64) {
        if self.launch.gpu.multiplies_by_groups() {
            self.code.line(format_args!("wgmma.wait_group.sync.aligned {left}"));
        }
    }

    /// `sums` has those of each 64 rows.
    pub(super) fn multiply_step(
        &mut self,
        seat: &Seat,
        dtype: DType,
        sums: &[Vec<Register>],
        left: Left,
        right: Right,
    ) {
        let lefts = (0..sums.len() as i64).map(|block| match left {
            Left::Panel(address, step) => {
                Left::Panel(self.code.index("add", address, block * GROUP_ROWS * LINE_BYTES), step)
            }
            registers => registers,
        });
        let lefts = Vec::from_iter(lefts);
        if self.launch.gpu.multiplies_by_groups() {
            sums.iter().zip(lefts).for_each(|(sums, left)| self.multiply_by_group(dtype, sums, left, right));
        } else {
            self.multiply_by_warps(seat, dtype, sums, &lefts, right);
        }
    }

    /// How the instruction finds a factor in shared memory.
    fn descriptor(&mut self, address: Register, offset: i64, panel_bytes: i64) -> Register {
        const SWIZZLED_BY_128_BYTES: i64 = 1 << 30;
        let code = &mut self.code;
        let start = code.compute(Class::Bits32, "bfe.u32", format_args!("{address}, 4, 14"));
        let low = code.index("add", start, (offset >> 4) + (panel_bytes >> 4 << 16));
        let high = code.constant(Class::Bits32, SWIZZLED_BY_128_BYTES | (8 * LINE_BYTES) >> 4);
        code.compute(Class::Bits64, "mov.b64", list(&[low, high]))
    }

    fn multiply_by_group(&mut self, dtype: DType, sums: &[Register], left: Left, right: Right) {
        let (first, left_is_transposed) = match left {
            Left::Panel(address, step) => (self.descriptor(address, step * STEP_BYTES, 16).to_string(), ", 0"),
            Left::Registers(pairs) => (list(pairs), ""),
        };
        let second = match right.transposed_by {
            Some(panel_bytes) => self.descriptor(right.address, right.step * 16 * LINE_BYTES, panel_bytes),
            None => self.descriptor(right.address, right.step * STEP_BYTES, 16),
        };
        let transposes = match dtype {
            DType::Float32 => String::new(),
            _ => format!("{left_is_transposed}, {}", u8::from(right.transposed_by.is_some())),
        };
        let (columns, depth, kind) = (2 * sums.len(), STEP_BYTES / dtype.size() as i64, type_name(dtype));
        self.code.line(format_args!(
            "wgmma.mma_async.sync.aligned.m64n{columns}k{depth}.f32.{kind}.{kind} {}, {first}, {second}, 1, 1, 1{transposes}",
            list(sums)
        ));
    }

    /// Four matrices of 8 lines and 16 bytes. Each lane names one line and one piece of it.
    fn load_matrices(
        &mut self,
        (panel, offset): (Register, i64),
        [line, piece]: [Register; 2],
        how: &str,
    ) -> Vec<Register> {
        let code = &mut self.code;
        let place = swizzled(code, line, piece);
        let (address, words) = (code.plus(panel, place), Vec::from_iter((0..4).map(|_| code.fresh(Class::Bits32))));
        code.line(format_args!("ldmatrix.sync.aligned.m8n8.x4{how}.shared.b16 {}, [{address}+{offset}]", list(&words)));
        words
    }

    fn multiply_by_warps(&mut self, seat: &Seat, dtype: DType, sums: &[Vec<Register>], lefts: &[Left], right: Right) {
        let (of_sixteen, half) = (self.code.index("rem", seat.lane, 16), self.code.index("div", seat.lane, 16));
        let mut words_of = |left: &Left| match *left {
            Left::Panel(address, step) => {
                let place = [self.code.plus(seat.warp_row, of_sixteen), self.code.index("add", half, 2 * step)];
                self.load_matrices((address, 0), place, "")
            }
            Left::Registers(pairs) => pairs.into(),
        };
        let lefts = Vec::from_iter(lefts.iter().map(&mut words_of));
        let (depth, kind) = (STEP_BYTES / dtype.size() as i64, type_name(dtype));
        for first in (0..2 * sums[0].len() as i64).step_by(16) {
            let code = &mut self.code;
            let words = if let Some(panel_bytes) = right.transposed_by {
                let offset = first / PANEL_COLUMNS * panel_bytes + right.step * 16 * LINE_BYTES;
                let piece = code.index("add", half, first % PANEL_COLUMNS / 8);
                self.load_matrices((right.address, offset), [of_sixteen, piece], ".trans")
            } else {
                let (of_eight, side) = (code.index("rem", seat.lane, 8), code.index("div", of_sixteen, 8));
                let place = [code.scaled_plus(half, 8, of_eight), code.index("add", side, 2 * right.step)];
                self.load_matrices((right.address, first * LINE_BYTES), place, "")
            };
            for (sums, left) in sums.iter().zip(&lefts) {
                for (sums, right) in sums[first as usize / 2..].chunks(4).zip(words.chunks(2)) {
                    let operands = [sums, left, right, sums].map(list).join(", ");
                    self.code
                        .line(format_args!("mma.sync.aligned.m16n8k{depth}.row.col.f32.{kind}.{kind}.f32 {operands}"));
                }
            }
        }
    }
}
