//! One way to fuse some products, and whether it keeps the plan's meaning.

mod epilogue;
mod prologue;
mod weights;

use std::collections::BTreeMap;

use itertools::Itertools;

use super::thin::Thin;
use crate::format::DType;
use crate::loops::emit::{Body, Machine, Product};
use crate::loops::{Call, Composer, Memory, Passed};
use crate::plan::passes::flow::Operands;
use crate::plan::{Access, BufferId, Operand, Plan, StepId, WeightId};

pub struct Fused {
    pub name: String,
    pub bodies: Vec<Body>,
    pub operands: Vec<Operand>,
    pub is_guarded: bool,
    /// The steps whose work it does.
    pub absorbed: Vec<StepId>,
    /// The buffers whose new values go to new buffers, which are the plan's next ones.
    pub renamed: Vec<BufferId>,
}

pub struct Draft<'p> {
    plan: &'p Plan,
    written_weights: &'p BTreeMap<WeightId, Access>,
    /// The first has the place of the new step.
    products: &'p [StepId],
    gpu: Machine,
    operands: Operands,
    /// Each use of memory that is left, with the step that had it.
    uses: Vec<(StepId, Operand)>,
    absorbed: Vec<StepId>,
    renamed: Vec<BufferId>,
}

impl<'p> Draft<'p> {
    pub fn new(
        plan: &'p Plan,
        written_weights: &'p BTreeMap<WeightId, Access>,
        products: &'p [StepId],
        gpu: Machine,
    ) -> Self {
        let (operands, uses, renamed) = Default::default();
        Self { plan, written_weights, products, gpu, operands, uses, absorbed: products.into(), renamed }
    }

    fn thin(&self, product: StepId) -> Thin<'p> {
        Thin::of(&self.plan.steps[product]).expect("it was chosen as one")
    }

    fn operand(&mut self, step: StepId, operand: &Operand) -> usize {
        self.uses.push((step, operand.clone()));
        self.operands.add(operand)
    }

    fn tensor(&mut self, step: StepId, operand: &Operand) -> Passed {
        Passed::Tensor { operand: self.operand(step, operand) }
    }

    /// The generated kernel that fills what the products read there, if nothing else needs that.
    fn maker(&self, read: &Operand, readers: &[StepId]) -> Option<(StepId, &'p Call)> {
        let (maker, buffer) = (self.plan.last_writer(readers[0], read)?, read.buffer()?);
        // A product may use it twice, as `x @ x.T` does.
        let uses =
            |step: StepId| self.plan.steps[step].operands.iter().filter(|it| it.buffer() == Some(buffer)).count();
        let is_private = !self.plan.is_argument(buffer)
            && self.plan.later_users(maker, buffer).all(|it| readers.contains(&it) && uses(it) == 1);
        self.plan.steps[maker].generated().filter(|_| is_private).map(|call| (maker, call))
    }

    /// A function that reads a tensor.
    fn reading(thin: &Thin, lines: i64, tensor: Passed, stored: DType, strides: [i64; 3]) -> Call {
        let mut composer = Composer::new(&[thin.batch, lines, thin.inner]);
        let offset = composer.offset(strides[..].into());
        let element = composer.load(tensor, stored, offset);
        let element = composer.convert(element, thin.dtype);
        composer.finish_with(element)
    }

    /// The products that each body makes, with their consumer.
    fn parts(&self, with_epilogues: bool) -> Vec<(Vec<StepId>, Option<StepId>)> {
        let mut parts = Vec::<(Vec<StepId>, Option<StepId>)>::new();
        for &product in self.products {
            let consumer = self.consumer(product).filter(|_| with_epilogues);
            let shape = |step| (self.thin(step).columns, self.thin(step).out.1);
            match parts.iter_mut().find(|part| consumer.is_some() && part.1 == consumer) {
                Some((pair, _)) if pair.len() == 1 && shape(pair[0]) == shape(product) => pair.push(product),
                Some(_) => parts.push((vec![product], None)),
                None => parts.push((vec![product], consumer)),
            }
        }
        parts
    }

    /// Blocks run in any order, so none may use what another writes. And no step in between may notice the move.
    fn keeps_meaning(&self) -> bool {
        let can_move =
            |(step, operand): &(StepId, Operand)| self.plan.can_move(operand, *step, self.products[0], &self.absorbed);
        let is_renamed = |(step, operand): &(StepId, Operand)| {
            *step >= self.products[0] && operand.buffer().is_some_and(|it| self.renamed.contains(&it))
        };
        self.uses.iter().all(|it| can_move(it) && !is_renamed(it))
            && self.uses.iter().tuple_combinations().all(|((_, one), (_, other))| !one.conflicts_with(other))
    }

    pub fn finish(mut self, with_prologue: bool, with_epilogues: bool) -> Option<Fused> {
        let first = self.thin(self.products[0]);
        let mut bodies = Vec::new();
        let left_in = |tensor| Self::reading(&first, first.rows, tensor, first.dtype, first.left.1);
        let left = left_in(Passed::Split { from: Memory::Shared, to: Memory::Shared });
        for (products, consumer) in self.parts(with_epilogues) {
            let Thin { dtype, batch, rows, columns, inner, .. } = self.thin(products[0]);
            let (weights, are_ready): (_, Vec<_>) =
                products.iter().map(|&it| self.weights(it)).collect::<Option<_>>()?;
            let (are_weights_ready, epilogue) = (!are_ready.contains(&false), self.epilogue(&products, consumer)?);
            let left = left.clone();
            bodies.push(Product {
                dtype,
                batch,
                rows,
                columns,
                inner,
                prologue: None,
                left,
                weights,
                are_weights_ready,
                epilogue,
            });
        }
        let mut name = "devbound_product".to_owned();
        if with_prologue {
            let prologue = self.prologue(bodies.iter().map(Product::blocks).sum())?;
            name += &format!("_after_{}", prologue.kernel.name);
            for body in &mut bodies {
                body.prologue = Some(prologue.clone());
            }
        } else {
            // It is read for each of the products, the last of which may come after a step that overwrites it.
            let passed = self.products.iter().map(|&product| self.tensor(product, first.left.0)).last()?;
            for body in &mut bodies {
                body.left = left_in(passed);
            }
        }
        self.keeps_meaning().then(|| Fused {
            name,
            bodies: bodies.into_iter().map(|product| Body::Product(product.into())).collect(),
            is_guarded: self.absorbed.iter().any(|&step| self.plan.steps[step].guarded().is_some()),
            operands: self.operands.0,
            absorbed: self.absorbed,
            renamed: self.renamed,
        })
    }
}
