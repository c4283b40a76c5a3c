//! What a method's author would know it by: the paths of its inputs and outputs, and the exporter's metadata.

use std::collections::BTreeMap;

use super::file::NESTING_KEYS;
use crate::format::nesting;
use crate::format::pte::Method;
use crate::format::stated::Stated;

/// The names and notes that a file has for one method.
///
/// A tensor's *path* is the keywords, keys and positions that lead to it in the Python call, with dots between them, as
/// in `attention_mask` or `past.0.key`. Only `devbound.export` names a positional argument, and no file names a member
/// of a tuple. A tensor that no name leads to is `input0`, `output1` and so on, by its index. No two
/// inputs have one path, nor two outputs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Interface {
    /// One for each input, in order.
    pub input_paths: Vec<String>,
    /// One for each output, in order.
    pub output_paths: Vec<String>,
    /// A `.pt2`'s metadata, or a `.pte`'s compile specs and the values of its constant methods. `in_spec` and
    /// `out_spec` have the whole nesting, as PyTorch writes it.
    pub metadata: BTreeMap<String, String>,
}

impl Interface {
    /// `input_names` are those of the compiled code. `method` is what a `.pte` puts around that.
    pub(super) fn new(
        metadata: BTreeMap<String, String>,
        input_names: &[&str],
        output_count: usize,
        method: Option<&Method>,
    ) -> Self {
        let [inputs, outputs] = NESTING_KEYS.map(|key| metadata.get(key).map(String::as_str));
        let changed_inputs = method.map_or(0, |method| method.write_backs.len());
        // A signature that cannot be read fails the load later, with its reason.
        let stated = Stated::in_metadata(&metadata).ok().flatten().filter(|it| it.inputs.len() == input_names.len());
        Self {
            input_paths: match stated {
                Some(stated) => nesting::of_named_inputs(stated.inputs.into_iter().map(|input| input.name).collect()),
                None => nesting::of_inputs(inputs, input_names),
            },
            output_paths: nesting::of_outputs(outputs, output_count, changed_inputs),
            metadata,
        }
    }
}
