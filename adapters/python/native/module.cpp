// The functions of devbound._native, whose arguments _native.pyi gives. Only the package calls them.
#include "call.hpp"
#include "capsule.hpp"
#include "log.hpp"
#include "torch_pool.hpp"

namespace {

using Arguments = PyObject *const *;

Ref bind_library(Arguments given) {
    bind(reinterpret_cast<decltype(devbound_get_api) *>(number(given[0])), given[1]);
    return Ref::share(Py_None);
}

Ref signature(Arguments given) {
    return enclosed(std::make_unique<Signature>(Signature{
        number(given[0]), lanes_of(given[1]), Paths(given[2]), Ref::share(given[3]),
        OutputShapes(number(given[4])), Ref::share(given[5])}));
}

Ref lanes(Arguments given) { return enclosed(std::make_unique<Lanes>(Lanes{static_cast<int32_t>(number(given[0])), {}, 0})); }

Ref call_and_finish(Signature &signature, PyObject *gpu, PyObject *positional, PyObject *keywords) {
    Call call(signature, gpu, positional, keywords);
    call.start(signature.shapes, true);
    return call.finish(DEVBOUND_FOREVER);
}

Ref run(Arguments given) { return call_and_finish(opened<Signature>(given[0]), given[1], given[2], given[3]); }

// The base of `Model`. As Python, its call would take a sixth of all that the package adds.
struct CallsMain {
    PyObject base;
    // Of the main method, once `_find_main` has set them. Python starts them as null.
    Ref gpu, signature_owner;
    Signature *signature;
};

CallsMain &as_model(PyObject *model) { return *reinterpret_cast<CallsMain *>(model); }

Ref set_main(Arguments given) {
    CallsMain &model = as_model(given[0]);
    model.signature = given[1] == Py_None ? nullptr : &opened<Signature>(given[1]);
    // Letting go may run Python, so it comes last.
    const Ref former[] = {std::exchange(model.signature_owner, Ref::share(given[1])),
                          std::exchange(model.gpu, Ref::share(given[2]))};
    return Ref::share(Py_None);
}

Ref run_main(Arguments given) {
    const CallsMain &model = as_model(given[0]);
    while (!model.signature) call(attribute(given[0], string("_find_main")));
    // Another thread may close or replace the model meanwhile.
    const Ref kept = model.signature_owner;
    return call_and_finish(*model.signature, model.gpu, given[1], given[2]);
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
    const Lane lane(given[1], signature.lanes);
    Inputs inputs(lane, signature.paths.match(given[2], given[3]), signature.paths.all(), nullptr);
    const size_t concurrency = number(given[4]);
    check(without_gil([&] {
        return api->program_prepare(lane.device, signature.program, inputs.tensors.data(), inputs.tensors.size(),
                                    concurrency);
    }));
    return Ref::share(Py_None);
}

Ref update_weights(Arguments given) {
    const devbound_model model = number(given[0]);
    const Lane lane(given[1], lanes_of(given[1]));
    const Paths paths(given[2]);
    std::vector<const char *> names;
    std::vector<Ref> arrays;
    for (const auto &path : paths.all()) {
        arrays.push_back(Ref::share(PyTuple_GetItem(given[3], names.size())));
        names.push_back(path.c_str());
    }
    Inputs inputs(lane, arrays, paths.all(), nullptr);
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

PyObject *call_main(PyObject *model, PyObject *positional, PyObject *keywords) noexcept {
    PyObject *const given[] = {model, positional, keywords};
    return entry<run_main, 3>(nullptr, given, 3);
}

void free_model(PyObject *model) noexcept {
    PyTypeObject *type = Py_TYPE(model);
    as_model(model).~CallsMain();
    reinterpret_cast<freefunc>(PyType_GetSlot(type, Py_tp_free))(model);
    Py_DECREF(type);
}

PyType_Slot slots[] = {
    {Py_tp_call, reinterpret_cast<void *>(call_main)}, {Py_tp_dealloc, reinterpret_cast<void *>(free_model)}, {}};
PyType_Spec calls_main = {"devbound._native.CallsMain", sizeof(CallsMain), 0, Py_TPFLAGS_BASETYPE, slots};

PyMethodDef functions[] = {
    offer<bind_library, 2>("bind"),
    offer<signature, 6>("signature"),
    offer<lanes, 1>("lanes"),
    offer<run, 4>("run"),
    offer<set_main, 3>("set_main"),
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

Ref make_module(Arguments) {
    if (!keep_log_across_forks()) throw std::bad_alloc();
    Ref module = Ref::own(PyModule_Create(&definition));
    require(!PyModule_AddObjectRef(module, "CallsMain", Ref::own(PyType_FromSpec(&calls_main))));
    return module;
}

}  // namespace

PyMODINIT_FUNC PyInit__native() { return entry<make_module, 0>(nullptr, nullptr, 0); }
