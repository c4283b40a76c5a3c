//! The C interface, made safe. No other module of the command uses `unsafe`.

use std::ffi::{CStr, CString, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr::{null, null_mut};

use anyhow::{Context, Result, bail};
use devbound::ffi::*;
use devbound::format::DType;
use indicatif::{ProgressBar, ProgressStyle};

use crate::array::Array;
use crate::precision::Precision;

/// Calls a function of the C interface, and turns its failure into an error.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {{
        // SAFETY: each use passes pointers to values that outlive the call, as the header describes them.
        let status = unsafe { $function($($argument),*) };
        check(status)
    }};
}

fn check(status: devbound_status) -> Result<()> {
    if status != DEVBOUND_OK {
        bail!(text(devbound_last_error()).replace("DEVBOUND_LOAD_ALLOW_SIZES_BELOW_2", "--allow-sizes-below-2"));
    }
    Ok(())
}

fn text(string: *const c_char) -> String {
    // SAFETY: every string that the library hands out ends with a NUL.
    unsafe { CStr::from_ptr(string) }.to_string_lossy().into()
}

fn sizes(shape: *const i64, rank: i32) -> Vec<i64> {
    // SAFETY: a shape that the library hands out has as many sizes as its rank.
    (0..rank as usize).map(|dim| unsafe { *shape.add(dim) }).collect()
}

fn element_type(dtype: devbound_dtype) -> Result<DType> {
    DType::from_dlpack(dtype.code, dtype.bits).with_context(|| format!("the library reports an unknown {dtype:?}"))
}

pub struct Device {
    pub name: String,
    pub uuid: String,
    pub architecture: i32,
    pub memory_bytes: u64,
    pub multiprocessors: i32,
}

pub fn device_count() -> Result<i32> {
    let mut count = 0;
    call!(devbound_device_count(&mut count))?;
    Ok(count)
}

pub fn device(ordinal: i32) -> Result<Device> {
    // SAFETY: the struct holds only numbers.
    let mut info = devbound_device_info { size: size_of::<devbound_device_info>(), ..unsafe { std::mem::zeroed() } };
    call!(devbound_device_get_info(ordinal, &mut info))?;
    let devbound_device_info { architecture, memory_bytes, multiprocessors, .. } = info;
    let (name, uuid) = (text(info.name.as_ptr()), text(info.uuid.as_ptr()));
    Ok(Device { name, uuid, architecture, memory_bytes, multiprocessors })
}

fn find_device(name: &str) -> Result<i32> {
    name.parse().or_else(|_| {
        let (uuid, mut ordinal) = (CString::new(name)?, 0);
        call!(devbound_device_find(uuid.as_ptr(), &mut ordinal))?;
        Ok(ordinal)
    })
}

#[derive(clap::Args)]
pub struct LoadArguments {
    /// A .pte or a .pt2. It holds native code, so use only files that you trust
    pub model: PathBuf,
    /// The GPU's ordinal or UUID, as `devbound devices` lists them
    #[arg(long, short, value_name = "N")]
    device: String,
    /// The method of a .pte or the model of a .pt2 [default: the only one, or else forward or model]
    #[arg(long, value_name = "NAME")]
    method: Option<String>,
    /// The .ptd of a .pte [default: the one in its folder]
    #[arg(long, value_name = "FILE")]
    pub weights: Option<PathBuf>,
    /// Let a dynamic size be 0 or 1, if the model was exported for that; its file says 2 either way
    #[arg(long = "allow-sizes-below-2")]
    allow_sizes_below_2: bool,
    /// Run the model's own host code on every call, instead of replaying a CUDA graph
    #[arg(long)]
    no_replay: bool,
    /// Where float32 may be rounded to TF32 [default: DEVBOUND_PRECISION, or else strict]
    #[arg(long, value_name = "NAME")]
    precision: Option<Precision>,
}

/// An input's type, and the range of each of its sizes.
pub struct Input {
    pub dtype: DType,
    pub min_shape: Vec<i64>,
    pub max_shape: Vec<i64>,
}

/// A loaded model and its GPU. Dropping it shuts the GPU down, which ends all that was made there.
pub struct Program {
    pub device: i32,
    handle: devbound_program,
    stream: *mut c_void,
}

unsafe extern "C" fn show_progress(bar: *mut c_void, done_bytes: u64, total_bytes: u64) {
    // SAFETY: `Program::load` passes its bar, which outlives the load.
    let bar = unsafe { &*bar.cast::<ProgressBar>() };
    bar.set_length(total_bytes);
    bar.set_position(done_bytes);
}

impl Program {
    pub fn load(arguments: &LoadArguments) -> Result<Self> {
        let device = find_device(&arguments.device)?;
        call!(devbound_init(device, null()))?;
        let mut program = Self { device, handle: 0, stream: null_mut() };
        call!(devbound_stream_create(device, &mut program.stream))?;

        let c_path = |path: &PathBuf| CString::new(path.as_os_str().as_bytes());
        let (path, weights) = (c_path(&arguments.model)?, arguments.weights.as_ref().map(c_path).transpose()?);
        let method = arguments.method.as_deref().map(CString::new).transpose()?;
        // It draws only on a terminal.
        let style = ProgressStyle::with_template("loading weights {wide_bar} {bytes} of {total_bytes}")?;
        let bar = ProgressBar::no_length().with_style(style);
        let options = devbound_load_options {
            size: size_of::<devbound_load_options>(),
            flags: (u64::from(arguments.no_replay) * DEVBOUND_LOAD_NO_REPLAY)
                | (u64::from(arguments.allow_sizes_below_2) * DEVBOUND_LOAD_ALLOW_SIZES_BELOW_2),
            method: method.as_deref().map_or(null(), CStr::as_ptr),
            weights_path: weights.as_deref().map_or(null(), CStr::as_ptr),
            progress: Some(show_progress),
            progress_user: (&raw const bar).cast_mut().cast(),
            precision: arguments.precision.map_or(DEVBOUND_PRECISION_DEFAULT, |precision| precision as u64),
            ..Default::default()
        };
        call!(devbound_load(device, path.as_ptr(), &options, &mut program.handle))?;
        bar.finish_and_clear();
        Ok(program)
    }

    pub fn info(&self) -> Result<devbound_program_info> {
        let mut info = devbound_program_info { size: size_of::<devbound_program_info>(), ..Default::default() };
        call!(devbound_program_get_info(self.device, self.handle, &mut info))?;
        Ok(info)
    }

    pub fn why_not_replayed(&self) -> Result<Option<String>> {
        Ok(Some(self.info()?.why_not_replayed).filter(|reason| !reason.is_null()).map(text))
    }

    pub fn output_count(&self) -> Result<usize> {
        Ok(self.info()?.output_count)
    }

    pub fn inputs(&self) -> Result<Vec<Input>> {
        let input = |index| {
            let mut info = devbound_tensor_info { size: size_of::<devbound_tensor_info>(), ..Default::default() };
            call!(devbound_program_get_input(self.device, self.handle, index, &mut info))?;
            let (min_shape, max_shape) = (sizes(info.min_shape, info.ndim), sizes(info.max_shape, info.ndim));
            Ok(Input { dtype: element_type(info.dtype)?, min_shape, max_shape })
        };
        (0..self.info()?.input_count).map(input).collect()
    }

    /// Runs once. The library allocates the outputs, since for some models only running tells their shapes.
    pub fn run(&self, inputs: &mut [Array]) -> Result<Vec<Array>> {
        let mut call = self.bind(inputs, &mut [], Memory::Host)?;
        call.outputs.resize(self.output_count()?, devbound_tensor::default());
        call.run()?;
        let fetch = |output: &mut devbound_tensor| {
            let mut array = Array::zeros(element_type(output.dtype)?, sizes(output.shape, output.ndim))?;
            call!(devbound_copy(self.device, array.tensor().data, output.data, array.bytes.len(), self.stream))?;
            call!(devbound_tensor_release(self.device, output, self.stream))?;
            Ok(array)
        };
        call.outputs.iter_mut().map(fetch).collect()
    }

    /// A call that can be repeated on these arrays, or on copies of them on the GPU.
    pub fn bind<'a>(&'a self, inputs: &'a mut [Array], outputs: &'a mut [Array], memory: Memory) -> Result<Call<'a>> {
        let place = |array: &mut Array| {
            let mut tensor = array.tensor();
            if let Memory::Device = memory {
                call!(devbound_alloc(self.device, array.bytes.len(), self.stream, &mut tensor.data))?;
                call!(devbound_copy(self.device, tensor.data, array.tensor().data, array.bytes.len(), self.stream))?;
                tensor.device = devbound_device { device_type: DEVBOUND_DEVICE_CUDA, device_id: self.device };
            }
            Ok(tensor)
        };
        let place_all = |arrays: &mut [Array]| arrays.iter_mut().map(place).collect::<Result<_>>();
        Ok(Call { program: self, inputs: place_all(inputs)?, outputs: place_all(outputs)? })
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        devbound_shutdown(self.device);
    }
}

#[derive(Clone, Copy)]
pub enum Memory {
    Host,
    Device,
}

pub struct Call<'a> {
    program: &'a Program,
    inputs: Vec<devbound_tensor>,
    outputs: Vec<devbound_tensor>,
}

impl Call<'_> {
    /// Returns when the outputs are complete.
    pub fn run(&mut self) -> Result<()> {
        let Self { program: &Program { device, handle, stream }, ref inputs, ref mut outputs } = *self;
        let is_complete = outputs.iter().any(|output| output.device.device_type == DEVBOUND_DEVICE_CPU);
        call!(devbound_execute(
            device,
            handle,
            inputs.as_ptr(),
            inputs.len(),
            outputs.as_mut_ptr(),
            outputs.len(),
            stream
        ))?;
        if is_complete { Ok(()) } else { call!(devbound_synchronize(device, stream)) }
    }
}
