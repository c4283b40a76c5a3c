//! The weights of the programs that share a state, by name.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use itertools::Itertools;

use super::Program;
use crate::aoti::NamedWeight;
use crate::device::Gpu;
use crate::error::{Result, error, fail};
use crate::format::DType;
use crate::host;
use crate::memory::StridedCopy;
use crate::plan::Layout;
use crate::replay::Weight;

/// A weight or a buffer of a model.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WeightInfo {
    /// As in the module's `state_dict`. Where methods have different tensors of one name, it is `METHOD:NAME`.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// Its sizes.
    pub shape: Vec<i64>,
    /// Whether calls have been seen to write it.
    pub is_state: bool,
    /// `None` if an update can change it.
    pub why_fixed: Option<&'static str>,
}

#[derive(Clone, Copy)]
pub struct Item<'p> {
    program: &'p Program,
    pub view: &'p NamedWeight,
}

impl<'p> Item<'p> {
    pub fn weight(&self) -> &'p Arc<Weight> {
        &self.program.weights.all[self.view.index]
    }

    pub fn is_covered_by_identity(&self) -> bool {
        self.weight().is_as_loaded && self.program.compiled.identity_covers_weights
    }

    /// Whether it is all of its weight, in order.
    pub fn is_plain(&self) -> bool {
        self.view.layout.is_row_major() && self.view.layout.span_bytes() == self.weight().bytes
    }

    /// Whether the bytes that the two span meet. Both are in one weight.
    pub fn may_overlap(&self, other: &Self) -> bool {
        let end = |item: &Self| item.view.offset + item.view.layout.span_bytes();
        self.view.offset < end(other) && other.view.offset < end(self)
    }

    pub fn is_same_tensor(&self, other: &Self) -> bool {
        Arc::ptr_eq(self.weight(), other.weight())
            && (self.view.offset, &self.view.layout) == (other.view.offset, &other.view.layout)
    }

    /// Its elements as they were uploaded, row-major.
    pub fn read(&self, gpu: &Gpu) -> Result<Vec<u8>> {
        let layout = &self.view.layout;
        let row_major = Layout::row_major(layout.dtype, &layout.shape);
        let mut elements = host::zeroed(row_major.span_bytes())?;
        if let Some(address) = self.weight().uploaded().filter(|_| !layout.is_empty()) {
            let mut spanned = host::zeroed(layout.span_bytes())?;
            gpu.download(&mut spanned, address + self.view.offset, gpu.service_stream().raw)?;
            // SAFETY: each buffer has the bytes that its layout spans, and no weight has a negative stride.
            unsafe {
                StridedCopy::new(&row_major, layout).on_cpu(elements.as_mut_ptr() as usize, spanned.as_ptr() as usize)
            };
        }
        Ok(elements)
    }

    fn full_name(&self) -> String {
        format!("{}:{}", self.program.compiled.method, self.view.name)
    }
}

pub struct Catalog<'p> {
    by_name: BTreeMap<&'p str, Vec<Item<'p>>>,
    by_weight: HashMap<*const Weight, Vec<Item<'p>>>,
}

impl<'p> Catalog<'p> {
    pub fn of(programs: &'p [Arc<Program>]) -> Self {
        let mut catalog = Self { by_name: BTreeMap::new(), by_weight: HashMap::new() };
        for program in programs {
            for item in program.compiled.named_weights.iter().map(|view| Item { program, view }) {
                catalog.by_name.entry(&item.view.name).or_default().push(item);
                catalog.by_weight.entry(Arc::as_ptr(item.weight())).or_default().push(item);
            }
        }
        catalog
    }

    fn is_ambiguous(items: &[Item]) -> bool {
        items.iter().any(|item| !item.is_same_tensor(&items[0]))
    }

    /// Each tensor under the shortest name that finds it, in the order of those.
    pub(super) fn items(&self) -> impl Iterator<Item = (String, Item<'p>)> {
        self.by_name.iter().flat_map(|(&name, items)| match Self::is_ambiguous(items) {
            true => items.iter().map(|&item| (item.full_name(), item)).collect(),
            false => vec![(name.to_owned(), items[0])],
        })
    }

    pub(super) fn find(&self, name: &str) -> Result<Option<Item<'p>>> {
        match self.by_name.get(name) {
            Some(items) if Self::is_ambiguous(items) => fail!(
                DEVBOUND_ERROR_INVALID_ARGUMENT,
                "the methods have different tensors called {name:?}; name one of {}",
                items.iter().map(Item::full_name).join(", ")
            ),
            Some(items) => Ok(Some(items[0])),
            None => {
                let items = name.match_indices(':').filter_map(|(at, _)| self.by_name.get(&name[at + 1..]));
                Ok(items.flatten().find(|item| item.full_name() == name).copied())
            }
        }
    }

    pub fn require(&self, name: &str) -> Result<Item<'p>> {
        self.find(name)?.ok_or_else(|| {
            error!(
                DEVBOUND_ERROR_NOT_FOUND,
                "the model has no weight {name:?}: either the name is wrong, or the exporter dropped that tensor or baked it \
                 into a kernel, which only a new export changes"
            )
        })
    }

    /// By the keys that their storages had in the model's file.
    pub(super) fn by_key(&self) -> HashMap<&'p str, Item<'p>> {
        self.by_name.values().flatten().filter_map(|item| Some((item.view.key.as_deref()?, *item))).collect()
    }

    /// It completes "because".
    pub(super) fn why_fixed(&self, item: Item) -> Option<&'static str> {
        let users =
            || self.by_weight[&Arc::as_ptr(item.weight())].iter().map(|it| (&it.program.compiled, it.view.index));
        if item.program.weights.state.has_written(item.weight()) {
            Some("it is state, which calls write; restore a saved state instead")
        } else if users().any(|(compiled, index)| compiled.folding.used_the_cpu && compiled.folding.uses(index)) {
            Some(
                "the load computed constants from it on the CPU or with an operator that is not ours; replace the program instead",
            )
        } else if users().all(|(compiled, index)| {
            !compiled.folding.uses(index) && compiled.used_weights.as_ref().is_some_and(|used| !used.contains(&index))
        }) {
            Some("no step reads it: the exporter baked it into a kernel, or the model does not use it")
        } else {
            item.view.layout.may_repeat().then_some("several of its elements are in one place")
        }
    }

    pub fn describe(&self) -> Vec<WeightInfo> {
        let describe = |(name, item): (String, Item)| WeightInfo {
            name,
            dtype: item.view.layout.dtype,
            shape: item.view.layout.shape.to_vec(),
            is_state: item.program.weights.state.has_written(item.weight()),
            why_fixed: self.why_fixed(item),
        };
        self.items().map(describe).collect()
    }
}
