#include "errors.hpp"

#include <executorch/runtime/platform/platform.h>

namespace devbound::adapter {
namespace {

Error code_for(devbound_status status) {
    switch (status) {
        case DEVBOUND_ERROR_INVALID_ARGUMENT:
        case DEVBOUND_ERROR_NO_SUCH_DEVICE:
        case DEVBOUND_ERROR_WRONG_DEVICE:
        case DEVBOUND_ERROR_INVALID_POINTER:
        case DEVBOUND_ERROR_TENSOR_MISMATCH:
        case DEVBOUND_ERROR_BAD_INDEX:
            return Error::InvalidArgument;
        case DEVBOUND_ERROR_NOT_INITIALIZED:
        case DEVBOUND_ERROR_CAPTURE:
        case DEVBOUND_ERROR_FAULT:
        case DEVBOUND_ERROR_CONTEXT_RESET:
        case DEVBOUND_ERROR_FORKED:
        case DEVBOUND_ERROR_STATE_SPOILED:
            return Error::InvalidState;
        case DEVBOUND_ERROR_NO_DRIVER:
        case DEVBOUND_ERROR_UNSUPPORTED:
            return Error::NotSupported;
        case DEVBOUND_ERROR_WRONG_ARCHITECTURE:
            return Error::DelegateInvalidCompatibility;
        case DEVBOUND_ERROR_INVALID_HANDLE:
            return Error::DelegateInvalidHandle;
        case DEVBOUND_ERROR_OUT_OF_MEMORY:
            return Error::MemoryAllocationFailed;
        case DEVBOUND_ERROR_OUT_OF_RESOURCES:
            return Error::OutOfResources;
        case DEVBOUND_ERROR_NOT_FOUND:
            return Error::NotFound;
        case DEVBOUND_ERROR_INVALID_FILE:
            return Error::InvalidProgram;
        default:
            return Error::Internal;
    }
}

}  // namespace

Error refuse(Error code, const std::string &message) {
    using namespace executorch::runtime;
    // ET_LOG would cut the message at 256 bytes, and the remedy comes last.
    pal_emit_log_message(pal_current_ticks(), et_pal_log_level_t::kError, "devbound", "CudaBackend", 0, message.c_str(),
                         message.size());
    return code;
}

Error report(devbound_status status, const std::string &context) {
    return refuse(code_for(status), context + devbound_last_error_for(DEVBOUND_WORDING_EXECUTORCH));
}

}  // namespace devbound::adapter
