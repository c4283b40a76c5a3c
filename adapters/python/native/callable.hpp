// Calls a builtin's C function itself, if that has the convention, and anything else through Python. After a long wait
// the CPU has forgotten Python's way there, which then takes 0.3 microseconds of a model's call.
#pragma once

#include "python.hpp"

class Callable {
public:
    Callable() = default;
    // `callable` must outlive it.
    Callable(PyObject *callable, int convention) : callable_(callable) {
        if (!PyCFunction_Check(callable) || PyCFunction_GetFlags(callable) != convention) return;
        function_ = PyCFunction_GetFunction(callable);
        self_ = PyCFunction_GetSelf(callable);
    }

    // A method that takes nothing, to be called `on` any instance of its class, such as `example`.
    static Callable method(PyObject *unbound, PyObject *example) {
        Callable method;
        if (Py_IS_TYPE(unbound, &PyMethodDescr_Type))
            method.function_ = Callable(call(attribute(unbound, string("__get__")), example), METH_NOARGS).function_;
        method.callable_ = unbound;
        return method;
    }

    explicit operator bool() const { return callable_; }

    // It is a tuple, or null for METH_NOARGS.
    Ref with(PyObject *arguments) const {
        return Ref::own(may_take_gil(
            [&] { return function_ ? function_(self_, arguments) : PyObject_CallObject(callable_, arguments); }));
    }

    Ref on(PyObject *instance) const {
        return function_ ? Ref::own(may_take_gil([&] { return function_(instance, nullptr); })) : call(callable_, instance);
    }

private:
    PyObject *callable_ = nullptr, *self_ = nullptr;
    PyCFunction function_ = nullptr;
};
