//! The functions from plan to plan that make a recorded run ready to replay.

mod edges;
mod packing;
mod shield;

pub use self::edges::{connect, in_a_row};
pub use self::packing::{Peak, pack};
pub use self::shield::shield;
use super::Plan;
use crate::error::{Result, error};

type Pass = fn(Plan) -> Plan;

/// Those that add or change steps come before `connect`, and `pack` is the last.
const PASSES: [(&str, Pass); 4] = [("shield", shield), ("connect", connect), ("in_a_row", in_a_row), ("pack", pack)];

/// With `checks`, a pass that leaves a wrong plan is named.
pub fn run_all(mut plan: Plan, checks: bool) -> Result<Plan> {
    let mut is_connected = false;
    for (name, pass) in PASSES {
        plan = pass(plan);
        is_connected |= name == "connect";
        if checks {
            let verdict = if is_connected { plan.check() } else { plan.check_operands() };
            verdict.map_err(|flaw| error!(DEVBOUND_ERROR_INTERNAL, "a bug in devbound: after pass {name}, {flaw}"))?;
        }
    }
    Ok(plan)
}
