#include "pytorch.hpp"

#include <algorithm>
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
Callable is_neg, is_conj, current_device;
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
    is_neg = Callable::method(attribute(found, string("is_neg")).release(), object);
    is_conj = Callable::method(attribute(found, string("is_conj")).release(), object);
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
    if (is_neg.on(tensor) == Py_True) refuse_as("negated", "resolve_neg()");
    if (dtype.code == DEVBOUND_DTYPE_COMPLEX && is_conj.on(tensor) == Py_True)
        refuse_as("conjugated", "resolve_conj()");
}

void *pytorch::current_stream(int32_t device) {
    void *stream;
    require(!exchange->current_stream(DEVBOUND_DEVICE_CUDA, device, &stream));
    return stream;
}

bool pytorch::is_current(int32_t device) {
    if (!current_device) current_device = {call(helpers.pytorch_device_getter).release(), METH_NOARGS};
    return static_cast<int32_t>(number(current_device.with(nullptr))) == device;
}

pytorch::Maker::Maker(int32_t device, const devbound_shape &described) {
    const auto &[rank, dtype, shape] = described;
    PyObject *&allocator = allocators[{device, dtype.code, dtype.bits}];
    if (!allocator) {
        allocator =
            call(helpers.pytorch_allocator, integer(device), integer(dtype.code), integer(dtype.bits)).release();
    }
    // Those of a PytorchAllocator.
    enum Field { NEW_EMPTY, DTYPE, EMPTY_STRIDED };
    const auto field = [&](Field index) { return PyTuple_GetItem(allocator, index); };
    const Ref sizes = integers(shape, rank);
    // PyTorch parses separate sizes faster than a tuple of them, but wants at least one argument.
    on_current_device_ = anywhere_ = {{field(NEW_EMPTY), METH_VARARGS}, rank ? sizes : tuple_of(sizes)};
    if (field(EMPTY_STRIDED) == Py_None) return;
    int64_t strides[DEVBOUND_MAX_RANK], stride = 1;
    for (int dim = rank - 1; dim >= 0; --dim) {
        strides[dim] = stride;
        stride *= std::max<int64_t>(shape[dim], 1);
    }
    on_current_device_ = {{field(EMPTY_STRIDED), METH_VARARGS}, tuple_of(sizes, integers(strides, rank), field(DTYPE))};
}

Ref pytorch::Maker::empty(bool is_device_current) const {
    const Way &way = is_device_current ? on_current_device_ : anywhere_;
    return way.function.with(way.arguments);
}
