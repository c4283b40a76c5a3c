//! What a caller says about a program's inputs, where its file does not.

use super::{Axis, Formula, Relation, Signature};
use crate::error::{Result, error, fail};
use crate::format::expression::Expression;

#[derive(Default)]
pub struct Declarations {
    /// These are checked beside what the file shows.
    pub shared: Vec<Relation>,
    /// These replace what the file shows of their dimensions.
    relations: Vec<Relation>,
    /// An input, and its dimensions from the outermost in.
    orders: Vec<(usize, Vec<usize>)>,
}

fn axis(name: &str) -> Option<Axis> {
    let (input, dim) = name.trim().strip_prefix("input")?.strip_suffix(']')?.split_once('[')?;
    Some(Axis(input.parse().ok()?, dim.parse().ok()?))
}

impl Declarations {
    pub fn parse(text: &str) -> Result<Self> {
        let mut declarations = Self::default();
        for statement in text.split([';', '\n']).map(str::trim).filter(|statement| !statement.is_empty()) {
            declarations.add(statement).ok_or_else(|| {
                error!(
                    DEVBOUND_ERROR_INVALID_ARGUMENT,
                    "the declaration {statement:?} is neither like \"input1[0] = 2 * input0[0] + 1\" nor like \
                     \"input0.order = 2, 1, 0\""
                )
            })?;
        }
        Ok(declarations)
    }

    fn add(&mut self, statement: &str) -> Option<()> {
        let (subject, value) = statement.split_once('=')?;
        if let Some(input) = subject.trim().strip_suffix(".order") {
            let dims = value.split(',').map(|dim| dim.trim().parse().ok()).collect::<Option<_>>()?;
            self.orders.push((input.strip_prefix("input")?.parse().ok()?, dims));
        } else {
            let formula = Expression::parse(value)?.substitute(&|name| axis(name).map(Formula::Leaf))?;
            self.relations.push(Relation { axis: axis(subject)?, formulas: vec![formula] });
        }
        Some(())
    }

    pub fn apply(&self, signature: &mut Signature) -> Result<()> {
        for Relation { axis, formulas } in self.shared.iter().chain(&self.relations) {
            let mut named = formulas.iter().flat_map(Formula::leaves).chain([axis]);
            if let Some(Axis(input, dim)) = named.find(|&&axis| !signature.has(axis)) {
                fail!(
                    DEVBOUND_ERROR_INVALID_ARGUMENT,
                    "the options name dimension {dim} of input {input}, which does not exist"
                );
            }
        }
        let relations = &mut signature.relations.all;
        relations.retain(|known| self.relations.iter().all(|declared| declared.axis != known.axis));
        relations.extend(self.relations.iter().chain(&self.shared).cloned());

        for (index, order) in &self.orders {
            let Some(input) = signature.inputs.get_mut(*index) else {
                fail!(DEVBOUND_ERROR_INVALID_ARGUMENT, "the options name input {index}, which does not exist");
            };
            let Some(order) = input.order_like(order) else {
                fail!(
                    DEVBOUND_ERROR_INVALID_ARGUMENT,
                    "the options give input {index} the order {order:?}, but its library has dimensions {:?} innermost, \
                     of {} in all",
                    &input.order[input.strides.iter().filter(|stride| stride.is_none()).count()..],
                    input.order.len()
                );
            };
            (input.order, input.doubt) = (order, None);
        }
        Ok(())
    }
}
