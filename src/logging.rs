//! Where log lines go: to the host's callback, to stderr if `DEVBOUND_LOG` is set, or nowhere.
//!
//! The `log` crate's global logger is left alone, since it may be the host's.

use std::fmt::Arguments;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use log::Level;
use log::{Log, Record};

use crate::sync::RwLock;

pub type Sink = Box<dyn Fn(Level, Arguments) + Send + Sync>;

static SINK: RwLock<Option<Sink>> = RwLock::new(None);
static STDERR: LazyLock<Option<env_logger::Logger>> = LazyLock::new(|| {
    let filter = std::env::var("DEVBOUND_LOG").ok()?;
    Some(env_logger::Builder::new().parse_filters(&filter).build())
});

/// Returns once no thread is inside the previous sink.
pub fn set_sink(sink: Option<Sink>) {
    *SINK.write() = sink;
}

pub fn write(level: Level, line: Arguments) {
    if let Some(sink) = &*SINK.read() {
        sink(level, line);
    }
    if let Some(stderr) = &*STDERR {
        stderr.log(&Record::builder().level(level).target("devbound").args(line).build());
    }
}

macro_rules! log_line {
    ($level:ident, $($line:tt)+) => {
        $crate::logging::write($crate::logging::Level::$level, format_args!($($line)+))
    };
}

/// A warning that the process gets only the first time.
macro_rules! warn_once {
    ($($line:tt)+) => {{
        static IS_SAID: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);
        if !IS_SAID.swap(true, std::sync::atomic::Ordering::Relaxed) {
            $crate::logging::log_line!(Warn, $($line)+);
        }
    }};
}

pub(crate) use {log_line, warn_once};

pub fn log_time(program: &str, what: &str, time: Duration) {
    log_line!(Debug, "program {program}: {what} took {:.3} ms", time.as_secs_f64() * 1e3);
}

/// Logs how long each phase of a program's start takes.
pub struct Phases<'p> {
    program: &'p str,
    start: Instant,
}

impl<'p> Phases<'p> {
    /// The first begins now.
    pub fn of(program: &'p str) -> Self {
        Self { program, start: Instant::now() }
    }

    /// The next begins now.
    pub fn end(&mut self, phase: &str) {
        log_time(self.program, phase, self.start.elapsed());
        self.start = Instant::now();
    }
}
