// Stands in for libtorch on the simulator, with two operators on int64 vectors. It fails a call that is not on the GPU and
// the stream that were made current. As the real one may, it leaves the thread with GPU 0 current.
#include <dlfcn.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <numeric>
#include <vector>

namespace {

constexpr int32_t INT64 = 4, CUDA = 1;

struct Tensor {
    void *data;
    int64_t size, stride;
    int32_t device;
    bool is_owned;
};

thread_local void *stream;
thread_local int32_t current = -1;

template <class... Arguments>
int driver(const char *name, Arguments... arguments) {
    static void *library = dlopen(std::getenv("DEVBOUND_DRIVER"), RTLD_NOW);
    return reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name))(arguments...);
}

}  // namespace

extern "C" {

// For the tests.
int live_handles;
void *last_stream;

static Tensor *held(Tensor tensor) { return ++live_handles, new Tensor(tensor); }

// Its elements have gaps between them.
static int give(std::vector<int64_t> values, Tensor **result) {
    std::vector<int64_t> spread(2 * values.size());
    for (size_t index = 0; index < values.size(); ++index) spread[2 * index] = values[index];
    *result = held({nullptr, int64_t(values.size()), 2, current, true});
    return driver("cuMemAllocAsync", &(*result)->data, 8 * spread.size(), stream) ||
           driver("cuMemcpyAsync", (*result)->data, spread.data(), 8 * spread.size(), stream);
}

int aoti_torch_create_cuda_stream_guard(void *given, int32_t device, void **guard) {
    int32_t actual = -1;
    if (driver("cuCtxGetDevice", &actual) || actual != device || uintptr_t(given) % 2) return 1;
    return last_stream = stream = given, current = device, *guard = &stream, ++live_handles, 0;
}

int aoti_torch_delete_cuda_stream_guard(void *) {
    void *first = nullptr;
    return current = -1, --live_handles, driver("cuDevicePrimaryCtxRetain", &first, 0) || driver("cuCtxSetCurrent", first);
}

int aoti_torch_create_tensor_from_blob(void *data, int64_t rank, const int64_t *sizes, const int64_t *strides, int64_t offset,
                                       int32_t type, int32_t device_type, int32_t device, Tensor **result) {
    if (rank != 1 || offset != 0 || type != INT64 || device_type != CUDA || device != current) return 1;
    return *result = held({data, sizes[0], strides[0], device, false}), 0;
}

int aoti_torch_delete_tensor_object(Tensor *tensor) {
    if (tensor->is_owned && current < 0) std::abort();
    if (tensor->is_owned) driver("cuMemFreeAsync", tensor->data, stream);
    return delete tensor, --live_handles, 0;
}

int aoti_torch_is_defined(Tensor *, bool *answer) { return *answer = true, 0; }
int aoti_torch_get_dim(Tensor *, int64_t *answer) { return *answer = 1, 0; }
int aoti_torch_get_sizes(Tensor *tensor, int64_t **answer) { return *answer = &tensor->size, 0; }
int aoti_torch_get_strides(Tensor *tensor, int64_t **answer) { return *answer = &tensor->stride, 0; }
int aoti_torch_get_dtype(Tensor *, int32_t *answer) { return *answer = INT64, 0; }
int aoti_torch_get_device_type(Tensor *, int32_t *answer) { return *answer = CUDA, 0; }
int aoti_torch_get_data_ptr(Tensor *tensor, void **answer) { return *answer = tensor->data, 0; }
const char *torch_exception_get_what_without_backtrace() { return "no negative numbers, please"; }

int aoti_torch_cuda_cummax(Tensor *source, int64_t, Tensor **most, Tensor **where) {
    std::vector<int64_t> values(source->size);
    if (driver("cuMemcpyAsync", values.data(), source->data, 8 * values.size(), stream) || values[0] < 0) return 1;
    std::partial_sum(values.begin(), values.end(), values.begin(), [](int64_t a, int64_t b) { return std::max(a, b); });
    return give(values, most) || give(values, where);
}

int aoti_torch_cuda_randint_generator(int64_t, int64_t *count, int64_t, void *, int32_t *type, int32_t *, int32_t *kind, int32_t device, int32_t *, Tensor **result) {
    std::vector<int64_t> values(*count);
    std::iota(values.rbegin(), values.rend(), 0);
    return *type != INT64 || *kind != CUDA || device != current || give(values, result);
}
}
