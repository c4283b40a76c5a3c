// The inputs and the weights of a model library that has both. Its source defines WEIGHTS, WIDTH, LEAST and MOST first.
// Each weight is rows of float32, and they come from a blob in the package.
#pragma once

extern "C" {
int aoti_torch_create_tensor_from_blob(void *, int64_t, const int64_t *, const int64_t *, int64_t, Type, Device, int32_t, Tensor *);
int aoti_torch_delete_tensor_object(Tensor);
int aoti_torch_get_device_type(Tensor, int32_t *);
int aoti_torch_get_dtype(Tensor, int32_t *);
int cudaMalloc(void *, size_t);
int cudaMemcpy(void *, const void *, size_t, int);
}

enum Kind : int32_t { PARAMETER = 1, BUFFER };

struct Weight {
    const char *name;
    Kind kind;
    int64_t rows;
    Tensor tensor;
    size_t bytes() const { return rows * WIDTH * sizeof(float); }
};

static Weight weights[] = WEIGHTS;

#define COUNT(what, value) \
    extern "C" int AOTInductorModelContainerGetNum##what(void *, size_t *count) { return *count = value, 0; }
#define EACH(what, Answer, value) \
    extern "C" int AOTInductorModelContainerGet##what(void *, [[maybe_unused]] size_t index, Answer *answer) { return *answer = value, 0; }

COUNT(Constants, std::size(weights))
EACH(ConstantName, const char *, weights[index].name)
EACH(ConstantOriginalFQN, const char *, weights[index].name)
EACH(ConstantDtype, int32_t, F32)
EACH(ConstantDataSize, size_t, weights[index].bytes())
EACH(ConstantFromFolded, bool, false)
EACH(ConstantType, int32_t, weights[index].kind)

extern "C" int AOTInductorModelUpdateConstantsFromBlob(void *, const char *blob) {
    char *on_gpu = nullptr;
    size_t bytes = 0;
    for (const auto &weight : weights) bytes += weight.bytes();
    if (cudaMalloc(&on_gpu, bytes)) return 1;
    for (auto &weight : weights) {
        const int64_t shape[] = {weight.rows, WIDTH}, strides[] = {WIDTH, 1};
        if (cudaMemcpy(on_gpu, blob, weight.bytes(), 1)) return 1;
        if (aoti_torch_create_tensor_from_blob(on_gpu, 2, shape, strides, 0, F32, CUDA, 0, &weight.tensor)) return 1;
        on_gpu += weight.bytes(), blob += weight.bytes();
    }
    return 0;
}

extern "C" int AOTInductorModelContainerDelete() {
    for (auto &weight : weights) aoti_torch_delete_tensor_object(weight.tensor);
    return 0;
}

// devbound learns the inputs from these complaints. The last dimension has LEAST to MOST of int64.
static void check_input(Tensor *inputs, int index, int rank) {
    auto demand = [&](bool holds, const char *complaint, int64_t first, int64_t second = 0) {
        const auto numbers = std::to_string(first) + ", " + std::to_string(second);
        if (!holds) throw std::runtime_error("input_handles[" + std::to_string(index) + "]: " + complaint + ": " + numbers);
    };
    demand(get<int32_t>(aoti_torch_get_dtype, inputs[index]) == I64, "unmatched dtype", I64);
    const int64_t *sizes = get<int64_t *>(aoti_torch_get_sizes, inputs[index]), last = rank - 1;
    demand(rank == 1 || sizes[0] == 1, "unmatched dim value", 0, 1);
    demand(sizes[last] >= LEAST, "dim value is too small", last, LEAST);
    demand(sizes[last] <= MOST, "dim value is too large", last, MOST);
    demand(get<int64_t *>(aoti_torch_get_strides, inputs[index])[last] == 1, "unmatched stride value", last, 1);
    demand(get<int32_t>(aoti_torch_get_device_type, inputs[index]) == CUDA, "unmatched device type", CUDA);
}
