// What the checked enqueue adds for four tensors, on GPU 0. The context is a stand-in, so TensorRT's own time for
// looking a tensor up by name is not in the figures.
#include "stand_in.hpp"

using namespace devbound;
using namespace stand_in;

namespace {

constexpr int kCalls = 20000, kRounds = 21;

void measure(const char *setting, const std::function<void *(size_t)> &allocate, cudaStream_t stream) {
    const Table table{four_tensors(allocate), 0, [](cudaStream_t) { return true; }};
    Context context(table);
    tensorrt::CheckedContext checked(0, context);
    std::vector<double> added;
    for (int round = 0; round < kRounds; ++round) {
        const double with = testing::microseconds_of([&] {
            for (int call = 0; call < kCalls; ++call) checked.enqueue(stream).value();
        });
        const double without = testing::microseconds_of([&] {
            for (int call = 0; call < kCalls; ++call) context.enqueueV3(stream);
        });
        added.push_back((with - without) / kCalls);
    }
    std::printf("%6.3f us added: %s\n", testing::median(added), setting);
}

}  // namespace

int main() {
    const Device gpu = Device::open(0).value();
    std::printf("%s\n", device_info(0)->name);
    const Stream stream = gpu.create_stream().value();
    std::vector<Buffer> buffers;
    const auto from_pool = [&](size_t bytes) { return buffers.emplace_back(gpu.alloc(bytes).value()).get(); };
    const auto from_driver = [&](size_t bytes) {
        const Scope scope = gpu.enter_scope().value();
        void *block = nullptr;
        EXPECT(testing::driver("cuMemAlloc_v2", &block, bytes) == 0);
        return block;
    };
    constexpr unsigned non_blocking = 1;
    cudaStream_t hosts = nullptr;
    {
        const Scope scope = gpu.enter_scope().value();
        EXPECT(testing::driver("cuStreamCreate", &hosts, non_blocking) == 0);
        measure("devbound's memory and stream, the GPU current", from_pool, raw(stream));
        measure("the driver's memory and stream, the GPU current", from_driver, hosts);
    }
    measure("devbound's memory and stream, no GPU current", from_pool, raw(stream));
    measure("the driver's memory and stream, no GPU current", from_driver, hosts);
}
