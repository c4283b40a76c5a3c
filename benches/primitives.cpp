// A worker for launches and allocations, through devbound and straight from the driver.
#include <array>
#include <memory>
#include <random>

#include "native.hpp"

namespace {

// `add` is sum[i] = a[i] + b[i], for each thread of the grid.
const char PTX[] = R"(
.version 6.0
.target sm_70
.address_size 64
.visible .entry empty() { ret; }
.visible .entry add(.param .u64 sum, .param .u64 a, .param .u64 b) {
    .reg .b32 %r<3>;
    .reg .b64 %rd<3>;
    ld.param.u64 %rd0, [sum];
    ld.param.u64 %rd1, [a];
    ld.param.u64 %rd2, [b];
    mov.u32 %r0, %ctaid.x;
    mov.u32 %r1, %ntid.x;
    mov.u32 %r2, %tid.x;
    mad.lo.u32 %r2, %r0, %r1, %r2;
    mad.wide.u32 %rd0, %r2, 4, %rd0;
    mad.wide.u32 %rd1, %r2, 4, %rd1;
    mad.wide.u32 %rd2, %r2, 4, %rd2;
    ld.u32 %r0, [%rd1];
    ld.u32 %r1, [%rd2];
    add.u32 %r0, %r0, %r1;
    st.u32 [%rd0], %r0;
    ret;
})";

// Few enough launches that the driver's queue never fills.
constexpr int BATCH = 100;
constexpr size_t BLOCK_BYTES = 64 << 10;

void *other_context() {
    static void *const context = [] {
        void *made;
        CU(cuCtxCreate_v2, &made, 0u, GPU);
        CU(cuCtxPopCurrent_v2, &made);
        return made;
    }();
    return context;
}

// Both kinds of launch use one stream, so that they differ in nothing else.
void *launch_stream() {
    static void *const stream = our_stream();
    return stream;
}

// Times the queueing of `launch(pointers, stream)` while the thread has a second context current.
template <typename Launch>
Contender launches(Launch launch) {
    void *stream = launch_stream();
    std::array<void *, 3> pointers;
    for (int i = 0; i < 3; ++i) {
        ok(devbound_alloc(GPU, 4, stream, &pointers[i]));
        ok(devbound_memset(GPU, pointers[i], i, 4, stream));
    }
    const auto sample = [=]() mutable {
        void *popped;
        CU(cuCtxPushCurrent_v2, other_context());
        const double time = microseconds_each(BATCH, [&] { launch(pointers, stream); });
        CU(cuCtxPopCurrent_v2, &popped);
        ok(devbound_synchronize(GPU, stream));
        return time;
    };
    const auto check = [=] {
        uint32_t sum;
        ok(devbound_copy(GPU, &sum, pointers[0], 4, stream));
        require(sum == 0x03030303, "the kernel's sum is wrong");
        ok(devbound_memset(GPU, pointers[0], 0, 4, stream));
    };
    return {sample, check};
}

devbound_kernel load_kernel(const char *name) {
    devbound_module module;
    devbound_kernel kernel;
    ok(devbound_module_load_bytes(GPU, PTX, sizeof PTX, &module));
    ok(devbound_module_get_kernel(GPU, module, name, &kernel));
    return kernel;
}

Contender checked_launch() {
    const auto kernel = load_kernel("add");
    return launches([=](std::array<void *, 3> &pointers, void *stream) {
        const devbound_launch_config config{sizeof config, {1, 1, 1}, {1, 1, 1}, 0};
        const auto arg = [&](int i) { return devbound_arg{DEVBOUND_ARG_POINTER, pointers[i], 4}; };
        const devbound_arg args[] = {arg(0), arg(1), arg(2)};
        ok(devbound_launch(GPU, kernel, &config, args, 3, stream));
    });
}

Contender raw_launch() {
    void *module, *function;
    CU(cuModuleLoadData, &module, PTX);
    CU(cuModuleGetFunction, &function, module, "add");
    return launches([=](std::array<void *, 3> &pointers, void *stream) {
        void *args[] = {&pointers[0], &pointers[1], &pointers[2]};
        CU(cuLaunchKernel, function, 1u, 1u, 1u, 1u, 1u, 1u, 0u, stream, +args, nullptr);
    });
}

// The least that a kernel adds to a graph, which bounds what any runtime could save between a model's kernels.
Contender empty_kernel_in_graph() {
    constexpr int KERNELS = 1000;
    void *stream = host_stream();
    const auto kernel = load_kernel("empty");
    const auto launch = bare_graph_of(stream, [&] {
        const devbound_launch_config config{sizeof config, {1, 1, 1}, {1, 1, 1}, 0};
        for (int i = 0; i < KERNELS; ++i) ok(devbound_launch(GPU, kernel, &config, nullptr, 0, stream));
    });
    return {[=] { return microseconds(launch) / KERNELS; }};
}

Contender our_pool(void *stream) {
    const auto pair = [=] {
        void *pointer;
        ok(devbound_alloc(GPU, BLOCK_BYTES, stream, &pointer));
        ok(devbound_free(GPU, pointer, stream));
    };
    return {[=] { return microseconds_each(BATCH, pair); }};
}

Contender drivers_pool() {
    void *stream = host_stream();
    const auto pair = [=] {
        void *pointer;
        CU(cuMemAllocAsync, &pointer, BLOCK_BYTES, stream);
        CU(cuMemFreeAsync, pointer, stream);
    };
    return {[=] { return microseconds_each(BATCH, pair); }};
}

// What an allocation and a free must each ask the driver: whether the context was reset or the stream is captured.
Contender driver_questions() {
    void *stream = host_stream(), *context;
    CU(cuCtxGetCurrent, &context);
    const auto ask = [=] {
        unsigned long long id;
        int status;
        CU(cuCtxGetId, context, &id);
        CU(cuStreamIsCapturing, stream, &status);
    };
    return {[=] { return 2 * microseconds_each(BATCH, ask); }};
}

// With `count` blocks live on 4 streams, replaces one of `active` of them by one of a random size.
Contender churn(size_t count, size_t active) {
    const std::array<void *, 4> streams{our_stream(), our_stream(), our_stream(), our_stream()};
    auto blocks = std::make_shared<std::vector<void *>>(count);
    auto random = std::make_shared<std::minstd_rand>(1);
    const auto replace = [=](size_t index) {
        ok(devbound_free(GPU, (*blocks)[index], streams[index % 4]));
        ok(devbound_alloc(GPU, (256 + (*random)() % 256) << (*random)() % 10, streams[index % 4], &(*blocks)[index]));
    };
    for (size_t index = 0; index < 4 * count; ++index) replace(index % count);
    return {[=] { return microseconds_each(10 * BATCH, [&] { replace((*random)() % active); }); }};
}

// A kernel reads every byte of a CPU tensor once: where it is, or after a copy engine has moved it.
Contender transfer(size_t bytes, bool is_mapped) {
    void *stream = host_stream(), *pinned, *moved, *sum;
    ok(devbound_host_alloc(GPU, bytes, &pinned));
    ok(devbound_alloc(GPU, bytes, stream, &moved));
    ok(devbound_alloc(GPU, bytes, stream, &sum));
    const auto kernel = load_kernel("add");
    const auto launch = bare_graph_of(stream, [&] {
        const devbound_launch_config config{sizeof config, {uint32_t(bytes / 1024), 1, 1}, {256, 1, 1}, 0};
        const auto arg = [&](void *pointer) { return devbound_arg{DEVBOUND_ARG_POINTER, pointer, bytes}; };
        const devbound_arg args[] = {arg(sum), arg(is_mapped ? pinned : moved), arg(sum)};
        ok(devbound_launch(GPU, kernel, &config, args, 3, stream));
    });
    return {[=] {
        return microseconds([&] {
            if (!is_mapped) CU(cuMemcpyAsync, moved, pinned, bytes, stream);
            launch();
        });
    }};
}

}  // namespace

int main() {
    make_primary_context_current();
    ok(devbound_init(GPU, nullptr));
    Contenders offered{
        {"checked_launch", checked_launch},
        {"raw_launch", raw_launch},
        {"empty_kernel_in_graph", empty_kernel_in_graph},
        {"pool_on_our_stream", [] { return our_pool(our_stream()); }},
        {"pool_on_host_stream", [] { return our_pool(host_stream()); }},
        {"drivers_pool", drivers_pool},
        {"driver_questions", driver_questions},
        {"churn_1000", [] { return churn(1000, 1000); }},
        {"churn_10000", [] { return churn(10000, 1000); }},
        {"churn_all_10000", [] { return churn(10000, 10000); }},
    };
    for (size_t kib = 16; kib <= 4096; kib *= 4) {
        offered["mapped_" + std::to_string(kib)] = [=] { return transfer(kib << 10, true); };
        offered["copied_" + std::to_string(kib)] = [=] { return transfer(kib << 10, false); };
    }
    serve(offered);
}
