#include "capsule.hpp"

namespace {

constexpr char NAME[] = "dltensor";

// DLPack's DLManagedTensor.
struct Managed {
    devbound_tensor tensor;
    PyObject *owner;
    void (*deleter)(Managed *);
};

constexpr char VERSIONED_NAME[] = "dltensor_versioned";
constexpr uint64_t IS_READ_ONLY = 1, IS_COPY = 2;

// DLPack's DLManagedTensorVersioned.
struct Versioned {
    uint32_t major, minor;
    void *context, *deleter;
    uint64_t flags;
    devbound_tensor tensor;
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

devbound_tensor tensor_in(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, VERSIONED_NAME)) {
        const auto &versioned = *static_cast<Versioned *>(PyCapsule_GetPointer(capsule, VERSIONED_NAME));
        if (versioned.major != 1) {
            refuse(DEVBOUND_ERROR_UNSUPPORTED, "an array gives DLPack " + std::to_string(versioned.major) + ", not 1");
        }
        devbound_tensor tensor = versioned.tensor;
        if (versioned.flags & (IS_READ_ONLY | IS_COPY)) tensor.device.device_type |= DEVBOUND_DEVICE_READ_ONLY;
        return tensor;
    }
    const auto *managed = static_cast<Managed *>(PyCapsule_GetPointer(capsule, NAME));
    require(managed);
    return managed->tensor;
}
