//! `devbound run`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use crate::gpu::{LoadArguments, Program};
use crate::inputs::InputArguments;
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
}

pub fn once(arguments: &Arguments) -> Result<Report> {
    let program = Program::load(&arguments.load)?;
    let mut inputs = arguments.inputs.arrays(&program)?;
    let files = match &arguments.output_dir {
        Some(folder) => output_files(arguments, folder, program.output_count()?)?,
        None => Vec::new(),
    };
    let (mut lines, input_objects) = arguments.inputs.describe(&inputs);
    let (mut output_objects, mut written) = (Vec::new(), Vec::new());
    for (index, output) in program.run(&mut inputs)?.iter().enumerate() {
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
    let notice = program.cpu_notice()?;
    let json = json!({
        "device": program.device,
        "inputs": input_objects,
        "outputs": output_objects,
        "stale_files": stale,
        "runs_on_cpu": notice.is_some(),
    });
    lines.extend(notice);
    Ok(Report { lines, json })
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

/// Makes the folder. No file that the command reads may be among the outputs, under any name.
fn output_files(arguments: &Arguments, folder: &Path, count: usize) -> Result<Vec<PathBuf>> {
    std::fs::create_dir_all(folder).with_context(|| format!("cannot make the folder {}", folder.display()))?;
    let files: Vec<_> = (0..count).map(|index| folder.join(format!("output{index}.npy"))).collect();
    let sources = arguments.inputs.files.iter().chain([&arguments.load.model]).chain(&arguments.load.weights);
    for source in sources.filter(|source| source.is_file()) {
        if let Some(file) = files.iter().find(|file| same_file::is_same_file(file, source).unwrap_or(false)) {
            bail!("{} would overwrite the input {}; choose another --output-dir", file.display(), source.display());
        }
    }
    Ok(files)
}
