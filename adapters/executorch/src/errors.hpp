// Failures, as lines in ExecuTorch's log and as its error codes.
#pragma once

#include <executorch/runtime/core/result.h>

#include <devbound.hpp>
#include <string>

namespace devbound::adapter {

using executorch::runtime::Error;
using executorch::runtime::Result;

// Logs the message and returns the code.
Error refuse(Error code, const std::string &message);

// Logs this thread's last devbound failure, after `context`, and returns the code that fits.
Error report(devbound_status status, const std::string &context = "");

inline Error check(devbound_status status) { return status == DEVBOUND_OK ? Error::Ok : report(status); }

}  // namespace devbound::adapter

// ExecuTorch's own macro would log a second, empty line at each level.
#define RETURN_IF_ERROR(expression)                            \
    do {                                                       \
        const ::executorch::runtime::Error error_{expression}; \
        if (error_ != ::executorch::runtime::Error::Ok) {      \
            return error_;                                     \
        }                                                      \
    } while (false)

// Declares `name` as a reference to the value of a Result, or returns its error.
#define UNWRAP(name, expression)            \
    auto name##_result = (expression);      \
    RETURN_IF_ERROR(name##_result.error()); \
    auto &name = *name##_result
