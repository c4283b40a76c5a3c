// Inside the backend a failure is a devbound::Error. These turn Triton's errors into that, and back.
#pragma once

#include <triton/core/tritonbackend.h>

#include <devbound.hpp>

namespace devbound::triton {

struct Cancelled : std::runtime_error {
    Cancelled() : runtime_error("the request was cancelled, which has ended its sequence") {}
};

[[noreturn]] inline void refuse(const std::string &message) {
    throw Error(DEVBOUND_ERROR_INVALID_ARGUMENT, message.c_str());
}

inline void check(TRITONSERVER_Error *error) {
    if (!error) return;
    const std::unique_ptr<TRITONSERVER_Error, void (*)(TRITONSERVER_Error *)> owned(error, TRITONSERVER_ErrorDelete);
    const bool is_callers = TRITONSERVER_ErrorCode(error) == TRITONSERVER_ERROR_INVALID_ARG;
    throw Error(is_callers ? DEVBOUND_ERROR_INVALID_ARGUMENT : DEVBOUND_ERROR_INTERNAL,
                TRITONSERVER_ErrorMessage(error));
}

// What `function` writes through its last argument.
template <class Answer, class Function, class... Arguments>
Answer ask(Function function, Arguments... arguments) {
    Answer answer{};
    check(function(arguments..., &answer));
    return answer;
}

inline TRITONSERVER_Error_Code code_for(devbound_status status) {
    switch (status) {
        case DEVBOUND_ERROR_INVALID_ARGUMENT:
        case DEVBOUND_ERROR_TENSOR_MISMATCH:
        case DEVBOUND_ERROR_BAD_INDEX:
        case DEVBOUND_ERROR_STATE_SPOILED:
            return TRITONSERVER_ERROR_INVALID_ARG;
        case DEVBOUND_ERROR_NOT_FOUND:
            return TRITONSERVER_ERROR_NOT_FOUND;
        case DEVBOUND_ERROR_UNSUPPORTED:
            return TRITONSERVER_ERROR_UNSUPPORTED;
        case DEVBOUND_ERROR_OUT_OF_MEMORY:
        case DEVBOUND_ERROR_FAULT:
            return TRITONSERVER_ERROR_UNAVAILABLE;
        default:
            return TRITONSERVER_ERROR_INTERNAL;
    }
}

// No exception may reach the server.
template <class Work>
TRITONSERVER_Error *guarded(Work work) noexcept {
    try {
        work();
        return nullptr;
    } catch (const Error &error) {
        return TRITONSERVER_ErrorNew(code_for(error.status()), error.what());
    } catch (const Cancelled &cancelled) {
        return TRITONSERVER_ErrorNew(TRITONSERVER_ERROR_CANCELLED, cancelled.what());
    } catch (const std::exception &error) {
        return TRITONSERVER_ErrorNew(TRITONSERVER_ERROR_INTERNAL, error.what());
    }
}

// For a failure that no client can be told of.
inline void log_failure(TRITONSERVER_Error *error) noexcept {
    if (!error) return;
    TRITONSERVER_LogMessage(TRITONSERVER_LOG_ERROR, "devbound", 0, TRITONSERVER_ErrorMessage(error));
    TRITONSERVER_ErrorDelete(error);
}

}  // namespace devbound::triton
