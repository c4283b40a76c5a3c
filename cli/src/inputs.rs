//! A call's inputs: read from files, or made up.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use devbound::Program;
use serde_json::{Value, json};

use crate::array::Array;
use crate::npy;

#[derive(clap::Args)]
pub struct InputArguments {
    /// A .npy file; give one for each input, in order [default: made-up inputs]
    #[arg(long = "input", short = 'i', value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// The shape of a made-up input, as in 0=8x32 [default: as the others demand, or else the least from 2]
    #[arg(long = "shape", value_name = "INDEX=SIZES", value_parser = parse_shape, conflicts_with = "files")]
    shapes: Vec<(usize, Vec<i64>)>,
}

fn parse_shape(text: &str) -> Result<(usize, Vec<i64>)> {
    let parse = || {
        let (index, sizes) = text.split_once('=')?;
        let sizes = sizes.split(['x', ',']).map(|size| size.trim().parse().ok().filter(|&size| size >= 0));
        Some((index.parse().ok()?, sizes.collect::<Option<_>>()?))
    };
    parse().context("write the input's index and its sizes, as in 0=8x32")
}

impl InputArguments {
    pub fn arrays(&self, program: &Program) -> Result<Vec<Array>> {
        let inputs = Vec::from_iter(program.inputs()?.iter().map(|input| input.dtype));
        if let Some((index, _)) = self.shapes.iter().find(|(index, _)| *index >= inputs.len()) {
            bail!("--shape names input {index}, but the model has {}, counted from 0", inputs.len());
        }
        ensure!(
            self.files.is_empty() || self.files.len() == inputs.len(),
            "the number of --input files is {}, but the model takes {}; give all of them or none",
            self.files.len(),
            inputs.len()
        );
        if !self.files.is_empty() {
            let read = |(index, (file, dtype)): (usize, (&PathBuf, _))| {
                npy::read(file, dtype).with_context(|| format!("input {index}, {}", file.display()))
            };
            return self.files.iter().zip(inputs).enumerate().map(read).collect();
        }
        let given = |index| self.shapes.iter().rfind(|(named, _)| *named == index).map(|(_, shape)| &shape[..]);
        let shapes = program.input_shapes(&Vec::from_iter((0..inputs.len()).map(given)))?;
        inputs.into_iter().zip(shapes).map(|(dtype, shape)| Array::made_up(dtype, shape)).collect()
    }

    /// A line and an object for each input.
    pub fn describe(&self, arrays: &[Array]) -> (Vec<String>, Vec<Value>) {
        let describe = |(index, array): (usize, &Array)| {
            let (file, stored) =
                (self.files.get(index).map(|file| file.to_string_lossy()), npy::stored_as(array.dtype));
            let origin = match &file {
                None => "made up".into(),
                Some(file) if stored == array.dtype => format!("from {file}"),
                Some(file) => format!("from the {stored} in {file}"),
            };
            let mut object = array.to_json();
            object["file"] = json!(file);
            (format!("input {index}: {array}, {origin}"), object)
        };
        arrays.iter().enumerate().map(describe).unzip()
    }
}
