// A method of a toy decoder with a cache, for LEAST to MOST tokens at a time. It takes the keywords `tokens` and
// `positions`, and returns a dictionary with `logits`. Its weights come from a blob and its kernels from decoder.ptx,
// both in the package. The environment variables IN_SPEC and OUT_SPEC replace what it says of its nesting, and with
// UNREAD no kernel reads its embedding.
#define HAS_OUTPUTS
#define HAS_INPUTS_AND_WEIGHTS
#include "checks.hpp"

extern "C" {
int cuModuleLoad(void *, const char *);
int cuModuleGetFunction(void *, void *, const char *);
int cuLaunchKernel(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, void **);
}

enum : int64_t { WIDTH = 16, CONTEXT = 32 };
#define WEIGHTS {{"embedding", PARAMETER, WIDTH, nullptr}, {"cache", BUFFER, CONTEXT, nullptr}}
#include "interface.hpp"

COUNT(Inputs, 2)
COUNT(Outputs, 1)
EACH(InputName, const char *, index == 0 ? "arg2_1" : "arg3_1")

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

static void launch(const char *name, unsigned blocks, std::vector<void *> pointers) {
    static void *module = nullptr;
    if (!module) ok(cuModuleLoad(&module, "decoder.ptx"));
    void *kernel = nullptr;
    ok(cuModuleGetFunction(&kernel, module, name));
    std::vector<void *> arguments;
    for (void *&pointer : pointers) arguments.push_back(&pointer);
    const char *shared_bytes = std::getenv("SHARED_BYTES");
    ok(cuLaunchKernel(kernel, blocks, 1, 1, WIDTH, 1, 1, shared_bytes ? std::atoi(shared_bytes) : 0, nullptr, arguments.data(), nullptr));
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
