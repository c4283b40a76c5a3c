//! On request, puts a kernel that devbound emits in the place of each generated one.

use std::collections::HashMap;
use std::sync::Arc;

use super::comparison::{Comparison, Finding};
use super::{Destination, Linked};
use crate::device::Gpu;
use crate::driver::Properties;
use crate::error::{Result, error};
use crate::kernel::{Guard, Kernel, machine_code};
use crate::logging::log_line;
use crate::loops::emit::{Body, Machine};
use crate::ops::{Code, KernelChoice};
use crate::plan::{Emitter, KernelCall, Step, Work};

/// What kernels are emitted for.
pub(super) fn machine_of(gpu: &Gpu) -> Machine {
    let &Properties { architecture, multiprocessors, max_shared_bytes: shared_bytes, .. } = &gpu.device.properties;
    Machine { architecture, multiprocessors, shared_bytes }
}

pub(super) fn emitter_for(gpu: &Gpu) -> Emitter {
    Emitter::new(machine_of(gpu), Guard::PTX_PARAMETERS)
}

impl Linked {
    /// Replaces every kernel that can be emitted.
    pub(super) fn emit_kernels(&mut self, destination: &Destination) -> Result<()> {
        let gpu = destination.gpu;
        let mut compiled = HashMap::<Arc<str>, Arc<Kernel>>::new();
        let mut emitter = emitter_for(gpu);
        let mut count = 0;
        for index in self.plan.steps.indices() {
            let original = &self.plan.steps[index];
            let Work::Kernel(call @ KernelCall { generated: Some(generated), ptx: None, .. }) = &original.work else {
                continue;
            };
            let bodies = vec![Body::Kernel(generated.clone())];
            let emitted = match emitter.call(&call.name, bodies, &original.operands, call.checks.is_some()) {
                Ok(emitted) => emitted,
                Err(why) => {
                    log_line!(Info, "kernel {} is not emitted, because it {why}", call.name);
                    continue;
                }
            };
            let ptx = emitted.ptx.clone().expect("it has been emitted");
            let work = Work::Kernel(KernelCall { generated: call.generated.clone(), ..emitted });
            let mut step = Step { work, ..original.clone() };
            if !compiled.contains_key(&ptx) {
                let kernel = Kernel::emitted(gpu, &machine_code(gpu, &ptx)?, ptx.clone(), &call.name)?;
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
            let [original, emitted] = comparison.time()?.map(|time| time.as_nanos());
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
