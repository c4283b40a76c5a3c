// PyTorch's tensors, through DLPack's C exchange API. Nothing of PyTorch's is linked or imported.
#pragma once

#include "callable.hpp"
#include "library.hpp"

namespace pytorch {

bool is_tensor(PyObject *object);

// The rest is for after `is_tensor` has said yes. The shape and the strides are the tensor's own, which Python may
// change.
devbound_tensor describe(PyObject *tensor, const std::string &path);

// DLPack cannot say that a tensor is negated or conjugated lazily.
void refuse_if_lazy(PyObject *tensor, devbound_dtype dtype, const std::string &path);

void *current_stream(int32_t device);

bool is_current(int32_t device);

// Makes tensors of one type and shape with PyTorch's own allocator. One made through DLPack would ignore `record_stream`.
class Maker {
public:
    Maker(int32_t device, const devbound_shape &shape);

    Ref empty(bool is_device_current) const;

private:
    struct Way {
        Callable function;
        Ref arguments;
    } anywhere_, on_current_device_;
};

}  // namespace pytorch
