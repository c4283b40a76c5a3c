//! A finished plan with the code for each of its steps, and what a call must know of its arguments.

use std::borrow::Cow;

use itertools::Itertools;
use smallvec::SmallVec;

use super::{Recorder, Runnable};
use crate::device::{Gpu, Label};
use crate::error::Result;
use crate::logging::log_line;
use crate::memory::StridedCopy;
use crate::ops::{Code, Resources};
use crate::plan::passes::{self, Peak};
use crate::plan::{Access, Argument, GRANULE, Layout, Plan, Step, Work};

pub struct Linked {
    pub plan: Plan,
    pub(super) label: Label,
    code: Vec<Code>,
    /// One for each of the plan's arguments.
    pub(super) usages: Vec<Usage>,
    pub(super) staging_bytes: usize,
    /// The weights that a step may write, and how sure that is.
    pub(super) written_weights: Vec<(usize, Access)>,
    /// The steps that each call gives a new seed.
    pub(super) seeded: Vec<usize>,
}

/// What the steps do with an argument.
pub(super) struct Usage {
    pub access: Access,
    /// The steps to patch when its address changes.
    pub steps: SmallVec<[usize; 4]>,
    pub staging_offset: usize,
}

impl Linked {
    /// The recorder's plan must have been given its arguments.
    pub fn new(
        gpu: &Gpu,
        resources: &Resources,
        program: &str,
        Recorder { plan, mut code, .. }: Recorder,
    ) -> Result<Self> {
        let mut plan = passes::run_all(plan, cfg!(debug_assertions) || gpu.device.debug)?;
        for step in plan.steps.iter_mut().filter(|step| step.code.is_none()) {
            code.push(find_code(gpu, resources, step)?);
            step.code = Some(code.len() - 1);
        }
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
            Usage { access: plan.access_to(*buffer), steps, staging_offset }
        };
        Ok(Self {
            usages: plan.arguments.iter().map(usage).collect(),
            staging_bytes,
            label: label(program, &plan.steps),
            written_weights: plan.written_weights(),
            seeded: plan.steps.iter().positions(|step| step.seed().is_some()).collect(),
            plan,
            code,
        })
    }

    #[inline]
    pub(super) fn step(&self, index: usize) -> Runnable<'_> {
        let step = &self.plan.steps[index];
        Runnable { step, code: &self.code[step.code.expect("linking gave each step its code")] }
    }

    #[inline]
    pub fn outputs(&self) -> impl Iterator<Item = &Layout> + Clone {
        self.plan.outputs().iter().map(|argument| &argument.layout)
    }

    pub fn draws_random_numbers(&self) -> bool {
        !self.seeded.is_empty()
    }
}

/// For a step that a pass made. A copy becomes a launch of our kernel.
fn find_code(gpu: &Gpu, resources: &Resources, step: &mut Step) -> Result<Code> {
    let (Work::Copy(layout), [to, from]) = (&step.work, &*step.operands) else {
        unreachable!("the passes make only copies");
    };
    let (to, from, copy) = (to.address.pointer()?, from.address.pointer()?, StridedCopy::new(layout, layout));
    let (launch, kernel) = resources.builtins.strided_copy(gpu, to, from, &copy)?.into_step();
    step.work = launch.work;
    step.operands.iter_mut().zip(launch.operands).for_each(|(operand, parameter)| operand.slot = parameter.slot);
    Ok(Code::Kernel(kernel))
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
