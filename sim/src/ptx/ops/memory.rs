//! Loads, stores, atomics and address conversions.

use std::sync::{Mutex, PoisonError};

use ptx::Literal;

use super::real::each_half;
use super::{Lowered, Op, Operand};
use crate::ptx::float::{Exact, Rounding};
use crate::ptx::lower::Preset;
use crate::ptx::machine::{
    Access, Address, LANES, LOCAL_WINDOW, Memory, OFFSET_BITS, Outcome, PARAMETER_WINDOW, RANK_SHIFT, SHARED_WINDOW,
    Space, Warp, lanes,
};
use crate::ptx::types::Type;

/// Makes atomics atomic between kernels that different host threads are running.
static ATOMICS: Mutex<()> = Mutex::new(());

pub fn lower(op: &mut Op) -> Lowered {
    match op.name {
        "cp" if op.has("async") => copy(op),
        "prefetch" => op.one_of(&["L1", "L2"]).and_then(|_| op.address(0, op.space())).map(drop),
        "createpolicy" => op.one_of(&["fractional"]).and_then(|_| op.destination()).map(drop),
        "cvta" => match (op.space(), op.has("to")) {
            (Space::Shared, true) => op.compute(|[address]| address & OFFSET_BITS),
            (Space::Shared, false) => op.compute(|[address]| address & OFFSET_BITS | SHARED_WINDOW),
            (Space::Local, false) => op.compute(|[address]| address & OFFSET_BITS | LOCAL_WINDOW),
            _ => op.compute(|[address]| address),
        },
        "mapa" if op.space() == Space::Shared => {
            op.compute(|[address, rank]| address & OFFSET_BITS | (rank + 1) << RANK_SHIFT)
        }
        "isspacep" => {
            let space = op.one_of(&["shared", "local", "param", "global"])?;
            let (to, from) = (op.destination()?, op.source(1, Type::U64)?);
            op.code.map(to, [from], move |[address]| {
                let found = match address & !OFFSET_BITS {
                    SHARED_WINDOW => "shared",
                    LOCAL_WINDOW => "local",
                    PARAMETER_WINDOW => "param",
                    _ => "global",
                };
                (found == space).into()
            });
            Ok(())
        }
        _ => match op.ty()?.bytes() {
            1 => access::<1>(op),
            2 => access::<2>(op),
            4 => access::<4>(op),
            _ => access::<8>(op),
        },
    }
}

fn widen<const N: usize>(bytes: [u8; N]) -> u64 {
    let mut wide = [0; 8];
    wide[..N].copy_from_slice(&bytes);
    u64::from_le_bytes(wide)
}

fn narrow<const N: usize>(value: u64) -> [u8; N] {
    std::array::from_fn(|index| value.to_le_bytes()[index])
}

/// Lowers an access to elements of `N` bytes.
fn access<const N: usize>(op: &mut Op) -> Lowered {
    let (ty, space, write) = (op.ty()?, op.space(), op.name == "st");
    if matches!(op.name, "atom" | "red") {
        return atomic::<N>(op, ty, space);
    }
    let registers = if write { op.sources(1, ty)? } else { op.destinations()? };
    let count = op.any_of(&["v2", "v4", "v8"]).map_or(1, |vector| usize::from(vector.as_bytes()[1] - b'0'));
    if registers.len() != count {
        return Err(format!("'{}' moves {count} values, not {}", op.opcode, registers.len()));
    }
    let at = op.address(usize::from(!write), space)?;
    let (access, is_atomic) = (Access { bytes: (N * count) as u64, write }, op.has("relaxed") || op.has("volatile"));
    op.code.run(move |warp, memory, mask| {
        let mut hosts = [std::ptr::null_mut::<[u8; N]>(); LANES];
        memory.is_atomic = is_atomic;
        for lane in lanes(mask) {
            hosts[lane] = memory.locate(warp, lane, at, access)?.cast();
        }
        memory.is_atomic = false;
        for (index, &register) in registers.iter().enumerate() {
            let elements = warp.rows[register].iter_mut().zip(&hosts).filter(|(_, host)| !host.is_null());
            let elements = elements.map(|(value, host)| (value, host.wrapping_add(index)));
            if write {
                // SAFETY: `locate` checked the extent of the whole vector and that it may be written.
                elements.for_each(|(value, host)| unsafe { host.write(narrow(*value)) });
            } else {
                // SAFETY: `locate` checked the extent of the whole vector.
                elements.for_each(|(value, host)| *value = ty.extend(widen(unsafe { host.read() })));
            }
        }
        Ok(())
    });
    Ok(())
}

/// The operation that an atomic or a warp reduction names, on the old value and the operand.
pub fn combiner(op: &Op, ty: Type) -> Lowered<Box<dyn Fn(u64, u64) -> u64 + Send + Sync>> {
    let name = op.one_of(&["add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas"])?;
    Ok(match (name, ty.float) {
        ("add", Some(format)) => Box::new(move |old, new| {
            each_half(ty, [old, new], |[a, b]| {
                format.encode(Exact::sum(format.decode(a), format.decode(b)), Rounding::Nearest)
            })
        }),
        (_, Some(_)) => return op.unknown(),
        _ => Box::new(move |old, new| {
            let (old, new) = (ty.value(old), ty.value(new));
            let result = match name {
                "add" => old + new,
                "min" => old.min(new),
                "max" => old.max(new),
                "and" => old & new,
                "or" => old | new,
                "xor" => old ^ new,
                "inc" if old >= new => 0,
                "inc" => old + 1,
                "dec" if old != 0 && old <= new => old - 1,
                _ => new,
            };
            result as u64
        }),
    })
}

fn atomic<const N: usize>(op: &mut Op, ty: Type, space: Space) -> Lowered {
    let (combine, first) = (combiner(op, ty)?, usize::from(op.name == "atom"));
    let at = op.address(first, space)?;
    let expected = if op.has("cas") { Some(op.source(first + 1, ty)?) } else { None };
    let operands = op.sources(first + 1 + expected.iter().len(), ty)?;
    let results = if first == 1 { op.destinations()? } else { Vec::new() };
    op.any_of(&["v2", "v4", "v8"]);
    op.code.run(move |warp, memory, mask| {
        let _alone = ATOMICS.lock().unwrap_or_else(PoisonError::into_inner);
        memory.is_atomic = true;
        for lane in lanes(mask) {
            for (index, &operand) in operands.iter().enumerate() {
                let at = Address { offset: at.offset + (index * N) as i64, ..at };
                let old = widen::<N>(memory.read(warp, lane, at)?);
                if expected.is_none_or(|expected| warp.rows[expected][lane] & ty.mask() == old) {
                    let new = combine(old, warp.rows[operand][lane]);
                    memory.write(warp, lane, at, narrow::<N>(new))?;
                }
                if let Some(&result) = results.get(index) {
                    warp.rows[result][lane] = old;
                }
            }
        }
        memory.is_atomic = false;
        Ok(())
    });
    Ok(())
}

type CopyLane = fn(&mut Warp, &mut Memory, usize, [Address; 2], usize) -> Outcome;

/// `cp.async` copies at once, so its commits and waits have nothing to do.
fn copy(op: &mut Op) -> Lowered {
    if op.any_of(&["commit_group", "wait_group", "wait_all"]).is_some() {
        return Ok(());
    }
    op.one_of(&["shared", "shared::cta"]).and(op.one_of(&["global"]))?;
    let (to, from) = (op.address(0, Space::Shared)?, op.address(1, Space::Global)?);
    let (copy_lane, bytes): (CopyLane, _) = match op.operand(2)? {
        Operand::Literal(Literal::Integer(4)) => (copy_lane::<4>, 4),
        Operand::Literal(Literal::Integer(8)) => (copy_lane::<8>, 8),
        Operand::Literal(Literal::Integer(16)) => (copy_lane::<16>, 16),
        _ => return Err("cp.async copies 4, 8 or 16 bytes".into()),
    };
    let has_source_size = op.operands.len() > 3 + usize::from(op.has("L2::cache_hint"));
    let present = if has_source_size { op.source(3, Type::U32)? } else { op.code.preset(Preset::Value(bytes)) };
    op.code.run(move |warp, memory, mask| {
        lanes(mask)
            .try_for_each(|lane| copy_lane(warp, memory, lane, [to, from], warp.rows[present][lane] as u32 as usize))
    });
    Ok(())
}

/// Copies the `present` bytes that the source has, and zeros for the rest.
fn copy_lane<const N: usize>(
    warp: &mut Warp,
    memory: &mut Memory,
    lane: usize,
    [to, from]: [Address; 2],
    present: usize,
) -> Outcome {
    let mut bytes = [0; N];
    if present >= N {
        bytes = memory.read(warp, lane, from)?;
    } else {
        for (byte, offset) in bytes[..present].iter_mut().zip(from.offset..) {
            [*byte] = memory.read(warp, lane, Address { offset, ..from })?;
        }
    }
    memory.write(warp, lane, to, bytes)
}
