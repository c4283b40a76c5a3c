// A model library whose work is done by operators that devbound lacks. It takes 1 to 8 int64, and has two outputs.
//
// It calls its package's proxy executor three times: `sum = add(x, count)`, `count(total)` on its buffer, and
// `add(total, 100)`. With LOOKS_UP in the environment, `x` is first `x[x]`, by devbound's own operator.
// Built with SHIMS it gives `cummax(x)`'s values and `randint(1, [count])`, in the form that takes a generator.
#define HAS_OUTPUTS
#define HAS_INPUTS_AND_WEIGHTS
#include "checks.hpp"

enum : int64_t { WIDTH = 1, LEAST = 1, MOST = 8 };
#define WEIGHTS {{"total", BUFFER, 2, nullptr}}
#include "interface.hpp"

extern "C" {
int aoti_torch_new_uninitialized_tensor(Tensor *);
int aoti_torch_proxy_executor_call_function(void *, int, int, const int64_t *, int, const Tensor *);
int aoti_torch_cuda_view_dtype(Tensor, Type, Tensor *);
int aoti_torch_cuda_index_Tensor(Tensor, const Tensor **, int64_t, Tensor *);
int aoti_torch_cuda_cummax(Tensor, int64_t, Tensor *, Tensor *);
int aoti_torch_cuda_randint_generator(int64_t, const int64_t *, int64_t, void *, const Type *, const int32_t *, const Device *, int32_t, const int32_t *, Tensor *);
}

COUNT(Inputs, 1)
COUNT(Outputs, 2)
EACH(InputName, const char *, "x")

#ifdef SHIMS
static void run(Tensor x, Tensor *outputs) {
    const Type type = I64;
    const Device device = CUDA;
    ok(aoti_torch_cuda_cummax(x, 0, &outputs[0], nullptr));
    ok(aoti_torch_cuda_randint_generator(1, shape_of(x).data(), 1, nullptr, &type, nullptr, &device, 0, nullptr, &outputs[1]));
}
#else
// As in generated code, the status is not looked at.
static void proxy(int index, const Sizes &integers, const std::vector<Tensor> &tensors) {
    aoti_torch_proxy_executor_call_function(nullptr, index, integers.size(), integers.data(), tensors.size(), tensors.data());
}

static void run(Tensor x, Tensor *outputs) {
    const Tensor *indices = &x, total = get(aoti_torch_cuda_view_dtype, view(weights[0].tensor, {2}, {1}), I64);
    if (std::getenv("LOOKS_UP")) x = get(aoti_torch_cuda_index_Tensor, x, &indices, 1);
    for (int index : {0, 1}) outputs[index] = get(aoti_torch_new_uninitialized_tensor);
    proxy(0, {shape_of(x)[0]}, {x, outputs[0]});
    proxy(1, {}, {total});
    proxy(2, {100}, {total, outputs[1]});
}
#endif

extern "C" int AOTInductorModelContainerRunSingleThreaded(void *, Tensor *inputs, size_t, Tensor *outputs) try {
    check_input(inputs, 0, 1);
    return run(inputs[0], outputs), 0;
} catch (const std::exception &failure) {
    return std::cerr << failure.what(), 1;
}
