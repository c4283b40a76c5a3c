//! Has the background thread compile what a program's calls could not wait for, and takes that up once it is ready.

use super::Program;
use crate::device::Gpu;
use crate::error::Result;
use crate::logging::log_line;
use crate::nvidia::cudnn::Compiler;
use crate::plan::operators::AttentionProblem;
use crate::replay::Entry;
use crate::sync::in_background;

/// A library's kernel takes 50 ms of a CPU to compile, and serves one shape.
const CALLS_OF_A_SHAPE: u64 = 32;

impl Program {
    /// After a call of a plan that is not prepared. Its work is queued, so a failure here is not the call's.
    pub(super) fn catch_up(&self, gpu: &Gpu, entry: &Entry) {
        let has_put_off = !entry.linked.put_off.is_empty() && !entry.is_improved();
        if has_put_off
            && entry.demand.calls().is_multiple_of(CALLS_OF_A_SHAPE)
            && let Err(error) = self.compile_or_improve(gpu, entry)
        {
            log_line!(Info, "program {} keeps a slower plan: {error}", self.compiled.name);
        }
    }

    #[cold]
    fn compile_or_improve(&self, gpu: &Gpu, entry: &Entry) -> Result<()> {
        let choices = &self.compiled.resources.choices;
        let lacking = Vec::from_iter(entry.linked.put_off.iter().filter(|it| !it.is_compiled(choices)).cloned());
        let delivered = entry.delivered.lock().take();
        if delivered.is_none() && !lacking.is_empty() {
            order(gpu, entry, lacking);
            return Ok(());
        }
        for (problem, plan) in delivered.into_iter().flatten() {
            problem.take_up(gpu, choices, plan)?;
        }
        let better = self.compiled.record(gpu, &self.weights, &entry.linked.input_shapes(), None)?;
        better.into_iter().for_each(|linked| entry.improve(linked));
        Ok(())
    }
}

fn order(gpu: &Gpu, entry: &Entry, problems: Vec<AttentionProblem>) {
    let (compiler, delivered) = (Compiler::of(gpu), entry.delivered.clone());
    let compile = move |problem: AttentionProblem| match problem.compile_apart(&compiler) {
        Ok(plan) => plan.map(|plan| (problem, plan)),
        Err(error) => {
            log_line!(Info, "attention of {} does without cuDNN: {error}", problem.query);
            None
        }
    };
    in_background(move || {
        let plans = problems.into_iter().filter_map(compile).collect();
        *delivered.lock() = Some(plans);
    });
}
