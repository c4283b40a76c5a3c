//! Hopper's multiplication by a group of four warps, for factors with lines of 128 bytes that are swizzled.
//!
//! Each warp makes its own 16 rows at once, so fences, commits and waits have nothing to do.

use ptx::Literal;

use super::matrix::Fragment;
use super::{Lowered, Op, Operand, Type};
use crate::ptx::machine::{Fault, Memory, Outcome};
use crate::status::Error;

const LINE_BYTES: usize = 128;

/// A factor in shared memory.
#[derive(Clone, Copy)]
struct Stored {
    ty: Type,
    depth: usize,
    /// Whether its lines go along the rows or the columns of the result.
    is_transposed: bool,
}

impl Stored {
    /// Those rows or columns, each along the inner dimension.
    fn read(self, memory: &Memory, descriptor: u64, lines: std::ops::Range<usize>) -> Outcome<Vec<f64>> {
        if descriptor >> 62 != 1 {
            return Err(Fault::new(Error::LaunchFailed, "a swizzle that the simulator does not support"));
        }
        let [start, leading, stride] = [0, 16, 32].map(|shift| ((descriptor >> shift & 0x3fff) << 4) as usize);
        let (size, format) = (self.ty.bytes(), self.ty.float.expect("a factor is of floats"));
        let element = |(line, inner): (usize, usize)| {
            let address = start
                + match self.is_transposed {
                    true => {
                        line * size / LINE_BYTES * leading
                            + line * size % LINE_BYTES
                            + inner / 8 * stride
                            + inner % 8 * LINE_BYTES
                    }
                    false => line / 8 * stride + line % 8 * LINE_BYTES + inner * size,
                };
            let address = address ^ (address / LINE_BYTES % 8) << 4;
            let bytes = memory.shared[memory.rank].get(address..address + size);
            let bytes = bytes.ok_or_else(|| Fault::new(Error::IllegalAddress, format!("a factor at {address:#x}")))?;
            Ok(format.decode(bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))))
        };
        lines.flat_map(|line| (0..self.depth).map(move |inner| (line, inner))).map(element).collect()
    }
}

pub fn lower(op: &mut Op) -> Lowered {
    if op.any_of(&["fence", "commit_group", "wait_group"]).is_some() {
        return Ok(());
    }
    op.one_of(&["mma_async"])?;
    let ([sum_type, ty, _], sums) = (op.types()?, op.destinations()?);
    let (columns, depth) = (2 * sums.len(), 32 / ty.bytes());
    let is_number =
        |operand: &Operand, number| matches!(operand, Operand::Literal(Literal::Integer(it)) if *it == number);
    let (scales, transposes) = op.operands.get(3..).and_then(|rest| rest.split_at_checked(3)).unwrap_or_default();
    if !op.has(&format!("m64n{columns}k{depth}")) || scales.is_empty() || !scales.iter().all(|it| is_number(it, 1)) {
        return op.unknown();
    }
    let stored = |flag: Option<&Operand>| Stored { ty, depth, is_transposed: flag.is_some_and(|it| is_number(it, 1)) };
    let (stored_left, stored_right) = (stored(transposes.first()), stored(transposes.last()));
    let (left, right) = (op.sources(1, Type::U64)?, op.source(2, Type::U64)?);
    let in_registers = (left.len() > 1).then(|| Fragment::new(op, left.clone(), ty, [16, depth], false)).transpose()?;
    let sums = Fragment::new(op, sums, sum_type, [16, columns], true)?;
    op.code.run(move |warp, memory, mask| {
        let first_row = warp.number % 4 * 16;
        let a = match &in_registers {
            Some(fragment) => fragment.read(warp, depth),
            None => stored_left.read(memory, warp.rows[left[0]][0], first_row..first_row + 16)?,
        };
        let (b, c) = (stored_right.read(memory, warp.rows[right][0], 0..columns)?, sums.read(warp, columns));
        sums.write_product(warp, mask, [&a, &b, &c], depth);
        Ok(())
    });
    Ok(())
}
