//! Takes in the kernel that uses the result.

use itertools::Itertools;

use super::Draft;
use crate::loops::{Call, Composer, Passed, Strides};
use crate::plan::StepId;
use crate::plan::operators::Packing;

impl Draft<'_> {
    /// The pointwise kernel that alone uses the product's result, each element at one point.
    pub(super) fn consumer(&self, product: StepId) -> Option<StepId> {
        let thin = self.thin(product);
        let (out, strides) = thin.out;
        let mut users = self.plan.later_users(product, out.buffer()?);
        let consumer = users.next()?;
        let (step, call) = (&self.plan.steps[consumer], self.plan.steps[consumer].generated()?);
        let (tensor, operand) =
            call.tensors().filter(|&(_, it)| step.operands[it].buffer() == out.buffer()).exactly_one().ok()?;
        let dense =
            call.sized().one_to_one(tensor).filter(|_| call.is_pointwise() && thin.is_packed(strides, thin.columns))?;
        let is_whole = step.operands[operand].address == out.address
            && dense.elements == thin.batch * thin.rows * thin.columns
            && call.kernel.parameters[tensor].dtype == thin.dtype;
        let is_last = call.kernel.writes(tensor) || (users.next().is_none() && !self.plan.is_argument(out.buffer()?));
        (is_whole && is_last).then_some(consumer)
    }

    /// For one product, or for two that have one consumer.
    pub(super) fn epilogue(&mut self, products: &[StepId], consumer: Option<StepId>) -> Option<Call> {
        let thin = self.thin(products[0]);
        let mut composer = Composer::new(&[thin.batch, thin.rows, thin.columns]);
        let mut results = Vec::new();
        for (index, &product) in products.iter().enumerate() {
            let own = self.thin(product);
            let bias = own.bias.map(|(operand, strides)| {
                let offset = composer.offset(Strides::from(&strides[..]));
                composer.load(self.tensor(product, operand), thin.dtype, offset)
            });
            let scale = match own.packing {
                Some((Packing::Bytes { scale }, operand)) => {
                    let offset = composer.offset(Strides::from(&[0, 0, 1][..]));
                    Some(composer.load(self.tensor(product, operand), scale, offset))
                }
                _ => None,
            };
            results.push((own.out.0.address, composer.sum(index, scale, bias, thin.dtype)));
        }
        let offset = composer.offset(thin.out.1[..].into());
        let Some(consumer) = consumer else {
            composer.store(self.tensor(products[0], thin.out.0), offset, results[0].1);
            return Some(composer.finish());
        };
        let step = &self.plan.steps[consumer];
        let call = step.generated()?;
        let result_for = |tensor| {
            Some(results.iter().find(|it| Some(it.0) == call.operand(tensor).map(|it| step.operands[it].address))?.1)
        };
        let sized = call.sized();
        let read = call.tensors().filter(|&(tensor, _)| result_for(tensor).is_some());
        let dense = read.map(|(tensor, _)| sized.one_to_one(tensor)).all_equal_value().ok()??;
        self.absorbed.push(consumer);
        let adopted = call.with_tensors(|tensor, operand| match &step.operands[operand] {
            operand if result_for(tensor).is_some() && !operand.may_write() => Passed::Number(0),
            operand => self.tensor(consumer, operand),
        });
        composer.inline(&adopted, (&dense, offset), result_for);
        (!call.is_tangled()).then(|| composer.finish())
    }
}
