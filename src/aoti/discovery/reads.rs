//! How a model's code walks over its inputs, worked out from its generated C++ for one set of shapes.
//!
//! Whatever is not understood here is left out.

use std::collections::HashMap;

use index_vec::IndexVec;

use super::walks::{Strided, Walk, walks};
use crate::format::expression::{Axis, Expression, split_list};
use crate::format::limits::{MAX_ENTRIES, MAX_RANK};
use crate::format::wrapper_launches::{Launch, Launchers};
use crate::format::wrapper_sizes::{axis, definition, run_body};
use crate::loops::Sources;

/// The operators that give a tensor other dimensions than it had.
const RESHAPES: [&str; 8] = ["view", "reshape", "flatten", "as_strided", "unfold", "shuffle", "repeat", "roll"];
const PERMUTES: [&str; 5] = ["permute", "transpose", "aten.t,", "aten.t]", "movedim"];

/// A source that takes more shows nothing, as if it were not understood.
const MOST_WORK: usize = 1 << 33;

pub struct Read {
    pub input: usize,
    pub walk: Walk,
    /// Whether the loops may be over other dimensions than the input's own.
    pub may_reshape: bool,
    /// Whether they may have been given other places on the way to a result.
    pub may_permute: bool,
}

#[derive(Default)]
struct Run<'s> {
    numbers: HashMap<&'s str, i64>,
    arrays: HashMap<&'s str, Vec<i64>>,
    buffers: HashMap<&'s str, Strided>,
    /// The operators that the next call stands for.
    operators: &'s str,
    reads: Vec<Read>,
    /// Roughly the steps that following the kernels has taken.
    work: usize,
}

/// `size` gives the sizes that the code reads, and `inputs` are the inputs' names.
pub fn reads(source: &str, kernels: &Sources, inputs: &[&str], size: impl Fn(Axis) -> Option<i64>) -> Vec<Read> {
    let launchers = Launchers::of(source);
    let mut run = Run::default();
    for line in run_body(source).unwrap_or_default().lines().map(str::trim) {
        if let Some((name, value)) = definition(line) {
            let leaf = |name: &&str| axis(name, inputs).map_or_else(|| run.numbers.get(name).copied(), &size);
            match value.value(&leaf) {
                Some(number) => _ = run.numbers.insert(name, number),
                None => _ = run.numbers.remove(name),
            }
        } else if let Some((_, operators)) = line.split_once("Original ATen: ") {
            run.operators = operators;
        } else if let Some(launch) = launchers.launch(line) {
            run.launch(&launch, kernels, inputs);
        } else {
            run.declare(line);
        }
        run.note_views(line, inputs);
        if run.work > MOST_WORK || run.reads.len() > MAX_ENTRIES {
            return Vec::new();
        }
    }
    run.reads
}

impl<'s> Run<'s> {
    fn number(&self, text: &str) -> Option<i64> {
        Expression::parse(text)?.value(&|name| self.numbers.get(name).copied())
    }

    fn layout(&self, sizes: &str, strides: &str) -> Option<Strided> {
        Some(Strided { sizes: self.arrays.get(sizes)?.clone(), strides: self.arrays.get(strides)?.clone() })
    }

    /// Each `reinterpret_tensor_wrapper(TENSOR, RANK, SIZES, STRIDES, OFFSET)` in the text.
    fn views(&self, text: &'s str) -> impl Iterator<Item = (&'s str, Strided)> {
        text.split("reinterpret_tensor_wrapper(").skip(1).filter_map(|call| match split_list(call)[..] {
            [tensor, _, sizes, strides, _] => Some((tensor, self.layout(sizes, strides)?)),
            _ => None,
        })
    }

    /// Follows a line that declares an array of sizes or a buffer.
    fn declare(&mut self, line: &'s str) -> Option<()> {
        if let Some((declared, items)) = line.split_once("[] = {") {
            let numbers =
                split_list(items).into_iter().map(|item| self.number(item)).take(MAX_RANK).collect::<Option<_>>()?;
            self.arrays.insert(declared.rsplit(' ').next()?, numbers);
        } else if let Some((_, arguments)) = line.split_once("aoti_torch_empty_strided(") {
            let [_, sizes, strides, .., handle] = split_list(arguments)[..] else { return None };
            self.buffers.insert(handle.strip_prefix('&')?.strip_suffix("_handle")?, self.layout(sizes, strides)?);
        } else if let Some((name, value)) = line.strip_prefix("auto ")?.split_once(" = ") {
            let moved = || self.buffers.get(*split_list(value.strip_prefix("std::move(")?).first()?).cloned();
            let layout = self.views(value).next().map(|(_, layout)| layout).or_else(moved)?;
            self.buffers.insert(name, layout);
        }
        Some(())
    }

    fn note_views(&mut self, line: &'s str, inputs: &[&str]) {
        for (tensor, layout) in Vec::from_iter(self.views(line)) {
            if let Some(input) = inputs.iter().position(|input| *input == tensor) {
                self.reads.push(Read { input, walk: Walk::over(&layout), may_reshape: true, may_permute: true });
            }
        }
    }

    fn launch(&mut self, launch: &Launch, kernels: &Sources, inputs: &[&str]) {
        let input_of = |parameter: &str| inputs.iter().position(|input| Some(*input) == launch.argument(parameter));
        let number = |parameter: &str| self.number(launch.argument(parameter)?);
        let given = Vec::from_iter(launch.parameters().filter(|parameter| input_of(parameter).is_some()));
        if given.is_empty() {
            return;
        }
        let source = kernels.text(launch.kernel).unwrap_or_default();
        let mut work = source.len().saturating_mul(given.len() + 16);
        let found = match kernels.kernel(launch.kernel) {
            Ok(kernel) => {
                work = work.saturating_add(kernel.values.len() * kernel.accesses().count() * 16);
                let name = |parameter| -> &str { &kernel.parameters.raw[usize::from(parameter)].name };
                let numbers = kernel.parameters.iter().map(|it| if it.is_pointer { Some(0) } else { number(&it.name) });
                let layout = |parameter| self.buffers.get(launch.argument(name(parameter))?);
                // Without all its sizes, a kernel shows only that it reads the input.
                let numbers: Option<IndexVec<_, _>> = numbers.collect();
                numbers
                    .map(|numbers| walks(kernel, &numbers, |it| given.contains(&name(it)), layout))
                    .map(|found| Vec::from_iter(found.into_iter().map(|(parameter, walk)| (name(parameter), walk))))
            }
            Err(_) => None,
        };
        let opaque = || given.iter().map(|&pointer| (pointer, Walk::in_opaque(source, pointer, number))).collect();
        let has_any =
            |parts: &[&str]| !self.operators.contains("aten") || parts.iter().any(|it| self.operators.contains(it));
        let (may_reshape, may_permute) = (has_any(&RESHAPES), has_any(&PERMUTES));
        let read = |(pointer, walk)| Some(Read { input: input_of(pointer)?, walk, may_reshape, may_permute });
        let reads = Vec::from_iter(found.unwrap_or_else(opaque).into_iter().filter_map(read));
        self.reads.extend(reads);
        self.work = self.work.saturating_add(work);
    }
}
