//! Saving and restoring state.

use std::path::Path;
use std::sync::Arc;

use super::{Owner, Stream};
use crate::aoti::with_whole_file;
use crate::error::{Result, named_errors};
use crate::program::{self, Program};
use crate::{device, host};

/// The state of a [`Program`](super::Program) or a [`Model`](super::Model): the buffers that calls write, and the seed.
///
/// It is saved as safetensors, and can be restored in any process and on any GPU that has loaded the same file. Each
/// function is ordered with the calls before and after it on any stream, and waits for `stream`.
#[derive(Clone, Copy, Debug)]
pub struct State<'a>(pub(crate) Owner<'a>);

#[named_errors]
impl State<'_> {
    /// A file that is there already is replaced at one stroke, and stays as it was after a failure.
    pub fn save(&self, path: impl AsRef<Path>, stream: &Stream) -> Result<()> {
        host::write_atomically(path.as_ref(), &self.to_bytes(stream)?)
    }

    /// What [`State::save`] would write.
    pub fn to_bytes(&self, stream: &Stream) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let room = &mut bytes;
        self.save_into(stream, move |size| {
            *room = host::zeroed(size)?;
            Ok(Some(room))
        })?;
        Ok(bytes)
    }

    /// A state of another model, of other updated weights or of other methods is refused, and so is a cut or damaged
    /// file. The present state then stays as it is.
    pub fn restore(&self, path: impl AsRef<Path>, stream: &Stream) -> Result<()> {
        let path = path.as_ref();
        self.with_members(|gpu, programs| {
            let stream = stream.on(gpu)?;
            // A file that changes once it is held must not fail a restore that has happened.
            let mut restored = None;
            let opened = with_whole_file(path, |bytes| {
                restored = Some(program::restore(gpu, programs, stream, bytes));
                Ok(())
            });
            restored.map_or(opened, |restored| restored.map_err(|error| error.about(path.display())))
        })
    }

    /// As [`State::restore`].
    pub fn restore_bytes(&self, bytes: &[u8], stream: &Stream) -> Result<()> {
        self.with_members(|gpu, programs| {
            program::restore(gpu, programs, stream.on(gpu)?, bytes).map_err(|error| error.about("the saved state"))
        })
    }

    /// An update must not give a buffer a successor while the old one is being restored.
    fn with_members<T>(&self, work: impl FnOnce(&device::Gpu, &[Arc<Program>]) -> Result<T>) -> Result<T> {
        self.0.while_steady(|runtime, gpu| work(gpu, &self.0.members(&runtime.handles)?.programs))
    }

    /// As [`program::save`].
    pub(crate) fn save_into<'b>(
        &self,
        stream: &Stream,
        room: impl FnOnce(usize) -> Result<Option<&'b mut [u8]>>,
    ) -> Result<usize> {
        self.0.with_members(|gpu, programs| program::save(gpu, programs, stream.on(gpu)?, room))
    }
}
