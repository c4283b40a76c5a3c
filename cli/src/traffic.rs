//! `devbound bench` with ranges: calls that each have their own shapes.

use std::collections::HashSet;

use anyhow::{Context, Result};
use devbound::{Buffer, DType, TensorView};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::Report;
use crate::array::{Array, byte_count};
use crate::model::Model;
use crate::names::label;
use crate::ranges::{Ranges, Shapes};
use crate::shapes::Size;
use crate::times::Times;

pub struct Traffic<'m> {
    model: &'m Model,
    seed: u64,
    timed: Vec<Shapes>,
    warmup: Vec<Shapes>,
    /// Each has room for the largest of its shapes.
    inputs: Vec<(DType, Buffer)>,
}

impl<'m> Traffic<'m> {
    /// Draws the shapes and allocates the inputs. It makes no plan, so the program stays cold.
    pub fn draw(model: &'m Model, ranges: &Ranges, seed: u64, calls: u32, warmup: u32) -> Result<Self> {
        let mut random = Rng::with_seed(seed);
        let mut draw = |count| (0..count).map(|_| ranges.draw(&mut random)).collect::<Result<Vec<_>>>();
        // These come first, so that a seed gives the same ones with any warm-up.
        let timed = draw(calls)?;
        let warmup = draw(warmup)?;
        let mut inputs = Vec::new();
        for (index, input) in model.program.inputs()?.iter().enumerate() {
            let shapes = timed.iter().chain(&warmup).map(|shapes| &shapes[index]);
            let largest = shapes.max_by_key(|shape| byte_count(input.dtype, shape)).expect("there is a call");
            let values = Array::made_up(input.dtype, largest.clone())?;
            inputs.push((input.dtype, Buffer::from_slice(&model.stream, &values.bytes)?));
        }
        model.stream.synchronize()?;
        Ok(Self { model, seed, timed, warmup, inputs })
    }

    /// The least and the most of each size of an input, among the timed calls.
    fn extremes(&self, input: usize) -> (Vec<i64>, Vec<i64>) {
        let extremes = |dimension: usize| {
            let sizes = self.timed.iter().map(|shapes| shapes[input][dimension]);
            sizes.fold((i64::MAX, 0), |(least, most), size| (least.min(size), most.max(size)))
        };
        (0..self.timed[0][input].len()).map(extremes).unzip()
    }

    /// A line and an object for each input.
    pub fn describe_inputs(&self) -> Result<(Vec<String>, Vec<Value>)> {
        let paths = self.model.program.interface()?.input_paths;
        let describe = |(index, (dtype, _)): (usize, &(DType, Buffer))| {
            let (least, most) = self.extremes(index);
            let size = |(&least, &most)| if least == most { Size::Fixed(least) } else { Size::Range(least, most) };
            let sizes = Vec::from_iter(least.iter().zip(&most).map(|ends| size(ends).to_string()));
            (
                format!("{}: {dtype} [{}], made up", label("input", index, &paths), sizes.join(", ")),
                json!({ "dtype": dtype.name(), "min_shape": least, "max_shape": most, "path": paths[index] }),
            )
        };
        Ok(self.inputs.iter().enumerate().map(describe).unzip())
    }

    fn views<'a>(&'a self, shapes: &'a Shapes) -> (&'a Shapes, Vec<TensorView<'a>>) {
        let view = |((dtype, buffer), shape): (&'a (DType, Buffer), &'a Vec<i64>)| {
            TensorView::of_buffer(buffer, *dtype, shape)
        };
        (shapes, self.inputs.iter().zip(shapes).map(view).collect())
    }

    /// The call allocates its outputs, since asking for their shapes would make the plan ahead of the timing.
    fn call(&self, (shapes, inputs): &(&Shapes, Vec<TensorView>)) -> Result<()> {
        let Model { program, stream } = self.model;
        let outputs = program.run(inputs, stream);
        outputs.and_then(|_kept| stream.synchronize()).with_context(|| format!("the call with the shapes {shapes:?}"))
    }

    pub fn measure(&self) -> Result<Report> {
        self.warmup.iter().try_for_each(|shapes| self.call(&self.views(shapes)))?;
        let before = self.model.program.info()?;
        let times = Times::of(self.timed.iter().map(|shapes| self.views(shapes)), |call| self.call(call))?;
        let after = self.model.program.info()?;

        let made = after.planned - before.planned;
        let replays = after.replays - before.replays;
        let evictions = after.evictions - before.evictions;
        let distinct = HashSet::<&Shapes>::from_iter(&self.timed).len();
        let mean = times.mean();
        let [min, median, p90, p99, max] = [0, 50, 90, 99, 100].map(|percent| times.percentile(percent));
        let titles = ["mean", "median", "p90", "p99", "most"].map(|title| format!("{title:>11}"));
        let figures = [mean, median, p90, p99, max].map(|figure| format!("{figure:>11.1}"));
        let mut lines = vec![
            format!("distinct shapes: {distinct}, from seed {}", self.seed),
            format!("calls replayed as a graph: {replays}; plans made: {made}; plans evicted: {evictions}"),
            format!("{:<24}{}", "microseconds, with wait", titles.concat()),
            format!("{:<24}{}", "device tensors", figures.concat()),
        ];
        lines.extend(after.why_few_replays.map(|why| format!("few calls are replayed: {why}")));
        let json = json!({
            "why_few_replays": after.why_few_replays,
            "seed": self.seed,
            "distinct_shapes": distinct,
            "replays": replays,
            "plans_made": made,
            "plans_evicted": evictions,
            "microseconds": {
                "device": { "min": min, "mean": mean, "median": median, "p90": p90, "p99": p99, "max": max },
            },
        });
        Ok(Report { lines, json })
    }
}
