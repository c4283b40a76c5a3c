//! The modules and functions that a model's code has asked for.

use std::collections::HashMap;
use std::ffi::CStr;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::guarded::GuardedKernel;
use super::images::{Image, Stored};
use super::proofs::{Generation, NamedInput, Verdicts};
use super::survey::Survey;
use super::tensor_maps::TensorMaps;
use crate::aoti::file::obstacles::lacks_kernel;
use crate::device::Gpu;
use crate::error::{Result, error};
use crate::kernel::{Kernel, Module};
use crate::loops::{self, Call, ParameterId, Passed};
use crate::ops::{Executor, Settings, Tensor};
use crate::plan::{Access, Operand};

/// The library's handles are indices into these lists, plus one.
#[derive(Default)]
pub struct Kernels {
    /// The images in the loaded library, by their address there.
    linked: HashMap<usize, Image>,
    /// Images that came as files of their own, by base name. A branch may want one long after loading.
    pub files: HashMap<String, Image>,
    modules: Vec<(Arc<Module>, Image)>,
    functions: Vec<Function>,
    pub tensor_maps: TensorMaps,
    /// Whether a kernel may come to work on what a stopped one left unwritten.
    pub may_follow_a_stop: bool,
    guarded: Vec<Arc<GuardedKernel>>,
    pub generation: Arc<Generation>,
    /// Those of the run that is under way.
    pub inputs: Vec<NamedInput>,
    /// What the proofs of the run have taken.
    pub proving: Duration,
    /// Only during the trials of a load.
    pub survey: Option<Survey>,
}

pub struct Function {
    pub kernel: Arc<Kernel>,
    /// If it is guarded. Its last parameters are then ours.
    pub checks: Option<Arc<[String]>>,
    written: Option<u128>,
    source: Option<Arc<loops::Kernel>>,
    verdicts: Verdicts,
}

impl Function {
    /// What the kernel does through the pointer at `offset` in its arguments.
    pub fn access(&self, offset: usize) -> Access {
        let parameter = self.kernel.function.parameters.partition_point(|range| range.end <= offset);
        match self.written.and_then(|written| written.checked_shr(parameter as u32)) {
            None => Access::Unknown,
            Some(written) if written & 1 == 1 => Access::Write,
            Some(_) => Access::Read,
        }
    }

    /// What a launch with these arguments does. `pointers` are the offsets of the operands among them.
    fn generated(&self, packed: &[u8], pointers: &[usize]) -> Option<Call> {
        let kernel = self.source.clone()?;
        let mut place = 0;
        let passed = |parameter: &loops::Parameter| {
            let bytes = self.kernel.function.parameters[place].clone();
            place += parameter.compiled_sizes().count();
            Some(match packed[bytes.clone()] {
                _ if parameter.is_pointer => {
                    Passed::Tensor { operand: pointers.iter().position(|&it| it == bytes.start)? }
                }
                [a, b, c, d] => Passed::Number(i32::from_ne_bytes([a, b, c, d]).into()),
                ref word => Passed::Number(i64::from_ne_bytes(word.try_into().ok()?)),
            })
        };
        let arguments = kernel.parameters.iter().map(passed).collect::<Option<_>>()?;
        Some(Call { kernel, arguments })
    }
}

impl Kernels {
    /// `address` is where the loader has put the image.
    pub fn note_linked(&mut self, image: &Stored, address: usize) {
        self.linked.insert(address, image.linked_at(address));
    }

    pub fn load_linked(&mut self, gpu: &Gpu, address: usize) -> Result<usize> {
        let unlisted = || error!(DEVBOUND_ERROR_UNSUPPORTED, "the model loads a kernel image that it does not list");
        self.load(gpu, self.linked.get(&address).ok_or_else(unlisted)?.clone())
    }

    /// `path` is where the file was on the exporting machine. It is never opened.
    pub fn load_file(&mut self, gpu: &Gpu, path: &str) -> Result<usize> {
        let name = path.rsplit('/').next().unwrap_or(path);
        self.load(gpu, self.files.get(name).ok_or_else(|| lacks_kernel(name))?.clone())
    }

    fn load(&mut self, gpu: &Gpu, image: Image) -> Result<usize> {
        self.modules.push((image.module(gpu)?, image));
        Ok(self.modules.len())
    }

    pub fn find(&mut self, gpu: &Gpu, settings: &Settings, module: usize, name: &CStr) -> Result<usize> {
        let (module, image) = by_handle(&self.modules, module)?.clone();
        let kernel = module.kernel(gpu, name)?;
        let source = self.source_of(&kernel);
        let written = source.as_deref().and_then(written_parameters).or_else(|| image.written_by(&kernel.name));
        let mut function = Function { written, kernel, checks: None, source, verdicts: Verdicts::default() };
        if self.may_follow_a_stop && settings.is_guarded() {
            match image.guarded(gpu, &function.kernel.name) {
                Err(error) if error.is_terminal() || error.is_out_of_memory() => return Err(error),
                Err(error) => settings.lose_guards(&format!("kernel {} {error}", function.kernel.name)),
                Ok(Some(guarded)) => {
                    function.kernel = guarded.kernel.clone();
                    function.checks = Some(guarded.checks.clone());
                    self.guarded.push(guarded);
                }
                Ok(None) => {}
            }
        }
        self.functions.push(function);
        Ok(self.functions.len())
    }

    /// `None` also if the compiled kernel has other parameters. It may have more after those, for Triton's own use.
    fn source_of(&self, kernel: &Kernel) -> Option<Arc<loops::Kernel>> {
        let source = self.generation.sources.kernel(&kernel.name).ok()?;
        let mut compiled = kernel.function.parameters.iter().map(Range::len);
        if !source
            .parameters
            .iter()
            .flat_map(loops::Parameter::compiled_sizes)
            .all(|size| compiled.next() == Some(size))
        {
            self.generation.note_doubt(&kernel.name, "has other parameters than its source");
            return None;
        }
        Some(source.clone())
    }

    /// Proves a launch, and narrows its operands to what it can touch. `pointers` are their offsets in `packed`.
    pub fn prove(
        &mut self,
        handle: usize,
        packed: &[u8],
        pointers: &[usize],
        operands: &mut [Operand],
        executor: &mut dyn Executor,
    ) -> Result<Option<Call>> {
        let started = Instant::now();
        let function = &mut self.functions[handle - 1];
        let generated = function.generated(packed, pointers);
        let doubt = match &generated {
            Some(launch) => match function.verdicts.prove(launch, operands, executor, &self.inputs) {
                Ok(doubt) => doubt,
                Err(refusal) => executor.refuse(refusal).map(|()| None)?,
            },
            None => function.source.as_ref().map(|_| "is given memory that is not the model's"),
        };
        if let Some(doubt) = doubt {
            self.generation.note_doubt(&function.kernel.name, doubt);
        }
        self.proving += started.elapsed();
        if let Some(survey) = &mut self.survey {
            survey.note_launch(generated.as_ref(), operands);
        }
        Ok(generated)
    }

    /// Of a tensor or a view that the wrapper has asked for.
    pub fn note_layout(&mut self, tensor: &Tensor) {
        if let Some(survey) = &mut self.survey {
            survey.note_layout(tensor);
        }
    }

    pub fn image_of(&self, kernel: &Arc<Kernel>) -> Option<&[u8]> {
        let guarded = self.guarded.iter().find(|it| Arc::ptr_eq(&it.kernel, kernel)).map(|it| it.text.as_bytes());
        guarded.or_else(|| self.modules.iter().find(|(module, _)| module.has(kernel)).map(|(_, image)| image.bytes()))
    }

    pub fn function(&self, handle: usize) -> Result<&Function> {
        by_handle(&self.functions, handle)
    }
}

/// A bit for each. `None` if the source does not show them all.
fn written_parameters(source: &loops::Kernel) -> Option<u128> {
    let bit = |id: ParameterId| u128::from(source.writes(id)).checked_shl(id.raw());
    source
        .parameters
        .indices()
        .map(bit)
        .sum::<Option<_>>()
        .filter(|_| source.obstacle_to_proof().is_none() && !source.has_descriptors)
}

fn by_handle<T>(list: &[T], handle: usize) -> Result<&T> {
    list.get(handle.wrapping_sub(1))
        .ok_or_else(|| error!(DEVBOUND_ERROR_MODEL, "the model uses a kernel that it never loaded"))
}
