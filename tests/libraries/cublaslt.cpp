// Stands in for cuBLASLt on the simulator, so that plans with a library's steps run without a GPU. It multiplies float32
// only, and overwrites its whole workspace first, as the real one may. It says that it is the version in STAND_IN_VERSION.
// With STAND_IN_CANNOT_START it makes no handle, with STAND_IN_HAS_NO_ALGORITHM it declines every product, and with
// STAND_IN_ONLY_KERNELS it leaves the workspace alone.
#include <dlfcn.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <numeric>

namespace {

constexpr int NOT_INITIALIZED = 1, NOT_SUPPORTED = 15;
constexpr uint64_t INT8 = 3, FLOAT8 = 28;
constexpr size_t WORKSPACE_BYTES = 1000;

// A thread for each element of a result that is stored by columns. Strides are in bytes.
const char *const PTX = R"(
.version 7.0
.target sm_70
.address_size 64
.visible .entry product(.param .align 8 .b8 job[120]) {
    .reg .b64 %a, %b, %d, %bias, %left, %a_step, %b_step, %stride, %row, %column, %batch;
    .reg .b32 %block, %width, %thread;
    .reg .f32 %sum, %x, %y;
    .reg .pred %is;
    mov.u32 %block, %ctaid.x; mov.u32 %width, %ntid.x; mov.u32 %thread, %tid.x;
    mad.lo.u32 %thread, %block, %width, %thread; cvt.u64.u32 %row, %thread;
    mov.u32 %block, %ctaid.y; cvt.u64.u32 %column, %block;
    mov.u32 %block, %ctaid.z; cvt.u64.u32 %batch, %block;
    ld.param.u64 %a, [job]; ld.param.u64 %a_step, [job+8];
    ld.param.u64 %stride, [job+16]; mad.lo.u64 %a, %row, %stride, %a;
    ld.param.u64 %stride, [job+24]; mad.lo.u64 %a, %batch, %stride, %a;
    ld.param.u64 %b, [job+32]; ld.param.u64 %b_step, [job+40];
    ld.param.u64 %stride, [job+48]; mad.lo.u64 %b, %column, %stride, %b;
    ld.param.u64 %stride, [job+56]; mad.lo.u64 %b, %batch, %stride, %b;
    ld.param.u64 %d, [job+64]; mad.lo.u64 %d, %row, 4, %d;
    ld.param.u64 %stride, [job+72]; mad.lo.u64 %d, %column, %stride, %d;
    ld.param.u64 %stride, [job+80]; mad.lo.u64 %d, %batch, %stride, %d;
    ld.param.u64 %bias, [job+88]; ld.param.u64 %left, [job+96];
    mov.f32 %sum, 0f00000000;
next:
    ld.global.f32 %x, [%a]; ld.global.f32 %y, [%b]; fma.rn.f32 %sum, %x, %y, %sum;
    add.u64 %a, %a, %a_step; add.u64 %b, %b, %b_step; sub.u64 %left, %left, 1;
    setp.ne.u64 %is, %left, 0; @%is bra next;
    ld.param.f32 %x, [job+104]; mul.f32 %sum, %sum, %x;
    ld.param.f32 %x, [job+108]; setp.ne.f32 %is, %x, 0f00000000;
    @%is ld.global.f32 %y, [%d]; @%is fma.rn.f32 %sum, %x, %y, %sum;
    setp.ne.u64 %is, %bias, 0; mad.lo.u64 %bias, %row, 4, %bias;
    ld.param.u64 %stride, [job+112]; mad.lo.u64 %bias, %batch, %stride, %bias;
    @%is ld.global.f32 %y, [%bias]; @%is add.f32 %sum, %sum, %y;
    st.global.f32 [%d], %sum;
    ret;
})";

struct Factor {
    uint64_t start, inner_step, outer_step, batch_step;
};

struct Job {
    Factor a, b;
    uint64_t out, column_step, batch_step, bias, inner;
    float alpha, beta;
    uint64_t bias_step;
};

// Each descriptor is its attributes, by their numbers in cublasLt.h. A layout's own values follow those.
enum Attribute { TRANSA = 3, TRANSB = 4, BATCH_COUNT = 5, BATCH_OFFSET = 6, BIAS = 8, BIAS_OFFSET = 10, SCALE_MODE = 31, TYPE = 40, ROWS, COLUMNS, LEADING, COUNT };
struct Descriptor {
    uint64_t at[COUNT] = {};
};

struct Handle {
    void *kernel;
};

template <typename... Arguments> int driver(const char *name, Arguments... arguments) {
    static void *const library = dlopen(std::getenv("DEVBOUND_DRIVER"), RTLD_NOW);
    return reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name))(arguments...);
}

int create(Descriptor **descriptor) {
    *descriptor = new Descriptor;
    return 0;
}

int destroy(Descriptor *descriptor) {
    delete descriptor;
    return 0;
}

int set(Descriptor *descriptor, uint32_t attribute, const void *value, size_t bytes) {
    std::memcpy(&descriptor->at[attribute], value, bytes);
    return 0;
}

Factor factor(uint64_t start, const Descriptor &layout, bool sums_down_columns) {
    const uint64_t down = sizeof(float), across = layout.at[LEADING] * sizeof(float);
    return {start, sums_down_columns ? down : across, sums_down_columns ? across : down, layout.at[BATCH_OFFSET] * sizeof(float)};
}

} // namespace

extern "C" {

int stand_in_heuristics, stand_in_products;

int cublasLtCreate(Handle **handle) {
    if (std::getenv("STAND_IN_CANNOT_START")) return NOT_INITIALIZED;
    void *module = nullptr;
    *handle = new Handle;
    return driver("cuModuleLoadData", &module, PTX) || driver("cuModuleGetFunction", &(*handle)->kernel, module, "product");
}

size_t cublasLtGetVersion() {
    const char *version = std::getenv("STAND_IN_VERSION");
    return version ? std::atoi(version) : 1;
}

const char *cublasLtGetStatusName(int) { return "a failure of the stand-in"; }

int cublasLtMatmulDescCreate(Descriptor **it, uint32_t, uint32_t) { return create(it); }
int cublasLtMatmulPreferenceCreate(Descriptor **it) { return create(it); }
int cublasLtMatmulDescDestroy(Descriptor *it) { return destroy(it); }
int cublasLtMatrixLayoutDestroy(Descriptor *it) { return destroy(it); }
int cublasLtMatmulPreferenceDestroy(Descriptor *it) { return destroy(it); }
int cublasLtMatmulDescSetAttribute(Descriptor *it, uint32_t at, const void *to, size_t bytes) { return set(it, at, to, bytes); }
int cublasLtMatrixLayoutSetAttribute(Descriptor *it, uint32_t at, const void *to, size_t bytes) { return set(it, at, to, bytes); }
int cublasLtMatmulPreferenceSetAttribute(Descriptor *it, uint32_t at, const void *to, size_t bytes) { return set(it, at, to, bytes); }

int cublasLtMatrixLayoutCreate(Descriptor **it, uint32_t type, uint64_t rows, uint64_t columns, uint64_t leading) {
    create(it);
    uint64_t *at = (*it)->at;
    at[TYPE] = type, at[ROWS] = rows, at[COLUMNS] = columns, at[LEADING] = leading, at[BATCH_COUNT] = 1;
    return 0;
}

// A result has 12 words: an algorithm of 8, and then the size of its workspace. The first suggestion is slow, and the second
// needs more room. With STAND_IN_KERNELS there is a third, of that many kernels.
int cublasLtMatmulAlgoGetHeuristic(Handle *, Descriptor *operation, Descriptor *a, Descriptor *, Descriptor *, Descriptor *, Descriptor *,
                                   int room, uint64_t *results, int *count) {
    ++stand_in_heuristics;
    if (std::getenv("STAND_IN_HAS_NO_ALGORITHM")) return NOT_SUPPORTED;
    // As version 12.8 does, it accepts a mode of scaling that it does not have.
    if ((a->at[TYPE] == INT8 || a->at[TYPE] == FLOAT8) && !operation->at[SCALE_MODE]) return NOT_SUPPORTED;
    const char *many = std::getenv("STAND_IN_KERNELS");
    const int kernels[] = {3, 1, many ? std::atoi(many) : 0};
    for (*count = 0; *count < room && *count < (many ? 3 : 2); ++*count) {
        results[12 * *count] = kernels[*count];
        results[12 * *count + 8] = WORKSPACE_BYTES << *count;
    }
    return 0;
}

int cublasLtMatmulAlgoCheck(Handle *, Descriptor *, Descriptor *, Descriptor *, Descriptor *, Descriptor *, const uint64_t *, uint64_t *result) {
    result[8] = WORKSPACE_BYTES;
    return 0;
}

int cublasLtMatmul(Handle *handle, Descriptor *operation, const float *alpha, uint64_t a, Descriptor *a_layout, uint64_t b,
                   Descriptor *b_layout, const float *beta, uint64_t, Descriptor *, uint64_t out, Descriptor *out_layout, const uint64_t *repeats,
                   uint64_t workspace, size_t workspace_bytes, void *stream) {
    ++stand_in_products;
    if (a_layout->at[TYPE] != 0) return NOT_SUPPORTED;
    const uint64_t *options = operation->at, *result = out_layout->at;
    Job job{factor(a, *a_layout, options[TRANSA]), factor(b, *b_layout, !options[TRANSB]), out, result[LEADING] * sizeof(float),
            result[BATCH_OFFSET] * sizeof(float), options[BIAS], a_layout->at[options[TRANSA] ? ROWS : COLUMNS], *alpha, *beta,
            options[BIAS_OFFSET] * sizeof(float)};
    const unsigned rows = result[ROWS], columns = result[COLUMNS], batch = result[BATCH_COUNT], width = std::gcd(rows, 32u);
    void *arguments[] = {&job};
    int status = std::getenv("STAND_IN_ONLY_KERNELS") ? 0 : driver("cuMemsetD8Async", workspace, uint8_t{0xff}, workspace_bytes, stream);
    for (uint64_t left = *beta == 0 ? *repeats : 1; left > 0 && status == 0; --left)
        status = driver("cuLaunchKernel", handle->kernel, rows / width, columns, batch, width, 1u, 1u, 0u, stream, &arguments[0], nullptr);
    return status;
}
}
