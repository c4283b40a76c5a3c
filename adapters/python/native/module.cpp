// The functions of devbound._native, whose arguments _native.pyi gives. Only the package calls them.
#include "call.hpp"
#include "capsule.hpp"
#include "log.hpp"
#include "torch_pool.hpp"

#include <memory>
#include <typeinfo>

namespace {

using Arguments = PyObject *const *;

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

Ref bind_library(Arguments given) {
    bind(reinterpret_cast<decltype(devbound_get_api) *>(number(given[0])), given[1]);
    return Ref::share(Py_None);
}

Ref signature(Arguments given) {
    return enclosed(std::make_unique<Signature>(
        Signature{number(given[0]), Paths(given[1]), OutputShapes(number(given[2])), Ref::share(given[3])}));
}

Ref run(Arguments given) {
    auto &signature = opened<Signature>(given[0]);
    Call call(signature, given[1], given[2], given[3]);
    call.start(signature.shapes, true);
    return call.finish(DEVBOUND_FOREVER);
}

Ref submit(Arguments given) {
    auto &signature = opened<Signature>(given[0]);
    auto call = std::make_unique<Call>(signature, given[1], given[2], given[3]);
    call->start(signature.shapes, false);
    return enclosed(std::move(call));
}

Ref finish(Arguments given) { return opened<Call>(given[0]).finish(number(given[1])); }

Ref prepare(Arguments given) {
    const auto &signature = opened<Signature>(given[0]);
    const Lane lane(given[1]);
    Inputs inputs(lane, signature.paths.match(given[2], given[3]), signature.paths.all(), false);
    const size_t concurrency = number(given[4]);
    check(without_gil([&] {
        return api->program_prepare(lane.device, signature.program, inputs.tensors.data(), inputs.tensors.size(),
                                    concurrency);
    }));
    return Ref::share(Py_None);
}

Ref update_weights(Arguments given) {
    const devbound_model model = number(given[0]);
    const Lane lane(given[1]);
    const Paths paths(given[2]);
    std::vector<const char *> names;
    std::vector<Ref> arrays;
    for (const auto &path : paths.all()) {
        arrays.push_back(Ref::share(PyTuple_GetItem(given[3], names.size())));
        names.push_back(path.c_str());
    }
    Inputs inputs(lane, arrays, paths.all(), false);
    check(without_gil([&] {
        return api->weights_update(lane.device, model, names.data(), inputs.tensors.data(), names.size(),
                                   inputs.stream);
    }));
    return Ref::share(Py_None);
}

Ref capsule(Arguments given) { return make_capsule(*reinterpret_cast<devbound_tensor *>(number(given[0])), given[1]); }
Ref take_line(Arguments) { return take_log_line(); }
Ref log_callback(Arguments) { return integer(reinterpret_cast<intptr_t>(queue_log_line)); }
Ref torch_hooks(Arguments) { return torch_pool_hooks(); }

template <Ref (*function)(Arguments), Py_ssize_t count>
PyObject *entry(PyObject *, Arguments given, Py_ssize_t given_count) noexcept {
    try {
        if (given_count != count) raise(PyExc_TypeError, "expected " + std::to_string(count) + " arguments");
        return function(given).release();
    } catch (const Raised &) {
        return nullptr;
    } catch (const std::bad_alloc &) {
        return PyErr_NoMemory();
    }
}

template <Ref (*function)(Arguments), Py_ssize_t count>
PyMethodDef offer(const char *name) {
    return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(entry<function, count>)), METH_FASTCALL,
            nullptr};
}

PyMethodDef functions[] = {
    offer<bind_library, 2>("bind"),
    offer<signature, 4>("signature"),
    offer<run, 4>("run"),
    offer<submit, 4>("submit"),
    offer<finish, 2>("finish"),
    offer<prepare, 5>("prepare"),
    offer<update_weights, 4>("update_weights"),
    offer<capsule, 2>("make_capsule"),
    offer<take_line, 0>("take_line"),
    offer<log_callback, 0>("log_callback"),
    offer<torch_hooks, 0>("torch_hooks"),
    {},
};

PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "devbound._native", nullptr, -1, functions, nullptr, nullptr, nullptr, nullptr};

}  // namespace

PyMODINIT_FUNC PyInit__native() { return keep_log_across_forks() ? PyModule_Create(&definition) : PyErr_NoMemory(); }
