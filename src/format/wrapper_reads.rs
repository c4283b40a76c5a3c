//! How a model's code walks over its inputs, worked out from its generated C++ for one set of shapes.
//!
//! The C++ has each kernel's Triton source in a comment. Whatever is not understood here is left out.

use std::collections::HashMap;

use super::expression::{Axis, Expression, split_list};
use super::limits::{MAX_ENTRIES, MAX_RANK};
use super::triton_source::{Strided, Walk, walks};
use super::wrapper_sizes::{axis, definition, run_body};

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
pub fn reads(source: &str, inputs: &[&str], size: impl Fn(Axis) -> Option<i64>) -> Vec<Read> {
    let launchers = source.split(" void call_").skip(1).filter_map(|launcher| launcher.split_once('('));
    let (launchers, mut run) = (HashMap::<_, _>::from_iter(launchers), Run::default());
    for line in run_body(source).unwrap_or_default().lines().map(str::trim) {
        if let Some((name, value)) = definition(line) {
            let leaf = |name: &&str| axis(name, inputs).map_or_else(|| run.numbers.get(name).copied(), &size);
            match value.value(&leaf) {
                Some(number) => _ = run.numbers.insert(name, number),
                None => _ = run.numbers.remove(name),
            }
        } else if let Some((_, operators)) = line.split_once("Original ATen: ") {
            run.operators = operators;
        } else if let Some((kernel, arguments)) = line.strip_prefix("call_").and_then(|call| call.split_once('(')) {
            launchers.get(kernel).inspect(|launcher| run.launch(launcher, &split_list(arguments), inputs));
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

    /// `launcher` is the C++ function for one kernel, from its parameters on.
    fn launch(&mut self, launcher: &str, arguments: &[&'s str], inputs: &[&str]) {
        let input_of = |argument: &str| inputs.iter().position(|input| *input == argument);
        if !arguments.iter().any(|argument| input_of(argument).is_some()) {
            return;
        }
        let names = split_list(launcher).into_iter().filter_map(|parameter| parameter.rsplit(' ').next());
        let given = HashMap::<&str, &str>::from_iter(names.zip(arguments.iter().copied()));
        let numbers = given.iter().filter_map(|(&name, argument)| Some((name, self.number(argument)?))).collect();
        let kernel = launcher.split_once("@triton.jit").and_then(|(_, rest)| rest.split("'''").next());
        let kernel = kernel.unwrap_or_default();
        let [loads, stores] = ["tl.load(", "tl.store("].map(|call| kernel.matches(call).count() + 1);
        let work = kernel.len().saturating_mul(loads * stores).saturating_add(launcher.len() * 16);
        self.work = self.work.saturating_add(work);
        if self.work > MOST_WORK {
            return;
        }
        let found = walks(kernel, numbers, |pointer| self.buffers.get(given.get(pointer)?));
        let has_any =
            |parts: &[&str]| !self.operators.contains("aten") || parts.iter().any(|it| self.operators.contains(it));
        let (may_reshape, may_permute) = (has_any(&RESHAPES), has_any(&PERMUTES));
        let read =
            |(pointer, walk)| Some(Read { input: input_of(given.get(pointer)?)?, walk, may_reshape, may_permute });
        self.reads.extend(found.into_iter().filter_map(read));
    }
}
