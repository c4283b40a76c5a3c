//! A model's loaded library, and the container interface that AOTInductor gives it.

use std::collections::HashSet;
use std::ffi::{CStr, CString, c_char};
use std::ptr::null;
use std::sync::Arc;

use libloading::os::unix::Library;

use super::binding::Bound;
use crate::aoti::c_values::text;
use crate::aoti::file::obstacles::lacks_entry_point;
use crate::aoti::foreign::Foreign;
use crate::aoti::session::Session;
use crate::aoti::session::cxx::ErrorStream;
use crate::aoti::session::images::Stored;
use crate::aoti::session::kernels::Kernels;
use crate::aoti::session::own_weights::OwnWeights;
use crate::aoti::session::weight_handles::WeightHandles;
use crate::device::Gpu;
use crate::error::{Result, fail};
use crate::format::DType;
use crate::logging::log_line;
use crate::ops::{Executor, Queue, Resources, Settings, Tensor};

type Handle = usize;
type Query<T> = unsafe extern "C" fn(Handle, usize, *mut T) -> i32;
type Run = unsafe extern "C" fn(Handle, *mut Option<Box<Tensor>>, usize, *mut *mut Tensor, usize, usize, usize) -> i32;

/// The library passes its stream back to us, and we ignore it: the executor knows where work goes.
const ANY_STREAM: usize = 0;

pub struct Constant {
    /// As the library knows it.
    pub name: CString,
    /// As the PyTorch module knew it.
    pub original_name: String,
    pub dtype: Option<DType>,
    pub bytes: usize,
    /// Computed from the others at load.
    pub is_folded: bool,
    /// A parameter or a literal, as opposed to a buffer or something of unknown kind.
    pub is_parameter: bool,
}

#[repr(C)]
struct ConstantEntry {
    name: *const c_char,
    tensor: *const Tensor,
}

/// Fields drop in order: the code goes before what it points to.
pub struct Container {
    handle: Handle,
    run: Run,
    loaded: Library,
    errors: ErrorStream,
    /// The container borrows these. Boxed, as it holds their addresses.
    #[allow(clippy::vec_box)]
    constants: Vec<Box<Tensor>>,
    weight_handles: WeightHandles,
    pub kernels: Kernels,
    foreign: Foreign,
    pub settings: Arc<Settings>,
    pub output_count: usize,
}

/// Who is calling into a library, and where its work goes.
pub struct Caller<'c, 'd> {
    pub gpu: &'c Gpu<'d>,
    pub resources: &'c Resources,
    pub executor: &'c mut dyn Executor,
    /// Only during a load.
    pub own_weights: Option<&'c OwnWeights<'c>>,
}

impl<'d> Caller<'_, 'd> {
    pub fn queue<'q>(&'q mut self, settings: &'q Settings) -> Queue<'q, 'd> {
        Queue { gpu: self.gpu, resources: self.resources, settings, executor: self.executor }
    }
}

/// # Safety
/// `T` must be the function's type.
unsafe fn function<T: Copy>(loaded: &Library, name: &str) -> Result<T> {
    // SAFETY: passed on from the caller.
    unsafe { loaded.get::<T>(format!("AOTInductorModel{name}")) }
        .map(|symbol| *symbol)
        .map_err(|_| lacks_entry_point(name))
}

impl Container {
    /// The library asks the executor during this call to copy the weights that are linked into it.
    pub fn open(
        caller: &mut Caller,
        images: &[Stored],
        bound: Bound,
        mut kernels: Kernels,
        foreign: Foreign,
        settings: Arc<Settings>,
    ) -> Result<Self> {
        let loaded = bound.open()?;
        for image in images {
            // SAFETY: only the symbol's address is taken.
            if let Ok(start) = unsafe { loaded.get::<*const u8>(format!("__{}_start", image.name())) } {
                kernels.note_linked(image, *start as usize);
            }
        }
        type Create = unsafe extern "C" fn(*mut Handle, usize, *const c_char, *const c_char) -> i32;
        // SAFETY: the types are those of AOTInductor's interface.h.
        let (create, run): (Create, _) = unsafe {
            (function(&loaded, "ContainerCreateWithDevice")?, function(&loaded, "ContainerRunSingleThreaded")?)
        };
        let mut library = Self {
            handle: 0,
            run,
            loaded,
            errors: bound.errors,
            constants: Vec::new(),
            weight_handles: WeightHandles::default(),
            kernels,
            foreign,
            settings,
            output_count: 0,
        };
        let mut container = 0;
        // SAFETY: the arguments are as interface.h describes them.
        let created = library.call(caller, || unsafe { create(&mut container, 1, c"cuda".as_ptr(), null()) });
        library.handle = container;
        created?;
        library.output_count = library.count("Outputs")?;
        Ok(library)
    }

    fn call(&mut self, caller: &mut Caller, call: impl FnOnce() -> i32) -> Result<()> {
        self.kernels.tensor_maps = Default::default();
        let own_weights = caller.own_weights;
        let mut session = Session::new(caller.queue(&self.settings), &mut self.kernels, &self.foreign, own_weights);
        let code = self.weight_handles.watch(|| session.during(call));
        let said = self.errors.take();
        let said = said.trim().trim_start_matches("Error: ");
        if code? != 0 {
            fail!(DEVBOUND_ERROR_MODEL, "the model's code reports: {said}");
        }
        if !said.is_empty() {
            log_line!(Trace, "the model's code says: {said}");
        }
        Ok(())
    }

    fn count(&self, what: &str) -> Result<usize> {
        let mut count = 0;
        // SAFETY: the type is that of interface.h, and the container is alive.
        unsafe {
            let get: unsafe extern "C" fn(Handle, *mut usize) -> i32 =
                function(&self.loaded, &format!("ContainerGetNum{what}"))?;
            get(self.handle, &mut count);
        }
        Ok(count)
    }

    /// # Safety
    /// `T` must be what the function stores.
    unsafe fn each<T: Default>(&self, count: usize, what: &str) -> Result<Vec<T>> {
        // SAFETY: passed on from the caller.
        let get: Query<T> = unsafe { function(&self.loaded, &format!("ContainerGet{what}")) }?;
        let ask = |index| {
            let mut value = T::default();
            // SAFETY: the container is alive, and the index is in range.
            unsafe { get(self.handle, index, &mut value) };
            value
        };
        Ok((0..count).map(ask).collect())
    }

    fn names(&self, count: usize, what: &str) -> Result<Vec<CString>> {
        // SAFETY: each function for a name stores a C string that the container keeps, or nothing.
        unsafe { Ok(self.each(count, what)?.into_iter().map(|name| text(name).into()).collect()) }
    }

    pub fn input_names(&self) -> Result<Vec<String>> {
        Ok(self.names(self.count("Inputs")?, "InputName")?.iter().map(|name| name.to_string_lossy().into()).collect())
    }

    /// How the inputs and the outputs are nested, if the library says.
    pub fn nesting(&self) -> Option<[String; 2]> {
        type Get = unsafe extern "C" fn(Handle, *mut *const c_char, *mut *const c_char) -> i32;
        let [mut inputs, mut outputs] = [null(); 2];
        // SAFETY: the type is that of interface.h, and it stores NUL-terminated strings that the container keeps.
        unsafe {
            function::<Get>(&self.loaded, "ContainerGetCallSpec").ok()?(self.handle, &mut inputs, &mut outputs);
            let copy = |text: *const c_char| (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into());
            Some([copy(inputs)?, copy(outputs)?])
        }
    }

    pub fn constants(&self) -> Result<Vec<Constant>> {
        const PARAMETER: i32 = 1;
        const LITERAL: i32 = 3;
        let count = self.count("Constants")?;
        let names = self.names(count, "ConstantName")?;
        let originals = self.names(count, "ConstantOriginalFQN")?;
        // SAFETY: the types are those of interface.h.
        let (dtypes, sizes, folded, kinds) = unsafe {
            (
                self.each::<i32>(count, "ConstantDtype")?,
                self.each::<usize>(count, "ConstantDataSize")?,
                self.each::<bool>(count, "ConstantFromFolded")?,
                self.each::<i32>(count, "ConstantType")?,
            )
        };
        let describe = |(index, name): (usize, CString)| Constant {
            name,
            original_name: originals[index].to_string_lossy().into(),
            dtype: DType::from_torch(dtypes[index]),
            bytes: sizes[index],
            is_folded: folded[index],
            is_parameter: matches!(kinds[index], PARAMETER | LITERAL),
        };
        Ok(names.into_iter().enumerate().map(describe).collect())
    }

    pub fn set_constants(&mut self, caller: &mut Caller, constants: Vec<(&CStr, Tensor)>) -> Result<()> {
        type Update = unsafe extern "C" fn(Handle, *const ConstantEntry, usize, bool, bool) -> i32;
        let mut entries = Vec::new();
        for (name, tensor) in constants {
            let kept = self.constants.push_mut(Box::new(tensor));
            entries.push(ConstantEntry { name: name.as_ptr(), tensor: &**kept });
        }
        let container = self.handle;
        // SAFETY: the type is that of interface.h.
        let update: Update = unsafe { function(&self.loaded, "ContainerUpdateUserManagedConstantBufferPairs") }?;
        self.weight_handles.is_collecting = true;
        // SAFETY: the tensors outlive the container.
        let updated = self.call(caller, || unsafe { update(container, entries.as_ptr(), entries.len(), false, false) });
        self.weight_handles.is_collecting = false;
        updated
    }

    /// # Safety
    /// `blob` must hold all the constants.
    pub unsafe fn load_blob(&mut self, caller: &mut Caller, blob: &[u8]) -> Result<()> {
        let container = self.handle;
        // SAFETY: the type is that of interface.h, and the caller vouches for the length.
        unsafe {
            let load: unsafe extern "C" fn(Handle, *const u8) -> i32 =
                function(&self.loaded, "UpdateConstantsFromBlob")?;
            self.call(caller, || load(container, blob.as_ptr()))
        }
    }

    /// Computes the folded constants, which the first run would otherwise do.
    pub fn fold(&mut self, caller: &mut Caller) -> Result<()> {
        let container = self.handle;
        // SAFETY: the type is that of interface.h.
        unsafe {
            let fold: unsafe extern "C" fn(Handle, bool, usize, usize) -> i32 =
                function(&self.loaded, "ContainerRunConstantFolding")?;
            self.call(caller, || fold(container, false, ANY_STREAM, 0))
        }
    }

    /// An output is `None` where the model returns Python's.
    pub fn run(&mut self, caller: &mut Caller, inputs: impl Iterator<Item = Tensor>) -> Result<Vec<Option<Tensor>>> {
        // The library clears the handles that it takes over, so whatever is left in either list is ours to drop.
        let mut inputs: Vec<Option<Box<Tensor>>> = inputs.map(|tensor| Some(Box::new(tensor))).collect();
        let mut outputs: Vec<*mut Tensor> = vec![std::ptr::null_mut(); self.output_count];
        let &mut Self { run, handle: container, .. } = self;
        // SAFETY: the container is alive, and the lists have the stated lengths.
        let outcome = self.call(caller, || unsafe {
            run(container, inputs.as_mut_ptr(), inputs.len(), outputs.as_mut_ptr(), outputs.len(), ANY_STREAM, 0)
        });
        // SAFETY: each handle is null or one that we made.
        let results: Vec<Option<Tensor>> = outputs.iter().map(|handle| unsafe { handle.as_ref() }.cloned()).collect();
        // A tensor that is returned twice comes back as one handle in two places.
        for handle in outputs.into_iter().filter(|handle| !handle.is_null()).collect::<HashSet<_>>() {
            // SAFETY: the library has handed it over.
            drop(unsafe { Box::from_raw(handle) });
        }
        outcome.map(|()| results)
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        // SAFETY: the type is that of interface.h, and the container is null or alive.
        unsafe {
            if let Ok(delete) = function::<unsafe extern "C" fn(Handle) -> i32>(&self.loaded, "ContainerDelete") {
                self.weight_handles.watch(|| delete(self.handle));
            }
        }
    }
}
