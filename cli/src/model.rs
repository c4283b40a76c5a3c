//! The model that the arguments name, loaded on their GPU.

use std::ops::Deref;
use std::path::PathBuf;

use anyhow::{Context, Result};
use devbound::{Gpu, LoadOptions, Program, StateSharing, Stream, Tensor, Weights};
use indicatif::{ProgressBar, ProgressStyle};

use crate::array::Array;
use crate::precision::Precision;

#[derive(clap::Args)]
pub struct LoadArguments {
    /// A .pte or a .pt2. It holds native code, so use only files that you trust
    pub model: PathBuf,
    /// The GPU's ordinal, as in 1 or cuda:1, or its UUID
    #[arg(long, short, value_name = "N")]
    device: String,
    /// The method of a .pte or the model of a .pt2 [default: the only one, or else forward or model]
    #[arg(long, value_name = "NAME")]
    method: Option<String>,
    /// The .ptd of a .pte [default: the one in its folder]
    #[arg(long, value_name = "FILE")]
    pub weights: Option<PathBuf>,
    /// Change weights after the load, to those in a safetensors file, a sharded checkpoint's index or folder, or a .ptd
    #[arg(long, value_name = "PATH")]
    update_weights: Vec<PathBuf>,
    /// Let a dynamic size be 0 or 1, if the model was exported for that; its file says 2 either way
    #[arg(long = "allow-sizes-below-2")]
    allow_sizes_below_2: bool,
    /// With a saved state: the methods' written buffers of one name are one buffer
    #[arg(long, conflicts_with = "separate_state")]
    shared_state: bool,
    /// With a saved state: each method has its own
    #[arg(long)]
    separate_state: bool,
    /// Run the model's own wrapper on every call, instead of replaying a CUDA graph
    #[arg(long)]
    no_replay: bool,
    /// Replay the model's own kernels and library calls, one after another
    #[arg(long)]
    no_optimizer: bool,
    /// Choose no algorithm by timing, so that results repeat bit for bit
    #[arg(long)]
    no_timing: bool,
    /// Leave the ATen operators that devbound lacks to libtorch, whose folder must be on LD_LIBRARY_PATH
    #[arg(long)]
    libtorch: bool,
    /// Where float32 may be rounded to TF32 [default: DEVBOUND_PRECISION, or else strict]
    #[arg(long, value_name = "NAME")]
    precision: Option<Precision>,
    /// What the file does not show, as in 'input0[0] >= 1', 'input1[0] = 2 * input0[0]' or 'input0.order = 2, 1, 0'
    #[arg(long = "declare", value_name = "STATEMENT")]
    declarations: Vec<String>,
    /// Do not check the digests that the file has of its weights
    #[arg(long)]
    skip_weight_check: bool,
    /// The SHA-256 that the model's file must have
    #[arg(long, value_name = "DIGEST")]
    sha256: Option<String>,
    /// The SHA-256 that the .ptd must have
    #[arg(long, value_name = "DIGEST")]
    weights_sha256: Option<String>,
}

impl LoadArguments {
    fn state_sharing(&self) -> Option<StateSharing> {
        self.shared_state.then_some(StateSharing::Shared).or(self.separate_state.then_some(StateSharing::Separate))
    }

    /// The files that the load may read.
    pub fn files(&self) -> Result<Vec<PathBuf>> {
        let mut files = Vec::from_iter([&self.model].into_iter().chain(&self.weights).cloned());
        // The weights may be found without being named.
        for place in [self.model.clone()].into_iter().chain(self.model.canonicalize()) {
            let beside = place.with_file_name(".").read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
            files.extend(beside.filter(|path| path.extension().is_some_and(|it| it == "ptd")));
        }
        for checkpoint in &self.update_weights {
            files.extend(Weights::files_of(checkpoint)?);
        }
        Ok(files)
    }
}

/// The method to run, which it derefs to.
pub enum Loaded {
    Alone(Program),
    /// The model, and the method's place in it.
    Among(devbound::Model, usize),
}

impl Loaded {
    fn among(model: devbound::Model, wanted: Option<&str>) -> Result<Self> {
        let names = Vec::from_iter(model.methods().map(|(name, _)| name));
        let is_usual = |name: &str| names.len() == 1 || ["forward", "model"].contains(&name);
        let found = names.iter().position(|&name| wanted.map_or(is_usual(name), |wanted| wanted == name));
        let index = found.with_context(|| format!("give --method one of these: {}", names.join(", ")))?;
        Ok(Self::Among(model, index))
    }
}

impl Deref for Loaded {
    type Target = Program;

    fn deref(&self) -> &Program {
        match self {
            Self::Alone(program) => program,
            Self::Among(model, index) => model.methods().nth(*index).expect("it was found there").1,
        }
    }
}

pub struct Model {
    pub program: Loaded,
    pub stream: Stream,
}

impl Model {
    /// A state is that of all methods, so `has_state` loads the others too.
    pub fn load(arguments: &LoadArguments, has_state: bool) -> Result<Self> {
        let name = &arguments.device;
        let gpu =
            Gpu::open(name.strip_prefix("cuda:").unwrap_or(name).parse().or_else(|_| devbound::find_device(name))?)?;
        // It draws only on a terminal.
        let style = ProgressStyle::with_template("loading weights {wide_bar} {bytes} of {total_bytes}")?;
        let bar = ProgressBar::no_length().with_style(style);
        let show_progress = |done: usize, total: usize| {
            bar.set_length(total as u64);
            bar.set_position(done as u64);
        };
        let (declarations, method) = (arguments.declarations.join(";"), arguments.method.as_deref());
        let options = LoadOptions::new()
            .weights(arguments.weights.as_deref())
            .replay(!arguments.no_replay)
            .optimize(!arguments.no_optimizer)
            .choose_by_timing(!arguments.no_timing)
            .libtorch(arguments.libtorch)
            .allow_sizes_below_2(arguments.allow_sizes_below_2)
            .state_sharing(arguments.state_sharing())
            .check_weights(!arguments.skip_weight_check)
            .precision(arguments.precision.map(Into::into))
            .declare(&declarations)
            .model_sha256(arguments.sha256.as_deref())
            .weights_sha256(arguments.weights_sha256.as_deref())
            .progress(&show_progress);
        let program = match has_state {
            true => Loaded::among(options.load_model(&gpu, &arguments.model)?, method)?,
            false => Loaded::Alone(options.method(method).load(&gpu, &arguments.model)?),
        };
        bar.finish_and_clear();
        arguments.update_weights.iter().try_for_each(|file| program.weights().update_from_file(file))?;
        Ok(Self { program, stream: Stream::new(&gpu)? })
    }

    pub fn ordinal(&self) -> i32 {
        self.program.gpu().ordinal()
    }

    /// A line that says so, if the model computes nothing on the GPU.
    pub fn cpu_notice(&self) -> Result<Option<String>> {
        let notice =
            format!("the model was compiled for the CPU, and computes there and not on GPU {}", self.ordinal());
        Ok(self.program.info()?.runs_on_cpu.then_some(notice))
    }

    /// Runs once. The library allocates the outputs, since for some models only running tells their shapes. An output is
    /// `None` where the model returns Python's.
    pub fn run(&self, inputs: &mut [Array]) -> Result<Vec<Option<Array>>> {
        let outputs = self.program.run(&Vec::from_iter(inputs.iter_mut().map(Array::view)), &self.stream)?;
        let fetch = |it: &Tensor| {
            Ok(Array { dtype: it.dtype(), shape: it.shape().into(), strides: None, bytes: it.to_bytes()? })
        };
        outputs.iter().map(|output| output.as_ref().map(fetch).transpose()).collect()
    }
}
