// devbound._native, the C interface as Python objects. _native.pyi describes it, and only the package uses it.
#include "library.hpp"

void bind_library(nb::module_ &module);
void bind_gpu(nb::module_ &module);
void bind_tensors(nb::module_ &module);
void bind_model(nb::module_ &module);
void bind_submission(nb::module_ &module);
void bind_operators(nb::module_ &module);
void bind_torch_pool(nb::module_ &module);

NB_MODULE(_native, module) {
    // A process may end with its models still loaded.
    nb::set_leak_warnings(false);
    bind_library(module);
    bind_gpu(module);
    bind_tensors(module);
    bind_model(module);
    bind_submission(module);
    bind_operators(module);
    bind_torch_pool(module);
}
