// devbound/onnxruntime.hpp in the real ONNX Runtime, on two simulated GPUs, where its CUDA provider cannot run. The
// argument is the file of pt2-dynamic, which gives x * y and z + 1.
#include <devbound/onnxruntime.hpp>
#include <future>

#include "testing.hpp"

using namespace devbound;
using devbound::onnxruntime::Allocator;

namespace {

const char *model_file;

struct Fixture {
    Ort::Env env;
    Allocator allocator{env, 1};
    const Device &gpu = allocator.gpu();

    // By the description that the CUDA provider has of its own arena.
    static OrtAllocator *registered(Ort::Env &env, int device) {
        OrtAllocator *found = nullptr;
        const Ort::MemoryInfo info("Cuda", OrtArenaAllocator, device, OrtMemTypeDefault);
        Ort::ThrowOnError(Ort::GetApi().GetSharedAllocator(env, info, &found));
        return found;
    }

    Ort::Value floats(const std::vector<int64_t> &shape) {
        return Ort::Value::CreateTensor<float>(registered(env, 1), shape.data(), shape.size());
    }
};

void a_value_made_on_a_new_thread_is_on_gpu_1_and_gpu_0_gets_no_context() {
    Fixture fixture;
    std::async(std::launch::async, [&] {
        const Ort::Value value = fixture.floats({256});
        EXPECT(testing::gpu_of(value.GetTensorRawData()) == 1 && value.GetTensorMemoryInfo().GetDeviceId() == 1);
        EXPECT(fixture.gpu.memory_stats()->in_use_bytes == 1024 && current_device().value() == -1);
        EXPECT(fixture.floats({0}).GetTensorSizeInBytes() == 0);
    }).get();
    EXPECT(fixture.gpu.memory_stats()->in_use_bytes == 0 && !testing::has_context(0));
}

void each_gpu_has_its_allocator_for_as_long_as_that_lasts() {
    Fixture fixture;
    {
        Allocator other(fixture.env, 0);
        EXPECT(Fixture::registered(fixture.env, 0) == &other);
    }
    EXPECT(!Fixture::registered(fixture.env, 0) && Fixture::registered(fixture.env, 1) == &fixture.allocator);
    testing::expect_words(testing::failure_of([&] { Allocator none(fixture.env, 9); }), {"GPU 9"});
}

void a_second_allocator_for_one_gpu_is_refused() {
    Fixture fixture;
    testing::expect_words(testing::failure_of([&] { Allocator again(fixture.env, 1); }), {"already"});
    EXPECT(Fixture::registered(fixture.env, 1) == &fixture.allocator);
}

void values_and_a_program_share_one_pool_and_one_limit() {
    Fixture fixture;
    fixture.gpu.set_memory_limit(64 << 20).value();
    const Program program = fixture.gpu.load(model_file).value();
    const std::vector<float> threes(16, 3);
    Ort::Value value = fixture.floats({2, 8});
    fixture.gpu.copy(value.GetTensorMutableRawData(), threes.data(), 64).value();
    const Tensor x(value.GetTensorRawData(), {DEVBOUND_DEVICE_CUDA, 1}, dtype_of<float>(), {2, 8});
    const auto outputs = program.run({x, x, Tensor::host(threes.data(), {2})}).value();
    EXPECT(outputs[0].to_host<float>().value() == std::vector<float>(16, 9));
    {
        const Ort::Value large = fixture.floats({10 << 20});
        EXPECT(fixture.gpu.alloc(40 << 20).status() == DEVBOUND_ERROR_OUT_OF_MEMORY);
        const Ort::KeyValuePairs stats = Ort::UnownedAllocator(&fixture.allocator).GetStats();
        EXPECT(std::stoul(stats.GetValue("InUse")) > 40 << 20 && std::stoul(stats.GetValue("Limit")) == 64 << 20);
    }
    const Buffer large = fixture.gpu.alloc(40 << 20).value();
    testing::expect_words(testing::failure_of([&] { fixture.floats({10 << 20}); }), {"limit"});
}

void a_block_of_its_own_stream_is_reused_there_without_a_call_of_the_driver() {
    Fixture fixture;
    void *stream = fixture.allocator.create_stream(), *block = fixture.allocator.allocate(2 << 20, stream);
    fixture.gpu.fill(block, 1, 4096, stream).value();
    EXPECT(0 == testing::count_calls("cuMem", [&] {
        fixture.allocator.Free(&fixture.allocator, block);
        EXPECT(fixture.allocator.allocate(2 << 20, stream) == block);
    }));
    fixture.allocator.release(block);
}

void a_few_small_blocks_are_kept_for_their_stream_until_memory_runs_out() {
    Fixture fixture;
    Allocator &allocator = fixture.allocator;
    const auto in_use = [&] { return fixture.gpu.memory_stats()->in_use_bytes; };
    void *stream = allocator.create_stream(), *other = allocator.create_stream();
    allocator.release(allocator.allocate(2 << 20, stream));
    EXPECT(in_use() == 0);
    void *small = allocator.allocate(4096, stream);
    allocator.release(small);
    EXPECT(0 == testing::count_calls("cu", [&] { allocator.release(allocator.allocate(4096, stream)); }));
    void *others = allocator.allocate(4096, other);
    EXPECT(others != small && in_use() == 2 * 4096);
    allocator.release(others);

    for (size_t less = 0; less < 100; ++less) allocator.release(allocator.allocate((1 << 20) - less, stream));
    EXPECT(in_use() == 32 << 20);
    fixture.gpu.set_memory_limit(48 << 20).value();
    allocator.release(allocator.allocate(40 << 20, stream));
    EXPECT(in_use() == 0);
}

// The simulator refuses a destroyed stream, and reports a race if a block reaches another stream too soon.
void a_block_may_outlive_a_stream_of_onnx_runtimes() {
    Fixture fixture;
    void *block = nullptr;
    {
        const Stream theirs = fixture.gpu.create_stream().value();
        block = fixture.allocator.allocate(4096, theirs.get());
        fixture.gpu.fill(block, 1, 4096, theirs).value();
    }
    fixture.allocator.release(block);
    EXPECT(fixture.gpu.memory_stats()->in_use_bytes == 0);
    const Buffer next = fixture.gpu.alloc(4096).value();
    next.fill(2).value();
    fixture.gpu.synchronize().value();
}

void configure_refuses_options_that_would_contradict_it() {
    Fixture fixture;
    Ort::SessionOptions options;
    testing::expect_words(testing::failure_of([&] { fixture.allocator.configure(options, {{"device_id", "0"}}); }),
                          {"leave device_id to the allocator"});
}

void configure_refuses_the_providers_graph() {
    Fixture fixture;
    Ort::SessionOptions options;
    const auto configure = [&] { fixture.allocator.configure(options, {{"enable_cuda_graph", "1"}}); };
    testing::expect_words(testing::failure_of(configure), {"enable_cuda_graph", "blocks that it has freed"});
}

}  // namespace

int main(int, char **arguments) {
    model_file = arguments[1];
    return testing::run({
        CASE(a_value_made_on_a_new_thread_is_on_gpu_1_and_gpu_0_gets_no_context),
        CASE(each_gpu_has_its_allocator_for_as_long_as_that_lasts),
        CASE(a_second_allocator_for_one_gpu_is_refused),
        CASE(values_and_a_program_share_one_pool_and_one_limit),
        CASE(a_block_of_its_own_stream_is_reused_there_without_a_call_of_the_driver),
        CASE(a_few_small_blocks_are_kept_for_their_stream_until_memory_runs_out),
        CASE(a_block_may_outlive_a_stream_of_onnx_runtimes),
        CASE(configure_refuses_options_that_would_contradict_it),
        CASE(configure_refuses_the_providers_graph),
    });
}
