// CPython's stable ABI, with owned references, and with exceptions in the place of NULL.
#pragma once

#define Py_LIMITED_API 0x030b0000
#include <Python.h>

#include <unistd.h>

#include <memory>
#include <new>
#include <string>
#include <string_view>
#include <typeinfo>
#include <utility>

// Python's exception is already set.
struct Raised {};

// At exit, Python ends a daemon thread that asks for the GIL by unwinding it, which would run our destructors without
// the GIL.
template <typename Work>
auto may_take_gil(Work &&work) noexcept {
    try {
        return work();
    } catch (...) {
        for (;;) pause();
    }
}

// `work` must not throw.
template <typename Work>
auto without_gil(Work &&work) noexcept {
    PyThreadState *thread = PyEval_SaveThread();
    const auto result = work();
    may_take_gil([&] { PyEval_RestoreThread(thread); });
    return result;
}

class Ref {
public:
    Ref() = default;
    Ref(const Ref &other) : object_(Py_XNewRef(other.object_)) {}
    Ref(Ref &&other) noexcept : object_(other.release()) {}
    ~Ref() {
        if (object_) may_take_gil([&] { Py_DECREF(object_); });
    }
    Ref &operator=(Ref other) noexcept {
        std::swap(object_, other.object_);
        return *this;
    }

    // Takes what a function of Python's has returned.
    static Ref own(PyObject *object) {
        if (!object) throw Raised{};
        Ref owner;
        owner.object_ = object;
        return owner;
    }
    static Ref share(PyObject *object) { return own(Py_XNewRef(object)); }

    operator PyObject *() const { return object_; }
    PyObject *release() { return std::exchange(object_, nullptr); }

private:
    PyObject *object_ = nullptr;
};

[[noreturn]] inline void raise(PyObject *kind, const std::string &message) {
    PyErr_Format(kind, "%s", message.c_str());
    throw Raised{};
}

inline void require(bool succeeded) {
    if (!succeeded) throw Raised{};
}

template <typename... Objects>
Ref call(PyObject *function, const Objects &...arguments) {
    return Ref::own(may_take_gil(
        [&] { return PyObject_CallFunctionObjArgs(function, static_cast<PyObject *>(arguments)..., nullptr); }));
}

inline Ref call_with(PyObject *function, PyObject *arguments) {
    return Ref::own(may_take_gil([&] { return PyObject_CallObject(function, arguments); }));
}

inline Ref attribute(PyObject *object, PyObject *name) {
    return Ref::own(may_take_gil([&] { return PyObject_GetAttr(object, name); }));
}

// For a static, so that a name is hashed once.
inline PyObject *interned(const char *name) { return Ref::own(PyUnicode_InternFromString(name)).release(); }

inline Ref integer(long long value) { return Ref::own(PyLong_FromLongLong(value)); }

inline unsigned long long number(PyObject *integer) {
    const auto value = PyLong_AsUnsignedLongLongMask(integer);
    require(value != ~0ull || !PyErr_Occurred());
    return value;
}

inline Ref string(std::string_view text) { return Ref::own(PyUnicode_DecodeUTF8(text.data(), text.size(), "replace")); }

inline std::string text_of(PyObject *object) {
    const Ref printed = Ref::own(may_take_gil([&] { return PyObject_Str(object); }));
    Py_ssize_t size;
    const char *text = PyUnicode_AsUTF8AndSize(printed, &size);
    require(text);
    return {text, static_cast<size_t>(size)};
}

// `item` gives the Ref for an index.
template <typename Item>
Ref tuple(size_t size, Item &&item) {
    Ref made = Ref::own(PyTuple_New(size));
    for (size_t index = 0; index < size; ++index) PyTuple_SetItem(made, index, item(index).release());
    return made;
}

template <typename... Objects>
Ref tuple_of(const Objects &...items) {
    return Ref::own(PyTuple_Pack(sizeof...(items), static_cast<PyObject *>(items)...));
}

inline Ref integers(const int64_t *values, size_t count) {
    return tuple(count, [&](size_t index) { return integer(values[index]); });
}

// A C++ object in a capsule.
template <typename Value>
Value &opened(PyObject *capsule) {
    void *value = PyCapsule_GetPointer(capsule, typeid(Value).name());
    require(value);
    return *static_cast<Value *>(value);
}

template <typename Value>
Ref enclosed(std::unique_ptr<Value> value) {
    Ref capsule =
        Ref::own(PyCapsule_New(value.get(), typeid(Value).name(), [](PyObject *it) { delete &opened<Value>(it); }));
    value.release();
    return capsule;
}
