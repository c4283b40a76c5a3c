//! What was in flight on a device, and the one report of its fatal fault.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use itertools::Itertools;

use super::{Device, Gpu, MAX_DEVICES, Stream};
use crate::error::{Error, Result, error};
use crate::logging::log_line;
use crate::status::DEVBOUND_ERROR_FAULT;
use crate::sync::Mutex;

/// How a program or kernel appears in a report.
pub type Label = Arc<str>;

/// A fault outlives every shutdown and reset, so its report does too.
static REPORTS: [OnceLock<Error>; MAX_DEVICES] = [const { OnceLock::new() }; MAX_DEVICES];

pub fn first_report(ordinal: i32) -> Option<&'static Error> {
    REPORTS.get(ordinal as usize)?.get()
}

const REMEMBERED: usize = 64;

struct Entry {
    label: Label,
    stream: u64,
    ticket: u64,
}

/// The distinct things queued on each stream since its last good wait.
#[derive(Default)]
pub struct Journal {
    /// The oldest first.
    entries: Mutex<Vec<Entry>>,
    next_ticket: AtomicU64,
}

impl Journal {
    fn note(&self, label: &Label, stream: u64) {
        let mut entries = self.entries.lock();
        entries.retain(|entry| !(Arc::ptr_eq(&entry.label, label) && entry.stream == stream));
        if entries.len() == REMEMBERED {
            entries.remove(0);
        }
        let ticket = self.next_ticket.fetch_add(1, Ordering::Relaxed);
        entries.push(Entry { label: label.clone(), stream, ticket });
    }

    /// Taken before a wait, since what another thread queues during it is not covered.
    pub(super) fn ticket(&self) -> u64 {
        self.next_ticket.load(Ordering::Relaxed)
    }

    pub(super) fn settle(&self, stream: Stream, ticket: u64) {
        self.entries.lock().retain(|entry| Some(entry.stream) != stream.id || entry.ticket >= ticket);
    }

    fn describe(&self) -> String {
        let entries = self.entries.lock();
        let cut = if entries.len() == REMEMBERED { "earlier work; " } else { "" };
        let labels = entries.iter().map(|entry| &entry.label).unique().join("; ");
        if labels.is_empty() { "nothing".into() } else { format!("{cut}{labels}") }
    }
}

impl Device {
    /// Turns the first sign of a fatal fault into the report, and any later one into that same report.
    pub fn explain(&self, error: Error) -> Error {
        if error.status() != DEVBOUND_ERROR_FAULT {
            return error;
        }
        let report = REPORTS[self.ordinal as usize].get_or_init(|| {
            let report = error!(
                DEVBOUND_ERROR_FAULT,
                "GPU {} ({}, {}) had a fatal fault: {error}. Queued through devbound since the last good wait: {}. \
                 The host's own work on this GPU may also be the cause. Only a new process recovers{}",
                self.ordinal,
                self.properties.name,
                self.properties.uuid,
                self.journal.describe(),
                if self.debug { "" } else { "; run it with DEVBOUND_DEBUG=1 to find the kernel" }
            );
            log_line!(Error, "{report}");
            report
        });
        report.clone()
    }
}

impl Gpu<'_> {
    /// Notes work, once it is queued, for a later report. Captured work is launched by the host, unseen.
    pub fn note_queued(&self, label: &Label, stream: Stream) {
        if let Some(id) = stream.id {
            self.device.journal.note(label, id);
        }
    }

    /// For `DEVBOUND_DEBUG`: waits before and after `queue`, so that a fault in between is that work's own.
    pub fn isolate(
        &self,
        stream: Stream,
        queue: impl FnOnce() -> Result<()>,
        describe: impl FnOnce() -> String,
    ) -> Result<()> {
        self.wait_for_stream(stream.raw)?;
        let outcome = queue().and_then(|()| self.wait_for_stream(stream.raw));
        outcome.map_err(|error| Error::new(error.status(), format!("{error}, in {}", describe())))
    }
}
