// PyTorch's tensors, through DLPack's C exchange API. Nothing of PyTorch's is linked or imported.
#pragma once

#include "library.hpp"

namespace pytorch {

bool is_tensor(PyObject *object);

// The rest is for after `is_tensor` has said yes. The shape and the strides are the tensor's own, which Python may
// change.
devbound_tensor describe(PyObject *tensor, const std::string &path);

// DLPack cannot say that a tensor is negated or conjugated lazily.
void refuse_if_lazy(PyObject *tensor, devbound_dtype dtype, const std::string &path);

void *current_stream(int32_t device);

}  // namespace pytorch
