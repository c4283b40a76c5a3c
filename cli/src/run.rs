//! `devbound run`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::array::Array;
use crate::inputs::InputArguments;
use crate::model::{LoadArguments, Model};
use crate::{Report, npy};

const VALUES_SHOWN: usize = 6;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    load: LoadArguments,
    #[command(flatten)]
    inputs: InputArguments,
    /// Write output0.npy, output1.npy and so on there. bfloat16 is written as float32, which loses nothing
    #[arg(long, short, value_name = "FOLDER")]
    output_dir: Option<PathBuf>,
    /// Show the steps that a call replays, or write them to a file: for Graphviz if it ends in .dot or .gv
    #[arg(long, value_name = "FILE", require_equals = true)]
    plan: Option<Option<PathBuf>>,
}

pub fn once(arguments: &Arguments) -> Result<Report> {
    let model = Model::load(&arguments.load)?;
    let mut inputs = arguments.inputs.arrays(&model.program)?;
    let files = match &arguments.output_dir {
        Some(folder) => output_files(arguments, folder, model.program.outputs()?.len())?,
        None => Vec::new(),
    };
    let (mut lines, input_objects) = arguments.inputs.describe(&inputs);
    let plan = arguments
        .plan
        .as_ref()
        .map(|file| plan(arguments, &model, &inputs, file.as_deref(), &mut lines))
        .transpose()?;
    let (mut output_objects, mut written) = (Vec::new(), Vec::new());
    for (index, output) in model.run(&mut inputs)?.iter().enumerate() {
        let Some(output) = output else {
            lines.push(format!("output {index}: None"));
            output_objects.push(Value::Null);
            continue;
        };
        let (mut line, mut object) = (format!("output {index}: {output}"), output.to_json());
        if let Some(file) = files.get(index) {
            npy::write(file, output).with_context(|| format!("cannot write {}", file.display()))?;
            written.push(file);
            let stored = npy::stored_as(output.dtype);
            line += &format!(", written to {}", file.display());
            if stored != output.dtype {
                line += &format!(" as {stored}");
            }
            (object["file"], object["file_dtype"]) = (json!(file.to_string_lossy()), json!(stored.name()));
        }
        let values = output.first_values(VALUES_SHOWN);
        if !values.is_empty() {
            let more = if output.bytes.len() > values.len() * output.dtype.size() { " ..." } else { "" };
            line += &format!("\n  {}{more}", values.join(" "));
        }
        lines.push(line);
        output_objects.push(object);
    }
    let stale = arguments.output_dir.as_deref().map_or(Ok(Vec::new()), |folder| other_outputs(folder, &written))?;
    if !stale.is_empty() {
        lines.push(format!("left from an earlier run, and not of this one: {}", stale.join(", ")));
    }
    let notice = model.cpu_notice()?;
    let mut json = json!({
        "device": model.ordinal(),
        "inputs": input_objects,
        "outputs": output_objects,
        "stale_files": stale,
        "runs_on_cpu": notice.is_some(),
    });
    if let Some(plan) = plan {
        json["plan"] = json!(plan);
    }
    lines.extend(notice);
    Ok(Report { lines, json })
}

/// Returns the plan's text.
fn plan(
    arguments: &Arguments,
    model: &Model,
    inputs: &[Array],
    file: Option<&Path>,
    lines: &mut Vec<String>,
) -> Result<String> {
    let plan = model.program.plan(&Vec::from_iter(inputs.iter().map(|input| &input.shape[..])))?;
    let text = plan.to_string();
    let Some(file) = file else {
        lines.extend(["plan:".into()].into_iter().chain(text.lines().map(|line| format!("  {line}"))));
        return Ok(text);
    };
    arguments.load.refuse_overwriting(&arguments.inputs.files, file, "--plan")?;
    let is_graphviz = file.extension().is_some_and(|extension| extension == "dot" || extension == "gv");
    std::fs::write(file, if is_graphviz { plan.graphviz().to_string() } else { text.clone() })
        .with_context(|| format!("cannot write {}", file.display()))?;
    lines.push(format!("plan: written to {}", file.display()));
    Ok(text)
}

/// The files in the folder that are named as outputs are, beside those just `written`.
fn other_outputs(folder: &Path, written: &[&PathBuf]) -> Result<Vec<String>> {
    let number = |path: &Path| path.file_name()?.to_str()?.strip_prefix("output")?.strip_suffix(".npy")?.parse().ok();
    let mut others = Vec::<(u64, String)>::new();
    for entry in std::fs::read_dir(folder).with_context(|| format!("cannot list {}", folder.display()))? {
        let path = entry?.path();
        others.extend(number(&path).filter(|_| !written.contains(&&path)).zip(Some(path.display().to_string())));
    }
    others.sort();
    Ok(others.into_iter().map(|(_, path)| path).collect())
}

/// Makes the folder.
fn output_files(arguments: &Arguments, folder: &Path, count: usize) -> Result<Vec<PathBuf>> {
    std::fs::create_dir_all(folder).with_context(|| format!("cannot make the folder {}", folder.display()))?;
    let files: Vec<_> = (0..count).map(|index| folder.join(format!("output{index}.npy"))).collect();
    files
        .iter()
        .try_for_each(|file| arguments.load.refuse_overwriting(&arguments.inputs.files, file, "--output-dir"))
        .map(|()| files)
}
