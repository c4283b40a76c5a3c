//! Warp-wide matrix loads, stores and multiplication, with the fragment layouts of the PTX manual.

use super::{Lowered, Op, Register, Type};
use crate::ptx::float::{Format, Rounding};
use crate::ptx::lower::{Action, Effect, Preset};
use crate::ptx::machine::{LANES, Mask, Warp};

pub fn lower(op: &mut Op) -> Lowered {
    let effect = if op.name == "mma" { multiply(op) } else { transfer(op) }?;
    let whole_warp = op.code.preset(Preset::Value(Mask::MAX.into()));
    op.code.emit(Action::Together(whole_warp, effect));
    Ok(())
}

/// `ldmatrix` and `stmatrix`: lane `8m + r` gives the address of row `r` of matrix `m`, of eight 16-bit elements.
fn transfer(op: &mut Op) -> Lowered<Effect> {
    op.one_of(&["m8n8"]).and(op.one_of(&["x1", "x2", "x4"]))?;
    let (load, transposed) = (op.name == "ldmatrix", op.has("trans"));
    let registers = if load { op.destinations()? } else { op.sources(1, Type::U32)? };
    let at = op.address(usize::from(load), op.space())?;
    if registers.len() > 4 {
        return op.unknown();
    }
    // The lane that holds an element, and the element's shift within that lane's register.
    let holder = move |row: usize, column: usize| {
        let (row, column) = if transposed { (column, row) } else { (row, column) };
        (row * 4 + column / 2, column % 2 * 16)
    };
    Ok(Box::new(move |warp, memory, mask| {
        let mut loaded = [[0; LANES]; 4];
        for lane in 0..registers.len() * 8 {
            let (matrix, holders) = (lane / 8, (0..8).map(|column| (column * 16, holder(lane % 8, column))));
            if load {
                let row = u128::from_le_bytes(memory.read(warp, lane, at)?);
                holders.for_each(|(place, (lane, shift))| {
                    loaded[matrix][lane] |= u64::from((row >> place) as u16) << shift
                });
            } else {
                let fragment = &warp.rows[registers[matrix]];
                let row: u128 =
                    holders.map(|(place, (lane, shift))| u128::from((fragment[lane] >> shift) as u16) << place).sum();
                memory.write(warp, lane, at, row.to_le_bytes())?;
            }
        }
        if load {
            registers.iter().zip(&loaded).for_each(|(&to, values)| warp.write(to, mask, values));
        }
        Ok(())
    }))
}

/// A matrix spread over a warp's registers in tiles of eight rows. Four lanes share each row of a tile.
pub struct Fragment {
    registers: Vec<Register>,
    format: Format,
    rows: usize,
    per_register: usize,
    /// How many neighbouring elements of a row one lane holds.
    run: usize,
}

impl Fragment {
    pub fn new(
        op: &Op,
        registers: Vec<Register>,
        ty: Type,
        [rows, columns]: [usize; 2],
        is_accumulator: bool,
    ) -> Lowered<Self> {
        let per_register = 32 / ty.bits as usize;
        match ty.float {
            Some(format) if registers.len() * per_register * LANES == rows * columns => {
                Ok(Self { registers, format, rows, per_register, run: if is_accumulator { 2 } else { per_register } })
            }
            _ => op.unknown(),
        }
    }

    /// The index of the register, the lane and the shift at which an element lies.
    fn place(&self, row: usize, column: usize) -> (usize, usize, usize) {
        let tile = column / (4 * self.run) * (self.rows / 8) + row / 8;
        let element = tile * self.run + column % self.run;
        (element / self.per_register, row % 8 * 4 + column / self.run % 4, element % self.per_register * 16)
    }

    pub fn read(&self, warp: &Warp, columns: usize) -> Vec<f64> {
        let places = (0..self.rows * columns).map(|index| self.place(index / columns, index % columns));
        places.map(|(index, lane, shift)| self.format.decode(warp.rows[self.registers[index]][lane] >> shift)).collect()
    }

    /// Makes it `a * transposed(b) + c`, which has 16 rows.
    pub fn write_product(&self, warp: &mut Warp, mask: Mask, [a, b, c]: [&[f64]; 3], depth: usize) {
        let mut results = vec![[0; LANES]; self.registers.len()];
        for (row, (a_row, c_row)) in a.chunks(depth).zip(c.chunks(b.len() / depth)).enumerate() {
            for (column, b_column) in b.chunks(depth).enumerate() {
                let sum = c_row[column] + a_row.iter().zip(b_column).map(|(a, b)| a * b).sum::<f64>();
                let (index, lane, shift) = self.place(row, column);
                results[index][lane] |= self.format.encode(sum.into(), Rounding::Nearest) << shift;
            }
        }
        self.registers.iter().zip(&results).for_each(|(&to, values)| warp.write(to, mask, values));
    }
}

fn multiply(op: &mut Op) -> Lowered<Effect> {
    op.one_of(&["row"]).and(op.one_of(&["col"]))?;
    let depth = match op.one_of(&["m16n8k4", "m16n8k8", "m16n8k16"])? {
        "m16n8k4" => 4,
        "m16n8k8" => 8,
        _ => 16,
    };
    let [d_type, a_type, b_type, c_type] = op.types()?;
    let (d, a, b, c) = (op.destinations()?, op.sources(1, a_type)?, op.sources(2, b_type)?, op.sources(3, c_type)?);
    let (d, c) = (Fragment::new(op, d, d_type, [16, 8], true)?, Fragment::new(op, c, c_type, [16, 8], true)?);
    // B is column-major, so it is read as its transpose.
    let (a, b) = (Fragment::new(op, a, a_type, [16, depth], false)?, Fragment::new(op, b, b_type, [8, depth], false)?);
    Ok(Box::new(move |warp, _, mask| {
        let (a, b, c) = (a.read(warp, depth), b.read(warp, depth), c.read(warp, 8));
        d.write_product(warp, mask, [&a, &b, &c], depth);
        Ok(())
    }))
}
