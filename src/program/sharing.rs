//! Which written buffers the methods of a model share.
//!
//! A name and first bytes prove nothing: two unrelated models may both start a `cache` at zero, and a prefill that ran
//! before its export has other bytes than its decode. So the file or the caller must say.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;

use super::{Loaded, Program};
use crate::aoti::{Compiled, NamedWeight, is_literal};
use crate::error::{Advice, Error, Result, error, fail};
use crate::plan::Access;
use crate::replay::{Weight, Weights};

/// Under this key of its metadata, a file says `shared` or `separate`.
const METADATA_KEY: &str = "devbound.state";

/// What becomes of a buffer that several methods have under one name, and that a call writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StateSharing {
    /// It is one buffer, as the cache of a prefill and a decode is. If the methods were exported with different values,
    /// it starts as zeros where one of them has those, and else as in the first method.
    Shared,
    /// Each method has its own, as unrelated models do.
    Separate,
}

/// Who says how buffers are shared.
#[derive(Clone, Copy)]
pub struct SharingRule {
    pub callers: Option<StateSharing>,
    /// Whether buffers with different keys in the file are different ones, as ExecuTorch takes them to be.
    pub keys_decide: bool,
}

/// One method's buffer of some name.
struct Holder<'m> {
    /// Its place among the new methods, or `None` for one that is running already.
    place: Option<usize>,
    compiled: &'m Compiled,
    key: Option<&'m str>,
    /// `None` for a buffer on the CPU.
    on_gpu: Option<(&'m NamedWeight, &'m Arc<Weight>)>,
}

impl Holder<'_> {
    fn may_write(&self) -> bool {
        let Some((view, weight)) = self.on_gpu else { return true };
        let seen = self.compiled.written_weights.get(&view.index);
        let unseen = if self.compiled.used_weights.is_some() { Access::Read } else { Access::Unknown };
        weight.becomes_state(seen.copied().unwrap_or(unseen))
    }
}

fn holders<'m>(
    place: Option<usize>,
    compiled: &'m Compiled,
    weights: &'m Weights,
) -> impl Iterator<Item = (&'m str, Holder<'m>)> {
    let holder = move |key: &'m Option<String>, on_gpu| Holder { place, compiled, key: key.as_deref(), on_gpu };
    let named = compiled.named_weights.iter();
    let on_gpu = named.map(move |it| (&*it.name, holder(&it.key, Some((it, &weights.all[it.index])))));
    let on_cpu = compiled.cpu_buffers.iter().map(move |it| (&*it.name, holder(&it.key, None)));
    on_gpu.chain(on_cpu).filter(|(name, _)| !is_literal(name))
}

fn methods_of(holders: &[Holder]) -> String {
    holders.iter().map(|it| &it.compiled.method).join(" and ")
}

fn exporters_word(compiled: &Compiled) -> Result<Option<StateSharing>> {
    match compiled.interface.metadata.get(METADATA_KEY).map(String::as_str) {
        None => Ok(None),
        Some("shared") => Ok(Some(StateSharing::Shared)),
        Some("separate") => Ok(Some(StateSharing::Separate)),
        Some(other) => {
            fail!(DEVBOUND_ERROR_INVALID_FILE, "its metadata {METADATA_KEY} is {other:?}, not shared or separate")
        }
    }
}

impl SharingRule {
    /// `None` if the file's keys have settled it.
    fn decide(self, name: &str, holders: &[Holder]) -> Result<Option<StateSharing>> {
        if self.callers.is_some() {
            return Ok(self.callers);
        }
        let stated = holders.iter().map(|it| exporters_word(it.compiled)).collect::<Result<Vec<_>>>()?;
        if let Ok(word) = stated.into_iter().flatten().all_equal_value() {
            return Ok(Some(word));
        }
        let has_keys = holders.iter().all(|it| it.key.is_some());
        if has_keys && (self.keys_decide || holders.iter().map(|it| it.key).all_equal()) {
            return Ok(None);
        }
        // To add a delegate to a model is to say so.
        if holders.iter().any(|it| it.place.is_none()) {
            return Ok(Some(StateSharing::Shared));
        }
        fail!(
            DEVBOUND_ERROR_INVALID_ARGUMENT,
            advice = Advice::ChooseStateSharing,
            "the methods {} each have a buffer {name:?} that calls may write, and the file does not say whether that is one \
             buffer",
            methods_of(holders)
        )
    }
}

fn cannot(verb: &str, name: &str, holders: &[Holder], reason: &str) -> Error {
    let methods = methods_of(holders);
    error!(DEVBOUND_ERROR_UNSUPPORTED, "the methods {methods} cannot {verb} their buffer {name:?}, because {reason}")
}

/// The weight that all of them are to use, or `None` if they have one storage on the CPU already.
fn common_weight(name: &str, holders: &[Holder]) -> Result<Option<Arc<Weight>>> {
    let refuse = |reason: &str| Err(cannot("share", name, holders, reason));
    let Some(on_gpu) = holders.iter().map(|it| it.on_gpu).collect::<Option<Vec<_>>>() else {
        let is_one = holders.iter().map(|it| (it.on_gpu.is_none(), it.key)).all_equal() && holders[0].key.is_some();
        return if is_one { Ok(None) } else { refuse("it is on the CPU; export them with their buffers on the GPU") };
    };
    if !on_gpu.iter().map(|(view, weight)| (&view.layout, view.offset, weight.bytes)).all_equal() {
        return refuse(&format!("it is {}", on_gpu.iter().map(|(view, _)| &view.layout).join(" in one and ")));
    }
    if holders.iter().zip(&on_gpu).any(|(it, (view, _))| it.compiled.folding.uses(view.index)) {
        return refuse("one computes constants from it at load; export without runtime constant folding");
    }
    let weights = || on_gpu.iter().map(|&(_, weight)| weight);
    let running = weights().take(holders.iter().filter(|it| it.place.is_none()).count()).collect_vec();
    if !running.iter().copied().map(Arc::as_ptr).all_equal() {
        return refuse("those that are loaded already have one each; load the method that writes it first");
    }
    let zeros = weights().find(|weight| weight.uploaded().is_none());
    Ok(running.first().copied().or(zeros).or(weights().next()).cloned())
}

/// Gives the `new` methods the weights that `rule` demands. `running` are the programs whose state they join.
pub fn settle(running: &[Arc<Program>], new: &mut [Loaded], rule: SharingRule) -> Result<()> {
    let old_holders = running.iter().flat_map(|it| holders(None, &it.compiled, &it.weights));
    let new_holders = new.iter().enumerate().flat_map(|(place, it)| holders(Some(place), &it.compiled, &it.weights));
    let mut by_name = BTreeMap::<&str, Vec<Holder>>::new();
    for (name, holder) in old_holders.chain(new_holders) {
        by_name.entry(name).or_default().push(holder);
    }
    by_name
        .retain(|_, all| all.len() > 1 && all.iter().any(|it| it.place.is_some()) && all.iter().any(Holder::may_write));

    let mut changes = Vec::new();
    for (name, holders) in &by_name {
        let movable = holders.iter().filter_map(|it| Some((it.place?, it.on_gpu?)));
        match rule.decide(name, holders)? {
            None => {}
            Some(StateSharing::Shared) => {
                if let Some(common) = common_weight(name, holders)? {
                    changes.extend(movable.map(|(place, (view, _))| (place, view.index, common.clone())));
                }
            }
            Some(StateSharing::Separate) => {
                let host_keys = holders.iter().filter(|it| it.on_gpu.is_none()).filter_map(|it| it.key);
                if host_keys.sorted().tuple_windows().any(|(one, next)| one == next) {
                    return Err(cannot("separate", name, holders, "it is one storage on the CPU; load each by itself"));
                }
                changes.extend(movable.map(|(place, (view, weight))| (place, view.index, Arc::new(weight.twin()))));
            }
        }
    }
    for (place, index, weight) in changes {
        new[place].weights.all[index] = weight;
    }
    Ok(())
}
