//! The models of tests/libraries/foreign.cpp, whose operators devbound lacks.

use devbound::{Gpu, LoadOptions, Program, Stream, TensorView};
use serde_json::{Value, json};

use super::*;

pub fn proxy_calls() -> Value {
    let tensor = json!({ "as_tensor": { "name": "buf" } });
    let add = |addend: Value| {
        let inputs = json!([{ "name": "x", "arg": tensor }, { "name": "addend", "arg": addend }]);
        json!({ "node": { "target": "example::add", "inputs": inputs, "outputs": [tensor] } })
    };
    let count = json!({ "node": { "target": "example::count", "inputs": [{ "name": "total", "arg": tensor }] } });
    json!({ "nodes": [add(json!({ "as_sym_int": { "as_name": "s0" } })), count, add(json!({ "as_int": 100 }))] })
}

/// `library` is `foreign` or `shims`. The buffer starts as 5.
pub fn package(library: &str, calls: &Value) -> Vec<u8> {
    let files = [
        ("model.so", staged_library(library)),
        ("model_weights.blob", 5i64.to_ne_bytes().into()),
        ("model.wrapper.json", calls.to_string().into()),
    ];
    zipped(&files.map(|(name, bytes)| (format!("model/data/aotinductor/model/{name}"), bytes)).into(), stored())
}

pub fn load(gpu: &Gpu, options: LoadOptions) -> devbound::Result<Program> {
    options.load_bytes(gpu, &package("foreign", &proxy_calls()), None)
}

pub fn load_shims(gpu: &Gpu, options: LoadOptions) -> devbound::Result<Program> {
    options.load_bytes(gpu, &package("shims", &json!({ "nodes": [] })), None)
}

pub fn run(program: &Program, x: &[i64], stream: &Stream) -> devbound::Result<Vec<Vec<i64>>> {
    let outputs = program.run(&[TensorView::of_slice(x, &[x.len() as i64])], stream)?;
    outputs.iter().flatten().map(|output| output.to_vec()).collect()
}
