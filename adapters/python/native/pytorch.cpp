#include "pytorch.hpp"

namespace {

// DLPack 1's DLPackExchangeAPI. Its functions return 0, or else set Python's exception.
struct Exchange {
    uint32_t major, minor;
    const Exchange *older;
    void *allocate, *export_owned, *import_owned;
    int (*describe)(void *object, devbound_tensor *out);
    int (*current_stream)(int32_t device_type, int32_t device, void **out);
};

// A method of tensors that takes nothing and says yes or no. A builtin's C function is called itself: after a long wait
// the CPU has forgotten Python's way there, which then takes 0.3 microseconds of a model's call.
class Question {
public:
    Question() = default;
    Question(PyObject *type, const char *name, PyObject *example) : method_(attribute(type, string(name)).release()) {
        if (!Py_IS_TYPE(method_, &PyMethodDescr_Type)) return;
        const Ref bound = call(attribute(method_, string("__get__")), example);
        if (PyCFunction_Check(bound) && PyCFunction_GetFlags(bound) == METH_NOARGS) function_ = PyCFunction_GetFunction(bound);
    }

    bool operator()(PyObject *tensor) const {
        const auto directly = [&] { return function_(tensor, nullptr); };
        return (function_ ? Ref::own(may_take_gil(directly)) : call(method_, tensor)) == Py_True;
    }

private:
    PyObject *method_ = nullptr;
    PyCFunction function_ = nullptr;
};

// The GIL guards these.
PyTypeObject *tensor_type;
const Exchange *exchange;
Question is_neg, is_conj;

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
    is_neg = {found, "is_neg", object};
    is_conj = {found, "is_conj", object};
    tensor_type = reinterpret_cast<PyTypeObject *>(found.release());
    return true;
}

devbound_tensor pytorch::describe(PyObject *tensor, const std::string &path) {
    devbound_tensor described{};
    if (!exchange->describe(tensor, &described)) return described;
    refuse(DEVBOUND_ERROR_INVALID_ARGUMENT, path + " has no plain memory to share: " + take_first_line_of_error());
}

void pytorch::refuse_if_lazy(PyObject *tensor, devbound_dtype dtype, const std::string &path) {
    const auto refuse_as = [&](const char *what, const char *cure) {
        refuse(DEVBOUND_ERROR_INVALID_ARGUMENT,
               path + " is " + what + " lazily, which DLPack cannot say; pass its " + cure);
    };
    if (is_neg(tensor)) refuse_as("negated", "resolve_neg()");
    if (dtype.code == DEVBOUND_DTYPE_COMPLEX && is_conj(tensor)) refuse_as("conjugated", "resolve_conj()");
}

void *pytorch::current_stream(int32_t device) {
    void *stream;
    require(!exchange->current_stream(DEVBOUND_DEVICE_CUDA, device, &stream));
    return stream;
}
