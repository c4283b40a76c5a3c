#include "capsule.hpp"

namespace {

constexpr char NAME[] = "dltensor";

// DLPack's DLManagedTensor.
struct Managed {
    devbound_tensor tensor;
    PyObject *owner;
    void (*deleter)(Managed *);
};

// On any thread, and perhaps after the interpreter has ended.
void delete_managed(Managed *managed) {
    may_take_gil([&] {
        if (!Py_IsInitialized()) return;
        const auto gil = PyGILState_Ensure();
        Py_DECREF(managed->owner);
        PyGILState_Release(gil);
    });
    delete managed;
}

// A consumer renames the capsule, and then calls the deleter itself.
void delete_if_unused(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, NAME)) delete_managed(static_cast<Managed *>(PyCapsule_GetPointer(capsule, NAME)));
}

}  // namespace

Ref make_capsule(const devbound_tensor &tensor, PyObject *owner) {
    auto *managed = new Managed{tensor, Py_NewRef(owner), delete_managed};
    PyObject *capsule = PyCapsule_New(managed, NAME, delete_if_unused);
    if (!capsule) delete_managed(managed);
    return Ref::own(capsule);
}

const devbound_tensor &tensor_in(PyObject *capsule) {
    const auto *managed = static_cast<Managed *>(PyCapsule_GetPointer(capsule, NAME));
    require(managed);
    return managed->tensor;
}
