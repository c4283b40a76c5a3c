//! One way to fuse some products, and whether it keeps the plan's meaning.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::thin::Thin;
use crate::loops::emit::{Body, Machine, Product};
use crate::loops::{Call, Composer, Memory, Passed, Strides};
use crate::plan::passes::flow::{Operands, fills};
use crate::plan::{Access, BufferId, Operand, Plan, StepId, WeightId};

fn knob(name: &str, default: i64) -> i64 {
    std::env::var(name).ok().and_then(|it| it.parse().ok()).unwrap_or(default)
}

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
        let is_private =
            !self.plan.is_argument(buffer) && self.plan.later_users(maker, buffer).all(|it| readers.contains(&it));
        self.plan.steps[maker].generated().filter(|_| is_private).map(|call| (maker, call))
    }

    /// A function that reads a tensor.
    fn reading(thin: &Thin, lines: i64, tensor: Passed, strides: [i64; 3]) -> Call {
        let mut composer = Composer::new(&[thin.batch, lines, thin.inner]);
        let offset = composer.offset(strides[..].into());
        let element = composer.load(tensor, thin.dtype, offset);
        composer.finish_with(element)
    }

    /// The function for the weights, and whether what it reads never changes during a call.
    fn weights(&mut self, product: StepId) -> Option<(Call, bool)> {
        let (thin, first_use) = (self.thin(product), self.uses.len());
        let function = match self.made_weights(product) {
            Some(function) => function,
            None if thin.is_in_words(thin.weights, thin.columns) => {
                Self::reading(&thin, thin.columns, self.tensor(product, thin.weights.0), thin.weights.1)
            }
            None => return None,
        };
        let is_steady = |(_, operand): &(StepId, Operand)| {
            operand.weight().is_some_and(|it| !self.written_weights.contains_key(&it))
        };
        let are_ready = self.uses[first_use..].iter().all(is_steady) && !function.kernel.may_meet_a_bad_index();
        Some((function, are_ready))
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

    fn prologue(&mut self, blocks: i64) -> Option<Call> {
        /// Each block reads all that the prologue does, so it must be little beside the block's weights.
        const MOST_ROWS: i64 = 2;
        let thin = self.thin(self.products[0]);
        let (left, strides) = thin.left;
        let (maker, call) = self.maker(left, self.products)?;
        let step = &self.plan.steps[maker];
        let (staged, _) = call
            .tensors()
            .find(|&(_, it)| step.operands[it].address == left.address && step.operands[it].may_write())?;
        let elements = thin.rows * thin.inner;
        // With many waves of blocks, the prologues add up to more than a launch of their own.
        let is_cheap = thin.batch == 1
            && thin.rows <= MOST_ROWS
            && call.sized().points() == elements
            && blocks <= knob("K_PROLOGUE", 8) * i64::from(self.gpu.multiprocessors);
        let is_exact = thin.is_packed(strides, thin.inner)
            && call.sized().filled(staged) == elements
            && left.bytes == step.operands[call.operand(staged)?].bytes;
        if !is_cheap || !is_exact || call.kernel.parameters[staged].dtype != thin.dtype || call.kernel.has_atomics() {
            return None;
        }
        self.absorbed.push(maker);
        let mut is_possible = true;
        let prologue = call.with_tensors(|tensor, operand| {
            let operand = &step.operands[operand];
            let is_read = call.kernel.reads(tensor);
            let read = Operand { access: Access::Read, ..operand.clone() };
            if tensor == staged {
                let from = if is_read { Memory::Operand(self.operand(maker, &read)) } else { Memory::Shared };
                return Passed::Split { from, to: Memory::Shared };
            }
            if !is_read || !operand.may_write() {
                return self.tensor(maker, operand);
            }
            // Other blocks may be yet to read what the first one overwrites.
            let buffer = operand.buffer().filter(|&it| !self.plan.is_argument(it) && fills(self.plan, step, tensor));
            is_possible &=
                buffer.is_some_and(|it| self.plan.later_users(maker, it).all(|user| user > self.products[0]));
            let new = self.plan.buffers.next_idx() + self.renamed.len();
            self.renamed.extend(buffer);
            let written = Operand { address: new.into(), ..operand.clone() };
            Passed::Split {
                from: Memory::Operand(self.operand(maker, &read)),
                to: Memory::Operand(self.operand(maker, &written)),
            }
        });
        is_possible.then_some(prologue)
    }

    /// The pointwise kernel that alone uses the product's result, each element at one point.
    fn consumer(&self, product: StepId) -> Option<StepId> {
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
    fn epilogue(&mut self, products: &[StepId], consumer: Option<StepId>) -> Option<Call> {
        let thin = self.thin(products[0]);
        let mut composer = Composer::new(&[thin.batch, thin.rows, thin.columns]);
        let mut results = Vec::new();
        for (index, &product) in products.iter().enumerate() {
            let own = self.thin(product);
            let bias = own.bias.map(|(operand, strides)| {
                let offset = composer.offset(Strides::from(&strides[..]));
                composer.load(self.tensor(product, operand), thin.dtype, offset)
            });
            results.push((own.out.0.address, composer.sum(index, bias, thin.dtype)));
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
        // Points may not share an element that they change, since each is now another thread's.
        let is_tangled =
            |(tensor, _)| call.kernel.writes(tensor) && call.kernel.reads(tensor) && sized.one_to_one(tensor).is_none();
        composer.inline(&adopted, (&dense, offset), result_for, true);
        (!call.tensors().any(is_tangled)).then(|| composer.finish())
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
        let left_in = |tensor| Self::reading(&first, first.rows, tensor, first.left.1);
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
