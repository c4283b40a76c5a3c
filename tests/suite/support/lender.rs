//! A host that serves a delegate's named data.

use std::ffi::c_char;

use devbound::format::{ptd::Ptd, pte::Pte};

use super::*;

pub struct Lender {
    fixture: Fixture,
    /// The program and its weights.
    pub files: [Vec<u8>; 2],
    /// Gives the address at which some bytes are lent. A copy is overwritten as soon as it is released.
    place: fn(&[u8]) -> *const u8,
    copies: Vec<(*const u8, usize)>,
}

unsafe extern "C" fn lend(
    user: Pointer,
    key: *const c_char,
    data: *mut *const c_void,
    bytes: *mut usize,
) -> devbound_status {
    let (Lender { files: [program, weights], place, copies, .. }, key) = (unsafe { &mut *user.cast() }, text(key));
    let found = Pte::parse(program).unwrap().named_data(&key).or(Ptd::parse(weights).unwrap().get(&key)).unwrap();
    let lent = place(found);
    copies.extend((lent != found.as_ptr()).then_some((lent, found.len())));
    unsafe { (*data, *bytes) = (lent.cast(), found.len()) };
    DEVBOUND_OK
}

unsafe extern "C" fn take_back(user: Pointer, data: *const c_void) {
    let Lender { copies, .. } = unsafe { &*user.cast() };
    for &(start, bytes) in copies.iter().filter(|(start, _)| *start == data.cast()) {
        unsafe { start.cast_mut().write_bytes(0xAA, bytes) };
    }
}

impl Lender {
    pub fn of(name: &str, place: fn(&[u8]) -> *const u8) -> Self {
        let fixture = Fixture::load(name);
        let files =
            [fixture.model.clone(), fixture.folder.join("aoti_cuda_blob.ptd")].map(|it| std::fs::read(it).unwrap());
        Self { fixture, files, place, copies: Vec::new() }
    }

    pub fn load(self, gpu: i32, options: devbound_load_options) -> Result<Model, devbound_status> {
        self.lend("forward", gpu, |payload, data, handle| unsafe {
            devbound_load_delegate(gpu, payload.as_ptr().cast(), payload.len(), data, &options, handle)
        })
    }

    /// Adds the delegate of a method to `model`, which is made if it is 0.
    pub fn add(
        self,
        model: &mut devbound_model,
        method: &std::ffi::CStr,
        options: devbound_load_options,
    ) -> Result<Model, devbound_status> {
        let (gpu, options) = (start(), devbound_load_options { method: method.as_ptr(), ..options });
        self.lend(method.to_str().unwrap(), gpu, |payload, data, handle| unsafe {
            devbound_model_add_delegate(gpu, model, payload.as_ptr().cast(), payload.len(), data, &options, handle)
        })
    }

    fn lend(
        mut self,
        method: &str,
        gpu: i32,
        load: impl FnOnce(&[u8], &devbound_named_data, &mut devbound_program) -> devbound_status,
    ) -> Result<Model, devbound_status> {
        let payload = Pte::parse(&self.files[0]).unwrap().method(method).unwrap().payload.to_vec();
        let (size, user) = (size_of::<devbound_named_data>(), (&raw mut self).cast());
        let (data, mut handle) = (devbound_named_data { size, user, get: Some(lend), release: Some(take_back) }, 0);
        match load(&payload, &data, &mut handle) {
            DEVBOUND_OK => Ok(Model { gpu, handle, fixture: self.fixture }),
            status => Err(status),
        }
    }
}
