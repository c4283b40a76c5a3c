//! Streams and events, and the order that they give to work.

use super::capture::Position;
use super::context::Owner;
use super::queue::Ticket;
use super::work::Work;
use super::{Driver, Handle, thread};
use crate::status::{Error, Status};

const LEGACY: Handle = 1;
const PER_THREAD: Handle = 2;
const FIRST_HANDLE: Handle = 0x5200_0000_0000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Created(Handle),
    /// Of a context.
    Legacy(Handle),
    /// Of a context and a thread.
    PerThread(Handle, u64),
}

pub struct Stream {
    pub owner: Owner,
    pub id: usize,
    /// Whether it is ordered with the legacy stream.
    pub blocking: bool,
    pub capture: Option<Position>,
    tail: Ticket,
}

pub struct Event {
    pub owner: Owner,
    pub record: Record,
}

#[derive(Clone)]
pub enum Record {
    Queued(Ticket),
    Captured(Position),
}

impl Driver {
    fn add_stream(&mut self, key: Key, owner: Owner, blocking: bool) {
        let id = self.fresh();
        self.streams.entry(key).or_insert(Stream { owner, id, blocking, capture: None, tail: 0 });
    }

    /// Takes the lowest free handle, so that a destroyed stream's comes round again.
    pub fn create_stream(&mut self, owner: Owner, blocking: bool) -> Handle {
        let mut handle = FIRST_HANDLE;
        while self.streams.contains_key(&Key::Created(handle)) {
            handle += 16;
        }
        self.add_stream(Key::Created(handle), owner, blocking);
        handle
    }

    /// The stream that a handle means to this thread, on a device that has not faulted.
    pub fn resolve(&mut self, handle: Handle) -> Status<(Key, Owner)> {
        if handle > PER_THREAD {
            let owner = self.streams.get(&Key::Created(handle)).ok_or(Error::InvalidHandle)?.owner;
            return self.healthy(owner.device).map(|()| (Key::Created(handle), owner));
        }
        let owner = self.current()?;
        let key =
            if handle <= LEGACY { Key::Legacy(owner.context) } else { Key::PerThread(owner.context, thread::id()) };
        self.add_stream(key, owner, true);
        Ok((key, owner))
    }

    pub fn stream(&mut self, key: Key) -> &mut Stream {
        self.streams.get_mut(&key).expect("a resolved stream exists while the lock is held")
    }

    /// What a wait for the stream waits for.
    pub fn outstanding(&self, key: Key) -> Vec<Ticket> {
        let mut tickets = vec![self.streams[&key].tail];
        if let Key::Legacy(context) = key {
            tickets.extend(self.contexts[&context].blocking_tails.values());
        }
        tickets
    }

    /// Queues work on the stream, to run after `after` too, or adds it to the stream's capture.
    pub fn submit(&mut self, key: Key, work: Work, after: Ticket) -> Status<Ticket> {
        self.forbid_legacy_during_capture(key)?;
        if self.stream(key).capture.is_some() {
            return self.capture_work(key, work).map(|()| 0);
        }
        let Stream { owner, id, blocking, .. } = *self.stream(key);
        let legacy = Key::Legacy(owner.context);
        let mut dependencies = self.outstanding(key);
        dependencies.push(after);
        dependencies.extend(self.streams.get(&legacy).filter(|_| blocking).map(|legacy| legacy.tail));
        let ticket = self.enqueue(owner, id, dependencies, work);
        self.stream(key).tail = ticket;
        let tails = &mut self.contexts.find(owner.context)?.blocking_tails;
        if key == legacy {
            tails.clear();
        } else if blocking {
            tails.insert(id, ticket);
        }
        Ok(ticket)
    }

    pub fn event(&mut self, handle: Handle) -> Status<(Owner, Record)> {
        let event = self.events.get(&handle).ok_or(Error::InvalidHandle)?;
        self.healthy(event.owner.device).map(|()| (event.owner, event.record.clone()))
    }
}
