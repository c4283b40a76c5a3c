//! Compiles the kernels that devbound emits, and on request puts one in the place of each generated kernel.

use std::collections::HashMap;
use std::sync::Arc;

use super::comparison::{Comparison, Finding};
use super::compiling::compile_each;
use super::{Destination, Linked};
use crate::device::Gpu;
use crate::error::{Result, error};
use crate::kernel::{Guard, Kernel, machine_code};
use crate::logging::log_line;
use crate::loops::emit::{Body, Machine};
use crate::ops::{Code, KernelChoice};
use crate::plan::{Emitter, KernelCall, Plan, Step, Work};

pub(super) fn emitter_for(gpu: &Gpu) -> Emitter {
    let properties = &gpu.device.properties;
    let machine = Machine { architecture: properties.architecture, multiprocessors: properties.multiprocessors };
    Emitter::new(machine, Guard::PTX_PARAMETERS)
}

/// The kernels that passes have emitted for a plan, by their PTX.
pub(super) fn compile_all(gpu: &Gpu, plan: &Plan) -> Result<HashMap<Arc<str>, Arc<Kernel>>> {
    const JOBS_FOR_A_HELPER: usize = 2;
    let source = |step: &Step| {
        if let Work::Kernel(call) = &step.work { Some((call.ptx.clone()?, call.name.clone())) } else { None }
    };
    let sources = Vec::from_iter(HashMap::<_, _>::from_iter(plan.steps.iter().filter_map(source)));
    let compiled = compile_each(gpu, sources, JOBS_FOR_A_HELPER, None, |gpu, (ptx, _)| machine_code(gpu, ptx));
    compiled
        .into_iter()
        .map(|((ptx, name), code)| Ok((ptx.clone(), Kernel::emitted(gpu, &code?, ptx, &name)?)))
        .collect()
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
            let (Work::Kernel(call), Some(generated)) = (&original.work, original.generated()) else { continue };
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
