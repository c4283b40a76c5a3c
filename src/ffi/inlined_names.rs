//! Two symbols that the C++ headers of version 0.2 call from inside other functions. A compiled program may need them
//! without ever having named them.

use super::*;

#[unsafe(no_mangle)]
unsafe extern "C" fn devbound_memory_peek_stats(device: i32, stats: *mut devbound_memory_stats) -> devbound_status {
    devbound_memory_get_stats(device, stats)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn devbound_program_peek_info(
    device: i32,
    program: devbound_program,
    info: *mut devbound_program_info,
) -> devbound_status {
    devbound_program_get_info(device, program, info)
}
