//! Queues a plan that has no graph almost as fast as one that has. A call of a library takes twice as long as the launch
//! that it ends in, so that launch is kept.

use index_vec::IndexVec;

use super::Binding;
use crate::device::{Gpu, Stream};
use crate::driver::CapturedLaunch;
use crate::error::Result;
use crate::ops::Code;
use crate::plan::operators::LibraryCall;
use crate::plan::{StepId, Work};
use crate::replay::Runnable;

pub(super) enum Shortcut {
    None,
    /// What a library launches. It has no address that changes from call to call.
    Launches(Box<[CapturedLaunch]>),
    /// The form of the step's kernel that starts while the one before it still runs.
    Early(Code),
}

/// A plan has few of the other calls, so they stay with their libraries.
fn is_common(call: &LibraryCall) -> bool {
    matches!(call, LibraryCall::Product { .. } | LibraryCall::Convolution(_))
}

impl Binding {
    pub(super) fn find_shortcuts(&self, gpu: &Gpu) -> Result<IndexVec<StepId, Shortcut>> {
        let (linked, plan) = (&*self.linked, &self.linked.plan);
        let runnable = |step| self.arguments.apply_to(linked, step);
        // It is never launched. After a kernel, a library shows which of its own may start early.
        let mut graph = gpu.create_graph()?;
        let any_kernel = plan.steps.indices().find(|&step| matches!(plan.steps[step].work, Work::Kernel(_)));
        let before = any_kernel.map(|step| runnable(step).add_to(gpu, &mut graph, &[])).transpose()?;
        let shortcut = |step: StepId| {
            // Constants are read before a kernel's wait, so the step after them waits for all of them.
            if step <= plan.constant_steps {
                return Ok(Shortcut::None);
            }
            let found = match (&plan.steps[step].work, &before) {
                (Work::Library(call), Some(before)) if is_common(call) => {
                    match runnable(step).add_to(gpu, &mut graph, before)?[..] {
                        [last] => gpu.launches_between(before[0], last)?.map(|all| Shortcut::Launches(all.into())),
                        _ => None,
                    }
                }
                _ if linked.may_start_early => {
                    linked.early_form(gpu, step)?.map(|it| Shortcut::Early(Code::Kernel(it)))
                }
                _ => None,
            };
            Ok(found.unwrap_or(Shortcut::None))
        };
        plan.steps.indices().map(shortcut).collect()
    }

    pub(super) fn queue_step(&self, gpu: &Gpu, step: StepId, stream: Stream) -> Result<()> {
        let runnable = self.arguments.apply_to(&self.linked, step);
        match self.shortcuts.get(step) {
            Some(Shortcut::Launches(launches)) => launches.iter().try_for_each(|it| gpu.launch_again(it, stream.raw)),
            Some(Shortcut::Early(code)) => Runnable { code, ..runnable }.queue_early(gpu, stream),
            Some(Shortcut::None) | None => runnable.queue(gpu, stream),
        }
    }
}
