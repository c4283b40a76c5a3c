#include "tensors.hpp"

#include "capsule.hpp"
#include "pytorch.hpp"

namespace {

void check_rank(int rank, const std::string &path) {
    if (rank <= DEVBOUND_MAX_RANK) return;
    refuse(DEVBOUND_ERROR_TENSOR_MISMATCH, path + " has " + std::to_string(rank) + " dimensions, which no model takes");
}

struct Buffer : Py_buffer {
    explicit Buffer(PyObject *array) { require(!PyObject_GetBuffer(array, this, PyBUF_STRIDES)); }
    Buffer(const Buffer &) = delete;
    ~Buffer() { PyBuffer_Release(this); }
};

}  // namespace

bool is_ndarray(PyObject *object) { return Py_IS_TYPE(object, reinterpret_cast<PyTypeObject *>(helpers.ndarray)); }

bool Tensors::set_ndarray(size_t index, PyObject *array, const std::string &path) {
    static PyObject *dtype_name = interned("dtype");
    const Ref code = call(helpers.code_of, attribute(array, dtype_name));
    if (code == Py_None) return false;
    const Buffer buffer(array);
    check_rank(buffer.ndim, path);
    Kept &kept = kept_[index];
    for (int dim = 0; dim < buffer.ndim; ++dim) {
        if (buffer.strides[dim] % buffer.itemsize) return false;
        kept.shape[dim] = buffer.shape[dim];
        kept.strides[dim] = buffer.strides[dim] / buffer.itemsize;
    }
    const devbound_dtype dtype{static_cast<uint8_t>(number(code)), static_cast<uint8_t>(8 * buffer.itemsize), 1};
    const int32_t device_type = DEVBOUND_DEVICE_CPU | (buffer.readonly ? DEVBOUND_DEVICE_READ_ONLY : 0);
    described_[index] = {buffer.buf, {device_type, 0}, buffer.ndim, dtype, kept.shape, kept.strides, 0};
    kept.owner = Ref::share(array);
    return true;
}

void Tensors::set_pytorch(size_t index, PyObject *tensor, const std::string &path) {
    devbound_tensor described = pytorch::describe(tensor, path);
    check_rank(described.ndim, path);
    Kept &kept = kept_[index];
    // Another thread may reshape the tensor once the GIL is released.
    for (int dim = 0; dim < described.ndim; ++dim) {
        kept.shape[dim] = described.shape[dim];
        kept.strides[dim] = described.strides[dim];
    }
    described.shape = kept.shape;
    described.strides = kept.strides;
    described_[index] = described;
    kept.owner = Ref::share(tensor);
}

void Tensors::set_capsule(size_t index, PyObject *capsule) {
    described_[index] = tensor_in(capsule);
    kept_[index].owner = Ref::share(capsule);
}

void Tensors::set_row_major(size_t index, void *data, int32_t device, const devbound_shape &shape) {
    Kept &kept = kept_[index];
    for (int dim = 0; dim < shape.ndim; ++dim) kept.shape[dim] = shape.shape[dim];
    described_[index] = {data, {DEVBOUND_DEVICE_CUDA, device}, shape.ndim, shape.dtype, kept.shape, nullptr, 0};
    kept.owner = Ref::share(Py_None);
}
