//! Moves, packing and conversions.

use std::sync::LazyLock;
use std::time::Instant;

use super::real::Style;
use super::{Lowered, Op, Operand, Type};
use crate::ptx::float::Exact;

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

pub fn lower(op: &mut Op) -> Lowered {
    if op.name == "mov" { transfer(op) } else { convert(op) }
}

fn transfer(op: &mut Op) -> Lowered {
    let (ty, destinations) = (op.ty()?, op.destinations()?);
    if let Operand::Name("%clock" | "%clock64" | "%globaltimer") = op.operand(1)? {
        op.code.map(destinations[0], [], |[]| START.elapsed().as_nanos() as u64);
        return Ok(());
    }
    let sources = op.sources(1, ty)?;
    let Some((&first, rest)) = sources.split_first() else { return op.unknown() };
    let width = ty.bits / sources.len() as u32;
    let whole = rest.iter().zip(1..).fold(first, |low, (&part, index)| {
        op.code.derive([low, part], move |[low, part]| low & !(u64::MAX << (index * width)) | part << (index * width))
    });
    let width = ty.bits / destinations.len() as u32;
    for (to, index) in destinations.into_iter().zip(0..) {
        op.code.map(to, [whole], move |[whole]| whole >> (index * width));
    }
    Ok(())
}

fn convert(op: &mut Op) -> Lowered {
    let [to, from]: [Type; 2] = op.types()?;
    let integral: fn(f64) -> f64 = match op.any_of(&["rni", "rzi", "rmi", "rpi"]) {
        Some("rni") => f64::round_ties_even,
        Some("rzi") => f64::trunc,
        Some("rmi") => f64::floor,
        Some(_) => f64::ceil,
        None => std::convert::identity,
    };
    match (to.float, from.float) {
        (None, None) if op.has("sat") => op.compute(move |[a]| to.saturate(from.value(a))),
        (None, None) => op.compute(move |[a]| to.extend(from.extend(a))),
        (None, Some(_)) => {
            let source = Style::new(op, from)?;
            op.compute(move |[a]| to.saturate(integral(source.read(a)) as i128))
        }
        (Some(_), None) => {
            let result = Style::new(op, to)?;
            op.compute(move |[a]| result.finish(Exact::integer(from.value(a))))
        }
        (Some(_), Some(_)) => {
            let (result, source) = (Style::new(op, to)?, Style::new(op, from)?);
            let one = move |bits| result.finish(integral(source.read(bits)).into());
            let pair = move |high, low| one(high) << (to.bits / 2) | one(low);
            match (to.is_packed(), from.is_packed()) {
                (true, true) => op.compute(move |[a]| pair(a >> (from.bits / 2), a)),
                (true, false) => op.compute(move |[high, low]| pair(high, low)),
                (false, false) => op.compute(move |[a]| one(a)),
                (false, true) => op.unknown(),
            }
        }
    }
}
