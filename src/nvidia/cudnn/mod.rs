//! cuDNN's graph interface: descriptors, engines and plans. The numbers are those of cudnn_graph.h.

mod engine;
pub mod errata;
mod graph;
mod plan;
mod without_context;

use std::ffi::{CStr, c_char, c_void};

pub use self::engine::Engine;
pub use self::graph::{Element, Function, Graph, Reduction, Slide};
pub use self::plan::{Note, Pick, Plan, Wish};
pub use self::without_context::{Compiler, UnloadedPlan};
use super::on_demand::{Descriptor, EXPORT_FOR_TRITON, Handle, OnDemand};
use crate::device::Gpu;
use crate::error::{Result, fail};

table! {
    cudnnCreate(*mut Handle);
    cudnnSetStream(Handle, usize);
    cudnnGetVersion() -> usize;
    cudnnGetErrorString(u32) -> *const c_char;
    cudnnGetLastErrorString(*mut u8, usize) -> ();
    cudnnBackendCreateDescriptor(u32, *mut Handle);
    cudnnBackendDestroyDescriptor(Handle);
    cudnnBackendSetAttribute(Handle, u32, u32, i64, *const c_void);
    cudnnBackendGetAttribute(Handle, u32, u32, i64, *mut i64, *mut c_void);
    cudnnBackendFinalize(Handle);
    cudnnBackendExecute(Handle, Handle, Handle);
}

static LIBRARY: OnDemand<Table> = OnDemand::new(
    "cuDNN 9",
    &[("libcudnn.so.9", 12000)],
    "nvidia-cudnn-cu13 and nvidia-cudnn-cu12",
    EXPORT_FOR_TRITON,
    Table::find,
);

const STATUS_ALLOCATION_FAILED: [u32; 2] = [4003, 4004];
const TYPE_INT64: u32 = 3;
const TYPE_BACKEND_DESCRIPTOR: u32 = 15;
const TYPE_CHAR: u32 = 24;
const TYPE_INT32: u32 = 23;

/// What an attribute is set to.
#[derive(Clone, Copy)]
enum Value<'v> {
    Handle(Handle),
    Flag(bool),
    Int32(i32),
    Integers(&'v [i64]),
    Float(f32),
    Double(f64),
    Pointers(&'v [usize]),
    Descriptors(&'v [Handle]),
    Text(&'v [u8]),
    /// A member of the enum that has the first number in `cudnnBackendAttributeType_t`.
    Member(u32, u32),
}

impl Table {
    fn check(&self, status: u32, function: &str) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        let mut detail = [0; 512];
        // SAFETY: the buffer has the stated size, and the library returns a static string for any number.
        let name = unsafe {
            (self.cudnnGetLastErrorString)(detail.as_mut_ptr(), detail.len());
            CStr::from_ptr((self.cudnnGetErrorString)(status)).to_string_lossy()
        };
        let detail = CStr::from_bytes_until_nul(&detail).unwrap_or_default().to_string_lossy();
        let message = format!("{function} failed: {name} ({status}) {detail}");
        if STATUS_ALLOCATION_FAILED.contains(&status) {
            fail!(DEVBOUND_ERROR_OUT_OF_MEMORY, "{}", message.trim_end());
        }
        fail!(DEVBOUND_ERROR_DRIVER, "{}", message.trim_end())
    }

    /// `kind` is a `cudnnBackendDescriptorType_t`.
    fn blank(&self, kind: u32) -> Result<Descriptor> {
        // SAFETY: the pointer is to a local, and the function is the one for every descriptor.
        unsafe {
            let create = |raw: &mut Handle| call!(self, cudnnBackendCreateDescriptor(kind, raw));
            Descriptor::new(create, self.cudnnBackendDestroyDescriptor)
        }
    }

    /// A finalized descriptor with those attributes.
    ///
    /// # Safety
    /// Every handle among the values must be alive.
    unsafe fn make(&self, kind: u32, attributes: &[(u32, Value)]) -> Result<Descriptor> {
        fn elements<T>(values: &[T]) -> (i64, *const c_void) {
            (values.len() as i64, values.as_ptr().cast())
        }
        use std::slice::from_ref;
        let descriptor = self.blank(kind)?;
        for (name, value) in attributes {
            let (kind, (count, start)) = match value {
                Value::Handle(handle) => (0, elements(from_ref(handle))),
                Value::Flag(flag) => (2, elements(from_ref(flag))),
                Value::Int32(value) => (TYPE_INT32, elements(from_ref(value))),
                Value::Integers(values) => (TYPE_INT64, elements(values)),
                Value::Float(value) => (4, elements(from_ref(value))),
                Value::Double(value) => (5, elements(from_ref(value))),
                Value::Pointers(values) => (6, elements(values)),
                Value::Descriptors(values) => (TYPE_BACKEND_DESCRIPTOR, elements(values)),
                Value::Text(bytes) => (TYPE_CHAR, elements(bytes)),
                Value::Member(kind, member) => (*kind, elements(from_ref(member))),
            };
            // SAFETY: there are `count` values of that kind.
            unsafe { call!(self, cudnnBackendSetAttribute(descriptor.raw, *name, kind, count, start)) }?;
        }
        // SAFETY: the descriptor is alive.
        unsafe { call!(self, cudnnBackendFinalize(descriptor.raw)) }.map(|()| descriptor)
    }

    /// Fills the start of `values`, and returns how many the attribute has.
    ///
    /// # Safety
    /// The descriptor must be alive, and `T` the type that `kind` stands for. Descriptors must have been created.
    unsafe fn get<T>(&self, descriptor: Handle, name: u32, kind: u32, values: &mut [T]) -> Result<usize> {
        let (mut count, room) = (0, values.len() as i64);
        let start = if room == 0 { std::ptr::null_mut() } else { values.as_mut_ptr().cast() };
        // SAFETY: passed on from the caller.
        unsafe { call!(self, cudnnBackendGetAttribute(descriptor, name, kind, room, &mut count, start)) }?;
        Ok(count as usize)
    }
}

fn with<T>(gpu: &Gpu, work: impl FnOnce(&Table, Handle) -> Result<T>) -> Result<T> {
    // SAFETY: the pointer is to a local.
    LIBRARY.with(gpu, |table, handle| unsafe { call!(table, cudnnCreate(handle)) }, work)
}

/// No other thread uses the library on that GPU while `work` runs.
pub fn hold<T>(gpu: &Gpu, work: impl FnOnce() -> T) -> T {
    LIBRARY.hold(gpu, work)
}

/// Loads the library and makes the GPU's handle, so that no later call has to.
pub fn open(gpu: &Gpu) -> Result<()> {
    with(gpu, |_, _| Ok(()))
}

pub fn version(gpu: &Gpu) -> Result<usize> {
    // SAFETY: it takes nothing.
    with(gpu, |table, _| Ok(unsafe { (table.cudnnGetVersion)() }))
}
