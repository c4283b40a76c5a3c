// A method of a toy decoder with a cache, for LEAST to MOST tokens at a time. It takes the keywords `tokens` and
// `positions`, and returns a dictionary with `logits`. Its weights come from a blob and its kernels from decoder.ptx,
// both in the package. The environment variables IN_SPEC and OUT_SPEC replace what it says of its nesting, and with
// UNREAD no kernel reads its embedding.
#define HAS_OUTPUTS
#define HAS_INPUTS_AND_WEIGHTS
#include "checks.hpp"

extern "C" {
int aoti_torch_create_tensor_from_blob(void *, int64_t, const int64_t *, const int64_t *, int64_t, Type, Device, int32_t, Tensor *);
int aoti_torch_delete_tensor_object(Tensor);
int aoti_torch_get_device_type(Tensor, int32_t *);
int aoti_torch_get_dtype(Tensor, int32_t *);
int cudaMalloc(void *, size_t);
int cudaMemcpy(void *, const void *, size_t, int);
int cuModuleLoad(void *, const char *);
int cuModuleGetFunction(void *, void *, const char *);
int cuLaunchKernel(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, void **);
}

enum : int64_t { WIDTH = 16, CONTEXT = 32 };
enum Kind : int32_t { PARAMETER = 1, BUFFER };

static struct {
    const char *name;
    Kind kind;
    int64_t rows;
    Tensor tensor;
    size_t bytes() const { return rows * WIDTH * sizeof(float); }
} weights[] = {{"embedding", PARAMETER, WIDTH, nullptr}, {"cache", BUFFER, CONTEXT, nullptr}};

#define COUNT(what, value) \
    extern "C" int AOTInductorModelContainerGetNum##what(void *, size_t *count) { return *count = value, 0; }
#define EACH(what, Answer, value) \
    extern "C" int AOTInductorModelContainerGet##what(void *, [[maybe_unused]] size_t index, Answer *answer) { return *answer = value, 0; }

COUNT(Inputs, 2)
COUNT(Outputs, 1)
COUNT(Constants, 2)
EACH(InputName, const char *, index == 0 ? "arg2_1" : "arg3_1")
EACH(ConstantName, const char *, weights[index].name)
EACH(ConstantOriginalFQN, const char *, weights[index].name)
EACH(ConstantDtype, int32_t, F32)
EACH(ConstantDataSize, size_t, weights[index].bytes())
EACH(ConstantFromFolded, bool, false)
EACH(ConstantType, int32_t, weights[index].kind)

#define LEAF R"({"type": null, "context": null, "children_spec": []})"

extern "C" int AOTInductorModelContainerGetCallSpec(void *, const char **inputs, const char **outputs) {
    *inputs = R"([1, {"type": "builtins.tuple", "context": "null", "children_spec": [)"
              R"({"type": "builtins.tuple", "context": "null", "children_spec": []}, )"
              R"({"type": "builtins.dict", "context": "[\"tokens\", \"positions\"]", "children_spec": [)" LEAF ", " LEAF "]}]}]";
    *outputs = R"([1, {"type": "builtins.dict", "context": "[\"logits\"]", "children_spec": [)" LEAF "]}]";
    if (const char *spec = std::getenv("IN_SPEC")) *inputs = spec;
    if (const char *spec = std::getenv("OUT_SPEC")) *outputs = spec;
    return 0;
}

extern "C" int AOTInductorModelUpdateConstantsFromBlob(void *, const char *blob) {
    char *on_gpu = nullptr;
    if (cudaMalloc(&on_gpu, weights[0].bytes() + weights[1].bytes())) return 1;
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

// devbound learns the inputs from these complaints. The last dimension is that of the tokens.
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

static void launch(const char *name, unsigned blocks, std::vector<void *> pointers) {
    static void *module = nullptr;
    if (!module) ok(cuModuleLoad(&module, "decoder.ptx"));
    void *kernel = nullptr;
    ok(cuModuleGetFunction(&kernel, module, name));
    std::vector<void *> arguments;
    for (void *&pointer : pointers) arguments.push_back(&pointer);
    ok(cuLaunchKernel(kernel, blocks, 1, 1, WIDTH, 1, 1, 0, nullptr, arguments.data(), nullptr));
}

extern "C" int AOTInductorModelContainerRunSingleThreaded(void *, Tensor *inputs, size_t, Tensor *outputs) try {
    check_input(inputs, 0, 2);
    check_input(inputs, 1, 1);
    auto data = [](Tensor tensor) { return get<int64_t *>(aoti_torch_get_data_ptr, tensor); };
    const int64_t count = shape_of(inputs[0])[1];
    outputs[0] = empty(F32, {1, WIDTH});
    if (!std::getenv("UNREAD"))
        launch("remember", count, {data(weights[1].tensor), data(weights[0].tensor), data(inputs[0]), data(inputs[1])});
    launch("attend", 1, {data(outputs[0]), data(weights[1].tensor), data(inputs[1]) + count - 1});
    return 0;
} catch (const std::exception &failure) {
    return std::cerr << failure.what(), 1;
}
