// A model that returns a copy of its input. The environment variable VARIANT, as it is at the load, names one way in which it
// differs from that.
#define HAS_OUTPUTS
#define HAS_INPUTS_AND_WEIGHTS
#define HAS_FOLDING
#include "checks.hpp"

extern "C" {
int aoti_torch_cuda_index_Tensor(Tensor, const Tensor **, int64_t, Tensor *);
int aoti_torch_cuda_randint_low_out(Tensor, int64_t, int64_t, const int64_t *, int64_t);
}

enum : int64_t { WIDTH = 4, LEAST = 2, MOST = 32 };
#define WEIGHTS {{"value", PARAMETER, 1, nullptr}, {"memory_a", BUFFER, 1, nullptr}}
#include "interface.hpp"

COUNT(Inputs, 1)
COUNT(Outputs, 1)
EACH(InputName, const char *, "arg2_1")

static const std::string variant = std::getenv("VARIANT");

static Tensor folded;

// The constant is `value[value]`.
extern "C" int AOTInductorModelContainerRunConstantFolding() try {
    if (variant != "folds") return 0;
    const Tensor table = view(weights[0].tensor, {WIDTH}, {1}), indices = copied(empty(I64, {WIDTH}), table);
    const Tensor *optional[] = {&indices};
    folded = get(aoti_torch_cuda_index_Tensor, table, &optional[0], 1);
    return 0;
} catch (const std::exception &) {
    return 1;
}

extern "C" int AOTInductorModelContainerRunSingleThreaded(void *, Tensor *inputs, size_t, Tensor *outputs) try {
    check_input(inputs, 0, 1);
    const Sizes shape = shape_of(inputs[0]);
    const Tensor copy = copied(empty(I64, shape), inputs[0]);
    outputs[0] = variant == "none" ? nullptr : copy;
    if (variant == "folds") outputs[0] = copied(empty(F32, {WIDTH}), folded);
    if (variant == "shorter") outputs[0] = view(copy, {shape[0] / 2 + 1}, {1});
    if (variant == "changes its input") copied(inputs[0], copy);
    if (variant == "reads the GPU") read(copy);
    if (variant == "draws") ok(aoti_torch_cuda_randint_low_out(copy, 0, 9, shape.data(), shape.size()));
    if (variant == "remembers") copied(weights[1].tensor, weights[0].tensor);
    return variant == "takes even sizes" && shape[0] % 2 == 1;
} catch (const std::exception &failure) {
    return std::cerr << failure.what(), 1;
}
