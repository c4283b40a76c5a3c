// Python's arrays as the C interface's descriptors, and back.
#pragma once

#include "library.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

// DLPack's code, and the number of bits.
using Dtype = std::pair<uint8_t, uint8_t>;

inline devbound_dtype from_python(Dtype dtype) { return {dtype.first, dtype.second, 1}; }
inline Dtype to_python(devbound_dtype dtype) { return {dtype.code, dtype.bits}; }

// None for a rank of -1.
nb::object shape_to_python(const int64_t *sizes, int32_t rank);

// What `__dlpack__` returns. It keeps `owner` until its consumer is done.
nb::object capsule_of(const devbound_tensor &tensor, nb::handle owner);

// Its shape and strides are the tensor's own, which Python may change.
devbound_tensor describe_pytorch(nb::handle tensor, const char *path);

struct Buffer : Py_buffer {
    Buffer(nb::handle array, int flags) {
        if (PyObject_GetBuffer(array.ptr(), this, flags)) throw nb::python_error();
    }
    Buffer(const Buffer &) = delete;
    ~Buffer() { PyBuffer_Release(this); }
};

// The inputs or the outputs of a call. It keeps the arrays alive. A descriptor that is not set is empty.
class Tensors {
public:
    explicit Tensors(size_t count) : described_(count), kept_(count) {}
    Tensors(Tensors &&) = default;
    ~Tensors();

    void set(size_t index, const char *path, devbound_tensor tensor, nb::handle owner);

    size_t size() const { return described_.size(); }
    devbound_tensor *data() { return described_.data(); }
    devbound_tensor &at(size_t index) { return described_.at(index); }

private:
    struct Kept {
        nb::object owner;
        // Copies, since another thread may reshape an array once the GIL is released.
        int64_t shape[DEVBOUND_MAX_RANK];
        int64_t strides[DEVBOUND_MAX_RANK];
    };

    std::vector<devbound_tensor> described_;
    std::vector<Kept> kept_;
};

// The usual call's arrays, at one stroke. Python sets any others one by one, and says what is wrong with them.
std::optional<Tensors> if_all_pytorch_on(int32_t device, nb::sequence arrays, bool allows_none);

// Its current stream on that GPU.
uintptr_t pytorch_stream(int32_t device);
