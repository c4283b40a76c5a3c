#include "tensors.hpp"

#include <nanobind/ndarray.h>

#include <algorithm>

namespace {

// DLPack's DLManagedTensorVersioned.
struct VersionedTensor {
    static constexpr uint64_t IS_READ_ONLY = 1, IS_COPY = 2;
    uint32_t major, minor;
    void *context, *deleter;
    uint64_t flags;
    devbound_tensor tensor;
};

// DLPack's DLPackExchangeAPI. Its functions return 0, or else set Python's exception.
struct ExchangeApi {
    uint32_t major, minor;
    const ExchangeApi *older;
    void *allocate, *export_owned, *import_owned;
    int (*describe)(void *object, devbound_tensor *out);
    int (*current_stream)(int32_t device_type, int32_t device, void **out);
};

// Nothing of PyTorch's is linked or imported. These are null until `find_pytorch` has seen it in the process.
PyTypeObject *tensor_type;
const ExchangeApi *exchange;

void find_pytorch() {
    PyObject *torch = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
    if (!torch || !nb::hasattr(torch, "Tensor")) return;
    nb::object type = nb::getattr(torch, "Tensor");
    const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
    if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api")) {
        exchange = static_cast<ExchangeApi *>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
    }
    while (exchange && exchange->major != 1) exchange = exchange->older;
    tensor_type = reinterpret_cast<PyTypeObject *>(type.release().ptr());
}

bool is_pytorch(nb::handle array) {
    if (!tensor_type) find_pytorch();
    return tensor_type && PyObject_TypeCheck(array.ptr(), tensor_type);
}

bool ask(nb::handle tensor, nb::handle method_name) {
    PyObject *answer = may_take_gil([&] { return PyObject_CallMethodObjArgs(tensor.ptr(), method_name.ptr(), nullptr); });
    if (!answer) throw nb::python_error();
    return nb::steal(answer).is(Py_True);
}

void check_rank(int rank, const char *path) {
    if (rank <= DEVBOUND_MAX_RANK) return;
    throw Failure{DEVBOUND_ERROR_TENSOR_MISMATCH, std::string(path) + " has " + std::to_string(rank) + " dimensions, which no model takes"};
}

bool set_buffer(Tensors &tensors, size_t index, const char *path, nb::handle array, Dtype dtype) {
    const Buffer buffer(array, PyBUF_STRIDES);
    check_rank(buffer.ndim, path);
    int64_t strides[DEVBOUND_MAX_RANK];
    for (int dim = 0; dim < buffer.ndim; ++dim) {
        if (buffer.strides[dim] % buffer.itemsize) return false;
        strides[dim] = buffer.strides[dim] / buffer.itemsize;
    }
    const devbound_device cpu{DEVBOUND_DEVICE_CPU | (buffer.readonly ? DEVBOUND_DEVICE_READ_ONLY : 0), 0};
    tensors.set(index, path, {buffer.buf, cpu, buffer.ndim, from_python(dtype), buffer.shape, strides, 0}, array);
    return true;
}

void mark_read_only(Tensors &tensors, size_t index) { tensors.at(index).device.device_type |= DEVBOUND_DEVICE_READ_ONLY; }

// The capsule is kept and not consumed, so it calls the producer's deleter itself.
void set_capsule(Tensors &tensors, size_t index, const char *path, nb::capsule capsule) {
    if (!PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned")) {
        return tensors.set(index, path, *static_cast<devbound_tensor *>(capsule.data("dltensor")), capsule);
    }
    const auto &versioned = *static_cast<VersionedTensor *>(capsule.data());
    if (versioned.major != 1) {
        throw Failure{DEVBOUND_ERROR_UNSUPPORTED, std::string(path) + " gives a version of DLPack other than 1"};
    }
    tensors.set(index, path, versioned.tensor, capsule);
    // A change in a copy would not reach the producer's array.
    if (versioned.flags & (VersionedTensor::IS_READ_ONLY | VersionedTensor::IS_COPY)) mark_read_only(tensors, index);
}

nb::bytes shapes_key(Tensors &tensors) {
    std::string key;
    for (size_t index = 0; index < tensors.size(); ++index) {
        const devbound_tensor &tensor = tensors.at(index);
        key.push_back(static_cast<char>(tensor.ndim));
        key.append(reinterpret_cast<const char *>(tensor.shape), tensor.ndim * sizeof(int64_t));
    }
    return nb::bytes(key.data(), key.size());
}

}  // namespace

nb::object shape_to_python(const int64_t *sizes, int32_t rank) {
    if (rank < 0) return nb::none();
    return nb::tuple(nb::cast(std::vector(sizes, sizes + rank)));
}

nb::object capsule_of(const devbound_tensor &tensor, nb::handle owner) {
    const std::vector<size_t> shape(tensor.shape, tensor.shape + tensor.ndim);
    const nb::dlpack::dtype dtype{tensor.dtype.code, tensor.dtype.bits, 1};
    nb::ndarray<> array(static_cast<char *>(tensor.data) + tensor.byte_offset, shape.size(), shape.data(), owner,
                        tensor.strides, dtype, tensor.device.device_type, tensor.device.device_id);
    return array.cast(nb::rv_policy::reference);
}

devbound_tensor describe_pytorch(nb::handle tensor, const char *path) {
    static const nb::handle is_neg = PyUnicode_InternFromString("is_neg");
    static const nb::handle is_conj = PyUnicode_InternFromString("is_conj");
    const auto refusal = [&](const std::string &why) { return Failure{DEVBOUND_ERROR_INVALID_ARGUMENT, path + (" " + why)}; };
    if (!is_pytorch(tensor) || !exchange || !exchange->describe) {
        throw Failure{DEVBOUND_ERROR_UNSUPPORTED, "this PyTorch lacks DLPack's C exchange API, which 2.11 has"};
    }
    if (ask(tensor, is_neg)) throw refusal("is negated lazily, which DLPack cannot say; pass its resolve_neg()");
    devbound_tensor described{};
    if (exchange->describe(tensor.ptr(), &described)) {
        const std::string cause = nb::str(nb::python_error().value()).c_str();
        throw refusal("has no plain memory to share: " + cause.substr(0, cause.find('\n')));
    }
    if (described.dtype.code == DEVBOUND_DTYPE_COMPLEX && ask(tensor, is_conj)) {
        throw refusal("is conjugated lazily, which DLPack cannot say; pass its resolve_conj()");
    }
    return described;
}

uintptr_t pytorch_stream(int32_t device) {
    void *stream;
    if (exchange->current_stream(DEVBOUND_DEVICE_CUDA, device, &stream)) throw nb::python_error();
    return reinterpret_cast<uintptr_t>(stream);
}

std::optional<Tensors> if_all_pytorch_on(int32_t device, nb::sequence arrays, bool allows_none) try {
    Tensors tensors(nb::len(arrays));
    for (size_t index = 0; index < tensors.size(); ++index) {
        const nb::object array = arrays[index];
        if (allows_none && array.is_none()) continue;
        if (!is_pytorch(array)) return {};
        const devbound_tensor tensor = describe_pytorch(array, "");
        if (tensor.device.device_type != DEVBOUND_DEVICE_CUDA || tensor.device.device_id != device) return {};
        tensors.set(index, "", tensor, array);
    }
    if (tensors.size() == 0) return {};
    return tensors;
} catch (const Failure &) {
    return {};
}

// Freeing a tensor of PyTorch's releases the GIL.
Tensors::~Tensors() {
    for (Kept &kept : kept_) may_take_gil([&] { Py_XDECREF(kept.owner.release().ptr()); });
}

void Tensors::set(size_t index, const char *path, devbound_tensor tensor, nb::handle owner) {
    check_rank(tensor.ndim, path);
    Kept &kept = kept_.at(index);
    std::copy_n(std::exchange(tensor.shape, kept.shape), tensor.ndim, kept.shape);
    if (tensor.strides) std::copy_n(std::exchange(tensor.strides, kept.strides), tensor.ndim, kept.strides);
    kept.owner = nb::borrow(owner);
    described_[index] = tensor;
}

void bind_tensors(nb::module_ &module) {
    module.def("is_pytorch", is_pytorch, nb::arg().none());
    module.def("pytorch_stream", pytorch_stream);
    module.def("if_all_pytorch_on", if_all_pytorch_on);
    nb::class_<Tensors>(module, "Tensors")
        .def(nb::init<size_t>())
        .def("set_buffer", set_buffer)
        .def("set_capsule", set_capsule)
        .def("set_pytorch", [](Tensors &tensors, size_t index, const char *path, nb::handle tensor) {
            tensors.set(index, path, describe_pytorch(tensor, path), tensor);
        })
        .def("mark_read_only", mark_read_only)
        .def("shapes_key", shapes_key);
}
