// The functions through which PyTorch's pluggable allocator uses devbound's pool.
#pragma once

#include "python.hpp"

// The addresses of `allocate` and `free`, and of the others by the name of PyTorch's setter for each.
Ref torch_pool_hooks();
