//! What the numbers in a failure on the GPU stand for.

use std::sync::Arc;

use crate::device::Label;
use crate::error::{Error, error};
use crate::sync::Mutex;

/// The code of a failure that was found on the CPU.
pub const FAILED_ON_CPU: u64 = u64::MAX;

/// Which check failed in which call. The layout is that of `conclusion.cu`.
#[derive(Clone, Copy)]
pub struct Cause {
    /// The kernel's number, above 32 bits with the number of its check. It is 0 if nothing has failed.
    pub code: u64,
    /// Among its program's calls, from 1. It is 0 for work that is no call's.
    pub call: u64,
    /// Among the launches of the host's graph, from 1. It is 0 if the call was not captured.
    pub launch: u64,
}

struct Kernel {
    program: Label,
    name: Arc<str>,
    checks: Arc<[String]>,
}

/// The guarded kernels of all the programs that share a state, since one's failure is the cause of another's.
#[derive(Default)]
pub struct Checks(Mutex<Vec<Kernel>>);

/// How a message names a call.
pub fn call_name(call: u64, launch: u64) -> String {
    if launch == 0 { format!("call {call}") } else { format!("launch {launch} of the captured call {call}") }
}

impl Checks {
    /// The number by which the kernel is to name itself.
    pub fn number_of(&self, program: &Label, name: &Arc<str>, checks: &Arc<[String]>) -> u64 {
        let mut kernels = self.0.lock();
        let known = kernels.iter().position(|it| it.name == *name && it.checks == *checks && it.program == *program);
        known.unwrap_or_else(|| {
            kernels.push(Kernel { program: program.clone(), name: name.clone(), checks: checks.clone() });
            kernels.len() - 1
        }) as u64
    }

    pub fn explain(&self, Cause { code, call, launch }: Cause) -> Error {
        if code == FAILED_ON_CPU {
            return error!(DEVBOUND_ERROR_MODEL, "call {call} failed halfway");
        }
        let kernels = self.0.lock();
        let Kernel { program, name, checks } = &kernels[(code >> u32::BITS) as usize];
        let check = &checks[code as u32 as usize - 1];
        let subject = if call == 0 { String::new() } else { format!("{} of ", call_name(call, launch)) };
        error!(DEVBOUND_ERROR_BAD_INDEX, "{subject}{program} failed in kernel {name}: {check}")
    }
}

/// The error of a call that has spoiled its state.
pub fn spoiling(error: &Error) -> Error {
    Error::new(error.status(), format!("{error}. Its state may be spoiled until it is reset"))
}

/// The error of each call that comes after that one.
pub fn spoiled_by(cause: &Error) -> Error {
    error!(DEVBOUND_ERROR_STATE_SPOILED, "the state may be spoiled, so reset or restore it: {cause}")
}
