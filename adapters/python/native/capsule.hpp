// The capsules that `__dlpack__` returns.
#pragma once

#include "library.hpp"

// `owner` keeps the memory, the shape and the strides, until the consumer is done.
Ref make_capsule(const devbound_tensor &tensor, PyObject *owner);

// Its pointers last as long as the capsule. It is marked as read-only if a change would not reach the producer's array.
devbound_tensor tensor_in(PyObject *capsule);
