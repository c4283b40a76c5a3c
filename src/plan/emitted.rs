//! Launches of kernels that devbound writes itself.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::operators::ALIGNMENT;
use super::{Access, Geometry, KernelArgument, KernelCall, Operand, Role, Step, Work};
use crate::loops::Passed;
use crate::loops::emit::{Body, Emission, Launch, Machine, check, emit};
use crate::sync::map_on_threads;

/// A step that is yet to be emitted.
#[derive(Clone)]
pub struct Recipe {
    pub name: String,
    pub body: Body,
    /// The kernel may read those in [`Role::Weight`] while the step before it still runs.
    pub operands: Vec<Operand>,
}

impl Recipe {
    /// Keeps the operands that the body uses, each with the access that it makes.
    pub fn new(name: &str, mut body: Body, all: &[Operand]) -> Self {
        let (mut kept, mut operands) = (Vec::new(), Vec::<Operand>::new());
        for call in body.calls_mut() {
            let kernel = call.kernel.clone();
            *call = call.with_tensors(|tensor, old| {
                if !kernel.reads(tensor) && !kernel.writes(tensor) {
                    return Passed::Number(0);
                }
                let operand = kept.iter().position(|&known| known == old).unwrap_or_else(|| {
                    kept.push(old);
                    operands.push(Operand { role: Role::Argument, ..all[old].as_read() });
                    kept.len() - 1
                });
                if kernel.writes(tensor) {
                    operands[operand].access = Access::Write;
                }
                Passed::Tensor { operand }
            });
        }
        Self { name: name.into(), body, operands }
    }
}

/// A model's layers are alike, so it and its clones write each kernel once.
#[derive(Clone)]
pub struct Emitter {
    pub gpu: Machine,
    /// The declarations of a guard's fields.
    guard: &'static str,
    known: Rc<RefCell<FxHashMap<Order, Emission<KernelCall>>>>,
    /// Whether [`Emitter::call`] refuses a kernel that is not written yet.
    pub is_closed: bool,
}

/// A kernel's name, and what it does.
type Order = (Arc<str>, Launch);

fn write((name, launch): &Order) -> Emission<KernelCall> {
    let emitted = emit(name, launch)?;
    let (grid, block) = ([emitted.blocks, 1, 1], [emitted.threads, 1, 1]);
    let geometry = Geometry { grid, block, shared_bytes: emitted.dynamic_shared_bytes };
    let pointers = (0..launch.misalignments.len()).map(|operand| KernelArgument::Pointer { operand });
    Ok(KernelCall {
        arguments: pointers.chain(launch.guard.map(|_| KernelArgument::Guard)).collect(),
        checks: launch.guard.map(|_| emitted.checks.into()),
        ptx: Some(emitted.ptx.into()),
        ..KernelCall::new(name.clone(), geometry, &[], Vec::new())
    })
}

impl Emitter {
    pub fn new(gpu: Machine, guard: &'static str) -> Self {
        Self { gpu, guard, known: Rc::default(), is_closed: false }
    }

    fn order(&self, name: &str, bodies: Vec<Body>, operands: &[Operand], is_guarded: bool) -> Order {
        let launch = Launch {
            bodies,
            // Every buffer and weight is aligned, a caller's tensor included.
            misalignments: operands.iter().map(|operand| (operand.address.offset % ALIGNMENT) as i64).collect(),
            ready_operands: operands.iter().positions(|operand| operand.role == Role::Weight).collect(),
            guard: is_guarded.then_some(self.guard),
            gpu: self.gpu,
        };
        (name.into(), launch)
    }

    /// For a step with those operands.
    pub fn call(
        &mut self,
        name: &str,
        bodies: Vec<Body>,
        operands: &[Operand],
        is_guarded: bool,
    ) -> Emission<KernelCall> {
        let (order, mut known) = (self.order(name, bodies, operands, is_guarded), self.known.borrow_mut());
        if self.is_closed {
            return known.get(&order).cloned().unwrap_or_else(|| Err("is not compiled".into()));
        }
        known.entry(order).or_insert_with_key(write).clone()
    }

    /// Writes on several threads the kernels that will be asked for.
    fn write_ahead(&mut self, orders: impl Iterator<Item = Order>) {
        let mut known = self.known.borrow_mut();
        let new = FxHashSet::from_iter(orders.filter(|order| !known.contains_key(order)));
        known.extend(map_on_threads(Vec::from_iter(new), 3, |order| Some(write(order))));
    }

    /// Makes [`Emitter::step`] quick for those.
    pub fn expect<'r>(&mut self, recipes: impl Iterator<Item = &'r Recipe>) {
        let whole = recipes.filter(|recipe| !matches!(recipe.body, Body::Kernel(_)));
        let orders = Vec::from_iter(whole.map(|it| self.order(&it.name, vec![it.body.clone()], &it.operands, false)));
        self.write_ahead(orders.into_iter());
    }

    /// A generated kernel is only checked for now, since a later pass may join it with another.
    pub fn step(&mut self, Recipe { name, body, operands }: &Recipe) -> Emission<Step> {
        let work = match body {
            Body::Kernel(call) => check(call, self.gpu).map(|()| Work::Generated(name[..].into(), call.clone()))?,
            _ => Work::Kernel(self.call(name, vec![body.clone()], operands, false)?),
        };
        Ok(Step::new(work, operands.iter().cloned()))
    }

    /// Makes a launch of each such step, and leaves the others alone.
    pub fn finish(&mut self, steps: &mut [Step]) -> Emission<()> {
        let order = |step: &Step| {
            let Work::Generated(name, call) = &step.work else { return None };
            Some(self.order(name, vec![Body::Kernel(call.clone())], &step.operands, false))
        };
        let orders = Vec::from_iter(steps.iter().map(order));
        self.write_ahead(orders.iter().flatten().cloned());
        for (step, order) in steps.iter_mut().zip(orders) {
            if let Some(order) = order {
                step.work = Work::Kernel(KernelCall {
                    generated: step.generated().cloned(),
                    ..self.known.borrow()[&order].clone()?
                });
            }
        }
        Ok(())
    }
}
