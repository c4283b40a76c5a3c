//! The functions from plan to plan that make a recorded run quick, and ready to replay.

mod batches;
mod bundles;
mod constants;
mod contests;
mod edges;
mod flow;
mod fusion;
mod layouts;
mod own_products;
mod packing;
mod per_launch;
mod repeats;
mod schedule;
mod shield;
mod siblings;
mod values;
mod views;

use self::Pass::{Informed, Judged, Plain};
pub use self::batches::{batch_products, weights_to_join};
pub use self::bundles::bundle;
pub use self::constants::run_constants_once;
pub use self::contests::{Contest, fuse_attention, merge_kernels, tile_products};
pub use self::edges::connect;
pub use self::fusion::fuse_products;
pub use self::layouts::choose_layouts;
pub use self::own_products::{merge_own_products, own_products};
pub use self::packing::{Peak, pack};
pub use self::repeats::drop_repeats;
pub use self::schedule::{in_a_row, side_by_side};
pub use self::shield::shield;
pub use self::values::separate_values;
pub use self::views::view_copies;
use super::operators::ProductProblem;
use super::{Emitter, Optimization, Optimizations, Plan, WeightId, WeightPlace};
use crate::error::{Result, error};

/// What the passes may know of a program's weights and its GPU.
pub trait Target {
    /// Whether no call has been seen to write the weight.
    fn is_constant(&self, weight: WeightId) -> bool;

    /// `None` unless the weight will never move or change.
    fn place_of(&self, weight: WeightId) -> Option<WeightPlace>;

    /// The bytes of workspace with which cuBLASLt or the reference kernel makes the product, if it can.
    fn workspace_for(&self, problem: &ProductProblem) -> Option<usize>;

    /// How much memory an instance of the plan may spend on keeping the results of constant steps.
    fn bytes_for_constants(&self) -> usize;

    /// `None` unless there is time to compile new kernels.
    fn emitter(&self) -> Option<Emitter>;

    /// For each contest, the candidate that is to take the place of its steps, if any.
    fn judge(&self, plan: &Plan, contests: &[Contest]) -> Result<Vec<Option<usize>>>;
}

enum Pass {
    Plain(fn(Plan) -> Plan),
    Informed(fn(Plan, &dyn Target) -> Plan),
    /// It has the target run some steps.
    Judged(fn(Plan, &dyn Target) -> Result<Plan>),
}

/// Each with its name, and with what turns it off unless every plan needs it. Those that add or change steps come before
/// `connect`, and `pack` is the last.
const PASSES: [(&str, Option<Optimization>, Pass); 19] = [
    ("separate_values", Some(Optimization::Values), Informed(separate_values)),
    ("choose_layouts", Some(Optimization::Layouts), Informed(choose_layouts)),
    ("fuse_attention", Some(Optimization::Attention), Judged(fuse_attention)),
    ("drop_repeats", Some(Optimization::Repeats), Informed(drop_repeats)),
    ("view_copies", Some(Optimization::Views), Plain(view_copies)),
    ("fuse_products", Some(Optimization::Fuse), Informed(fuse_products)),
    ("own_products", Some(Optimization::OwnProducts), Plain(own_products)),
    ("merge_own_products", Some(Optimization::Merge), Plain(merge_own_products)),
    ("batch_products", Some(Optimization::Merge), Informed(batch_products)),
    ("tile_products", Some(Optimization::Tiles), Judged(tile_products)),
    ("merge_kernels", Some(Optimization::Kernels), Judged(merge_kernels)),
    ("shield", None, Plain(shield)),
    // Those whose results are outputs can be joined only now.
    ("batch_products", Some(Optimization::Merge), Informed(batch_products)),
    ("run_constants_once", Some(Optimization::Constants), Informed(run_constants_once)),
    ("bundle", Some(Optimization::Bundle), Informed(bundle)),
    ("connect", None, Plain(connect)),
    ("in_a_row", None, Plain(in_a_row)),
    ("side_by_side", Some(Optimization::Branches), Plain(side_by_side)),
    ("pack", None, Plain(packing::pack_unless_packed)),
];

/// With `checks`, a pass that leaves a wrong plan is named.
pub fn run_all(mut plan: Plan, target: &dyn Target, skipped: &Optimizations, checks: bool) -> Result<Plan> {
    let mut is_connected = false;
    for (name, _, run) in PASSES.iter().filter(|(_, option, _)| option.is_none_or(|it| !skipped.contains(&it))) {
        plan = match run {
            Plain(run) => run(plan),
            Informed(run) => run(plan, target),
            Judged(run) => run(plan, target)?,
        };
        is_connected |= *name == "connect";
        if checks {
            let verdict = if is_connected { plan.check() } else { plan.check_operands() };
            verdict.map_err(|flaw| error!(DEVBOUND_ERROR_INTERNAL, "a bug in devbound: after pass {name}, {flaw}"))?;
        }
    }
    Ok(plan)
}
