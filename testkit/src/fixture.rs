//! A staged model, with the calls and answers of its `cases.json`.

use std::path::PathBuf;

use bytemuck::Pod;
use serde::Deserialize;

use crate::stage;

pub struct Fixture {
    pub folder: PathBuf,
    /// The `.pte` or `.pt2` file.
    pub model: PathBuf,
    /// In order, which matters for a model with state.
    pub calls: Vec<Call>,
}

#[derive(Clone, Deserialize)]
pub struct Call {
    pub inputs: Vec<Tensor>,
    /// What eager PyTorch gave on the CPU. Python's `None` is a tensor with no file.
    #[serde(default, deserialize_with = "with_nones")]
    pub outputs: Vec<Tensor>,
    /// The inputs once the call has changed them in place.
    #[serde(default)]
    pub inputs_after: Vec<Tensor>,
    /// `None` for `forward`.
    pub method: Option<String>,
    /// How far an output may be off, if that is not what its type suggests.
    pub tolerance: Option<f64>,
    /// Whether the inputs are wrong on purpose. A fixture leaves such a call out.
    #[serde(default)]
    pub refused: bool,
}

fn with_nones<'d, D: serde::Deserializer<'d>>(list: D) -> Result<Vec<Tensor>, D::Error> {
    Ok(Vec::<Option<Tensor>>::deserialize(list)?.into_iter().map(Option::unwrap_or_default).collect())
}

#[derive(Clone, Default, Deserialize)]
pub struct Tensor {
    pub file: String,
    /// PyTorch's name for it, such as `float32`.
    pub dtype: String,
    pub shape: Vec<i64>,
    /// Row-major.
    #[serde(skip)]
    pub bytes: Vec<u8>,
}

impl Fixture {
    pub fn load(name: &str) -> Self {
        let folder = stage::model(name);
        let read =
            |file: &str| std::fs::read(folder.join(file)).unwrap_or_else(|error| panic!("{name}/{file}: {error}"));
        let mut calls: Vec<Call> = serde_json::from_slice(&read("cases.json")).expect("cases.json lists calls");
        calls.retain(|call| !call.refused);
        let model = ["model.pte", "model.pt2"].map(|file| folder.join(file)).into_iter().find(|path| path.exists());
        let model = model.unwrap_or_else(|| panic!("{name} has no model file"));
        for call in &mut calls {
            for tensor in call.inputs.iter_mut().chain(&mut call.outputs).chain(&mut call.inputs_after) {
                tensor.bytes = if tensor.file.is_empty() { Vec::new() } else { read(&tensor.file) };
            }
            // A .pte also returns each input that it changes, ahead of its own outputs.
            if model.ends_with("model.pte") {
                let changed =
                    call.inputs_after.iter().zip(&call.inputs).filter(|(after, before)| after.bytes != before.bytes);
                call.outputs.splice(..0, changed.map(|(after, _)| after.clone()));
            }
            if call.inputs_after.is_empty() {
                call.inputs_after = call.inputs.clone();
            }
        }
        Self { model, folder, calls }
    }
}

impl Tensor {
    pub fn values<T: Pod>(&self) -> Vec<T> {
        bytemuck::pod_collect_to_vec(&self.bytes)
    }

    /// Fails unless each of `actual` is within `tolerance` of this `float32` tensor. NaN is within nothing.
    #[track_caller]
    pub fn assert_close(&self, actual: &[f32], tolerance: f32) {
        let expected = self.values::<f32>();
        assert_eq!((self.dtype.as_str(), expected.len()), ("float32", actual.len()), "{}", self.file);
        for (index, (expected, actual)) in expected.iter().zip(actual).enumerate() {
            assert!(
                (expected - actual).abs() <= tolerance,
                "{}[{index}] is {expected}, but the result is {actual}",
                self.file
            );
        }
    }
}
