//! The part of a program that its clones share: the library, how a method is wired to it, and its signature.

use std::collections::{BTreeMap, HashSet};
use std::ffi::CString;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use itertools::Itertools;

use super::constants::{CpuBuffer, NamedWeight, SharedWeights};
use super::file::{NESTING_KEYS, Parts};
use super::folding::Folding;
use super::interface::Interface;
use super::link::{Caller, Container};
use super::session::proofs::{Generation, NamedInput};
use crate::device::{Gpu, Label};
use crate::error::{Error, Result};
use crate::format::DType;
use crate::format::pte::Source;
use crate::host::c_string;
use crate::logging::{log_line, log_time};
use crate::ops::{Executor, Haste, Place, Queue, Resources, Settings, Tensor};
use crate::plan::passes::weights_to_join;
use crate::plan::{Access, Address, Base, BufferId, Dims, Layout, Optimization, WeightId};
use crate::replay::Recorder;
use crate::signature::{Change, Input, Signature};
use crate::sync::Mutex;

pub struct Compiled {
    pub name: String,
    pub label: Label,
    /// Its name in its file.
    pub method: String,
    /// Of that file.
    pub identity: String,
    pub identity_covers_weights: bool,
    /// As `identity`, and it also tells apart two `.ptd` files whose weights have no digests.
    pub fingerprint: String,
    pub signature: Signature,
    pub interface: Interface,
    pub named_weights: Vec<NamedWeight>,
    pub cpu_buffers: Vec<CpuBuffer>,
    pub folding: Folding,
    /// The weights that its steps use, if a dry run has shown them.
    pub used_weights: Option<HashSet<WeightId>>,
    pub settings: Arc<Settings>,
    /// Why the program cannot be replayed, once that is known.
    pub obstacle: OnceLock<CString>,
    pub has_cpu_constants: bool,
    pub has_siblings: bool,
    pub runs_on_cpu: bool,
    /// The weights that a dry run at load was seen to write.
    pub written_weights: BTreeMap<WeightId, Access>,
    /// The lists of weights that plans would like to find in one block each.
    pub weights_to_join: Vec<Vec<WeightId>>,
    /// That dry run, if the inputs can have no other shapes. The first plan is made of it.
    pub(super) only_trial: Mutex<Option<Trial>>,
    pub(super) shared_weights: Arc<Mutex<SharedWeights>>,
    /// The library runs one call at a time.
    pub(super) container: Mutex<Container>,
    wiring: Wiring,
    weight_sizes: Arc<[usize]>,
    steps_of_last_run: AtomicUsize,
    pub generation: Arc<Generation>,
    pub resources: Arc<Resources>,
}

/// A library that has its weights.
pub struct Opened<'n> {
    pub name: &'n str,
    pub container: Container,
    pub shared_weights: Arc<Mutex<SharedWeights>>,
    pub named_weights: Vec<NamedWeight>,
    pub cpu_buffers: Vec<CpuBuffer>,
    pub folding: Folding,
    pub weight_sizes: Arc<[usize]>,
    pub has_cpu_constants: bool,
    pub runs_on_cpu: bool,
}

/// How the program's tensors map to the library's, as in an ExecuTorch method.
struct Wiring {
    library_inputs: Vec<usize>,
    outputs: Vec<Source>,
    write_backs: Vec<(usize, usize)>,
}

/// What a dry run showed.
pub struct Trial {
    pub(super) run: Recorder,
    pub(super) inputs: Vec<Tensor>,
    /// `None` if the run cannot be recorded, or has failed.
    pub outputs: Option<Vec<Tensor>>,
    pub failure: Option<Error>,
}

impl Trial {
    pub fn fingerprint(&self) -> u64 {
        self.run.plan.fingerprint(self.inputs.len())
    }

    pub fn written_weights(&self) -> BTreeMap<WeightId, Access> {
        self.run.plan.written_weights()
    }

    /// `None` if the run did not get to its end.
    pub fn used_weights(&self) -> Option<HashSet<WeightId>> {
        let weights = self.run.plan.operands().filter_map(|(_, operand)| operand.weight());
        self.outputs.is_some().then(|| weights.collect())
    }

    pub fn change_to(&self, input: usize) -> Change {
        let operands = buffer_of(&self.inputs[input]).into_iter().flat_map(|buffer| self.run.plan.uses_of(buffer));
        let unseen = if self.outputs.is_some() { Change::Never } else { Change::Possible };
        operands.map(|(_, operand)| Change::from(operand.access)).fold(unseen, Change::max)
    }

    pub fn weights_to_join(&self) -> Vec<Vec<WeightId>> {
        weights_to_join(&self.run.plan)
    }

    /// Whether anything but the input check looked at the input's sizes.
    pub fn reads_sizes_of(&self, input: usize) -> bool {
        self.inputs[input].storage.size_reads.load(Relaxed) > 1
    }
}

/// What to show the library's own check, if it would refuse a small size that the signature admits.
fn shape_for_check(input: &Input, shape: &[i64]) -> Option<Dims> {
    let shown: Dims = shape.iter().zip(&input.stated_min).map(|(&size, &min)| size.max(min)).collect();
    (*shown != *shape).then_some(shown)
}

fn named((input, tensor): (&Input, &Tensor)) -> NamedInput {
    let dynamic = (0..input.spec.min.len()).filter(|&dim| input.spec.min[dim] != input.spec.max[dim]);
    NamedInput {
        base: buffer_of(tensor).map(Base::Buffer),
        layout: tensor.layout.clone(),
        grows_along: dynamic.exactly_one().ok(),
    }
}

fn interface(parts: &Parts, container: &Container, signature: &Signature) -> Interface {
    let mut metadata = parts.notes.metadata.clone();
    // A delegate's library knows only the flat lists that ExecuTorch gives it.
    let nesting = parts.package.and_then(|_| container.nesting());
    metadata.extend(NESTING_KEYS.map(String::from).into_iter().zip(nesting.into_iter().flatten()));
    let names = Vec::from_iter(signature.inputs.iter().map(|input| input.spec.name.to_str().unwrap_or_default()));
    Interface::new(metadata, &names, signature.outputs.len(), parts.method)
}

pub(super) fn buffer_of(tensor: &Tensor) -> Option<BufferId> {
    match Address::of(tensor.pointer())? {
        Address { base: Base::Buffer(index), offset: 0 } => Some(index),
        _ => None,
    }
}

impl Compiled {
    /// `signature` is as much of it as is known before the first dry run.
    pub(super) fn new(resources: &Arc<Resources>, opened: Opened, parts: &Parts, signature: Signature) -> Self {
        let Opened { name, container, .. } = opened;
        let wiring = match parts.method {
            None => Wiring {
                library_inputs: (0..signature.inputs.len()).collect(),
                outputs: (0..signature.outputs.len()).map(Source::DelegateOutput).collect(),
                write_backs: Vec::new(),
            },
            Some(method) => Wiring {
                library_inputs: method.delegate_inputs.clone(),
                outputs: method.output_sources.clone(),
                write_backs: method.write_backs.clone(),
            },
        };
        let compiled = Self {
            name: name.into(),
            label: format!("program {name}").into(),
            runs_on_cpu: opened.runs_on_cpu,
            method: parts.notes.method.clone(),
            identity: parts.notes.identity.clone(),
            identity_covers_weights: parts.identity_covers_weights(),
            fingerprint: parts.fingerprint(),
            interface: interface(parts, &container, &signature),
            signature,
            named_weights: opened.named_weights,
            cpu_buffers: opened.cpu_buffers,
            folding: opened.folding,
            used_weights: None,
            settings: container.settings.clone(),
            obstacle: OnceLock::new(),
            has_cpu_constants: opened.has_cpu_constants,
            has_siblings: parts.has_siblings,
            written_weights: BTreeMap::new(),
            weights_to_join: Vec::new(),
            only_trial: Mutex::default(),
            shared_weights: opened.shared_weights,
            generation: container.kernels.generation.clone(),
            container: Mutex::new(container),
            wiring,
            weight_sizes: opened.weight_sizes,
            steps_of_last_run: AtomicUsize::new(0),
            resources: resources.clone(),
        };
        if compiled.runs_on_cpu {
            log_line!(
                Warn,
                "program {name} was compiled for the CPU, and computes there and not on GPU {}",
                resources.device.ordinal
            );
            compiled.give_up_replay("it was compiled for the CPU, and computes there");
        } else if compiled.needs_cpu() {
            compiled.give_up_replay("it has inputs or weights on the CPU");
        }
        compiled
    }

    /// Whether the method passes this input to the library at all.
    pub(super) fn is_passed(&self, input: usize) -> bool {
        self.wiring.library_inputs.contains(&input)
    }

    pub fn needs_cpu(&self) -> bool {
        self.runs_on_cpu || self.has_cpu_constants || self.signature.inputs.iter().any(|input| input.on_cpu)
    }

    fn give_up_replay(&self, reason: &str) {
        if self.obstacle.set(c_string(reason)).is_ok() {
            log_line!(Info, "program {} is launched directly on every call, because {reason}", self.name);
        }
    }

    /// Runs the library. Each output that comes back is row-major, on the device, and fills a buffer of its own.
    pub fn run(&self, gpu: &Gpu, executor: &mut dyn Executor, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let mut container = self.container.lock();
        for (input, tensor) in self.signature.inputs.iter().zip(inputs) {
            _ = shape_for_check(input, &tensor.layout.shape).map(|shape| tensor.storage.shape_for_check.set(shape));
        }
        container.kernels.inputs = self.signature.inputs.iter().zip(inputs).map(named).collect();
        let passed = self.wiring.library_inputs.iter().map(|&index| inputs[index].clone());
        let mut caller = Caller { gpu, resources: &self.resources, executor, own_weights: None };
        let results = container.run(&mut caller, passed)?;

        let mut queue = caller.queue(&self.settings);
        let mut taken: Vec<BufferId> = inputs.iter().filter_map(buffer_of).collect();
        let mut own = |queue: &mut Queue, tensor: &Tensor| {
            let layout = Layout::row_major(tensor.layout.dtype, &tensor.layout.shape);
            let fills_storage = tensor.layout.is_like(&layout) && tensor.storage.bytes == layout.span_bytes();
            match buffer_of(tensor).filter(|buffer| fills_storage && !taken.contains(buffer)) {
                Some(buffer) => taken.push(buffer),
                None => return queue.duplicate(tensor, layout, Place::Device),
            }
            Ok(Tensor::whole(tensor.storage.clone(), layout))
        };
        // A result may be a view of an input, so it is copied before that input is written back.
        let mut outputs = Vec::with_capacity(self.wiring.outputs.len());
        for (source, output) in self.wiring.outputs.iter().zip(&self.signature.outputs) {
            outputs.push(match *source {
                Source::DelegateOutput(index) => match &results[index] {
                    Some(result) => own(&mut queue, result)?,
                    None => {
                        output.mark_as_none();
                        queue.scratch(DType::Uint8, &[0])?
                    }
                },
                Source::Input(index) => inputs[index].clone(),
            });
        }
        for (result, input) in self.wiring.write_backs.iter().map(|&(result, input)| (&results[result], &inputs[input]))
        {
            if let Some(result) = result.as_ref().filter(|result| result.pointer() != input.pointer()) {
                queue.copy(input, result)?;
            }
        }
        for (output, source) in outputs.iter_mut().zip(&self.wiring.outputs) {
            if let Source::Input(_) = source {
                *output = own(&mut queue, output)?;
            }
        }
        Ok(outputs)
    }

    /// `None` if even a dry run could change something, as steps on the CPU can.
    pub(super) fn try_out(&self, gpu: &Gpu, shapes: &[Dims]) -> Result<Option<Trial>> {
        self.try_recording(gpu, shapes, self.haste())
    }

    /// For the plan that a call waits for.
    pub fn haste(&self) -> Haste {
        match self.settings.skipped_passes.contains(&Optimization::Timing) {
            _ if self.signature.is_fixed() => Haste::None,
            true => Haste::Repeatable,
            false => Haste::Hurried,
        }
    }

    pub fn recorder(&self, haste: Haste) -> Recorder {
        let mut recorder = Recorder::new(self.weight_sizes.clone(), haste);
        // Steps are large, so a list that grows would spend a tenth of the run on moving them.
        recorder.plan.steps.reserve(self.steps_of_last_run.load(Relaxed));
        recorder
    }

    pub(super) fn try_recording(&self, gpu: &Gpu, shapes: &[Dims], haste: Haste) -> Result<Option<Trial>> {
        if self.needs_cpu() {
            return Ok(None);
        }
        self.signature.relations.check_divisors(shapes)?;
        let mut run = self.recorder(haste);
        let mut inputs = Vec::new();
        for (index, (input, shape)) in self.signature.inputs.iter().zip(shapes).enumerate() {
            let layout = input.layout(shape).map_err(|error| error.of(format_args!("input {index}")))?;
            inputs.push(Tensor::whole(run.allocate(layout.span_bytes())?, layout));
        }
        let outcome = self.run(gpu, &mut run, &inputs);
        log_time(&self.name, "proving a run's launches", std::mem::take(&mut self.container.lock().kernels.proving));
        self.steps_of_last_run.store(run.plan.steps.len(), Relaxed);
        let (outputs, failure) = match (outcome, &run.obstacle) {
            (_, Some(reason)) => {
                self.give_up_replay(reason);
                (None, None)
            }
            (Ok(outputs), None) => (Some(outputs), None),
            (Err(error), None) => (None, Some(error)),
        };
        Ok(Some(Trial { run, inputs, outputs, failure }))
    }
}
