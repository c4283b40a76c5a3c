//! `devbound bench`.

use std::num::NonZeroU32;
use std::time::Instant;

use anyhow::Result;
use serde_json::json;

use crate::gpu::{self, Call, LoadArguments, Memory, Program};
use crate::inputs::InputArguments;
use crate::{Report, precision};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    load: LoadArguments,
    #[command(flatten)]
    inputs: InputArguments,
    /// How many calls to time, for host tensors and again for device tensors
    #[arg(long, default_value = "1000", value_name = "COUNT")]
    calls: NonZeroU32,
    /// How many calls to make before timing
    #[arg(long, default_value_t = 50, value_name = "COUNT")]
    warmup: u32,
}

pub fn measure(arguments: &Arguments) -> Result<Report> {
    let program = Program::load(&arguments.load)?;
    let mut inputs = arguments.inputs.arrays(&program)?;
    let mut outputs = program.run(&mut inputs)?;

    let (gpu, why_not_replayed) = (gpu::device(program.device)?.name, program.why_not_replayed()?);
    let (mut lines, input_objects) = arguments.inputs.describe(&inputs);
    let manner = why_not_replayed.as_ref().map_or("replayed as a graph".into(), |why| format!("not replayed: {why}"));
    let notice = program.cpu_notice()?;
    lines.push(match &notice {
        Some(notice) => format!("{} calls; {notice}", arguments.calls),
        None => format!("{} calls on GPU {} ({gpu}), {manner}", arguments.calls, program.device),
    });
    let (precision_line, precision) = precision::describe(&program.info()?);
    lines.extend(precision_line);
    lines.push(format!("{:<24}{:>11}{:>11}{:>11}{:>11}", "microseconds, with wait", "least", "median", "p99", "most"));
    let mut json = json!({
        "device": program.device,
        "gpu": gpu,
        "inputs": input_objects,
        "calls": arguments.calls,
        "why_not_replayed": why_not_replayed,
        "precision": precision,
        "runs_on_cpu": notice.is_some(),
    });
    for (name, memory) in [("host", Memory::Host), ("device", Memory::Device)] {
        let times = sorted_microseconds(arguments, program.bind(&mut inputs, &mut outputs, memory)?)?;
        let [min, median, p99, max] = [0, 50, 99, 100].map(|percent| percentile(&times, percent));
        lines.push(format!("{:<24}{min:>11.1}{median:>11.1}{p99:>11.1}{max:>11.1}", format!("{name} tensors")));
        json["microseconds"][name] = json!({ "min": min, "median": median, "p99": p99, "max": max });
    }
    Ok(Report { lines, json })
}

fn sorted_microseconds(arguments: &Arguments, mut call: Call) -> Result<Vec<f64>> {
    (0..arguments.warmup).try_for_each(|_| call.run())?;
    let time = |_| {
        let start = Instant::now();
        call.run().map(|()| start.elapsed().as_nanos() as f64 / 1e3)
    };
    let mut times = (0..arguments.calls.get()).map(time).collect::<Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    Ok(times)
}

/// By nearest rank.
fn percentile(sorted: &[f64], percent: usize) -> f64 {
    sorted[(sorted.len() * percent).div_ceil(100).saturating_sub(1)]
}
