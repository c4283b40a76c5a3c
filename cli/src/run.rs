//! `devbound run`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::array::Array;
use crate::files::{NewFiles, refuse_overwriting};
use crate::inputs::InputArguments;
use crate::model::{LoadArguments, Model};
use crate::names::label;
use crate::{Report, npy, npz};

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
    /// Write all outputs to one .npz, under the names that the model gives them
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Start from a saved state
    #[arg(long, value_name = "FILE")]
    load_state: Option<PathBuf>,
    /// Save the state after the call. It may be the file of --load-state
    #[arg(long, value_name = "FILE")]
    save_state: Option<PathBuf>,
    /// Show the steps that a call replays, or write them to a file: for Graphviz if it ends in .dot or .gv
    #[arg(long, value_name = "FILE", require_equals = true)]
    plan: Option<Option<PathBuf>>,
    /// With --plan, also show what each generated kernel computes
    #[arg(long, requires = "plan")]
    kernels: bool,
}

pub fn once(arguments: &Arguments) -> Result<Report> {
    let model = Model::load(&arguments.load, arguments.load_state.is_some() || arguments.save_state.is_some())?;
    let (mut inputs, paths) = (arguments.inputs.read(&model.program)?, model.program.interface()?.output_paths);
    let files = arguments.output_dir.as_deref().map_or(Ok(Vec::new()), |folder| output_files(folder, paths.len()))?;
    check_destinations(arguments, &inputs.files, &files)?;
    let mut new_files = NewFiles::default();
    let (mut lines, input_objects) = inputs.describe();
    let show_plan = |file: &Option<PathBuf>| {
        plan(&model, &inputs.arrays, file.as_deref(), arguments.kernels, &mut new_files, &mut lines)
    };
    let plan = arguments.plan.as_ref().map(show_plan).transpose()?;
    arguments.load_state.iter().try_for_each(|file| model.program.state().restore(file, &model.stream))?;
    let (outputs, mut output_objects, mut written) = (model.run(&mut inputs.arrays)?, Vec::new(), Vec::new());
    for (index, output) in outputs.iter().enumerate() {
        let label = label("output", index, &paths);
        let Some(output) = output else {
            lines.push(format!("{label}: None"));
            output_objects.push(Value::Null);
            continue;
        };
        let (mut line, mut object) = (format!("{label}: {output}"), output.to_json());
        object["path"] = json!(paths[index]);
        if let Some(file) = files.get(index) {
            new_files.add(file, |file| npy::write(file, output))?;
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
    if let Some(file) = &arguments.output {
        let names = write_archive(&mut new_files, file, &paths, &outputs)?;
        lines.push(format!("outputs: written to {} as {}", file.display(), names.join(", ")));
        for (object, name) in output_objects.iter_mut().filter(|object| !object.is_null()).zip(names) {
            object["name_in_archive"] = json!(name);
        }
    }
    new_files.commit()?;
    let stale = arguments.output_dir.as_deref().map_or(Ok(Vec::new()), |folder| other_outputs(folder, &written))?;
    if !stale.is_empty() {
        lines.push(format!("left from an earlier run, and not of this one: {}", stale.join(", ")));
    }
    let notice = model.cpu_notice()?;
    // Last, so that a run that fails can be repeated from the same state.
    if let Some(file) = &arguments.save_state {
        model.program.state().save(file, &model.stream)?;
        lines.push(format!("state: written to {}", file.display()));
    }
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
    model: &Model,
    inputs: &[Array],
    file: Option<&Path>,
    shows_kernels: bool,
    new_files: &mut NewFiles,
    lines: &mut Vec<String>,
) -> Result<String> {
    let plan = model.program.plan(&Vec::from_iter(inputs.iter().map(|input| &input.shape[..])))?;
    let text = if shows_kernels { format!("{plan}{}", plan.kernels()) } else { plan.to_string() };
    let Some(file) = file else {
        lines.extend(["plan:".into()].into_iter().chain(text.lines().map(|line| format!("  {line}"))));
        return Ok(text);
    };
    let is_graphviz = file.extension().is_some_and(|extension| extension == "dot" || extension == "gv");
    new_files.add_text(file, &if is_graphviz { plan.graphviz().to_string() } else { text.clone() })?;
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
fn output_files(folder: &Path, count: usize) -> Result<Vec<PathBuf>> {
    std::fs::create_dir_all(folder).with_context(|| format!("cannot make the folder {}", folder.display()))?;
    Ok((0..count).map(|index| folder.join(format!("output{index}.npy"))).collect())
}

fn check_destinations(arguments: &Arguments, inputs: &[PathBuf], outputs: &[PathBuf]) -> Result<()> {
    let mut written = Vec::from_iter(outputs.iter().map(|file| (&**file, "--output-dir")));
    written.extend(arguments.output.as_deref().map(|file| (file, "--output")));
    written.extend(arguments.plan.iter().flatten().map(|file| (&**file, "--plan")));
    // Only the new state may take the old one's place.
    refuse_overwriting(arguments.load_state.as_slice(), &written)?;
    written.extend(arguments.save_state.as_deref().map(|file| (file, "--save-state")));
    refuse_overwriting(&[inputs, &arguments.load.files()?].concat(), &written)
}

/// Returns the names in the archive. If one of the model's would not do as a file's, all outputs are numbered.
fn write_archive(
    new_files: &mut NewFiles,
    file: &Path,
    paths: &[String],
    outputs: &[Option<Array>],
) -> Result<Vec<String>> {
    let is_named = paths.iter().all(|path| npz::is_safe_name(path));
    let name = |index: usize| if is_named { paths[index].clone() } else { format!("output{index}") };
    let present = outputs.iter().enumerate().filter_map(|(index, output)| Some((name(index), output.as_ref()?)));
    let (names, arrays): (Vec<_>, Vec<_>) = present.unzip();
    new_files.add(file, |file| npz::write(file, names.iter().map(String::as_str).zip(arrays)))?;
    Ok(names)
}
