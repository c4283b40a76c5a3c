//! Launches of kernels that devbound writes itself.

use std::collections::HashMap;
use std::sync::Arc;

use super::operators::ALIGNMENT;
use super::{Geometry, KernelArgument, KernelCall, Operand};
use crate::loops::emit::{Body, Emission, Launch, Machine, emit};

/// A model's layers are alike, so it writes each kernel once.
pub struct Emitter {
    pub gpu: Machine,
    /// The declarations of a guard's fields.
    guard: &'static str,
    known: HashMap<(Arc<str>, Launch), Emission<KernelCall>>,
}

impl Emitter {
    pub fn new(gpu: Machine, guard: &'static str) -> Self {
        Self { gpu, guard, known: HashMap::new() }
    }

    /// For a step with those operands.
    pub fn call(
        &mut self,
        name: &str,
        bodies: Vec<Body>,
        operands: &[Operand],
        is_guarded: bool,
    ) -> Emission<KernelCall> {
        // Every buffer and weight is aligned, a caller's tensor included.
        let misalignments = operands.iter().map(|operand| (operand.address.offset % ALIGNMENT) as i64).collect();
        let launch = Launch { bodies, misalignments, guard: is_guarded.then_some(self.guard), gpu: self.gpu };
        let write = |(name, launch): &(Arc<str>, Launch)| {
            let emitted = emit(name, launch)?;
            let geometry = Geometry { grid: [emitted.blocks, 1, 1], block: [emitted.threads, 1, 1], shared_bytes: 0 };
            let pointers = (0..operands.len()).map(|operand| KernelArgument::Pointer { operand });
            Ok(KernelCall {
                arguments: pointers.chain(is_guarded.then_some(KernelArgument::Guard)).collect(),
                checks: is_guarded.then(|| emitted.checks.into()),
                ptx: Some(emitted.ptx.into()),
                ..KernelCall::new(name.clone(), geometry, &[], Vec::new())
            })
        };
        self.known.entry((name.into(), launch)).or_insert_with_key(write).clone()
    }
}
