//! The imports through which a model calls the operators that we lack.

#[macro_use]
mod shims;
#[rustfmt::skip]
mod table;

use self::shims::FAMILIES;
use self::table::SHIMS;
use super::operators::{Given, find_named};
use crate::aoti::c_values::list;
use crate::aoti::foreign::shim::Shim;
use crate::aoti::session::{cxx, in_session};
use crate::error::error;
use crate::ops::Tensor;
use crate::ops::host::Request;

pub const PROXY_IMPORT: &str = "aoti_torch_proxy_executor_call_function";

/// The address of the import with that name, if it is one of these.
pub fn resolve(import: &str) -> Option<usize> {
    if import == PROXY_IMPORT {
        Some(call_proxy as *const () as usize)
    } else {
        find_shim(import).map(|(.., address)| address)
    }
}

/// With the import's family and its address.
pub fn find_shim(import: &str) -> Option<(&'static Shim, usize, usize)> {
    let (family, function) =
        FAMILIES.iter().zip(0..).find_map(|(prefix, at)| Some((at, import.strip_prefix(prefix)?)))?;
    let shim = SHIMS.iter().find(|shim| shim.function == function)?;
    shim.imports.iter().find(|(its, _)| *its == family).map(|&(_, address)| (shim, family, address as usize))
}

/// Generated code ignores its status, so only a C++ exception stops the model.
unsafe extern "C-unwind" fn call_proxy(
    _executor: usize,
    index: i32,
    integer_count: i32,
    integers: *const i64,
    handle_count: i32,
    handles: *const *mut Tensor,
) -> i32 {
    let status = in_session(|session| {
        let unlisted = || error!(DEVBOUND_ERROR_INVALID_FILE, "the package's list of external operators lacks one");
        let foreign = session.foreign;
        let call = foreign.proxy_calls.get(index as usize).ok_or_else(unlisted)?;
        // SAFETY: the library passes lists of those lengths.
        let (integers, handles) = unsafe { (list(integers, integer_count.into()), list(handles, handle_count.into())) };
        let name = &call.operator;
        let compute = |arguments: &_, result_count| match foreign.hosted.get(name) {
            Some(operator) => session.call_host(operator, Request::new(name, arguments, result_count)),
            None => {
                let ours = find_named(name).expect("the load has refused any other");
                let results = Given::new(arguments).and_then(|given| ours(session, given));
                results.map_err(|error| error.about(format_args!("operator {name}")))
            }
        };
        // SAFETY: the handles are ours.
        unsafe { call.run(integers, handles, compute) }
    });
    if status != 0 {
        cxx::throw(c"an operator has failed");
    }
    status
}
