//! One call's way through the ledger: it is numbered, admitted to its state, and closed with a verdict.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::checks::{FAILED_ON_CPU, spoiling};
use super::conclusion::{Conclusion, overwrite_on_cpu};
use super::{Counters, Guard, Ledger, Log, Soundness};
use crate::device::{Gpu, Stream};
use crate::error::{Error, Result};
use crate::kernel::Writes;
use crate::memory::RealTensor;
use crate::ops::Resources;
use crate::status::DEVBOUND_ERROR_STATE_SPOILED;

/// How a call's verdict reaches the caller.
#[derive(Clone, Copy, PartialEq)]
pub enum Delivery {
    /// The call waits for its checks, and returns it.
    Returned,
    /// Through an event or a callback.
    Submitted,
    /// The call is in a graph of the host's, who asks after each launch.
    Asked,
    /// The call is in a graph of the host's, and nobody asks. So a failure ends the context.
    Fatal,
}

pub struct OpenCall<'c> {
    ledger: &'c Ledger,
    pub(super) resources: &'c Resources,
    pub(super) counters: &'c Arc<Counters>,
    /// Among its program's calls, from 1.
    pub number: u64,
    pub delivery: Delivery,
    /// Where a submitted call will leave its verdict, unless it is already known to succeed.
    pub log: Option<Arc<Log>>,
}

/// The work that a call has queued.
pub struct Run<'r, 't> {
    pub stream: Stream,
    pub outputs: &'r [RealTensor<'t>],
    pub state: &'r Soundness,
    /// Whether any program has written that state. If so, the call holds its turn, unless it is captured.
    pub has_state: bool,
    pub writes_state: bool,
    /// If a kernel has checked an index.
    pub guard: Option<&'r mut Guard>,
}

impl Ledger {
    /// Counts a call, and its failure, whether it gets as far as running or not.
    pub fn with_call(
        &self,
        resources: &Resources,
        counters: &Arc<Counters>,
        delivery: Delivery,
        call: impl FnOnce(OpenCall) -> Result<()>,
    ) -> Result<()> {
        let number = counters.calls.fetch_add(1, Relaxed) + 1;
        call(OpenCall { ledger: self, resources, counters, number, delivery, log: None })
            .inspect_err(|_| _ = counters.failures.fetch_add(1, Relaxed))
    }
}

impl OpenCall<'_> {
    pub fn is_awaited(&self) -> bool {
        self.delivery == Delivery::Returned
    }

    /// For the holder of a state's turn, before it queues anything. Fails the call if the state is known to be spoiled.
    pub fn admit(&self, gpu: &Gpu, state: &Soundness, outputs: &[RealTensor], stream: Stream) -> Result<()> {
        let admitted = if self.is_awaited() { state.check(gpu, stream) } else { state.check_known() };
        if admitted.as_ref().is_err_and(|error| error.status() == DEVBOUND_ERROR_STATE_SPOILED) {
            overwrite_on_cpu(outputs);
            let conclusion = Conclusion { known_failure: FAILED_ON_CPU, ..Conclusion::default() };
            conclusion.queue(gpu, self.resources, outputs, stream)?;
        }
        admitted
    }

    /// `outcome` is that of queueing the run and, if the call is awaited, of waiting for its checks. This may queue more work,
    /// so fences come after it.
    pub fn close(&mut self, gpu: &Gpu, mut run: Run, outcome: Result<()>) -> Result<()> {
        let outcome = outcome.and_then(|()| match (self.delivery, &run.guard) {
            (Delivery::Returned, Some(guard)) => guard.verdict(self.number),
            (Delivery::Returned, None) => Ok(()),
            _ => self.defer(gpu, &run),
        });
        match outcome {
            Ok(()) => {
                if let Some(guard) = &mut run.guard {
                    guard.is_clear = true;
                }
                Ok(())
            }
            // Nothing has run.
            Err(error) if run.stream.is_capturing() => Err(error),
            Err(error) => Err(self.fail(gpu, &run, error)),
        }
    }

    /// Leaves the verdict to the GPU.
    fn defer(&mut self, gpu: &Gpu, run: &Run) -> Result<()> {
        let is_captured = run.stream.is_capturing();
        // A graph may be launched at any time, so what is known of the state today says nothing.
        let may_find_spoiled_state = run.has_state && (is_captured || run.state.is_in_doubt());
        if run.guard.is_none() && !may_find_spoiled_state {
            return Ok(());
        }
        let mut conclusion = self.conclusion(gpu, run)?;
        if self.delivery == Delivery::Fatal {
            conclusion.is_fatal = 1;
            return conclusion.queue(gpu, self.resources, &[], run.stream);
        }

        let log = Log::new(gpu, self, run)?;
        conclusion.log = Writes(log.words.address());
        conclusion.capacity = log.capacity;
        if run.writes_state && run.guard.is_some() {
            run.state.doubt(is_captured);
        }
        if is_captured {
            gpu.keep_for(run.stream, log.clone())?;
        }
        conclusion.queue(gpu, self.resources, run.outputs, run.stream)?;
        self.ledger.add(self.log.insert(log).clone());
        Ok(())
    }

    /// For a failure that the CPU knows of. Returns what the caller is told.
    fn fail(&self, gpu: &Gpu, run: &Run, error: Error) -> Error {
        overwrite_on_cpu(run.outputs);
        // If the driver refuses this too, the first error is still the one that explains the call.
        _ = self.conclusion(gpu, run).and_then(|conclusion| {
            Conclusion { known_failure: FAILED_ON_CPU, ..conclusion }.queue(
                gpu,
                self.resources,
                run.outputs,
                run.stream,
            )
        });
        if !run.writes_state || error.status() == DEVBOUND_ERROR_STATE_SPOILED || error.is_terminal() {
            return error;
        }
        run.state.spoil(&error);
        spoiling(&error)
    }

    fn conclusion(&self, gpu: &Gpu, run: &Run) -> Result<Conclusion> {
        let [state, state_copy] = if run.has_state { run.state.flag(gpu, self.resources)? } else { [0; 2] };
        let [failure, report] =
            run.guard.as_ref().map_or([0; 2], |guard| [guard.failure.address, guard.report.address()]);
        Ok(Conclusion {
            failure: Writes(failure),
            report: Writes(report),
            state: Writes(state),
            state_copy: Writes(state_copy),
            call: self.number,
            writes_state: run.writes_state.into(),
            is_captured: run.stream.is_capturing().into(),
            ..Conclusion::default()
        })
    }
}
