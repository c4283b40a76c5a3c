//! Per-device state, and the `Gpu` that every piece of GPU work takes as proof of a live context.

mod disk_cache;
mod fault;
mod fence;
pub mod operator_scope;
mod retired;
mod stream;
mod wait;

use std::sync::{Arc, Weak};

pub use self::disk_cache::CacheFile;
pub use self::fault::{Label, first_report};
pub use self::fence::Fence;
pub use self::retired::Urgency;
pub use self::stream::Stream;
pub use self::wait::poll;
use crate::driver::{Context, Current, Driver, Properties};
use crate::error::{Advice, Result, fail};
use crate::sync::Mutex;

/// Ordinals from here up are refused, so that per-device tables can be plain arrays.
pub const MAX_DEVICES: usize = 256;

/// One GPU, from an `init` to its last `shutdown` or a context reset.
pub struct Device {
    pub ordinal: i32,
    pub properties: Properties,
    /// Wait after each launch, to name the kernel that faults.
    pub debug: bool,
    streams: stream::OwnStreams,
    journal: fault::Journal,
    retired: retired::Retired,
    peers: Mutex<Vec<Weak<Context>>>,
    context: Arc<Context>,
}

/// A device that is ready for work on this thread. It derefs to the driver's calls.
#[derive(derive_more::Deref)]
pub struct Gpu<'d> {
    pub device: &'d Arc<Device>,
    #[deref]
    current: Current<'d>,
}

impl Device {
    pub fn open(ordinal: i32) -> Result<Arc<Self>> {
        let driver = Driver::get()?;
        let properties = driver.properties(ordinal)?.limited_for_tests()?;
        let context = Context::retain(driver, ordinal)?;
        let streams = stream::OwnStreams::new(&context.enter()?)?;
        Ok(Arc::new(Self {
            ordinal,
            properties,
            debug: std::env::var_os("DEVBOUND_DEBUG").is_some_and(|value| !value.is_empty() && value != "0"),
            streams,
            journal: Default::default(),
            retired: Default::default(),
            peers: Default::default(),
            context,
        }))
    }

    pub fn enter(self: &Arc<Self>) -> Result<Gpu<'_>> {
        Ok(Gpu { device: self, current: self.context.enter()? })
    }

    /// Makes the context current for the host's own calls.
    pub fn push(&self) -> Result<crate::driver::Pushed> {
        self.context.enter()?.push()
    }

    /// Whether access to `peer` was enabled through us, and its context has not been reset since.
    pub fn has_peer(&self, peer: i32) -> bool {
        self.peers.lock().iter().filter_map(Weak::upgrade).any(|other| other.ordinal == peer && other.enter().is_ok())
    }
}

impl Gpu<'_> {
    pub fn ordinal(&self) -> i32 {
        self.device.ordinal
    }

    pub fn enable_peer(&self, peer: &Device) -> Result<()> {
        let (ordinal, other) = (self.ordinal(), peer.ordinal);
        if !self.driver().can_access_peer(ordinal, other)? {
            fail!(
                DEVBOUND_ERROR_UNSUPPORTED,
                advice = Advice::CopyToGpu,
                "GPU {ordinal} cannot access the memory of GPU {other}"
            );
        }
        if !self.device.has_peer(other) {
            self.enable_peer_access(&peer.context)?;
            self.device.peers.lock().push(Arc::downgrade(&peer.context));
        }
        Ok(())
    }
}
