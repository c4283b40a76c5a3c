// devbound/tensorrt.hpp, through TensorRT's own interfaces, on two simulated GPUs.
#include <future>

#include "stand_in.hpp"

using namespace devbound;
using namespace devbound::tensorrt;
using namespace stand_in;

namespace {

struct Logger : ILogger {
    void log(Severity, const char *message) noexcept override { last = message; }
    std::string last;
};

bool is_aligned(const void *block, uintptr_t alignment) { return reinterpret_cast<uintptr_t>(block) % alignment == 0; }

void a_new_thread_gets_memory_of_gpu_1_and_gpu_0_gets_no_context() {
    Allocator allocator(1);
    IGpuAllocator &interface = allocator;
    std::async(std::launch::async, [&] {
        void *block = interface.allocateAsync(1000, 256, 0, nullptr);
        EXPECT(block && testing::gpu_of(block) == 1);
        EXPECT(interface.deallocateAsync(block, nullptr));
        EXPECT(current_device().value() == -1);
    }).get();
    EXPECT(testing::has_context(1) && !testing::has_context(0));
}

void a_gpu_that_does_not_exist_fails_the_constructor() {
    testing::expect_words(testing::failure_of([] { Allocator allocator(9); }), {"GPU 9"});
}

void zero_sizes_alignments_and_failures_follow_the_interface() {
    Logger logger;
    Allocator allocator(1, &logger);
    const Stream own = allocator.gpu().create_stream().value();
    allocator.gpu().set_memory_limit(64 << 20).value();
    for (const cudaStream_t stream : {cudaStream_t{}, raw(own)}) {
        EXPECT(!allocator.allocateAsync(0, 256, 0, stream) && allocator.deallocateAsync(nullptr, stream));
        for (const uint64_t alignment : {0, 1, 256, 512, 4096}) {
            void *block = allocator.allocateAsync(100, alignment, 0, stream);
            EXPECT(block && is_aligned(block, std::max<uint64_t>(alignment, 1)));
            EXPECT(!allocator.reallocate(block, alignment, 200));
            EXPECT(allocator.deallocateAsync(block, stream) && !allocator.deallocateAsync(block, stream));
        }
        EXPECT(!allocator.allocateAsync(UINT64_MAX, 0, 0, stream));
        EXPECT(!allocator.allocateAsync(128 << 20, 0, 0, stream));
        testing::expect_words(logger.last, {"limit"});
    }
    EXPECT(allocator.gpu().memory_stats()->in_use_bytes == 0);
}

// The simulator reports a race if a block reaches a second stream while the first still has work on it.
void threads_with_streams_of_their_own_never_share_a_block() {
    Allocator allocator(1);
    const Device &gpu = allocator.gpu();
    std::vector<std::future<void>> threads;
    for (uint8_t mark = 0; mark < 4; ++mark) {
        threads.push_back(std::async(std::launch::async, [&, mark] {
            const Stream stream = gpu.create_stream().value();
            for (int round = 0; round < 200; ++round) {
                const cudaStream_t told = round % 3 ? raw(stream) : nullptr;
                void *block = allocator.allocateAsync(4096, 0, 0, told);
                gpu.fill(block, mark, 4096, stream).value();
                EXPECT(allocator.deallocateAsync(block, told));
            }
            stream.synchronize().value();
        }));
    }
    for (auto &thread : threads) thread.get();
    gpu.health().value();
}

void each_output_keeps_a_block_that_grows() {
    const Device gpu = Device::open(1).value();
    {
        OutputAllocator outputs(1);
        IOutputAllocator &interface = outputs;
        EXPECT(!outputs.data("boxes") && outputs.shape("boxes").nbDims == -1);
        void *first = interface.reallocateOutputAsync("boxes", nullptr, 1000, 256, nullptr);
        EXPECT(testing::gpu_of(first) == 1 &&
               interface.reallocateOutputAsync("boxes", nullptr, 1, 256, nullptr) == first);
        EXPECT(interface.reallocateOutputAsync("scores", nullptr, 1, 256, nullptr) != first);
        EXPECT(!interface.reallocateOutputAsync("boxes", nullptr, uint64_t{1} << 50, 256, nullptr));
        void *grown = interface.reallocateOutputAsync("boxes", nullptr, 5000, 1024, nullptr);
        interface.notifyShape("boxes", Dims{2, {7, 4}});
        EXPECT(gpu.check_pointer(grown, 5000) && is_aligned(grown, 1024));
        EXPECT(outputs.data("boxes") == grown && outputs.shape("boxes").d[0] == 7);
        EXPECT(gpu.memory_stats()->blocks_in_use == 2);
    }
    EXPECT(gpu.memory_stats()->blocks_in_use == 0);
}

struct Fixture {
    Device gpu = Device::open(1).value(), other = Device::open(0).value();
    Stream stream = gpu.create_stream().value();
    std::vector<Buffer> buffers;
    // The GPU that was current in each enqueueV3.
    std::vector<int32_t> enqueued;
    Table table{four_tensors([this](size_t bytes) { return place(gpu, bytes); }), 0, [this](cudaStream_t) {
                    enqueued.push_back(current_device().value());
                    return true;
                }};
    Context context{table};
    CheckedContext checked{1, context};

    void *place(const Device &on, size_t bytes) { return buffers.emplace_back(on.alloc(bytes).value()).get(); }

    void expect_accepted() {
        enqueued.clear();
        checked.enqueue(raw(stream)).value();
        EXPECT(enqueued == std::vector<int32_t>{1});
    }

    void expect_refused(devbound_status status, const std::vector<std::string> &words) {
        enqueued.clear();
        const Result<> result = checked.enqueue(raw(stream));
        testing::expect_words(result.message(), words);
        EXPECT(result.status() == status && enqueued.empty() && current_device().value() == -1);
    }
};

void the_engines_gpu_is_current_for_the_enqueue_only() {
    Fixture fixture;
    fixture.expect_accepted();
    EXPECT(current_device().value() == -1);
    const Scope elsewhere = fixture.other.enter_scope().value();
    fixture.expect_accepted();
    EXPECT(current_device().value() == 0);
}

void a_stream_of_another_gpu_is_refused() {
    Fixture fixture;
    fixture.stream = fixture.other.create_stream().value();
    fixture.expect_refused(DEVBOUND_ERROR_WRONG_DEVICE, {"stream", "GPU 0"});
}

void a_tensor_at_a_wrong_address_is_refused_by_name() {
    Fixture fixture;
    std::vector<char> pageable(1024);
    for (IoTensor &tensor : fixture.table.tensors) {
        const std::string name =
            (tensor.mode == TensorIOMode::kINPUT ? "input \"" : "output \"") + std::string(tensor.name);
        const void *right = std::exchange(tensor.address, fixture.place(fixture.other, 1024));
        fixture.expect_refused(DEVBOUND_ERROR_WRONG_DEVICE, {name, "GPU 0"});
        tensor.address = fixture.place(fixture.gpu, 1020);
        fixture.expect_refused(DEVBOUND_ERROR_INVALID_POINTER, {name, "needs 1024 bytes"});
        tensor.address = fixture.gpu.alloc(1024)->get();
        fixture.expect_refused(DEVBOUND_ERROR_INVALID_POINTER, {name, "free"});
        tensor.address = pageable.data();
        fixture.expect_refused(DEVBOUND_ERROR_INVALID_POINTER, {name, "host"});
        tensor.address = nullptr;
        fixture.expect_refused(DEVBOUND_ERROR_INVALID_ARGUMENT, {name, "no address"});
        tensor.address = right;
        fixture.expect_accepted();
    }
}

void the_size_follows_the_shape_the_type_and_the_profiles_format() {
    Fixture fixture;
    IoTensor &image = fixture.table.tensors[0], &mask = fixture.table.tensors[1];
    image.vectorized_dim = 0, image.lanes = 32, mask.type = DataType::kINT4, mask.shape = {1, {2048}};
    fixture.expect_accepted();
    mask.shape = {1, {2049}};
    fixture.expect_refused(DEVBOUND_ERROR_INVALID_POINTER, {"mask", "needs 1025 bytes"});
    mask.shape = {1, {-1}};
    fixture.expect_refused(DEVBOUND_ERROR_TENSOR_MISMATCH, {"mask", "setInputShape"});
    fixture.table.profile = 1;
    fixture.expect_refused(DEVBOUND_ERROR_INVALID_POINTER, {"image", "needs 8192 bytes"});
}

void an_output_of_unknown_size_needs_its_bound_or_an_allocator() {
    Fixture fixture;
    IoTensor &boxes = fixture.table.tensors[3];
    boxes.shape = {2, {-1, 4}};
    fixture.expect_refused(DEVBOUND_ERROR_TENSOR_MISMATCH, {"boxes", "OutputAllocator"});
    boxes.max_bytes = 2000;
    fixture.expect_refused(DEVBOUND_ERROR_INVALID_POINTER, {"boxes", "needs 2000 bytes"});
    OutputAllocator outputs(1);
    boxes.allocator = &outputs, boxes.address = nullptr;
    fixture.expect_accepted();
}

void shape_tensors_on_the_host_and_empty_tensors_pass() {
    Fixture fixture;
    const int64_t sizes[] = {1, 2};
    fixture.table.tensors[0] = {"sizes", TensorIOMode::kINPUT, {1, {2}},
                                sizes,   DataType::kINT64,     TensorLocation::kHOST};
    fixture.table.tensors[1] = {"nothing", TensorIOMode::kINPUT, {2, {0, 4}}};
    fixture.expect_accepted();
}

void an_empty_output_has_an_address() {
    Fixture fixture;
    OutputAllocator outputs(1);
    void *block = outputs.reallocateOutputAsync("nothing", nullptr, 0, 256, nullptr);
    EXPECT(block && outputs.data("nothing") == block);
    fixture.table.tensors[3] = {"nothing", TensorIOMode::kOUTPUT, {2, {0, 4}}};
    fixture.expect_refused(DEVBOUND_ERROR_INVALID_ARGUMENT, {"nothing", "is empty, but TensorRT needs an address"});
    fixture.table.tensors[3].address = block;
    fixture.expect_accepted();
}

void a_failure_of_tensorrt_is_passed_on() {
    Fixture fixture;
    fixture.table.on_enqueue = [](cudaStream_t) { return false; };
    fixture.expect_refused(DEVBOUND_ERROR_MODEL, {"enqueueV3"});
}

}  // namespace

int main() {
    return testing::run({
        CASE(a_new_thread_gets_memory_of_gpu_1_and_gpu_0_gets_no_context),
        CASE(a_gpu_that_does_not_exist_fails_the_constructor),
        CASE(zero_sizes_alignments_and_failures_follow_the_interface),
        CASE(threads_with_streams_of_their_own_never_share_a_block),
        CASE(each_output_keeps_a_block_that_grows),
        CASE(the_engines_gpu_is_current_for_the_enqueue_only),
        CASE(a_stream_of_another_gpu_is_refused),
        CASE(a_tensor_at_a_wrong_address_is_refused_by_name),
        CASE(the_size_follows_the_shape_the_type_and_the_profiles_format),
        CASE(an_output_of_unknown_size_needs_its_bound_or_an_allocator),
        CASE(shape_tensors_on_the_host_and_empty_tensors_pass),
        CASE(an_empty_output_has_an_address),
        CASE(a_failure_of_tensorrt_is_passed_on),
    });
}
