//! Stream capture, and the calls that break one.

use super::stream::{Key, Stream};
use super::work::Work;
use super::{Driver, Handle, thread};
use crate::status::{Error, Status, require};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Mode {
    #[default]
    Global = 0,
    ThreadLocal = 1,
    Relaxed = 2,
}

impl Mode {
    pub fn from_code(code: u32) -> Status<Self> {
        [Self::Global, Self::ThreadLocal, Self::Relaxed].get(code as usize).copied().ok_or(Error::InvalidValue)
    }
}

pub struct Capture {
    pub origin: Key,
    pub graph: Handle,
    pub invalidated: bool,
    /// Whether the caller supplied the graph, and so keeps it if the capture fails.
    graph_is_borrowed: bool,
    mode: Mode,
    thread: u64,
}

/// A point in a capture: the nodes that the next captured work follows.
#[derive(Clone)]
pub struct Position {
    pub capture: Handle,
    pub nodes: Vec<Handle>,
}

impl Driver {
    /// Invalidates the given captures and fails, unless there are none.
    pub fn invalidate(&mut self, captures: impl IntoIterator<Item = Handle>, error: Error) -> Status {
        let mut outcome = Ok(());
        for handle in captures {
            self.captures.entry(handle).and_modify(|capture| capture.invalidated = true);
            outcome = Err(error);
        }
        outcome
    }

    pub fn captures_of(&self, chosen: impl Fn(&Stream) -> bool) -> Vec<Handle> {
        let streams = self.streams.values().filter(|stream| chosen(stream));
        streams.filter_map(|stream| Some(stream.capture.as_ref()?.capture)).collect()
    }

    /// The captures that a use of this stream would join implicitly, if it is a legacy stream.
    pub fn captures_behind(&self, key: Key) -> Vec<Handle> {
        let Key::Legacy(context) = key else { return Vec::new() };
        self.captures_of(|stream| stream.blocking && stream.owner.context == context)
    }

    pub fn forbid_legacy_during_capture(&mut self, key: Key) -> Status {
        self.invalidate(self.captures_behind(key), Error::CaptureImplicit)
    }

    /// For calls that make no sense on a stream that is being captured.
    pub fn forbid_on_captured(&mut self, key: Key) -> Status {
        let capture = self.stream(key).capture.as_ref().map(|position| position.capture);
        self.invalidate(capture, Error::CaptureUnsupported)
    }

    /// For the calls that CUDA terms potentially unsafe, which the modes of the thread and the capture may forbid.
    pub fn forbid_unsafe_call(&mut self) -> Status {
        let mode = self.thread().capture_mode;
        let forbids = |capture: &Capture| match (mode, capture.mode) {
            (Mode::Relaxed, _) | (_, Mode::Relaxed) => false,
            (Mode::Global, Mode::Global) => true,
            _ => capture.thread == thread::id(),
        };
        let broken = self.captures.iter().filter(|(_, capture)| forbids(capture)).map(|(&handle, _)| handle);
        self.invalidate(Vec::from_iter(broken), Error::CaptureUnsupported)
    }

    pub fn begin_capture(&mut self, origin: Key, mode: Mode, into: Option<Handle>, nodes: Vec<Handle>) -> Status {
        require(!matches!(origin, Key::Legacy(_)), Error::CaptureUnsupported)?;
        require(self.stream(origin).capture.is_none(), Error::IllegalState)?;
        let (handle, device) = (self.fresh(), self.stream(origin).owner.device);
        let graph = into.unwrap_or_else(|| self.add_graph(device));
        self.graph(graph)?.indices(&nodes)?;
        let capture = Capture {
            origin,
            graph,
            invalidated: false,
            graph_is_borrowed: into.is_some(),
            mode,
            thread: thread::id(),
        };
        self.captures.insert(handle, capture);
        let context = self.stream(origin).owner.context;
        self.contexts.find(context)?.has_been_captured = true;
        self.stream(origin).capture = Some(Position { capture: handle, nodes });
        Ok(())
    }

    /// Where a stream is in its capture, if it is in one. An invalidated capture is an error.
    pub fn position(&mut self, key: Key) -> Status<Option<Position>> {
        let position = self.stream(key).capture.clone();
        require(position.as_ref().is_none_or(|at| !self.captures[&at.capture].invalidated), Error::CaptureInvalidated)?;
        Ok(position)
    }

    pub(super) fn capture_work(&mut self, key: Key, work: Work) -> Status {
        let Position { capture, nodes } = self.position(key)?.ok_or(Error::IllegalState)?;
        let node = self.add_node(self.captures[&capture].graph, &nodes, work)?;
        self.stream(key).capture = Some(Position { capture, nodes: vec![node] });
        Ok(())
    }

    /// Makes a stream follow a captured event, which brings it into that capture.
    pub fn join_capture(&mut self, key: Key, mut event: Position) -> Status {
        require(self.captures.contains_key(&event.capture), Error::InvalidValue)?;
        if matches!(key, Key::Legacy(_)) {
            return self.invalidate([event.capture], Error::CaptureImplicit);
        }
        if let Some(own) = self.position(key)? {
            if own.capture != event.capture {
                return self.invalidate([own.capture, event.capture], Error::CaptureMerge);
            }
            event.nodes.extend(own.nodes);
            event.nodes.sort_unstable();
            event.nodes.dedup();
        }
        self.stream(key).capture = Some(event);
        Ok(())
    }

    pub fn end_capture(&mut self, key: Key) -> Status<Handle> {
        let end = self.stream(key).capture.clone().ok_or(Error::IllegalState)?;
        if self.captures[&end.capture].origin != key {
            self.invalidate([end.capture], Error::CaptureUnmatched)?;
        }
        let capture = self.captures.take(end.capture)?;
        let members =
            self.streams.values_mut().filter_map(|stream| stream.capture.take_if(|at| at.capture == end.capture));
        let tips: Vec<_> = members.flat_map(|position| position.nodes).collect();
        let outcome =
            require(capture.mode == Mode::Relaxed || capture.thread == thread::id(), Error::CaptureWrongThread)
                .and(require(!capture.invalidated, Error::CaptureInvalidated))
                .and_then(|()| {
                    require(self.graph(capture.graph)?.all_lead_to(&tips, &end.nodes)?, Error::CaptureUnjoined)
                });
        if outcome.is_err() && !capture.graph_is_borrowed {
            self.graphs.remove(&capture.graph);
        }
        outcome.map(|()| capture.graph)
    }
}
