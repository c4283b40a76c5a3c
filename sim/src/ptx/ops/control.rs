//! Branches, calls, barriers and traps.

use std::sync::atomic::{Ordering, fence};

use super::{Lowered, Op, Operand, Type};
use crate::ptx::lower::{Action, Preset};
use crate::ptx::machine::Fault;
use crate::status::Error;

pub fn lower(op: &mut Op) -> Lowered {
    match op.name {
        "bra" => {
            let label = op.code.label(op.operand(0)?)?;
            op.code.emit(Action::Jump(label));
        }
        "brx" if op.has("idx") => {
            let index = op.source(0, Type::U32)?;
            let guard = op.code.guard.unwrap_or_else(|| op.code.preset(Preset::Value(1)));
            for (label, case) in op.code.targets(op.operand(1)?)?.into_iter().zip(0..) {
                op.code.guard = None;
                let taken =
                    op.code.derive([index, guard], move |[index, guard]| u64::from(index as u32 == case) & guard);
                op.code.guard = Some(taken);
                op.code.emit(Action::Jump(label));
            }
        }
        "call" => return call(op),
        "ret" => op.code.emit_return(),
        "exit" => op.code.emit(Action::Exit),
        "trap" => op.code.run(|_, _, _| Err(Fault::new(Error::LaunchFailed, "trap"))),
        "bar" | "barrier" => return barrier(op),
        // A kernel here starts only when those before it have ended.
        "griddepcontrol" => _ = op.one_of(&["wait", "launch_dependents"])?,
        "fence" if op.has("proxy") => _ = op.one_of(&["async"]).map(|_| op.space())?,
        "membar" | "fence" | "nanosleep" => op.code.run(|_, _, _| {
            fence(Ordering::SeqCst);
            Ok(())
        }),
        _ => return op.unknown(),
    }
    Ok(())
}

fn call(op: &mut Op) -> Lowered {
    let (results, rest) = match op.operands {
        [Operand::List(results), rest @ ..] => (results.as_slice(), rest),
        rest => (&[][..], rest),
    };
    match rest {
        [Operand::Name("__assertfail"), ..] => {
            op.code.run(|_, _, _| Err(Fault::new(Error::Assert, "failed assertion")));
            Ok(())
        }
        [Operand::Name(name)] => op.code.inline(name, results, &[]),
        [Operand::Name(name), Operand::List(arguments)] => op.code.inline(name, results, arguments),
        _ => Err("the simulator does not support indirect calls".into()),
    }
}

fn barrier(op: &mut Op) -> Lowered {
    match op.operands.len() {
        0 if op.has("arrive") => {}
        0 if op.has("wait") => op.code.emit(Action::ClusterBarrier),
        1 if op.has("warp") => {
            // The first step gathers the lanes that can meet here; the second lets those that sync elsewhere catch up.
            let members = op.source(0, Type::U32)?;
            (0..2).for_each(|_| op.code.emit(Action::Together(members, Box::new(|_, _, _| Ok(())))));
        }
        1 => op.code.emit(Action::Barrier(None)),
        3 if op.has("red") => {
            let (kind, to) = (op.one_of(&["popc", "or", "and"])?, op.destination()?);
            let (predicate, count) = (op.source(2, Type::PREDICATE)?, op.code.temporary());
            // All agree when none dissents.
            let dissent = u64::from(kind == "and");
            let counted = op.code.derive([predicate], move |[predicate]| predicate ^ dissent);
            op.code.emit(Action::Barrier(Some((counted, count))));
            op.code.map(to, [count], move |[count]| if kind == "popc" { count } else { count.min(1) ^ dissent });
        }
        _ => return Err(format!("the simulator does not support '{}' on part of a block", op.opcode)),
    }
    Ok(())
}
