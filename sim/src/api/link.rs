//! Compiling without loading. The simulator runs PTX, so what comes back is the one text that went in.

use super::{Array, Out};
use crate::driver::Locked;
use crate::status::{Error, Status, require};
use crate::{config, image};

const INPUT_PTX: u32 = 1;

#[derive(Default)]
struct Link(Vec<u8>);

export!(
    fn cuLinkCreate_v2(
        driver: &mut Locked,
        _count: u32,
        _options: usize,
        _values: usize,
        state: Out<Box<Link>>,
    ) -> Status {
        driver.current()?;
        state.set(Box::default())
    }

    fn cuLinkAddData_v2(
        driver: &mut Locked,
        state: &mut Link,
        kind: u32,
        data: Array<u8>,
        bytes: usize,
        _name: usize,
        _count: u32,
        _options: usize,
        _values: usize,
    ) -> Status {
        require(kind == INPUT_PTX && state.0.is_empty(), Error::NotSupported)?;
        let (device, text, version) = (driver.current()?.device, data.read(bytes)?, config::driver_version()?);
        let architecture = driver.devices[device].config.architecture;
        driver.unlocked(|| image::compile(&text, architecture, version)).map_err(|(error, message)| {
            config::log(format_args!("cannot compile a module: {message}"));
            error
        })?;
        state.0 = text;
        Ok(())
    }

    fn cuLinkComplete(_: &mut Locked, state: &Link, start: Out<*const u8>, bytes: Out<usize>) -> Status {
        start.set(state.0.as_ptr()).and(bytes.set(state.0.len()))
    }

    fn cuLinkDestroy(_: &mut Locked, state: Option<Box<Link>>) -> Status {
        require(state.is_some(), Error::InvalidHandle)
    }
);
