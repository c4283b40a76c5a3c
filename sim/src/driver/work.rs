//! The things that a stream or a graph can do, and how each is done.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::footprint::{Footprint, Marks, Touch};
use super::graph::Graph;
use super::memory::is_device_address;
use super::module::Function;
use super::space::{Kind, Space, View};
use super::thread::Callback;
use crate::ptx::{self, Fault, Shape};
use crate::status::{Error, Status, require};

pub struct Launch {
    pub function: Function,
    pub shape: Shape,
    pub arguments: Vec<u8>,
    pub handle_of_function: usize,
    /// The address of each of those, for a host that asks a graph's node.
    pub pointers: Vec<usize>,
}

/// One end of a copy.
#[derive(Clone, Copy, PartialEq)]
pub enum End {
    /// Memory that the driver knows. It is looked up again when the copy runs, by when it may be gone.
    Known(u64),
    Pageable(u64),
}

/// Holds a stream until a word in memory compares as asked.
#[derive(Clone, Copy)]
pub struct Gate {
    pub address: u64,
    pub value: u32,
    pub is_open: fn(u32, u32) -> bool,
}

#[derive(Clone, Default)]
pub enum Work {
    #[default]
    Nothing,
    Launch(Arc<Launch>),
    Copy {
        to: End,
        from: End,
        bytes: u64,
    },
    /// A copy whose pageable source was read when it was queued.
    Staged {
        to: End,
        bytes: Arc<[u8]>,
    },
    Fill {
        to: u64,
        pattern: Vec<u8>,
        count: u64,
    },
    Host(Callback),
    Graph(Arc<Graph>),
    Wait(Gate),
    /// The point in its stream from which pool memory may be used.
    Allocate(Range<u64>),
    /// Frees pool memory. The queue does this itself, since it changes the driver's state.
    Free(Range<u64>),
}

impl End {
    pub fn new(space: &Space, address: u64, bytes: u64) -> Status<Self> {
        if space.covering(address, bytes).is_some() {
            return Ok(Self::Known(address));
        }
        require(address != 0 && !is_device_address(address) && space.find(address).is_none(), Error::InvalidValue)?;
        Ok(Self::Pageable(address))
    }

    /// The runs of host memory that hold `bytes` at this end.
    fn runs(self, space: &Space, bytes: u64) -> Result<Vec<(*mut u8, usize)>, Box<Fault>> {
        let start = match self {
            Self::Pageable(address) => return Ok(vec![(address as *mut u8, bytes as usize)]),
            Self::Known(address) => address,
        };
        let regions = space.covering(start, bytes);
        let regions = regions
            .filter(|regions| !regions.iter().any(|region| matches!(region.kind, Kind::Mapped { readers: 0, .. })));
        let regions =
            regions.ok_or_else(|| Fault::new(Error::IllegalAddress, format!("copy or fill at {start:#x}")))?;
        let runs = regions.into_iter().map(|region| {
            let first = start.max(region.start);
            (region.host(first), (region.end().min(start + bytes) - first) as usize)
        });
        Ok(runs.collect())
    }

    pub fn read(self, space: &Space, bytes: u64) -> Result<Vec<u8>, Box<Fault>> {
        // SAFETY: the snapshot keeps known memory alive, and the caller of the driver vouches for pageable memory.
        let slice = |(host, length): (*mut u8, usize)| unsafe { std::slice::from_raw_parts(host, length) };
        Ok(Vec::from_iter(self.runs(space, bytes)?.into_iter().map(slice)).concat())
    }

    fn write(self, space: &Space, mut bytes: &[u8]) -> Result<(), Box<Fault>> {
        for (host, length) in self.runs(space, bytes.len() as u64)? {
            // SAFETY: as in `read`; the runs add up to the length of `bytes`.
            unsafe { host.copy_from(bytes.as_ptr(), length) };
            bytes = &bytes[length..];
        }
        Ok(())
    }
}

impl Work {
    pub fn copy(space: &Space, to: u64, from: u64, bytes: u64) -> Status<Self> {
        require(to.abs_diff(from) >= bytes, Error::InvalidValue)?;
        Ok(Self::Copy { to: End::new(space, to, bytes)?, from: End::new(space, from, bytes)?, bytes })
    }

    pub fn fill(space: &Space, to: u64, pattern: &[u8], count: u64) -> Status<Self> {
        let width = pattern.len() as u64;
        require(
            to.is_multiple_of(width) && space.covering(to, count.saturating_mul(width)).is_some(),
            Error::InvalidValue,
        )?;
        Ok(Self::Fill { to, pattern: pattern.to_vec(), count })
    }

    /// False for a closed gate. A gate whose memory is gone is ready, to fault.
    pub fn is_ready(&self, space: &Space) -> bool {
        let Self::Wait(gate) = self else { return true };
        let word = End::Known(gate.address).read(space, 4).ok().and_then(|word| word.try_into().ok());
        word.is_none_or(|word| (gate.is_open)(u32::from_le_bytes(word), gate.value))
    }

    pub fn any_launch(&self, is_wanted: &impl Fn(&Launch) -> bool) -> bool {
        match self {
            Self::Launch(launch) => is_wanted(launch),
            Self::Graph(graph) => graph.nodes.iter().any(|node| node.work.any_launch(is_wanted)),
            _ => false,
        }
    }

    /// Whether an address in `range` is among its operands or a kernel's arguments.
    pub fn names(&self, range: &Range<u64>) -> bool {
        match self {
            Self::Launch(launch) => {
                launch.arguments.as_chunks().0.iter().any(|&it| range.contains(&u64::from_le_bytes(it)))
            }
            Self::Graph(graph) => graph.nodes.iter().any(|node| node.work.names(range)),
            Self::Wait(gate) => range.contains(&gate.address),
            _ => self.plain_touches().1.iter().any(|(_, touched)| range.contains(&touched.start)),
        }
    }

    /// For all but kernels and graphs: its name, and the memory known to the driver that it touches.
    fn plain_touches(&self) -> (&'static str, Vec<(Touch, Range<u64>)>) {
        let at = |touch, end: &End, bytes: u64| {
            if let End::Known(start) = *end { Some((touch, start..start + bytes)) } else { None }
        };
        let (name, touches) = match self {
            Self::Copy { to, from, bytes } => ("a copy", [at(Touch::Write, to, *bytes), at(Touch::Read, from, *bytes)]),
            Self::Staged { to, bytes } => ("a copy", [at(Touch::Write, to, bytes.len() as u64), None]),
            Self::Fill { to, pattern, count } => {
                ("a fill", [at(Touch::Write, &End::Known(*to), pattern.len() as u64 * count), None])
            }
            Self::Allocate(range) => ("cuMemAllocAsync", [Some((Touch::Write, range.clone())), None]),
            Self::Free(range) => ("cuMemFreeAsync", [Some((Touch::Write, range.clone())), None]),
            _ => ("", [None, None]),
        };
        (name, touches.into_iter().flatten().collect())
    }

    /// Returns what it has touched, if it `is_watched`.
    pub fn run(&self, view: &View, is_watched: bool) -> Result<Vec<Footprint>, Box<Fault>> {
        if let Self::Graph(graph) = self {
            return graph.run(view, is_watched);
        }
        view.marks.replace(is_watched.then(Marks::default));
        self.perform(view)?;
        let Some(marks) = view.marks.take() else { return Ok(Vec::new()) };
        let (name, touches) = match self {
            Self::Launch(launch) => (format!("kernel {}", launch.function.kernel().name).into(), marks.ranges()),
            _ => {
                let (name, touches) = self.plain_touches();
                (name.into(), touches)
            }
        };
        Ok(Vec::from_iter(Some(Footprint { name, touches }).filter(|it| !it.touches.is_empty())))
    }

    fn perform(&self, view: &View) -> Result<(), Box<Fault>> {
        let space = &*view.space;
        match self {
            Self::Nothing | Self::Allocate(_) | Self::Free(_) | Self::Graph(_) => Ok(()),
            Self::Launch(launch) => {
                let (module, kernel) = (&launch.function.module, launch.function.kernel());
                if module.unloaded.load(Ordering::Relaxed) {
                    return Err(Fault::new(
                        Error::IllegalAddress,
                        format!("the module of {} was unloaded", kernel.name),
                    ));
                }
                ptx::run(kernel, launch.shape, &launch.arguments, module.variables, view)
            }
            Self::Copy { to, from, bytes } => to.write(space, &from.read(space, *bytes)?),
            Self::Staged { to, bytes } => to.write(space, bytes),
            Self::Fill { to, pattern, count } => End::Known(*to).write(space, &pattern.repeat(*count as usize)),
            Self::Host(callback) => {
                callback.run();
                Ok(())
            }
            Self::Wait(gate) => End::Known(gate.address).read(space, 4).map(drop),
        }
    }
}
