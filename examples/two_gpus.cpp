// A pipeline: one model on one GPU feeds another on a second. The host queues every batch without waiting, so the first
// GPU works on the next batch while the second finishes the last.
//
//     two_gpus FIRST_MODEL FIRST_GPU SECOND_MODEL SECOND_GPU < batches > results
//
// Each model takes one float32 tensor and returns one, and the first has a fixed shape. Both streams of bytes are those
// of the tensors, one after another.
#include <devbound.hpp>
#include <functional>
#include <iostream>
#include <numeric>

using namespace devbound;

struct Stage {
    Stage(const char *path, const char *ordinal)
        : gpu(Device::open(std::stoi(ordinal)).value()), stream(gpu.create_stream().value()),
          program(gpu.load(path).value()) {}

    Output run(const Tensor &input) const { return std::move(program.run({input}, stream)->at(0)); }

    Device gpu;
    Stream stream;
    Program program;
};

static size_t elements(const Tensor::Sizes &shape) {
    return std::accumulate(shape.begin(), shape.end(), size_t{1}, std::multiplies<>());
}

int main(int count, char **arguments) try {
    if (count != 5) return std::cerr << "usage: two_gpus FIRST_MODEL FIRST_GPU SECOND_MODEL SECOND_GPU\n", 2;
    const Stage first(arguments[1], arguments[2]), second(arguments[3], arguments[4]);
    const auto computed = first.gpu.create_event().value();

    const auto input = first.program.input(0).value();
    const Tensor::Sizes shape(input.min_shape, input.min_shape + input.ndim);
    std::vector<float> batch(elements(shape));
    const auto batch_bytes = static_cast<std::streamsize>(batch.size() * sizeof(float));

    std::vector<Output> results;
    while (std::cin.read(reinterpret_cast<char *>(batch.data()), batch_bytes)) {
        // A CPU input is read during the call, so `batch` can be filled again at once.
        const Output hidden = first.run(Tensor::host(batch.data(), shape));
        computed.record(first.stream).value();

        const Tensor::Sizes hidden_shape = hidden.tensor().shape();
        const auto moved = second.gpu.alloc(elements(hidden_shape) * sizeof(float), second.stream).value();
        second.stream.wait_for(computed).value();
        moved.copy_from(hidden.get().data, moved.size(), second.stream).value();
        // `hidden` is about to be freed on the first stream, while the second has yet to read it. The use is recorded
        // with the GPU of the stream that makes it, whichever GPU has the memory.
        second.gpu.record_use(hidden.get().data, second.stream).value();

        results.push_back(second.run(moved.tensor(hidden.get().dtype, hidden_shape)));
    }
    if (std::cin.gcount() != 0) throw std::runtime_error("the input ends in the middle of a batch");

    for (const Output &result : results) {
        const auto values = result.to_host<float>().value();
        std::cout.write(reinterpret_cast<const char *>(values.data()), values.size() * sizeof(float));
    }
    if (!std::cout.flush()) throw std::runtime_error("cannot write the results");
} catch (const std::exception &error) {
    std::cerr << "two_gpus: " << error.what() << '\n';
    return 1;
}
