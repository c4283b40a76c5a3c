// Runs a convolutional network in ONNX Runtime's CUDA provider, on its arena and on devbound's pool, and then beside a
// .pt2 under one limit. It fails if the outputs differ, or if the pool does not hold the network's memory.
//
//     onnxruntime_bench FILE.pt2 [cpu]
//
// With `cpu` both sessions use the CPU provider, which only tries this program out, and nothing is timed.
#include <devbound/onnxruntime.hpp>

#include "convnet.hpp"
#include "testing.hpp"

using namespace devbound;

namespace {

constexpr size_t kLimit = size_t{2} << 30;
constexpr double kMebibyte = 1 << 20;
// A search by timing could give the two sessions different kernels.
const std::unordered_map<std::string, std::string> kProvider{{"cudnn_conv_algo_search", "HEURISTIC"}};

Ort::Value random_image(const std::vector<int64_t> &shape) {
    auto image = Ort::Value::CreateTensor<float>(Ort::AllocatorWithDefaultOptions(), shape.data(), shape.size());
    std::generate_n(image.GetTensorMutableData<float>(), image.GetTensorSizeInBytes() / sizeof(float),
                    [random = std::mt19937()]() mutable { return std::generate_canonical<float, 24>(random); });
    return image;
}

class Network {
public:
    Network(Ort::Env &env, const Ort::SessionOptions &options, const Ort::Value &image)
        : session_(ConvNet::session(env, options, image.GetTensorTypeAndShapeInfo().GetShape())), image_(image) {}

    std::vector<float> run() {
        const auto outputs = session_.Run({}, &ConvNet::kInput, &image_, 1, &ConvNet::kOutput, 1);
        const float *values = outputs[0].GetTensorData<float>();
        return {values, values + outputs[0].GetTensorSizeInBytes() / sizeof(float)};
    }

private:
    Ort::Session session_;
    const Ort::Value &image_;
};

void run_on_zeros(const Device &gpu, const Program &program) {
    devbound_shape any{};
    any.ndim = -1;
    const auto shapes = program.input_shapes(std::vector(program.info()->input_count, any)).value();
    std::vector<Buffer> buffers;
    std::vector<Tensor> inputs;
    for (const devbound_shape &input : shapes) {
        const Tensor::Sizes shape(input.shape, input.shape + input.ndim);
        size_t bytes = input.dtype.bits / 8;
        for (const int64_t size : shape) bytes *= size;
        buffers.emplace_back(gpu.alloc(bytes).value()).fill(0).value();
        inputs.push_back(buffers.back().tensor(input.dtype, shape));
    }
    program.run(inputs).value();
    gpu.synchronize().value();
}

void compare_times(Network &stock, Network &ours) {
    constexpr int rounds = 1000;
    std::array<std::vector<double>, 2> times;
    // In turns, and each first as often as the other.
    for (int turn = 0; turn < 2 * rounds; ++turn) {
        const bool is_ours = (turn + 1) / 2 % 2;
        times[is_ours].push_back(testing::microseconds_of([&] { (is_ours ? ours : stock).run(); }));
    }
    const double theirs = testing::median(times[0]), pooled = testing::median(times[1]);
    std::printf("  arena %.1f us, devbound %.1f us: %+.2f%%\n", theirs, pooled, 100 * (pooled / theirs - 1));
}

}  // namespace

int main(int count, char **arguments) try {
    if (count < 2) throw std::runtime_error("usage: onnxruntime_bench FILE.pt2 [cpu]");
    const bool on_gpu = count == 2;
    Ort::Env env;
    devbound::onnxruntime::Allocator allocator(env, 0);
    const Device &gpu = allocator.gpu();
    gpu.set_memory_limit(kLimit).value();
    const Program program = gpu.load(arguments[1]).value();
    run_on_zeros(gpu, program);
    std::printf("ONNX Runtime %s on %s\n", Ort::GetVersionString().c_str(), on_gpu ? device_info(0)->name : "the CPU");

    for (const int64_t batch : {1, 16}) {
        Ort::SessionOptions on_arena, on_pool;
        if (on_gpu) {
            Ort::CUDAProviderOptions cuda;
            cuda.Update(kProvider);
            on_arena.AppendExecutionProvider_CUDA_V2(*cuda);
            allocator.configure(on_pool, kProvider);
        }
        const int64_t side = on_gpu ? 224 : 32;
        const size_t before = gpu.memory_stats()->in_use_bytes;
        // Where an input lies in CPU memory moves a run's time by more than the allocator does.
        const Ort::Value image = random_image({batch, 3, side, side});
        Network stock(env, on_arena, image);
        const std::vector<float> expected = stock.run();
        EXPECT(gpu.memory_stats()->in_use_bytes == before);
        Network ours(env, on_pool, image);
        EXPECT(*std::max_element(expected.begin(), expected.end()) > 0 && ours.run() == expected);
        run_on_zeros(gpu, program);
        const devbound_memory_stats stats = gpu.memory_stats().value();
        std::printf("batch %ld: the same output; the pool holds %.1f MiB for it and %.1f for the .pt2, at most %.1f\n",
                    batch, (stats.in_use_bytes - before) / kMebibyte, before / kMebibyte,
                    stats.peak_in_use_bytes / kMebibyte);
        if (!on_gpu) continue;

        compare_times(stock, ours);
        EXPECT(stats.in_use_bytes > before);
        allocator.free_kept();
        std::vector<Buffer> rest;
        for (size_t bytes = kLimit; bytes >= 4096; bytes /= 2) {
            for (auto more = gpu.alloc(bytes); more; more = gpu.alloc(bytes)) rest.push_back(std::move(more.value()));
        }
        testing::expect_words(testing::failure_of([&] { ours.run(); }), {"limit"});
        rest.clear();
        EXPECT(ours.run() == expected);
        std::printf("  with the limit used up a run fails, and the next works\n");
    }
} catch (const std::exception &error) {
    std::cerr << error.what() << "\n";
    return 1;
}
