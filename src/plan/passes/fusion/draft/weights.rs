//! Finds how a product gets its weights: as they lie, from the kernel that makes them, or from fewer bits.

use super::Draft;
use crate::format::DType;
use crate::loops::emit::Weights;
use crate::loops::{Call, Composer, Passed};
use crate::plan::operators::Packing;
use crate::plan::{Operand, StepId};

impl Draft<'_> {
    /// Also says whether what they read never changes during a call.
    pub(super) fn weights(&mut self, product: StepId) -> Option<(Weights, bool)> {
        let (thin, first_use) = (self.thin(product), self.uses.len());
        let (operand, strides) = thin.weights;
        let weights = match thin.packing {
            Some((Packing::Nibbles { words_for_a_lane, group }, scales)) => Weights::Nibbles {
                words: self.words_of_nibbles(product, words_for_a_lane),
                words_for_a_lane,
                scales: self.scales_of_nibbles(product, scales, group),
                group,
            },
            Some((Packing::Bytes { .. }, _)) => Weights::Elements(Self::reading(
                &thin,
                thin.columns,
                self.tensor(product, operand),
                DType::Int8,
                strides,
            )),
            None => Weights::Elements(self.made_weights(product).or_else(|| self.plain_weights(product))?),
        };
        let is_steady = |(_, operand): &(StepId, Operand)| {
            operand.weight().is_some_and(|it| !self.written_weights.contains_key(&it))
        };
        let follows_indices = weights.calls().iter().any(|call| call.kernel.may_meet_a_bad_index());
        Some((weights, self.uses[first_use..].iter().all(is_steady) && !follows_indices))
    }

    fn plain_weights(&mut self, product: StepId) -> Option<Call> {
        let thin = self.thin(product);
        let (operand, strides) = thin.weights;
        thin.is_in_words(thin.weights, thin.columns)
            .then(|| Self::reading(&thin, thin.columns, self.tensor(product, operand), thin.dtype, strides))
    }

    fn made_weights(&mut self, product: StepId) -> Option<Call> {
        let thin = self.thin(product);
        let (read, strides) = thin.weights;
        let (maker, call) = self.maker(read, &[product])?;
        let (step, (result, dense)) = (&self.plan.steps[maker], call.only_result()?);
        let written = &step.operands[call.operand(result)?];
        let is_covered =
            written.address == read.address && read.bytes.len() <= dense.elements as usize * thin.dtype.size();
        if !is_covered || call.kernel.parameters[result].dtype != thin.dtype {
            return None;
        }
        let function = call.as_function(&[thin.batch, thin.columns, thin.inner], strides[..].into())?;
        function.streamed_bytes()?;
        self.absorbed.push(maker);
        Some(function.with_tensors(|_, operand| match &step.operands[operand] {
            result if result.may_write() => Passed::Number(0),
            source => self.tensor(maker, source),
        }))
    }

    /// They lie by eight columns, by piece, by column, by lane and by word.
    fn words_of_nibbles(&mut self, product: StepId, words_for_a_lane: i64) -> Call {
        let thin = self.thin(product);
        let (in_a_line, in_a_piece) = (thin.inner / 8, 4 * words_for_a_lane);
        let mut composer = Composer::new(&[1, thin.columns, in_a_line]);
        let offset =
            composer.tiled_offset(&[(1, 8, [in_a_piece, 8 * in_a_line]), (2, in_a_piece, [1, 8 * in_a_piece])]);
        let word = composer.load(self.tensor(product, thin.weights.0), DType::Int32, offset);
        composer.finish_with(word)
    }

    fn scales_of_nibbles(&mut self, product: StepId, scales: &Operand, group: i64) -> Call {
        let thin = self.thin(product);
        let mut composer = Composer::new(&[1, thin.columns, thin.inner / group]);
        let offset = composer.offset([0, 1, thin.columns][..].into());
        let pair = composer.load(self.tensor(product, scales), DType::Int32, offset);
        composer.finish_with(pair)
    }
}
