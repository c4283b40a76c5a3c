//! A loaded fixture.

use std::ffi::CString;
use std::path::Path;

use super::*;

pub struct Model {
    pub gpu: i32,
    pub handle: devbound_program,
    pub fixture: Fixture,
}

pub fn c_path(path: &Path) -> CString {
    CString::new(path.as_os_str().as_encoded_bytes()).unwrap()
}

pub fn options() -> devbound_load_options {
    devbound_load_options { size: size_of::<devbound_load_options>(), ..Default::default() }
}

pub fn declaring(declarations: &std::ffi::CStr) -> devbound_load_options {
    devbound_load_options { declarations: declarations.as_ptr(), ..options() }
}

/// What callbacks have been given.
pub type Told = std::sync::Mutex<Vec<(devbound_status, String)>>;

pub fn submit(
    (gpu, program): (i32, devbound_program),
    inputs: &[devbound_tensor],
    outputs: &mut [devbound_tensor],
    stream: Pointer,
    event: devbound_event,
    told: Option<&Told>,
) -> devbound_status {
    unsafe extern "C" fn tell(user: Pointer, status: devbound_status, message: *const std::ffi::c_char) {
        unsafe { &*user.cast::<Told>() }.lock().unwrap().push((status, text(message)));
    }
    let callback = told.map(|_| tell as _);
    let user = told.map_or(NULL, |told| std::ptr::from_ref(told) as _);
    let (from, to) = (inputs.as_ptr(), outputs.as_mut_ptr());
    unsafe { devbound_submit(gpu, program, from, inputs.len(), to, outputs.len(), stream, event, callback, user) }
}

impl Model {
    #[track_caller]
    pub fn load(gpu: i32, name: &str) -> Self {
        Self::load_with(gpu, name, options())
    }

    #[track_caller]
    pub fn load_with(gpu: i32, name: &str, options: devbound_load_options) -> Self {
        let fixture = Fixture::load(name);
        let handle = get(|handle| unsafe { devbound_load(gpu, c_path(&fixture.model).as_ptr(), &options, handle) });
        Self { gpu, handle, fixture }
    }

    /// Loads `bytes`, as a file that has the calls of the fixture `name`.
    pub fn from_bytes(
        gpu: i32,
        name: &str,
        bytes: &[u8],
        options: devbound_load_options,
    ) -> Result<Self, devbound_status> {
        let (mut file, mut handle) = (tempfile::NamedTempFile::new().unwrap(), 0);
        std::io::Write::write_all(&mut file, bytes).unwrap();
        match unsafe { devbound_load(gpu, c_path(file.path()).as_ptr(), &options, &mut handle) } {
            DEVBOUND_OK => Ok(Self { gpu, handle, fixture: Fixture::load(name) }),
            status => Err(status),
        }
    }

    pub fn execute_raw(
        &self,
        inputs: &[devbound_tensor],
        outputs: &mut [devbound_tensor],
        stream: Pointer,
    ) -> devbound_status {
        unsafe {
            devbound_execute(
                self.gpu,
                self.handle,
                inputs.as_ptr(),
                inputs.len(),
                outputs.as_mut_ptr(),
                outputs.len(),
                stream,
            )
        }
    }

    pub fn execute(&self, inputs: &[Array], outputs: &[Array], stream: Pointer) -> devbound_status {
        let descriptors = |arrays: &[Array]| arrays.iter().map(|array| array.descriptor).collect::<Vec<_>>();
        self.execute_raw(&descriptors(inputs), &mut descriptors(outputs), stream)
    }

    /// With `told`, a callback adds the call's verdict to that.
    pub fn submit(
        &self,
        inputs: &[Array],
        outputs: &[Array],
        stream: Pointer,
        event: devbound_event,
        told: Option<&Told>,
    ) -> devbound_status {
        let [inputs, mut outputs] = [inputs, outputs].map(|it| Vec::from_iter(it.iter().map(|array| array.descriptor)));
        submit((self.gpu, self.handle), &inputs, &mut outputs, stream, event, told)
    }

    /// What `devbound_program_check` says, and of which call.
    pub fn check(&self) -> (devbound_status, u64) {
        let mut number = 0;
        (unsafe { devbound_program_check(self.gpu, self.handle, &mut number) }, number)
    }

    /// The inputs of a call of the fixture, and blank outputs for it.
    pub fn arrays(&self, call: usize, place: Place) -> (Vec<Array>, Vec<Array>) {
        let call = &self.fixture.calls[call];
        let inputs = call.inputs.iter().map(|tensor| Array::new(self.gpu, place, tensor)).collect();
        (inputs, call.outputs.iter().map(|tensor| Array::blank(self.gpu, place, tensor)).collect())
    }

    #[track_caller]
    pub fn assert_outputs(&self, call: usize, outputs: &[Array], stream: Pointer) {
        let call = &self.fixture.calls[call];
        for (output, expected) in outputs.iter().zip(&call.outputs) {
            Array::assert_within(&output.values(stream), expected, call.tolerance);
        }
    }

    /// Makes one call of the fixture, and checks its outputs and what became of its inputs.
    #[track_caller]
    pub fn check_call(&self, call: usize, place: Place, stream: Pointer) {
        let (inputs, outputs) = self.arrays(call, place);
        ok(self.execute(&inputs, &outputs, stream));
        self.assert_outputs(call, &outputs, stream);
        for (input, expected) in inputs.iter().zip(&self.fixture.calls[call].inputs_after) {
            input.assert_matches(expected, stream);
        }
    }

    #[track_caller]
    pub fn check_all(&self, place: Place, stream: Pointer) {
        (0..self.fixture.calls.len()).for_each(|call| self.check_call(call, place, stream));
    }

    pub fn info(&self) -> devbound_program_info {
        get_sized(|info| unsafe { devbound_program_get_info(self.gpu, self.handle, info) })
    }

    #[track_caller]
    pub fn reset(&self, stream: Pointer) {
        ok(unsafe { devbound_program_reset(self.gpu, self.handle, stream) });
    }

    #[track_caller]
    pub fn destroy(self) {
        ok(devbound_destroy(self.gpu, self.handle));
    }
}
