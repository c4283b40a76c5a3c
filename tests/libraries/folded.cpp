// Three products of one input with constants that the load folds, which are copies of the weights `a`, `b` and `c`.
#define HAS_OUTPUTS
#define HAS_INPUTS_AND_WEIGHTS
#define HAS_FOLDING
#include "checks.hpp"

extern "C" int aoti_torch_cuda_mm_out(Tensor, Tensor, Tensor);

enum : int64_t { WIDTH = 16, LEAST = WIDTH * WIDTH, MOST = LEAST, LAYERS = 3 };
#define WEIGHTS {{"a", PARAMETER, WIDTH, nullptr}, {"b", PARAMETER, WIDTH, nullptr}, {"c", PARAMETER, WIDTH, nullptr}}
#include "interface.hpp"

COUNT(Inputs, 1)
COUNT(Outputs, LAYERS)
EACH(InputName, const char *, "arg3_1")

static Tensor folded[LAYERS];

static Tensor square() { return empty(F32, {WIDTH, WIDTH}); }

extern "C" int AOTInductorModelContainerRunConstantFolding() try {
    for (int layer = 0; layer < LAYERS; ++layer) folded[layer] = copied(square(), weights[layer].tensor);
    return 0;
} catch (const std::exception &failure) {
    return std::cerr << failure.what(), 1;
}

extern "C" int AOTInductorModelContainerRunSingleThreaded(void *, Tensor *inputs, size_t, Tensor *outputs) try {
    check_input(inputs, 0, 1);
    const Tensor input = copied(square(), view(inputs[0], {WIDTH, WIDTH}, {WIDTH, 1}));
    const Tensor results[] = {square(), square(), square()};
    for (int layer = 0; layer < LAYERS; ++layer) ok(aoti_torch_cuda_mm_out(results[layer], input, folded[layer]));
    for (const Tensor result : results) *outputs++ = copied(square(), result);
    return 0;
} catch (const std::exception &failure) {
    return std::cerr << failure.what(), 1;
}
