// The process's one libdevbound: calling it without the GIL, its failures and its log.
#pragma once

#include <nanobind/nanobind.h>

#include <cxxabi.h>
#include <devbound.h>
#include <unistd.h>

#include <functional>
#include <string>

namespace nb = nanobind;

inline const devbound_api *api;

// Python gets it as `_native.Failure(status, message)`.
struct Failure {
    devbound_status status;
    std::string message;
};

// At exit, Python ends a daemon thread that asks for the GIL by unwinding it, which would run our destructors without
// the GIL. Such a thread sleeps here instead.
template <typename Work>
auto may_take_gil(Work &&work) {
    try {
        return work();
    } catch (abi::__forced_unwind &) {
        for (;;) pause();
    }
}

// Runs Python code for a callback of the library's, and keeps its first exception in `thrown`.
template <typename Work>
void call_back(std::exception_ptr &thrown, Work &&work) noexcept {
    const auto gil = may_take_gil(PyGILState_Ensure);
    try {
        may_take_gil(work);
    } catch (...) {
        if (!thrown) thrown = std::current_exception();
    }
    PyGILState_Release(gil);
}

// `work` must not throw.
template <typename Work>
devbound_status without_gil(Work &&work) noexcept {
    PyThreadState *thread = PyEval_SaveThread();
    const devbound_status status = work();
    may_take_gil([&] { PyEval_RestoreThread(thread); });
    return status;
}

// Throws this thread's last failure, after doing what has waited for a call to return: log lines and clean-up.
void check(devbound_status status);

template <typename Function, typename... Arguments>
void call(Function function, Arguments... arguments) {
    check(without_gil([&] { return function(arguments...); }));
}

// For destructors, which cannot throw. Most clean-up fails only where nothing is left, as in a forked child.
void clean_up(std::function<devbound_status()> work) noexcept;

// A struct of the C interface that starts with its size.
template <typename Struct>
Struct sized() {
    Struct empty{};
    empty.size = sizeof empty;
    return empty;
}

// A stream, as Python has it.
inline void *as_stream(uintptr_t handle) { return reinterpret_cast<void *>(handle); }
