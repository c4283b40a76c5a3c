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
        let message = text(devbound_last_error()).replace("DEVBOUND_LOAD_ALLOW_SIZES_BELOW_2", "--allow-sizes-below-2");
        bail!(message.replace("declare it in the load options", "give it with --declare"));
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
    name.strip_prefix("cuda:").unwrap_or(name).parse().or_else(|_| {
        let (uuid, mut ordinal) = (CString::new(name)?, 0);
        call!(devbound_device_find(uuid.as_ptr(), &mut ordinal))?;
        Ok(ordinal)
    })
}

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
    /// Let a dynamic size be 0 or 1, if the model was exported for that; its file says 2 either way
    #[arg(long = "allow-sizes-below-2")]
    allow_sizes_below_2: bool,
    /// Run the model's own host code on every call, instead of replaying a CUDA graph
    #[arg(long)]
    no_replay: bool,
    /// Where float32 may be rounded to TF32 [default: DEVBOUND_PRECISION, or else strict]
    #[arg(long, value_name = "NAME")]
    precision: Option<Precision>,
    /// What the file does not show, as in 'input1[0] = 2 * input0[0]' or 'input0.order = 2, 1, 0'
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

/// A file that passes the limit on sizes is then an error like any other.
pub fn ignore_file_size_signal() {
    // SAFETY: installs no handler.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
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
        let c_text = |text: &Option<String>| text.as_deref().map(CString::new).transpose();
        let (method, declarations) = (c_text(&arguments.method)?, CString::new(arguments.declarations.join(";"))?);
        let (model_sha256, weights_sha256) = (c_text(&arguments.sha256)?, c_text(&arguments.weights_sha256)?);
        // It draws only on a terminal.
        let style = ProgressStyle::with_template("loading weights {wide_bar} {bytes} of {total_bytes}")?;
        let bar = ProgressBar::no_length().with_style(style);
        let options = devbound_load_options {
            size: size_of::<devbound_load_options>(),
            flags: (u64::from(arguments.no_replay) * DEVBOUND_LOAD_NO_REPLAY)
                | (u64::from(arguments.allow_sizes_below_2) * DEVBOUND_LOAD_ALLOW_SIZES_BELOW_2)
                | (u64::from(arguments.skip_weight_check) * DEVBOUND_LOAD_SKIP_WEIGHT_CHECK),
            method: method.as_deref().map_or(null(), CStr::as_ptr),
            weights_path: weights.as_deref().map_or(null(), CStr::as_ptr),
            progress: Some(show_progress),
            progress_user: (&raw const bar).cast_mut().cast(),
            precision: arguments.precision.map_or(DEVBOUND_PRECISION_DEFAULT, |precision| precision as u64),
            declarations: declarations.as_ptr(),
            model_sha256: model_sha256.as_deref().map_or(null(), CStr::as_ptr),
            weights_sha256: weights_sha256.as_deref().map_or(null(), CStr::as_ptr),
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

    pub fn input_types(&self) -> Result<Vec<DType>> {
        let input = |index| {
            let mut info = devbound_tensor_info { size: size_of::<devbound_tensor_info>(), ..Default::default() };
            call!(devbound_program_get_input(self.device, self.handle, index, &mut info))?;
            element_type(info.dtype)
        };
        (0..self.info()?.input_count).map(input).collect()
    }

    /// A shape for each input: the one that is given, or else the least that goes with the others.
    pub fn input_shapes(&self, given: &[Option<&[i64]>]) -> Result<Vec<Vec<i64>>> {
        let shape = |given: &Option<&[i64]>| devbound_shape {
            ndim: given.map_or(-1, |sizes| sizes.len() as i32),
            shape: std::array::from_fn(|dim| given.and_then(|sizes| sizes.get(dim).copied()).unwrap_or(0)),
            ..Default::default()
        };
        let mut shapes = Vec::from_iter(given.iter().map(shape));
        call!(devbound_program_input_shapes(self.device, self.handle, shapes.as_mut_ptr(), shapes.len()))?;
        Ok(shapes.iter().map(|it| it.shape[..it.ndim as usize].to_vec()).collect())
    }

    /// A line that says so, if the model computes nothing on the GPU.
    pub fn cpu_notice(&self) -> Result<Option<String>> {
        let notice = format!("the model was compiled for the CPU, and computes there and not on GPU {}", self.device);
        Ok((self.info()?.runs_on_cpu != 0).then_some(notice))
    }

    /// Runs once. The library allocates the outputs, since for some models only running tells their shapes. An output is
    /// `None` where the model returns Python's.
    pub fn run(&self, inputs: &mut [Array]) -> Result<Vec<Option<Array>>> {
        let mut call = self.bind(inputs, &mut [], Memory::Host)?;
        call.outputs.resize(self.output_count()?, devbound_tensor::default());
        call.run()?;
        let fetch = |output: &mut devbound_tensor| {
            if output.shape.is_null() {
                return Ok(None);
            }
            let mut array = Array::zeros(element_type(output.dtype)?, sizes(output.shape, output.ndim))?;
            call!(devbound_copy(self.device, array.tensor().data, output.data, array.bytes.len(), self.stream))?;
            call!(devbound_tensor_release(self.device, output, self.stream))?;
            Ok(Some(array))
        };
        call.outputs.iter_mut().map(fetch).collect()
    }

    /// A call that can be repeated on these arrays, or on copies of them on the GPU.
    pub fn bind<'a>(
        &'a self,
        inputs: &'a mut [Array],
        outputs: &'a mut [Option<Array>],
        memory: Memory,
    ) -> Result<Call<'a>> {
        let mut call = Call { program: self, inputs: Vec::new(), outputs: Vec::new(), blocks: Vec::new() };
        let mut place = |array: Option<&mut Array>| {
            let Some(array) = array else { return Ok(devbound_tensor::default()) };
            let mut tensor = array.tensor();
            if let Memory::Device = memory {
                call!(devbound_alloc(self.device, array.bytes.len(), self.stream, &mut tensor.data))?;
                call.blocks.push(tensor.data);
                call!(devbound_copy(self.device, tensor.data, array.tensor().data, array.bytes.len(), self.stream))?;
                tensor.device = devbound_device { device_type: DEVBOUND_DEVICE_CUDA, device_id: self.device };
            }
            Ok(tensor)
        };
        call.inputs = inputs.iter_mut().map(Some).map(&mut place).collect::<Result<_>>()?;
        call.outputs = outputs.iter_mut().map(Option::as_mut).map(place).collect::<Result<_>>()?;
        Ok(call)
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
    blocks: Vec<*mut c_void>,
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.blocks.iter().for_each(|&block| _ = call!(devbound_free(self.program.device, block, self.program.stream)));
    }
}

impl Call<'_> {
    /// Returns when the outputs are complete.
    pub fn run(&mut self) -> Result<()> {
        let Self { program: &Program { device, handle, stream }, ref inputs, ref mut outputs, .. } = *self;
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
