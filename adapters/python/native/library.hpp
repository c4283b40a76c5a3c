// What the extension calls: the process's one libdevbound, and the package's Python for all that is rare.
#pragma once

#include "python.hpp"

#include <devbound.h>

inline const devbound_api *api;

// `_call.py` says where each is. They are never released.
inline struct Helpers {
    PyObject *ndarray, *check, *error_for, *unpack, *new_lender, *code_of, *converter_for;
    PyObject *empty_on_host, *empty_on_gpu, *find_pytorch, *pytorch_allocator;
} helpers;

void bind(decltype(devbound_get_api) *get_api, PyObject *helpers_by_name);

// Raises this thread's last failure, and delivers the lines that were logged.
void check(devbound_status status);

[[noreturn]] void refuse(devbound_status status, const std::string &message);
