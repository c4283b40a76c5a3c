// A turn on one of a `Gpu`'s lanes. It keeps that GPU initialized.
#pragma once

#include "library.hpp"

class Lane {
public:
    explicit Lane(PyObject *python_gpu) : gpu(Ref::share(python_gpu)) {
        static PyObject *ordinal = interned("ordinal"), *idle = interned("idle_lanes"), *make = interned("new_lane");
        device = static_cast<int32_t>(number(attribute(gpu, ordinal)));
        idle_ = attribute(gpu, idle);
        if (const auto count = PyList_Size(idle_)) {
            taken_ = Ref::share(PyList_GetItem(idle_, count - 1));
            require(!PyList_SetSlice(idle_, count - 1, count, nullptr));
        } else {
            taken_ = call(attribute(gpu, make));
        }
        stream = reinterpret_cast<void *>(number(PyTuple_GetItem(taken_, 0)));
        event = number(PyTuple_GetItem(taken_, 1));
    }
    Lane(const Lane &) = delete;
    // This runs no Python, since an exception may be pending.
    ~Lane() {
        if (PyList_Append(idle_, taken_)) PyErr_WriteUnraisable(gpu);
    }

    const Ref gpu;
    int32_t device;
    void *stream;
    devbound_event event;

private:
    Ref idle_, taken_;
};
