#include "pytorch.hpp"

#include <map>
#include <tuple>

namespace {

// DLPack 1's DLPackExchangeAPI. Its functions return 0, or else set Python's exception.
struct Exchange {
    uint32_t major, minor;
    const Exchange *older;
    void *allocate, *export_owned, *import_owned;
    int (*describe)(void *object, devbound_tensor *out);
    int (*current_stream)(int32_t device_type, int32_t device, void **out);
};

// The GIL guards these.
PyTypeObject *tensor_type;
const Exchange *exchange;
std::map<std::tuple<int32_t, uint8_t, uint8_t>, PyObject *> allocators;

const Exchange *exchange_of(PyObject *type) {
    static PyObject *name = interned("__dlpack_c_exchange_api__");
    const Exchange *table = nullptr;
    if (PyObject_HasAttr(type, name)) {
        table = static_cast<Exchange *>(PyCapsule_GetPointer(attribute(type, name), "dlpack_exchange_api"));
        require(table);
    }
    while (table && table->major != 1) table = table->older;
    if (table && table->describe) return table;
    refuse(DEVBOUND_ERROR_UNSUPPORTED, "this PyTorch lacks version 1 of DLPack's C exchange API, which 2.11 has");
}

bool says(PyObject *tensor, PyObject *method) { return call(attribute(tensor, method)) == Py_True; }

std::string take_first_line_of_error() {
    PyObject *kind, *value, *traceback;
    PyErr_Fetch(&kind, &value, &traceback);
    Py_XDECREF(kind);
    Py_XDECREF(traceback);
    const std::string message = value ? text_of(Ref::own(value)) : "";
    return message.substr(0, message.find('\n'));
}

}  // namespace

bool pytorch::is_tensor(PyObject *object) {
    if (tensor_type) return PyObject_TypeCheck(object, tensor_type);
    Ref found = call(helpers.find_pytorch, object);
    if (found == Py_None) return false;
    exchange = exchange_of(found);
    tensor_type = reinterpret_cast<PyTypeObject *>(found.release());
    return true;
}

devbound_tensor pytorch::describe(PyObject *tensor, const std::string &path) {
    static PyObject *is_neg = interned("is_neg"), *is_conj = interned("is_conj");
    const auto refuse_lazy = [&](const char *what, const char *cure) {
        refuse(DEVBOUND_ERROR_INVALID_ARGUMENT, path + " is " + what + " lazily, which DLPack cannot say; pass its " + cure);
    };
    const auto borrow = [&] {
        devbound_tensor described{};
        if (!exchange->describe(tensor, &described)) return described;
        refuse(DEVBOUND_ERROR_INVALID_ARGUMENT, path + " has no plain memory to share: " + take_first_line_of_error());
    };
    if (says(tensor, is_neg)) refuse_lazy("negated", "resolve_neg()");
    const devbound_tensor described = borrow();
    if (described.dtype.code != DEVBOUND_DTYPE_COMPLEX) return described;
    if (says(tensor, is_conj)) refuse_lazy("conjugated", "resolve_conj()");
    // Asking may have let another thread change the tensor.
    return borrow();
}

void *pytorch::current_stream(int32_t device) {
    void *stream;
    require(!exchange->current_stream(DEVBOUND_DEVICE_CUDA, device, &stream));
    return stream;
}

Ref pytorch::empty(int32_t device, devbound_dtype dtype, PyObject *sizes) {
    PyObject *&allocator = allocators[{device, dtype.code, dtype.bits}];
    if (!allocator) {
        allocator = call(helpers.pytorch_allocator, integer(device), integer(dtype.code), integer(dtype.bits)).release();
    }
    // PyTorch parses separate sizes 0.7 microseconds faster than a tuple of them, but wants at least one argument.
    return PyTuple_Size(sizes) ? call_with(allocator, sizes) : call(allocator, sizes);
}
