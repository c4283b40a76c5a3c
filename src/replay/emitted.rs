//! Puts a kernel that devbound emits in the place of a generated one.

use std::collections::HashMap;
use std::sync::Arc;

use index_vec::IndexVec;

use super::comparison::{Comparison, Finding};
use super::{Destination, Linked};
use crate::device::Gpu;
use crate::error::{Result, error};
use crate::kernel::{Guard, Kernel};
use crate::logging::log_line;
use crate::loops::emit::{self, Emission, Launch};
use crate::ops::{Code, KernelChoice};
use crate::plan::{Generated, Geometry, KernelArgument, KernelCall, Passed, Step, Work};

/// What every buffer and weight is aligned to, a caller's tensor included.
const ALIGNMENT: usize = 16;

/// The same step with PTX of ours.
fn emit_step(gpu: &Gpu, step: &Step, call: &KernelCall, generated: &Generated) -> Emission<(Step, String)> {
    let misalignment = |passed: &Passed| match *passed {
        Passed::Tensor { operand } => (step.operands[operand].address.offset % ALIGNMENT) as i64,
        Passed::Number(_) => 0,
    };
    let launch = Launch {
        numbers: &generated.numbers(),
        misalignments: &generated.arguments.iter().map(misalignment).collect::<IndexVec<_, _>>(),
        architecture: gpu.device.properties.architecture,
        multiprocessors: gpu.device.properties.multiprocessors,
        guard: call.checks.is_some().then_some(Guard::PTX_PARAMETERS),
    };
    let emitted = emit::emit(&generated.kernel, &launch)?;
    let pointers = generated.tensors().map(|(_, operand)| KernelArgument::Pointer { operand });
    let call = KernelCall {
        geometry: Geometry { grid: [emitted.blocks, 1, 1], block: [emitted.threads, 1, 1], shared_bytes: 0 },
        attributes: Vec::new(),
        arguments: pointers.chain(launch.guard.map(|_| KernelArgument::Guard)).collect(),
        checks: launch.guard.map(|_| emitted.checks.into()),
        ..call.clone()
    };
    Ok((Step { work: Work::Kernel(call), ..step.clone() }, emitted.ptx))
}

impl Linked {
    /// Replaces every kernel that can be emitted.
    pub(super) fn emit_kernels(&mut self, destination: &Destination) -> Result<()> {
        let gpu = destination.gpu;
        let mut compiled = HashMap::<String, Arc<Kernel>>::new();
        let mut count = 0;
        for index in self.plan.steps.indices() {
            let original = &self.plan.steps[index];
            let (Work::Kernel(call), Some(generated)) = (&original.work, original.generated()) else { continue };
            let (mut step, ptx) = match emit_step(gpu, original, call, generated) {
                Ok(emitted) => emitted,
                Err(why) => {
                    log_line!(Info, "kernel {} is not emitted, because it {why}", call.name);
                    continue;
                }
            };
            if !compiled.contains_key(&ptx) {
                let kernel = Kernel::compile(gpu, &ptx, &call.name)?;
                if destination.settings.kernels == KernelChoice::Compared {
                    let sides = [(original, self.code_of(index)), (&step, &Code::Kernel(kernel.clone()))];
                    compare(destination, self, sides)?;
                }
                compiled.insert(ptx.clone(), kernel);
            }
            step.code = Some(self.code.push(Code::Kernel(compiled[&ptx].clone())));
            self.plan.steps[index] = step;
            count += 1;
        }
        self.plan.notes.push(format!("kernels that devbound emitted: {count}"));
        Ok(())
    }
}

fn compare(destination: &Destination, linked: &Linked, sides: [(&Step, &Code); 2]) -> Result<()> {
    let name = &sides[0].0.work;
    let comparison = Comparison::new(destination, &linked.plan, sides)?;
    match comparison.run()? {
        Finding::Agrees => {
            let [original, emitted] = comparison.times()?.map(|time| time.as_nanos());
            log_line!(
                Info,
                "kernel {name} agrees with its emitted copy, which takes {emitted} ns against {original} ns"
            );
        }
        Finding::NotCompared => {
            log_line!(Info, "kernel {name} is not compared, because random data is not safe for it")
        }
        Finding::Differs(difference) => {
            return Err(error!(
                DEVBOUND_ERROR_INTERNAL,
                "a bug in devbound: the emitted copy of kernel {name} {difference}"
            ));
        }
    }
    Ok(())
}
