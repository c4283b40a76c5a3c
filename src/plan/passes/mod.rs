//! The functions from plan to plan that make a recorded run quick, and ready to replay.

mod batches;
mod constants;
mod edges;
mod own_products;
mod packing;
mod schedule;
mod shield;
mod siblings;
mod values;

pub use self::batches::{batch_products, weights_to_join};
pub use self::constants::run_constants_once;
pub use self::edges::connect;
pub use self::own_products::{merge_own_products, own_products};
pub use self::packing::{Peak, pack};
pub use self::schedule::{in_a_row, side_by_side};
pub use self::shield::shield;
pub use self::values::separate_values;
use super::Plan;
use super::operators::ProductProblem;
use crate::error::{Result, error};

/// What the passes may know of a program's weights and its GPU.
pub trait Target {
    /// Whether no call has been seen to write the weight.
    fn is_constant(&self, weight: usize) -> bool;

    /// For a weight that will never move or change: which block it is in, and where.
    fn place_of(&self, weight: usize) -> Option<(usize, usize)>;

    /// The bytes of workspace with which cuBLASLt makes the product, if it can.
    fn workspace_for(&self, problem: &ProductProblem) -> Option<usize>;

    /// How much memory an instance of the plan may spend on keeping the results of constant steps.
    fn bytes_for_constants(&self) -> usize;
}

struct Pass {
    /// Passes with one name are turned off together.
    name: &'static str,
    is_optional: bool,
    run: fn(Plan, &dyn Target) -> Plan,
}

const fn optional(name: &'static str, run: fn(Plan, &dyn Target) -> Plan) -> Pass {
    Pass { name, is_optional: true, run }
}

const fn needed(name: &'static str, run: fn(Plan, &dyn Target) -> Plan) -> Pass {
    Pass { name, is_optional: false, run }
}

/// Those that add or change steps come before `connect`, and `pack` is the last.
const PASSES: [Pass; 10] = [
    optional("values", |plan, _| separate_values(plan)),
    optional("own_products", |plan, _| own_products(plan)),
    optional("merge", |plan, _| merge_own_products(plan)),
    needed("shield", |plan, _| shield(plan)),
    optional("merge", batch_products),
    optional("constants", run_constants_once),
    needed("connect", |plan, _| connect(plan)),
    needed("in_a_row", |plan, _| in_a_row(plan)),
    optional("branches", |plan, _| side_by_side(plan)),
    needed("pack", |plan, _| pack(plan)),
];

/// The names of the passes that can be turned off, some of them twice.
pub fn optional_names() -> impl Iterator<Item = &'static str> + Clone {
    PASSES.iter().filter(|pass| pass.is_optional).map(|pass| pass.name)
}

/// With `checks`, a pass that leaves a wrong plan is named.
pub fn run_all(mut plan: Plan, target: &dyn Target, skipped: &[&str], checks: bool) -> Result<Plan> {
    let mut is_connected = false;
    for Pass { name, run, .. } in PASSES.iter().filter(|pass| !(pass.is_optional && skipped.contains(&pass.name))) {
        plan = run(plan, target);
        is_connected |= *name == "connect";
        if checks {
            let verdict = if is_connected { plan.check() } else { plan.check_operands() };
            verdict.map_err(|flaw| error!(DEVBOUND_ERROR_INTERNAL, "a bug in devbound: after pass {name}, {flaw}"))?;
        }
    }
    Ok(plan)
}
