//! What a caller or an exporter says about a program's inputs, where its code does not show it.

use super::relations::Relations;
use super::{Axis, Formula, LeastSize, Relation, Signature};
use crate::error::{Result, error, fail};
use crate::format::expression::subscripts;
use crate::plan::Dims;

#[derive(Default)]
pub struct Declarations {
    /// These replace what the file shows of their dimensions.
    relations: Vec<Relation>,
    /// An input, and its dimensions from the outermost in.
    orders: Vec<(usize, Vec<usize>)>,
    least_sizes: Vec<LeastSize>,
}

fn least_size(subject: &str, size: &str) -> Option<LeastSize> {
    let index_or_all = |text: &str| if text == "*" { Some(None) } else { text.parse().ok().map(Some) };
    let (input, dim) = subscripts(subject)?;
    let size = size.trim().parse::<u32>().ok()?.into();
    Some(LeastSize { input: index_or_all(input)?, dim: index_or_all(dim)?, size })
}

impl Declarations {
    pub fn parse(text: &str) -> Result<Self> {
        let mut declarations = Self::default();
        for statement in text.split([';', '\n']).map(str::trim).filter(|statement| !statement.is_empty()) {
            declarations.add(statement).ok_or_else(|| {
                error!(
                    DEVBOUND_ERROR_INVALID_ARGUMENT,
                    "the declaration {statement:?} is neither like \"input1[0] = 2 * input0[0] + 1\" nor like \
                     \"input0[0] >= 1\" nor like \"input0.order = 2, 1, 0\""
                )
            })?;
        }
        Ok(declarations)
    }

    fn add(&mut self, statement: &str) -> Option<()> {
        if let Some((subject, size)) = statement.split_once(">=") {
            return least_size(subject, size).map(|least| self.least_sizes.push(least));
        }
        let (subject, value) = statement.split_once('=')?;
        if let Some(input) = subject.trim().strip_suffix(".order") {
            let dims = value.split(',').map(|dim| dim.trim().parse().ok()).collect::<Option<_>>()?;
            self.orders.push((input.strip_prefix("input")?.parse().ok()?, dims));
        } else {
            let formula = Formula::parse_sizes(value)?;
            self.relations.push(Relation { axis: Axis::parse(subject)?, formulas: vec![formula] });
        }
        Some(())
    }

    /// Gives each open size that follows from the declared relations its value.
    pub fn settle(&self, signature: &Signature, shapes: &mut [Dims]) {
        let exists = |relation: &&Relation| relation.axes().all(|axis| signature.has(axis));
        let all = self.relations.iter().filter(exists).cloned().collect();
        Relations { all, ..Relations::default() }.propagate(shapes);
    }

    pub fn apply(&self, signature: &mut Signature) -> Result<()> {
        let declared = || self.relations.iter();
        let related = declared().flat_map(Relation::axes);
        let bounded = self.least_sizes.iter().filter_map(|it| Some(Axis(it.input?, it.dim.unwrap_or(0))));
        if let Some(Axis(input, dim)) = related.chain(bounded).find(|&axis| !signature.has(axis)) {
            fail!(
                DEVBOUND_ERROR_INVALID_ARGUMENT,
                "the options name dimension {dim} of input {input}, which does not exist"
            );
        }
        signature.unsure.retain(|&axis| declared().all(|it| it.axis != axis));
        let relations = &mut signature.relations.all;
        relations.retain(|known| self.relations.iter().all(|declared| declared.axis != known.axis));
        relations.extend(self.relations.iter().cloned());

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
        self.least_sizes.iter().try_for_each(|least| signature.set_least_size(least))
    }
}
