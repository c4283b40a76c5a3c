//! A finished plan with the code for each of its steps, and what a call must know of its arguments.

use std::borrow::Cow;
use std::collections::BTreeMap;

use index_vec::IndexVec;
use itertools::Itertools;
use smallvec::SmallVec;

use super::linking::give_code;
use super::target::Linker;
use super::{Destination, Recorder};
use crate::device::Label;
use crate::error::Result;
use crate::logging::{Phases, log_line};
use crate::ops::{Code, KernelChoice};
use crate::plan::operators::AttentionProblem;
use crate::plan::passes::{self, Peak};
use crate::plan::{
    Access, Argument, CodeId, Dims, GRANULE, Layout, Operand, Optimization, Plan, Step, StepId, WeightId, Work,
};

#[derive(Clone)]
pub struct Linked {
    pub plan: Plan,
    pub(super) label: Label,
    pub(super) code: IndexVec<CodeId, Code>,
    pub is_tuned: bool,
    /// Whether the libraries' choices may be those for other sizes.
    pub(super) is_hurried: bool,
    /// Whether the load lets kernels start early.
    pub(super) may_start_early: bool,
    /// What a library would be faster at, once it has compiled a kernel.
    pub put_off: Vec<AttentionProblem>,
    /// If it is only a piece of a call: what tells that from every other.
    pub piece: Option<u64>,
    /// One for each of the plan's arguments.
    pub(super) usages: Vec<Usage>,
    pub(super) staging_bytes: usize,
    /// The weights that a step may write, and how sure that is.
    pub written_weights: BTreeMap<WeightId, Access>,
    /// The steps that each call gives a new seed.
    pub(super) seeded: Vec<StepId>,
    /// How failed calls name the program, if it is guarded and has a step that needs that.
    pub(super) guarded_as: Option<Label>,
}

/// What the steps do with an argument.
#[derive(Clone)]
pub(super) struct Usage {
    pub access: Access,
    /// The steps to patch when its address changes.
    pub steps: SmallVec<[StepId; 4]>,
    /// How many times over they may go through its bytes.
    pub visits: usize,
    pub staging_offset: usize,
}

impl Linked {
    /// The recorder's plan must have been given its arguments.
    pub fn new(
        destination: &Destination,
        Recorder { plan, mut code, refusal, haste, put_off, piece, .. }: Recorder,
    ) -> Result<Self> {
        refusal.map_or(Ok(()), Err)?;
        let &Destination { gpu, program, skipped_passes, .. } = destination;
        let is_guarded = destination.settings.is_guarded();
        let mut phases = destination.workshop.map(|_| Phases::of(program));
        let target = Linker { destination, code: &code, is_hurried: haste.is_hurried() };
        let mut plan = passes::run_all(plan, &target, skipped_passes, cfg!(debug_assertions) || gpu.device.debug)?;
        phases.iter_mut().for_each(|phases| phases.end("the passes"));
        let rereads = |step: &Step| match &step.work {
            Work::Kernel(call) => call.ptx.is_some(),
            work => matches!(work, Work::Lines(_)),
        };
        let rereading = Vec::from_iter(plan.steps.indices().filter(|&step| rereads(&plan.steps[step])));
        if give_code(destination, &mut plan, &mut code, haste.is_hurried())? {
            plan = passes::pack(plan);
        }
        phases.iter_mut().for_each(|phases| phases.end("emitting and loading kernels"));
        // Thousands of plans are kept.
        plan.steps.shrink_to_fit();
        log_line!(
            Debug,
            "program {program} has a new plan, with {} bytes of scratch for {} live at once",
            plan.scratch_bytes,
            Peak(&plan)
        );
        // The staging memory starts with the flag that says a call is done.
        let mut staging_bytes = GRANULE;
        let usage = |Argument { buffer, layout }: &Argument| {
            let staging_offset = staging_bytes;
            staging_bytes += layout.span_bytes().next_multiple_of(GRANULE);
            let steps = plan.uses_of(*buffer).map(|(step, _)| step).dedup().collect();
            let visits = |(step, operand): (StepId, &Operand)| match &plan.steps[step].work {
                Work::Kernel(call) if rereading.contains(&step) && !operand.may_write() => {
                    // However few bytes a block reads, they cross the bus as a whole packet.
                    call.geometry.grid[0] as usize * GRANULE.div_ceil(operand.bytes.len().max(1))
                }
                _ => 1,
            };
            let visits = plan.uses_of(*buffer).dedup_by(|one, other| one.0 == other.0).map(visits).sum();
            Usage { access: plan.access_to(*buffer), steps, visits, staging_offset }
        };
        let mut linked = Self {
            usages: plan.arguments.iter().map(usage).collect(),
            staging_bytes,
            is_tuned: false,
            is_hurried: haste.is_hurried(),
            may_start_early: !skipped_passes.contains(&Optimization::EarlyLaunch),
            put_off,
            piece,
            label: label(program, &plan.steps.raw),
            written_weights: plan.written_weights(),
            seeded: plan.steps.indices().filter(|&step| plan.steps[step].draw().is_some()).collect(),
            guarded_as: (is_guarded && plan.steps.iter().any(|step| step.guarded().is_some()))
                .then(|| format!("program {program}").into()),
            plan,
            code,
        };
        if destination.settings.kernels != KernelChoice::Original {
            linked.emit_kernels(destination)?;
        }
        Ok(linked)
    }

    pub(super) fn code_of(&self, step: StepId) -> &Code {
        &self.code[self.plan.steps[step].code.expect("linking gave each step its code")]
    }

    pub fn input_shapes(&self) -> Vec<Dims> {
        self.plan.inputs().iter().map(|input| input.layout.shape.clone()).collect()
    }

    pub fn outputs(&self) -> impl Iterator<Item = &Layout> + Clone {
        self.plan.outputs().iter().map(|argument| &argument.layout)
    }

    /// What the steps do to each argument.
    pub fn accesses(&self) -> impl Iterator<Item = Access> {
        self.usages.iter().map(|usage| usage.access)
    }

    pub fn needs_guard(&self) -> bool {
        self.guarded_as.is_some()
    }

    pub fn draws_random_numbers(&self) -> bool {
        !self.seeded.is_empty()
    }
}

fn label(program: &str, steps: &[Step]) -> Label {
    const SHOWN: usize = 24;
    let mut names: Vec<Cow<str>> = Vec::new();
    for step in steps {
        let name = match &step.work {
            _ if names.len() > SHOWN => break,
            Work::Kernel(call) => Cow::from(&*call.name),
            work => work.to_string().into(),
        };
        if !names.contains(&name) {
            names.push(name);
        }
    }
    if let Some(beyond) = names.get_mut(SHOWN) {
        *beyond = "and more".into();
    }
    format!("program {program} (kernels {})", names.join(", ")).into()
}
