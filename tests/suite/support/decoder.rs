//! The toy decoder of tests/libraries/decoder.cpp, as a package with the models `prefill` and `decode`, and on the CPU.

use std::path::{Path, PathBuf};

use devbound::{Stream, TensorView};

use super::*;

const WIDTH: usize = 16;
const CONTEXT: usize = 32;

pub struct Decoder {
    /// Whole numbers, so that every sum is exact.
    pub embedding: Vec<f32>,
}

impl Decoder {
    pub fn new(seed: usize) -> Self {
        Self { embedding: (0..WIDTH * WIDTH).map(|at| ((at + seed).pow(3) % 251) as f32).collect() }
    }

    pub fn members(&self, method: &str) -> Members {
        let blob = [bytemuck::cast_slice(&self.embedding), &[0u8; CONTEXT * WIDTH * 4][..]].concat();
        let kernels = include_bytes!("../../libraries/decoder.ptx").to_vec();
        let files = [("model.so", staged_library(method)), ("model_weights.blob", blob), ("decoder.ptx", kernels)];
        files.map(|(name, bytes)| (format!("model/data/aotinductor/{method}/{name}"), bytes)).into()
    }

    pub fn package(&self) -> Vec<u8> {
        let members = [self.members("prefill"), self.members("decode")].concat();
        zipped(&with_metadata(members, "devbound.state", "shared"), stored())
    }

    pub fn write(&self, folder: impl AsRef<Path>) -> PathBuf {
        let path = folder.as_ref().join("decoder.pt2");
        std::fs::write(&path, self.package()).unwrap();
        path
    }

    pub fn load(&self, gpu: &devbound::Gpu) -> devbound::Model {
        devbound::LoadOptions::new().load_model_bytes(gpu, &self.package(), None).unwrap()
    }

    /// Those of the token after `tokens`.
    pub fn logits(&self, tokens: &[i64]) -> Vec<f32> {
        let part = |column: usize, (age, &token): (usize, &i64)| {
            self.embedding[token as usize * WIDTH + (column + age) % WIDTH]
        };
        (0..WIDTH).map(|column| tokens.iter().rev().enumerate().map(|token| part(column, token)).sum()).collect()
    }

    /// The first of equals.
    pub fn best(logits: &[f32]) -> i64 {
        (0..logits.len()).rev().max_by(|&a, &b| logits[a].total_cmp(&logits[b])).unwrap() as i64
    }

    /// Gives the model the `tokens` from `start` on, and returns its logits.
    #[track_caller]
    pub fn feed(model: &devbound::Model, tokens: &[i64], start: usize, stream: &Stream) -> Vec<f32> {
        let (new, positions) = (&tokens[start..], Vec::from_iter(start as i64..tokens.len() as i64));
        let (method, shape) = (if new.len() == 1 { "decode" } else { "prefill" }, [1, new.len() as i64]);
        let inputs = [TensorView::of_slice(new, &shape), TensorView::of_slice(&positions, &shape[1..])];
        model.method(method).unwrap().run(&inputs, stream).unwrap().remove(0).unwrap().to_vec().unwrap()
    }
}
