// A model library with imports that devbound lacks.

#include "no_model.hpp"

extern "C" int aoti_torch_cuda_cholesky_solve(), aoti_torch_cpu_mm_out();

extern "C" int AOTInductorModelContainerRunSingleThreaded() {
    return aoti_torch_cuda_cholesky_solve() + aoti_torch_cpu_mm_out();
}
