// Linear layers on one input, in a run that can be recorded. The environment variable LAYERS has the type's number, the rows,
// the inner size and each layer's columns. The outputs are the input, and then each layer's weight, bias and result, all as
// float64. The values are small random integers, so that sums are exact. The first layer's bias is not used.
#define HAS_OUTPUTS
#include <iterator>
#include <sstream>

#include "checks.hpp"

extern "C" {
int aoti_torch_cuda_randint_low_out(Tensor, int64_t, int64_t, const int64_t *, int64_t);
int aoti_torch_cuda_mm_out(Tensor, Tensor, Tensor);
int aoti_torch_cuda_addmm_out(Tensor, Tensor, Tensor, Tensor, double, double);
}

static Sizes sizes() {
    std::istringstream text(std::getenv("LAYERS"));
    return {std::istream_iterator<int64_t>(text), {}};
}

static Tensor drawn(Type type, const Sizes &shape) {
    const Tensor integers = empty(I64, shape);
    ok(aoti_torch_cuda_randint_low_out(integers, -1, 2, shape.data(), shape.size()));
    return copied(empty(type, shape), integers);
}

extern "C" int AOTInductorModelContainerGetNumOutputs(void *, size_t *count) { return *count = 3 * sizes().size() - 8, 0; }

extern "C" int AOTInductorModelContainerRunSingleThreaded(void *, Tensor *, size_t, Tensor *outputs) try {
    const Sizes given = sizes();
    const Type type = Type(given[0]);
    const int64_t rows = given[1], inner = given[2], padded = inner + 8;
    // The lines of both factors have gaps between them.
    std::vector<Tensor> all{view(drawn(type, {rows, padded}), {rows, inner}, {padded, 1})};
    for (size_t layer = 3; layer < given.size(); ++layer) {
        const int64_t columns = given[layer];
        const Tensor weight = view(drawn(type, {columns, padded}), {inner, columns}, {1, padded});
        all.insert(all.end(), {weight, drawn(type, {columns}), empty(type, {rows, columns})});
    }
    ok(aoti_torch_cuda_mm_out(all[3], all[0], all[1]));
    for (size_t at = 4; at < all.size(); at += 3) ok(aoti_torch_cuda_addmm_out(all[at + 2], all[at + 1], all[0], all[at], 1, 1));
    for (const Tensor tensor : all) *outputs++ = copied(empty(F64, shape_of(tensor)), tensor);
    return 0;
} catch (const std::exception &failure) {
    return std::cerr << failure.what(), 1;
}
