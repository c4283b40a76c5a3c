//! Streams, events and the capture calls.

use super::{Array, Out};
use crate::driver::capture::Mode;
use crate::driver::queue::Ticket;
use crate::driver::stream::{Event, Key, Record};
use crate::driver::work::{Gate, Work};
use crate::driver::{Handle, Locked};
use crate::status::{Error, Status, require};

const NON_BLOCKING: u32 = 1;

/// The device and the work that a wait for a stream, or a query of it, is about.
fn stream_goals(driver: &mut Locked, stream: Handle) -> Status<(usize, Vec<Ticket>)> {
    let (key, owner) = driver.resolve(stream)?;
    driver.forbid_on_captured(key)?;
    driver.forbid_legacy_during_capture(key)?;
    driver.forbid_unsafe_call()?;
    Ok((owner.device, driver.outstanding(key)))
}

/// The same for an event.
fn event_goal(driver: &mut Locked, event: Handle) -> Status<(usize, Ticket)> {
    match driver.event(event)? {
        (owner, Record::Queued(ticket)) => driver.forbid_unsafe_call().map(|()| (owner.device, ticket)),
        (_, Record::Captured(position)) => {
            require(driver.captures.contains_key(&position.capture), Error::InvalidValue)?;
            driver.invalidate([position.capture], Error::CapturedEvent).and(Err(Error::CapturedEvent))
        }
    }
}

/// Gives the stream's `CUstreamCaptureStatus`.
fn capture_status(driver: &mut Locked, stream: Handle, status: Out<u32>) -> Status<Key> {
    let (key, _) = driver.resolve(stream)?;
    require(driver.captures_behind(key).is_empty(), Error::CaptureImplicit)?;
    status.set(driver.position(key).map_or(2, |position| position.is_some().into())).map(|()| key)
}

export!(
    fn cuStreamCreate(driver: &mut Locked, stream: Out<Handle>, flags: u32) -> Status {
        let owner = driver.current()?;
        require(flags <= NON_BLOCKING, Error::InvalidValue)?;
        stream.set_with(|| Ok(driver.create_stream(owner, flags != NON_BLOCKING)))
    }

    fn cuStreamDestroy_v2(driver: &mut Locked, stream: Handle) -> Status {
        let (key, _) = driver.resolve(stream)?;
        require(matches!(key, Key::Created(_)), Error::InvalidHandle)?;
        if driver.captures.values().any(|capture| capture.origin == key) {
            // Nobody could end the capture after this, so it ends here, as a failure.
            let _ = driver.forbid_on_captured(key).or(driver.end_capture(key).map(drop));
        }
        driver.streams.remove(&key);
        Ok(())
    }

    fn cuStreamSynchronize(driver: &mut Locked, stream: Handle) -> Status {
        let (device, goals) = stream_goals(driver, stream)?;
        driver.wait(device, &goals)
    }

    fn cuStreamQuery(driver: &mut Locked, stream: Handle) -> Status {
        let (device, goals) = stream_goals(driver, stream)?;
        driver.poll(device, &goals)
    }

    fn cuStreamWaitEvent(driver: &mut Locked, stream: Handle, event: Handle, flags: u32) -> Status {
        require(flags == 0, Error::NotSupported)?;
        let (key, _) = driver.resolve(stream)?;
        match (driver.event(event)?.1, driver.position(key)?) {
            (Record::Captured(position), _) => driver.join_capture(key, position),
            (Record::Queued(_), Some(own)) => driver.invalidate([own.capture], Error::CaptureIsolation),
            (Record::Queued(ticket), None) => driver.submit(key, Work::Nothing, ticket).map(drop),
        }
    }

    fn cuStreamWaitValue32_v2(driver: &mut Locked, stream: Handle, address: u64, value: u32, flags: u32) -> Status {
        let (key, _) = driver.resolve(stream)?;
        require(driver.stream(key).capture.is_none(), Error::NotSupported)?;
        require(address.is_multiple_of(4) && driver.memory.space.covering(address, 4).is_some(), Error::InvalidValue)?;
        let is_open: fn(u32, u32) -> bool = match flags {
            0 => |word, value| word.wrapping_sub(value) as i32 >= 0,
            1 => |word, value| word == value,
            2 => |word, value| word & value != 0,
            3 => |word, value| !(word | value) != 0,
            _ => return Err(Error::InvalidValue),
        };
        driver.submit(key, Work::Wait(Gate { address, value, is_open }), 0).map(drop)
    }

    fn cuStreamWriteValue32_v2(driver: &mut Locked, stream: Handle, address: u64, value: u32, flags: u32) -> Status {
        let (key, _) = driver.resolve(stream)?;
        require(flags == 0, Error::InvalidValue)?;
        require(driver.stream(key).capture.is_none(), Error::NotSupported)?;
        let work = Work::fill(&driver.memory.space, address, &value.to_le_bytes(), 1)?;
        let ticket = driver.submit(key, work, 0)?;
        // The host may watch the word without calling the driver again.
        driver.advance(&[ticket]);
        Ok(())
    }

    fn cuStreamGetCtx(driver: &mut Locked, stream: Handle, context: Out<Handle>) -> Status {
        context.set(driver.resolve(stream)?.1.context)
    }

    fn cuStreamGetId(driver: &mut Locked, stream: Handle, id: Out<usize>) -> Status {
        let (key, _) = driver.resolve(stream)?;
        driver.forbid_on_captured(key)?;
        id.set(driver.stream(key).id)
    }

    fn cuStreamGetFlags(driver: &mut Locked, stream: Handle, flags: Out<u32>) -> Status {
        let (key, _) = driver.resolve(stream)?;
        flags.set(if driver.stream(key).blocking { 0 } else { NON_BLOCKING })
    }

    fn cuStreamIsCapturing(driver: &mut Locked, stream: Handle, status: Out<u32>) -> Status {
        capture_status(driver, stream, status).map(drop)
    }

    fn cuStreamGetCaptureInfo_v2(
        driver: &mut Locked,
        stream: Handle,
        status: Out<u32>,
        id: Out<usize>,
        graph: Out<Handle>,
        nodes: Out<*const Handle>,
        count: Out<usize>,
    ) -> Status {
        let key = capture_status(driver, stream, status)?;
        let position = driver.streams[&key].capture.as_ref();
        if let Some(position) = position.filter(|position| !driver.captures[&position.capture].invalidated) {
            id.set_if_wanted(position.capture);
            graph.set_if_wanted(driver.captures[&position.capture].graph);
            nodes.set_if_wanted(position.nodes.as_ptr());
            count.set_if_wanted(position.nodes.len());
        }
        Ok(())
    }

    fn cuStreamBeginCapture_v2(driver: &mut Locked, stream: Handle, mode: u32) -> Status {
        let (key, _) = driver.resolve(stream)?;
        driver.begin_capture(key, Mode::from_code(mode)?, None, Vec::new())
    }

    fn cuStreamBeginCaptureToGraph(
        driver: &mut Locked,
        stream: Handle,
        graph: Handle,
        after: Array<Handle>,
        _edges: usize,
        count: usize,
        mode: u32,
    ) -> Status {
        let (key, _) = driver.resolve(stream)?;
        driver.begin_capture(key, Mode::from_code(mode)?, Some(graph), after.read(count)?)
    }

    fn cuStreamEndCapture(driver: &mut Locked, stream: Handle, graph: Out<Handle>) -> Status {
        let outcome = driver.resolve(stream).and_then(|(key, _)| driver.end_capture(key));
        graph.set_if_wanted(outcome.unwrap_or(0));
        outcome.map(drop)
    }

    fn cuThreadExchangeStreamCaptureMode(driver: &mut Locked, mode: Option<&mut u32>) -> Status {
        let mode = mode.ok_or(Error::InvalidValue)?;
        *mode = std::mem::replace(&mut driver.thread().capture_mode, Mode::from_code(*mode)?) as u32;
        Ok(())
    }

    fn cuEventCreate(driver: &mut Locked, event: Out<Handle>, _flags: u32) -> Status {
        let (owner, handle) = (driver.current()?, driver.fresh());
        event.set(handle)?;
        driver.events.insert(handle, Event { owner, record: Record::Queued(0) });
        Ok(())
    }

    fn cuEventDestroy_v2(driver: &mut Locked, event: Handle) -> Status {
        driver.event(event)?;
        driver.events.take(event).map(drop)
    }

    fn cuEventRecord(driver: &mut Locked, event: Handle, stream: Handle) -> Status {
        let (key, owner) = driver.resolve(stream)?;
        require(driver.event(event)?.0 == owner, Error::InvalidHandle)?;
        driver.events.find(event)?.record = match driver.position(key)? {
            Some(position) => Record::Captured(position),
            None => Record::Queued(driver.submit(key, Work::Nothing, 0)?),
        };
        Ok(())
    }

    fn cuEventQuery(driver: &mut Locked, event: Handle) -> Status {
        let (device, goal) = event_goal(driver, event)?;
        driver.poll(device, &[goal])
    }

    fn cuEventSynchronize(driver: &mut Locked, event: Handle) -> Status {
        let (device, goal) = event_goal(driver, event)?;
        driver.wait(device, &[goal])
    }
);
