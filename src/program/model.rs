//! The methods that share one state, and their clones and forks.

use std::ffi::CString;
use std::sync::Arc;

use super::{Program, Record};
use crate::device::{Gpu, Stream};
use crate::error::Result;
use crate::host;
use crate::replay::{State, Weights};
use crate::sync::{Mutex, RwLock};

#[derive(Clone, Copy, PartialEq)]
pub enum ModelKind {
    /// A program that was loaded by itself. Its handle stands for the model too.
    OneProgram,
    /// The methods of a file, which come and go together.
    File,
    /// ExecuTorch's delegates, which come and go one by one.
    Delegates,
}

/// Every program is a method of one of these. It stays while updates and replacements exchange the programs.
pub struct Model {
    pub kind: ModelKind,
    /// Written while its programs are being exchanged, and read by what that must not lose, such as a prepare.
    pub steady: RwLock<()>,
    pub methods: Mutex<Methods>,
}

/// In the order of their loads.
#[derive(Default)]
pub struct Methods {
    pub handles: Vec<u64>,
    pub names: Vec<CString>,
    /// Of each name, for C.
    pub name_addresses: Vec<usize>,
}

impl Model {
    pub fn new(kind: ModelKind) -> Arc<Self> {
        Arc::new(Self { kind, steady: RwLock::default(), methods: Mutex::default() })
    }
}

impl Methods {
    /// A name that is taken gets a number, since one method of ExecuTorch's may have several delegates.
    pub fn add(&mut self, name: &str, handle: u64) {
        let numbered = (2..).map(|number| format!("{name}#{number}"));
        let mut candidates = [name.to_owned()].into_iter().chain(numbered).map(host::c_string);
        let name = candidates.find(|name| !self.names.contains(name)).expect("the numbers never end");
        self.handles.push(handle);
        self.name_addresses.push(name.as_ptr() as usize);
        self.names.push(name);
    }

    pub fn remove(&mut self, handle: u64) {
        if let Some(index) = self.handles.iter().position(|&known| known == handle) {
            self.handles.remove(index);
            self.name_addresses.remove(index);
            self.names.remove(index);
        }
    }
}

/// The same weights and code as `programs`, as the methods of `copy`. With a stream they get the present state, and
/// otherwise that of the load.
pub fn copy_methods(
    gpu: &Gpu,
    programs: &[Arc<Program>],
    copy: &Arc<Model>,
    stream: Option<Stream>,
) -> Result<Vec<Program>> {
    stream.map_or(Ok(()), |stream| stream.refuse_capture("a fork", "fork before the capture begins"))?;
    let state = State::new(programs[0].compiled.resources.clone());
    let clone = |program: &Arc<Program>| {
        program.refuse_cpu_state("cloned")?;
        // For each weight and plan, more than its part of a clone takes.
        host::check_room(512 * (program.weights.all.len() + program.cache.plan_count()), "a clone")?;
        let weights = Weights { all: program.weights.all.clone(), state: state.clone() };
        program.over(gpu, weights, Record::new(copy))
    };
    let clones = programs.iter().map(clone).collect::<Result<_>>()?;
    if let Some(stream) = stream {
        state.copy_from(gpu, stream, &programs[0].weights.state)?;
    }
    Ok(clones)
}
