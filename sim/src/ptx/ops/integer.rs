//! Integer, bit and predicate arithmetic.

use super::{Lowered, Op, Type};
use crate::ptx::lower::Preset;

/// No carry passes from the low half to the high one.
pub fn add_halves(op: &mut Op) -> Lowered {
    op.types.push(Type::U32);
    op.compute(|[a, b]| a.wrapping_add(b) & 0xffff | (a >> 16).wrapping_add(b >> 16) << 16)
}

pub fn lower(op: &mut Op) -> Lowered {
    let ty = op.ty()?;
    let width = u64::from(ty.bits);
    match op.name {
        "add" | "sub" | "mad" if op.has("cc") => with_carry(op, ty),
        "addc" | "subc" | "madc" => with_carry(op, ty),
        "add" if op.has("sat") => op.compute(move |[a, b]| ty.saturate(ty.value(a) + ty.value(b))),
        "sub" if op.has("sat") => op.compute(move |[a, b]| ty.saturate(ty.value(a) - ty.value(b))),
        "add" => op.compute(|[a, b]| a.wrapping_add(b)),
        "sub" => op.compute(|[a, b]| a.wrapping_sub(b)),
        "mul" if op.one_of(&["lo", "wide", "hi"])? == "hi" => op.compute(move |[a, b]| high_product(ty, a, b)),
        "mul" => op.compute(move |[a, b]| ty.extend(a).wrapping_mul(ty.extend(b))),
        "mad" if op.one_of(&["lo", "wide", "hi"])? == "hi" => {
            op.compute(move |[a, b, c]| high_product(ty, a, b).wrapping_add(c))
        }
        "mad" => op.compute(move |[a, b, c]| ty.extend(a).wrapping_mul(ty.extend(b)).wrapping_add(c)),
        "mul24" if op.has("lo") => {
            let narrow = Type::integer(24, ty.signed);
            op.compute(move |[a, b]| narrow.extend(a).wrapping_mul(narrow.extend(b)))
        }
        "div" => op.compute(move |[a, b]| ty.value(a).checked_div(ty.value(b)).unwrap_or(-1) as u64),
        "rem" => op.compute(move |[a, b]| ty.value(a).checked_rem(ty.value(b)).unwrap_or(-1) as u64),
        "abs" => op.compute(move |[a]| ty.value(a).unsigned_abs() as u64),
        "neg" => op.compute(|[a]| a.wrapping_neg()),
        "min" => op.compute(move |[a, b]| ty.value(a).min(ty.value(b)) as u64),
        "max" => op.compute(move |[a, b]| ty.value(a).max(ty.value(b)) as u64),
        "sad" => op.compute(move |[a, b, c]| c.wrapping_add(ty.value(a).abs_diff(ty.value(b)) as u64)),
        "and" => op.compute(|[a, b]| a & b),
        "or" => op.compute(|[a, b]| a | b),
        "xor" => op.compute(|[a, b]| a ^ b),
        "not" => op.compute(|[a]| !a),
        "cnot" => op.compute(move |[a]| u64::from(a & ty.mask() == 0)),
        "lop3" => op.compute(|[a, b, c, table]| {
            let term = |row: u64, bit: u64, value: u64| if row & bit == 0 { !value } else { value };
            let rows = (0..8).filter(|row| table >> row & 1 == 1);
            rows.fold(0, |result, row| result | term(row, 4, a) & term(row, 2, b) & term(row, 1, c))
        }),
        "shl" => op.compute(|[a, count]| a.unbounded_shl(count as u32)),
        "shr" if ty.signed => op.compute(move |[a, count]| (ty.extend(a) as i64).unbounded_shr(count as u32) as u64),
        "shr" => op.compute(move |[a, count]| (a & ty.mask()).unbounded_shr(count as u32)),
        "shf" => {
            let (left, clamp) = (op.one_of(&["l", "r"])? == "l", op.one_of(&["clamp", "wrap"])? == "clamp");
            op.compute(move |[low, high, count]| {
                let count = if clamp { (count as u32).min(32) } else { count as u32 & 31 };
                joined(low, high) >> if left { 32 - count } else { count }
            })
        }
        "popc" => op.compute(move |[a]| (a & ty.mask()).count_ones().into()),
        "clz" => op.compute(move |[a]| u64::from((a & ty.mask()).leading_zeros()) + width - 64),
        "brev" => op.compute(move |[a]| a.reverse_bits() >> (64 - width)),
        "bfind" => {
            let as_shift = op.has("shiftamt");
            op.compute(move |[a]| {
                let top = ty.value(a).max(!ty.value(a)).checked_ilog2().map(u64::from);
                top.map_or(u64::MAX, |bit| if as_shift { width - 1 - bit } else { bit })
            })
        }
        "bfe" => op.compute(move |[a, start, length]| match (length & 0xff).min(64) as u32 {
            0 => 0,
            length => Type::integer(length, ty.signed).extend(ty.value(a).unbounded_shr(start as u32 & 0xff) as u64),
        }),
        "bfi" => op.compute(|[field, base, start, length]| {
            let start = start as u32 & 0xff;
            let hole = (!u64::MAX.unbounded_shl(length as u32 & 0xff)).unbounded_shl(start);
            base & !hole | field.unbounded_shl(start) & hole
        }),
        "prmt" => op.compute(|[low, high, selectors]| {
            let bytes = joined(low, high).to_le_bytes();
            let pick = |selector: u64| match bytes[selector as usize & 7] {
                byte if selector & 8 == 0 => byte,
                byte => (byte as i8 >> 7) as u8,
            };
            u32::from_le_bytes([0, 4, 8, 12].map(|shift| pick(selectors >> shift))).into()
        }),
        _ => op.unknown(),
    }
}

fn joined(low: u64, high: u64) -> u64 {
    high << 32 | low & 0xffff_ffff
}

fn high_product(ty: Type, a: u64, b: u64) -> u64 {
    (ty.value(a).wrapping_mul(ty.value(b)) >> ty.bits) as u64
}

/// The extended-precision forms, which read the carry flag, write it, or both.
fn with_carry(op: &mut Op, ty: Type) -> Lowered {
    let flag = op.code.carry()?;
    let carry_in = if op.name.ends_with('c') { flag } else { op.code.preset(Preset::Value(0)) };
    let [a, b] = if op.name.starts_with("mad") {
        let ([a, b, c], high) = (op.inputs()?, op.one_of(&["lo", "hi"])? == "hi");
        [op.code.derive([a, b], move |[a, b]| if high { high_product(ty, a, b) } else { a.wrapping_mul(b) }), c]
    } else {
        op.inputs()?
    };
    let sign = if op.name.starts_with("sub") { -1 } else { 1 };
    let total = move |[a, b, carry]: [u64; 3]| {
        i128::from(a & ty.mask()) + sign * (i128::from(b & ty.mask()) + i128::from(carry & 1))
    };
    let carry_out = op.code.derive([a, b, carry_in], move |terms| (total(terms) >> ty.bits) as u64);
    let to = op.destination()?;
    op.code.map(to, [a, b, carry_in], move |terms| total(terms) as u64);
    if op.has("cc") {
        op.code.map(flag, [carry_out], |[carry]| carry);
    }
    Ok(())
}
