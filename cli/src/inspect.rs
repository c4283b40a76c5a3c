//! `devbound inspect`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use devbound::Interface;
use devbound::format::payload::Weight;
use devbound::format::{Dim, TensorSpec};
use devbound::inspect::{self, Method, Needs};
use indicatif::HumanBytes;
use serde_json::{Value, json};

use crate::Report;
use crate::names::{is_named, label, list_paths};
use crate::precision::kinds_of_work;
use crate::proofs;

const WEIGHTS_SHOWN: usize = 12;

#[derive(clap::Args)]
pub struct Arguments {
    /// A .pte or a .pt2
    model: PathBuf,
    /// One method of a .pte or model of a .pt2 [default: all]
    #[arg(long, value_name = "NAME")]
    method: Option<String>,
    /// The .ptd of a .pte [default: the one in its folder]
    #[arg(long, value_name = "FILE")]
    weights: Option<PathBuf>,
}

pub fn describe(arguments: &Arguments) -> Result<Report> {
    let (report, more) = inspect::describe_in_full(&arguments.model, arguments.weights.as_deref())?;
    let (format, mut methods) = (report.format, Vec::from_iter(report.methods.into_iter().zip(more)));
    if let Some(wanted) = &arguments.method {
        let names = list(methods.iter().map(|(method, _)| &method.name));
        methods.retain(|(method, _)| method.name == *wanted);
        ensure!(!methods.is_empty(), "the file has no method {wanted:?}; give --method one of these: {names}");
    }
    let title = format!("{}: {format}", arguments.model.display());
    Ok(Report {
        lines: [title].into_iter().chain(methods.iter().flat_map(method_lines)).collect(),
        json: json!({ "format": format, "methods": methods.iter().map(method_json).collect::<Value>() }),
    })
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn method_lines((method, (needs, interface)): &(Method, (Needs, Interface))) -> Vec<String> {
    let absent = if method.obstacle.is_some() { "not known" } else { "not stated in the file" };
    let mut lines = Vec::new();
    for (role, specs, paths) in
        [("input", &method.inputs, &interface.input_paths), ("output", &method.outputs, &interface.output_paths)]
    {
        let line = |(index, spec): (usize, &TensorSpec)| {
            format!("{}: {} [{}]", label(role, index, paths), spec.dtype, list(spec.dims.iter().map(dim_text)))
        };
        match specs {
            Some(specs) => lines.extend(specs.iter().enumerate().map(line)),
            None if !(0..paths.len()).any(|index| is_named(role, index, paths)) => {
                lines.push(format!("{role}s: {absent}"))
            }
            None => lines.push(format!("{role}s: {absent}, but for their names: {}", list_paths(paths))),
        }
    }
    let size = method.weight_bytes.map_or(format!("size {absent}"), |bytes| HumanBytes(bytes as u64).to_string());
    match &method.weights {
        None => lines.push(format!("weights: {size}; names {absent}")),
        Some(weights) => {
            lines.push(format!("weights: {size}"));
            let line =
                |weight: &Weight| format!("  {}: {} {:?}", weight.name.escape_debug(), weight.dtype, weight.sizes);
            lines.extend(weights.iter().take(WEIGHTS_SHOWN).map(line));
            if weights.len() > WEIGHTS_SHOWN {
                lines.push(format!("  and {} more, which --json lists", weights.len() - WEIGHTS_SHOWN));
            }
        }
    }
    // The nesting is long, and the names above say what people need of it.
    let notes = interface.metadata.iter().filter(|(key, _)| !["in_spec", "out_spec"].contains(&key.as_str()));
    lines.extend(notes.map(|(key, value)| format!("metadata {}: {value:?}", key.escape_debug())));
    let none = if method.obstacle.is_some() { "none seen" } else { "none" };
    let found = [
        ("architectures", list(&method.architectures)),
        ("libraries needed", list(&needs.libraries)),
        ("missing imports", list(&method.missing_imports)),
    ];
    lines.extend(found.map(|(what, items)| format!("{what}: {}", if items.is_empty() { none } else { &items })));
    let is_unsaid = |sentence: &&String| method.obstacle.as_ref().is_none_or(|obstacle| !obstacle.contains(*sentence));
    lines.extend(method.advice().iter().filter(is_unsaid).map(|sentence| format!("  {sentence}")));
    lines.extend(needs.runs_on_cpu.then(|| "compiled for the CPU: it computes nothing on a GPU".into()));
    lines.extend(gpu_lines(needs));
    lines.extend(proofs::lines(&needs.kernels));
    lines.extend(needs.why_unguarded.iter().map(|why| format!("a bad index would be a fatal fault, because {why}")));
    if let Some(kinds) = kinds_of_work(needs.convolutions, needs.products) {
        lines.push(format!("precision: matters if its {kinds} are in float32, which bench tells"));
    }
    lines.extend(method.obstacle.iter().map(|obstacle| format!("cannot be loaded: {obstacle}")));
    let title = format!("method {}", method.name.escape_debug());
    [title].into_iter().chain(lines.iter().map(|line| format!("  {line}"))).collect()
}

/// The architectures that the kernels can run on, and a line for each thing that stops them on others.
fn gpu_lines(needs: &Needs) -> Vec<String> {
    let mut by_obstacle = BTreeMap::<_, Vec<_>>::new();
    for (sm, obstacle) in needs.gpus.iter().filter(|_| !needs.runs_on_cpu) {
        by_obstacle.entry(obstacle).or_default().push(format!("sm_{sm}"));
    }
    let line = |(obstacle, names): (&Option<String>, Vec<_>)| match obstacle {
        None => format!("its kernels run on: {}", names.join(", ")),
        Some(obstacle) => format!("not on {}, because {}", names.join(", "), obstacle.escape_debug()),
    };
    by_obstacle.into_iter().map(line).collect()
}

fn dim_text(dim: &Dim) -> String {
    let range = match (dim.min, dim.max) {
        (min, max) if min == max => return min.to_string(),
        (0, i64::MAX) => "any".into(),
        (min, i64::MAX) => format!("{min} or more"),
        (0, max) => format!("up to {max}"),
        (min, max) => format!("{min} to {max}"),
    };
    dim.symbol.as_ref().map_or(range.clone(), |symbol| format!("{symbol} = {range}"))
}

fn method_json((method, (needs, interface)): &(Method, (Needs, Interface))) -> Value {
    let dim = |dim: &Dim| match dim.fixed_size() {
        Some(size) => json!(size),
        None => json!({ "min": dim.min, "max": (dim.max != i64::MAX).then_some(dim.max), "symbol": dim.symbol }),
    };
    let spec =
        |it: &TensorSpec| json!({ "dtype": it.dtype.name(), "shape": it.dims.iter().map(dim).collect::<Value>() });
    let specs = |specs: &Option<Vec<TensorSpec>>| specs.as_ref().map(|specs| specs.iter().map(spec).collect::<Value>());
    let weight = |it: &Weight| json!({ "name": it.name, "dtype": it.dtype.name(), "shape": it.sizes });
    json!({
        "name": method.name,
        "inputs": specs(&method.inputs),
        "outputs": specs(&method.outputs),
        "input_paths": interface.input_paths,
        "output_paths": interface.output_paths,
        "metadata": interface.metadata,
        "weights": method.weights.as_ref().map(|weights| weights.iter().map(weight).collect::<Value>()),
        "weight_bytes": method.weight_bytes,
        "architectures": method.architectures.iter().map(ToString::to_string).collect::<Value>(),
        "gpus": needs.gpus.iter().map(|(sm, obstacle)| json!({ "architecture": format!("sm_{sm}"), "obstacle": obstacle })).collect::<Value>(),
        "libraries": needs.libraries,
        "runs_on_cpu": needs.runs_on_cpu,
        "kernels": proofs::json(&needs.kernels),
        "why_unguarded": needs.why_unguarded,
        "missing_imports": method.missing_imports,
        "advice": method.advice(),
        "precision_may_matter": { "convolutions": needs.convolutions, "products": needs.products },
        "obstacle": method.obstacle,
    })
}
