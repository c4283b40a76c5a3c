//! `devbound bench`.

use std::num::NonZeroU32;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use devbound::{Buffer, Profile, TensorView};
use serde_json::{Value, json};

use crate::array::Array;
use crate::files::{NewFiles, refuse_overwriting};
use crate::inputs::InputArguments;
use crate::model::{LoadArguments, Model};
use crate::times::Times;
use crate::traffic::Traffic;
use crate::{Report, precision, profile, progress};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    load: LoadArguments,
    #[command(flatten)]
    inputs: InputArguments,
    /// How many calls to time: on CPU tensors and again on device tensors, or with ranges only on device tensors
    #[arg(long, visible_alias = "requests", default_value = "1000", value_name = "COUNT")]
    calls: NonZeroU32,
    /// How many calls to make before timing [default: 50, or 0 with ranges]
    #[arg(long, value_name = "COUNT")]
    warmup: Option<u32>,
    /// The seed for drawing sizes from the ranges of --shape [default: 0]
    #[arg(long, value_name = "NUMBER")]
    seed: Option<u64>,
    /// With ranges: prepare them first, where the calls would otherwise start cold
    #[arg(long)]
    prepare: bool,
    /// Also show the time of each step and what each pass changed; with a file, write a trace for Perfetto there
    #[arg(long, value_name = "FILE", require_equals = true)]
    profile: Option<Option<PathBuf>>,
}

pub fn measure(arguments: &Arguments) -> Result<Report> {
    if arguments.inputs.has_ranges() { measure_traffic(arguments) } else { measure_one_shape(arguments) }
}

fn measure_traffic(arguments: &Arguments) -> Result<Report> {
    ensure!(arguments.profile.is_none(), "--profile shows one plan; give --shape one number for each size");
    let model = Model::load(&arguments.load, false)?;
    let ranges = arguments.inputs.ranges(&model.program)?;
    let seed = arguments.seed.unwrap_or(0);
    let traffic = Traffic::draw(&model, &ranges, seed, arguments.calls.get(), arguments.warmup.unwrap_or(0))?;
    if arguments.prepare {
        model.program.prepare_range(&ranges.to_prepare()?, 1)?;
    }
    let measured = traffic.measure()?;
    let manner = if arguments.prepare { "with the ranges prepared" } else { "with no shape prepared" };
    let mut report = introduce(arguments, &model, traffic.describe_inputs()?, manner)?;
    report.lines.extend(measured.lines);
    for (key, value) in measured.json.as_object().into_iter().flatten() {
        report.json[key] = value.clone();
    }
    Ok(report)
}

fn measure_one_shape(arguments: &Arguments) -> Result<Report> {
    ensure!(arguments.seed.is_none(), "--seed is for drawing sizes, but no --shape has a range, as in 0=2..8x32");
    let model = Model::load(&arguments.load, false)?;
    let given = arguments.inputs.read(&model.program)?;
    let described = given.describe();
    let mut inputs = given.arrays;
    let trace_file = arguments.profile.as_ref().and_then(Option::as_deref);
    let written = trace_file.map(|file| (file, "--profile"));
    refuse_overwriting(&[given.files, arguments.load.files()?].concat(), written.as_slice())?;
    prepare(&model, &inputs)?;
    let mut outputs = model.run(&mut inputs)?;

    let Report { mut lines, mut json } = introduce(arguments, &model, described, "replayed as a graph")?;
    lines.push(format!("{:<24}{:>11}{:>11}{:>11}{:>11}", "microseconds, with wait", "least", "median", "p99", "most"));
    let from_cpu = time_from_cpu(arguments, &model, &mut inputs, &mut outputs)?;
    let (on_device, profile) = time_on_device(arguments, &model, &inputs, &outputs)?;
    for (name, times) in [("host", from_cpu), ("device", on_device)] {
        let [min, median, p99, max] = [0, 50, 99, 100].map(|percent| times.percentile(percent));
        lines.push(format!("{:<24}{min:>11.1}{median:>11.1}{p99:>11.1}{max:>11.1}", format!("{name} tensors")));
        json["microseconds"][name] = json!({ "min": min, "median": median, "p99": p99, "max": max });
    }
    if let Some(profile) = profile {
        lines.extend(profile::lines(&profile));
        json["profile"] = profile::to_json(&profile);
        if let Some(file) = trace_file {
            let mut new_files = NewFiles::default();
            new_files.add_text(file, &profile::trace(&profile).to_string())?;
            new_files.commit()?;
            lines.push(format!("trace: written to {}", file.display()));
        }
    }
    Ok(Report { lines, json })
}

/// What is said ahead of the times. Only a model that has run knows all of it.
fn introduce(
    arguments: &Arguments,
    model: &Model,
    inputs: (Vec<String>, Vec<Value>),
    if_replayed: &str,
) -> Result<Report> {
    let (mut lines, input_objects) = inputs;
    let (gpu, why_not_replayed) = (devbound::device_info(model.ordinal())?.name, model.program.why_not_replayed()?);
    let manner = why_not_replayed.as_ref().map_or(if_replayed.into(), |why| format!("not replayed: {why}"));
    let notice = model.cpu_notice()?;
    lines.push(match &notice {
        Some(notice) => format!("{} calls; {notice}", arguments.calls),
        None => format!("{} calls on GPU {} ({gpu}), {manner}", arguments.calls, model.ordinal()),
    });
    let (precision_line, precision) = precision::describe(&model.program.info()?);
    lines.extend(precision_line);
    let proofs = model.program.kernel_proofs()?;
    let why_unguarded = model.program.why_unguarded()?;
    lines.extend(why_unguarded.iter().map(|why| format!("a bad index would be a fatal fault, because {why}")));
    let json = json!({
        "device": model.ordinal(),
        "gpu": gpu,
        "inputs": input_objects,
        "calls": arguments.calls,
        "why_not_replayed": why_not_replayed,
        "kernels": crate::proofs::json(&proofs),
        "why_unguarded": why_unguarded,
        "precision": precision,
        "runs_on_cpu": notice.is_some(),
    });
    Ok(Report { lines, json })
}

fn prepare(model: &Model, inputs: &[Array]) -> Result<()> {
    // Recording the plan shows whether there can be one.
    let shapes = Vec::from_iter(inputs.iter().map(|input| &input.shape[..]));
    if model.program.plan(&shapes).is_ok() && model.program.why_not_replayed()?.is_none() {
        progress::while_tuning(|| model.program.prepare(&shapes, 1))?;
    } else {
        // Its first piece, if it runs in pieces. Whatever else is wrong will fail the calls too.
        _ = progress::while_tuning(|| model.program.prepare(&shapes, 1));
    }
    Ok(())
}

fn time_from_cpu(
    arguments: &Arguments,
    model: &Model,
    inputs: &mut [Array],
    outputs: &mut [Option<Array>],
) -> Result<Times> {
    // A call with an output on the host has waited when it returns.
    let waits = outputs.iter().all(Option::is_none);
    let inputs = Vec::from_iter(inputs.iter_mut().map(Array::view));
    let outputs =
        Vec::from_iter(outputs.iter_mut().map(|it| it.as_mut().map_or_else(TensorView::discard, Array::view)));
    time_repeated(arguments, || {
        model.program.run_into(&inputs, &outputs, &model.stream)?;
        if waits { model.stream.synchronize() } else { Ok(()) }
    })
}

fn time_on_device(
    arguments: &Arguments,
    model: &Model,
    inputs: &[Array],
    outputs: &[Option<Array>],
) -> Result<(Times, Option<Profile>)> {
    let arrays = inputs.iter().map(Some).chain(outputs.iter().map(Option::as_ref));
    let upload = |array: Option<&Array>| Buffer::from_slice(&model.stream, array.map_or(&[][..], |it| &it.bytes));
    let buffers = arrays.clone().map(upload).collect::<devbound::Result<Vec<_>>>()?;
    let views =
        arrays.zip(&buffers).map(|(array, buffer)| array.map_or_else(TensorView::discard, |it| it.view_in(buffer)));
    let views = Vec::from_iter(views);
    let (inputs, outputs) = views.split_at(inputs.len());
    let times = time_repeated(arguments, || {
        model.program.run_into(inputs, outputs, &model.stream)?;
        model.stream.synchronize()
    })?;
    let profile = || profile::measure(|| model.program.profile(inputs, outputs, &model.stream));
    Ok((times, arguments.profile.is_some().then(profile).transpose()?))
}

fn time_repeated(arguments: &Arguments, call: impl Fn() -> devbound::Result<()>) -> Result<Times> {
    (0..arguments.warmup.unwrap_or(50)).try_for_each(|_| call())?;
    Times::of(0..arguments.calls.get(), |_| Ok(call()?))
}
