//! A call that runs the model's own wrapper, and launches each step as that asks for it.

use super::direct::Direct;
use super::execute::refuse_capture;
use super::{Call, Program};
use crate::device::Gpu;
use crate::error::{Error, Result, fail};
use crate::ledger::{Delivery, Run};
use crate::memory::RealTensor;
use crate::plan::Access;
use crate::replay::{cannot_keep_change, refuse_lost_change};
use crate::status::{
    DEVBOUND_ERROR_BAD_INDEX, DEVBOUND_ERROR_DRIVER, DEVBOUND_ERROR_MODEL, DEVBOUND_ERROR_STATE_SPOILED,
};

/// Whether the run itself went wrong. Any other error is about the call's arguments or its memory.
fn is_failed_run(error: &Error) -> bool {
    let statuses =
        [DEVBOUND_ERROR_BAD_INDEX, DEVBOUND_ERROR_STATE_SPOILED, DEVBOUND_ERROR_MODEL, DEVBOUND_ERROR_DRIVER];
    statuses.contains(&error.status()) || error.is_terminal()
}

impl Program {
    pub(super) fn run_unplanned(&self, gpu: &Gpu, call: &mut Call) -> Result<()> {
        if call.stream.is_capturing() {
            return Err(refuse_capture(&self.why_not_replayed().unwrap_or_default().to_string_lossy()));
        }
        let mut outputs_are_right = true;
        for (index, output) in call.given_outputs() {
            match &self.signature().outputs[index].spec {
                Some(spec) if !spec.admits(&output.layout()) => {
                    fail!(
                        DEVBOUND_ERROR_TENSOR_MISMATCH,
                        "output {index} is {}, but the result is {spec}",
                        output.layout()
                    )
                }
                spec => outputs_are_right &= spec.as_ref().is_some_and(|spec| spec.is_fixed()),
            }
        }
        // Only the run shows whether it changes an input that shares memory.
        let inputs = &call.tensors[..call.input_count];
        let may_lose_a_change = (0..inputs.len()).any(|index| cannot_keep_change(inputs, index));
        self.run_directly(gpu, call, !outputs_are_right || may_lose_a_change)
    }

    pub(super) fn run_directly(&self, gpu: &Gpu, call: &mut Call, may_be_refused: bool) -> Result<()> {
        let state = &self.weights.state;
        let stream = call.stream;
        let turn = state.take_turn(gpu, stream)?;
        let has_cpu_outputs = call.tensors[call.input_count..].iter().any(|output| output.on_cpu);
        if has_cpu_outputs {
            call.open.delivery = Delivery::Returned;
        }
        if state.is_written() {
            call.open.admit(gpu, &state.soundness, &call.tensors[call.input_count..], stream)?;
        }
        let mut direct = Direct::new(gpu, self, stream, call.open.number, may_be_refused)?;
        let outcome = self.stage_run_deliver(gpu, call, &mut direct);
        let is_undone = outcome.is_err() && direct.undo();
        let mut effects = direct.finish();
        gpu.note_queued(&self.compiled.label, stream);

        // Other threads need not wait while this one does, unless they share a state with it.
        let has_state = state.is_written();
        let turn = has_state.then_some(turn);
        let is_refused = outcome.as_ref().is_err_and(|it| !is_failed_run(it) && (is_undone || !effects.writes_state));
        let outcome = if is_refused {
            outcome
        } else {
            let waits = has_cpu_outputs || effects.checks_indices && call.open.is_awaited();
            let outcome = outcome.and_then(|()| if waits { gpu.synchronize(stream, None) } else { Ok(()) });
            // A bad index spoils a state in a direct run exactly when it would in a replay.
            let is_bad_index = outcome.as_ref().is_err_and(|error| error.status() == DEVBOUND_ERROR_BAD_INDEX);
            let run = Run {
                stream,
                outputs: &call.tensors[call.input_count..],
                state: &state.soundness,
                has_state,
                writes_state: effects.writes_state && (is_bad_index || !is_undone),
                guard: effects.lent.as_mut().filter(|_| effects.checks_indices).map(|lent| &mut lent.guard),
            };
            call.open.close(gpu, run, outcome)
        };
        // Also after a failure, since some of the work may be queued.
        let passed_on = turn.map_or(Ok(()), |mut turn| turn.place_or_wait(gpu, stream));
        outcome.and(passed_on).and(self.direct_runs.fence(gpu, effects.lent, stream))
    }

    fn stage_run_deliver<'d>(&self, gpu: &Gpu<'d>, call: &mut Call, direct: &mut Direct<'_, 'd>) -> Result<()> {
        let given = &call.tensors[..call.input_count];
        let mut staged = Vec::with_capacity(given.len());
        for (index, (input, tensor)) in self.signature().inputs.iter().zip(given).enumerate() {
            staged.push(direct.stage(input, tensor, cannot_keep_change(given, index))?);
        }
        let inputs: Vec<_> = staged.iter().map(|staged| staged.tensor.clone()).collect();
        let results = match self.runs_in_pieces(gpu) {
            true => self.run_in_pieces(gpu, direct, &inputs)?,
            false => self.compiled.run(gpu, direct, &inputs)?,
        };

        let accesses: Vec<Access> = staged.iter().map(|staged| direct.access_to_copy(staged)).collect();
        (0..given.len())
            .filter(|&index| accesses[index] == Access::Write)
            .try_for_each(|index| refuse_lost_change(given, index))?;
        let mut given_away = Vec::new();
        for &place in call.pooled() {
            let (output, result) = (&mut call.tensors[place], &results[place - call.input_count]);
            if let Some(address) = (output.address == 0).then(|| direct.give_away(result)).flatten() {
                // SAFETY: the block holds this result, and the caller frees it in stream order.
                *output = unsafe { RealTensor::with_layout(address, &result.layout, false) };
                given_away.push(place);
            }
        }
        self.accept_outputs(gpu, call, results.iter().map(|result| &result.layout))?;
        for (index, (to, from)) in call.tensors.iter().zip(inputs.iter().chain(&results)).enumerate() {
            let changed_input = |&access: &Access| access != Access::Read && to.can_change();
            if accesses.get(index).map_or(!given_away.contains(&index), changed_input) {
                direct.deliver(to, from)?;
            }
        }
        Ok(())
    }
}
