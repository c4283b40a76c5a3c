//! Takes what the exporter states in place of what was inferred.

use itertools::izip;

use super::{Change, Condition, Declarations, Input, Signature};
use crate::error::{Result, error, fail};
use crate::format::stated::{KEY, Stated, StatedInput};

impl Input {
    /// `None` if it does not fit the library's own checks.
    fn take_stated(&mut self, stated: &StatedInput) -> Option<()> {
        let spec = &self.spec;
        let has_rank = [stated.min.len(), stated.max.len()] == [spec.min.len(); 2];
        (has_rank && stated.dtype == spec.dtype).then_some(())?;
        self.order = self.order_like(&stated.order)?;
        self.doubt = None;
        for (min, max, &least, &most) in izip!(&mut self.spec.min, &mut self.spec.max, &stated.min, &stated.max) {
            // The library's lower bound on a dynamic size assumes that no free size is below 2.
            *min = if min == max { least.max(*min) } else { least };
            *max = most.min(*max);
            (min <= max).then_some(())?;
        }
        Some(())
    }
}

impl Signature {
    pub fn take_stated(&mut self, stated: &Stated) -> Result<()> {
        if stated.inputs.len() != self.inputs.len() {
            let (stated, found) = (stated.inputs.len(), self.inputs.len());
            fail!(DEVBOUND_ERROR_INVALID_FILE, "its metadata {KEY} has {stated} inputs, but its library has {found}");
        }
        for (index, (input, stated)) in self.inputs.iter_mut().zip(&stated.inputs).enumerate() {
            let spec = input.spec.clone();
            if input.take_stated(stated).is_none() {
                fail!(DEVBOUND_ERROR_INVALID_FILE, "its metadata {KEY} does not fit input {index}, which is {spec}");
            }
        }
        self.has_tried_small_sizes = true;
        self.unsure.clear();
        self.relations.all.clear();
        let related = Declarations::parse(&stated.relations.join(";")).and_then(|relations| relations.apply(self));
        related.map_err(|cause| error!(DEVBOUND_ERROR_INVALID_FILE, "its metadata {KEY}: {cause}"))?;

        for text in &stated.guards {
            let condition = Condition::parse(text).filter(|it| it.axes().into_iter().all(|axis| self.has(axis)));
            let Some(condition) = condition else {
                fail!(DEVBOUND_ERROR_INVALID_FILE, "its metadata {KEY} has the guard {text:?}, which cannot be read");
            };
            self.relations.conditions.push(condition);
        }
        Ok(())
    }

    /// The exporter's word settles only what the dry runs have left open.
    pub fn take_stated_changes(&mut self, stated: &Stated) {
        for (input, stated) in self.inputs.iter_mut().zip(&stated.inputs) {
            if input.change == Change::Possible {
                input.change = if stated.is_changed { Change::Certain } else { Change::Never };
            }
        }
    }
}
