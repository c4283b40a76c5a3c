// Times calls whose shapes are read from standard input, and prints JSON:
//
//     bench_traffic MODEL cold|threads|ideal|RANGES [VALUES SKETCHES]
//
// A line has the sizes of all inputs. "threads" shares the calls among 8 threads, "ideal" prepares and repeats each call,
// and RANGES are prepared before the first. The file VALUES has all inputs of all calls, and SKETCHES gets some
// elements of all outputs.
#include <devbound.hpp>
#include <numeric>
#include <sstream>
#include <thread>
#include <utility>

#include "native.hpp"

namespace {

// These three are in tests/zoo/traffic_passes.py too.
constexpr size_t THREADS = 8, SKETCH_ELEMENTS = 256, ALIGNMENT = 256;
constexpr size_t LARGEST_TENSOR = 32 << 20;

struct Call {
    std::vector<devbound::Tensor> inputs;
    double time = 0;
    std::string sketch;
};

double used_mib() {
    size_t free, total;
    CU(cuMemGetInfo_v2, &free, &total);
    return double(total - free) / (1 << 20);
}

size_t elements_of(const int64_t *shape, size_t rank) {
    return std::accumulate(shape, shape + rank, size_t{1}, std::multiplies<>());
}

char *upload(const void *from, size_t bytes) {
    char *to;
    CU(cuMemAlloc_v2, &to, bytes);
    CU(cuMemcpyHtoD_v2, to, from, bytes);
    CU(cuStreamSynchronize, nullptr);
    return to;
}

// The inputs' values on the GPU.
class Values {
public:
    // Without a file, integers are 1, which suits tokens and masks, and other numbers are small and positive.
    explicit Values(const char *file) {
        if (file) {
            const auto bytes = read_file(file);
            next_ = upload(bytes.data(), bytes.size());
        } else {
            integers_ = upload(std::vector<int64_t>(LARGEST_TENSOR / sizeof(int64_t), 1).data(), LARGEST_TENSOR);
            reals_ = upload(std::string(LARGEST_TENSOR, 0x3c).data(), LARGEST_TENSOR);
        }
    }

    void *take(devbound_dtype dtype, size_t elements) {
        if (!next_) return dtype.code == DEVBOUND_DTYPE_INT ? integers_ : reals_;
        const size_t bytes = elements * dtype.bits / 8;
        return std::exchange(next_, next_ + (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT);
    }

private:
    char *next_ = nullptr, *integers_ = nullptr, *reals_ = nullptr;
};

std::vector<Call> read_calls(const devbound::Program &program, Values &values) {
    std::vector<Call> calls;
    for (std::string line; std::getline(std::cin, line);) {
        std::istringstream sizes(line);
        Call &call = calls.emplace_back();
        for (size_t index = 0; index < program.info().value().input_count; ++index) {
            const auto input = program.input(index).value();
            std::vector<int64_t> shape(input.ndim);
            for (int64_t &size : shape) require(bool(sizes >> size), "too few sizes: " + line);
            void *data = values.take(input.dtype, elements_of(shape.data(), shape.size()));
            call.inputs.emplace_back(data, devbound_device{DEVBOUND_DEVICE_CUDA, GPU}, input.dtype, shape);
        }
    }
    return calls;
}

// Makes calls on a stream of its own. It needs a current context.
class Caller {
public:
    Caller() { CU(cuMemHostAlloc, &pinned_, LARGEST_TENSOR, 0u); }

    // The time is with its wait, and with outputs that the call allocates.
    void make(const devbound::Program &program, Call &call, bool sketches) const {
        std::vector<devbound_tensor> from, to(program.info().value().output_count);
        for (const auto &input : call.inputs) from.push_back(input.get());
        call.time = microseconds([&] {
            ok(devbound_execute(GPU, program.get(), from.data(), from.size(), to.data(), to.size(), stream_));
            CU(cuStreamSynchronize, stream_);
        });
        for (auto &output : to) {
            if (sketches) call.sketch += sketch_of(output);
            ok(devbound_tensor_release(GPU, &output, stream_));
        }
    }

    void make_ideal(const devbound::Program &program, Call &call, bool sketches) const {
        program.prepare(call.inputs).value();
        std::vector<double> times(101);
        for (double &time : times) {
            make(program, call, sketches && &time == &times.back());
            time = call.time;
        }
        std::sort(times.begin(), times.end());
        call.time = times[times.size() / 2];
    }

private:
    // Elements from all over the output, so that thousands of answers can be kept.
    std::string sketch_of(const devbound_tensor &output) const {
        const size_t elements = elements_of(output.shape, output.ndim), width = output.dtype.bits / 8;
        ok(devbound_copy(GPU, pinned_, output.data, elements * width, stream_));
        CU(cuStreamSynchronize, stream_);
        std::string sketch;
        for (size_t at = 0; at < elements; at += elements / SKETCH_ELEMENTS | 1) sketch.append(pinned_ + at * width, width);
        return sketch;
    }

    void *stream_ = host_stream();
    // A copy to pageable memory would empty the CPU's caches before the next call.
    char *pinned_;
};

void make_on_threads(const devbound::Program &program, std::vector<Call> &calls, bool sketches) {
    std::vector<std::thread> threads;
    for (size_t first = 0; first < THREADS; ++first) {
        threads.emplace_back([&, first] {
            make_primary_context_current();
            const Caller caller;
            for (size_t index = first; index < calls.size(); index += THREADS) caller.make(program, calls[index], sketches);
        });
    }
    for (std::thread &thread : threads) thread.join();
}

void print(const char *name, const std::vector<double> &numbers) {
    std::cout << '"' << name << "\": [";
    for (const double &number : numbers) std::cout << (&number == numbers.data() ? "" : ", ") << number;
    std::cout << "], ";
}

}  // namespace

int main(int argc, char **argv) {
    constexpr size_t CALLS_BETWEEN_READINGS = 1000;
    const bool has_files = argc == 5;
    require(argc == 3 || has_files, "usage: bench_traffic MODEL cold|threads|ideal|RANGES [VALUES SKETCHES]");
    const std::string mode = argv[2];
    make_primary_context_current();
    Values values(has_files ? argv[3] : nullptr);
    const Caller caller;
    const double before = used_mib();
    const auto gpu = devbound::Device::open(GPU).value();
    devbound_load_options options{};
    options.precision = DEVBOUND_PRECISION_PYTORCH;
    const auto program = gpu.load(argv[1], options).value();
    auto calls = read_calls(program, values);
    const double preparing = microseconds([&] {
        if (mode != "cold" && mode != "threads" && mode != "ideal") program.prepare_range(mode).value();
    });

    std::vector<double> times, mib;
    if (mode == "threads") make_on_threads(program, calls, has_files);
    for (Call &call : calls) {
        if (mode == "ideal") caller.make_ideal(program, call, has_files);
        else if (mode != "threads") caller.make(program, call, has_files);
        times.push_back(call.time);
        if (times.size() % CALLS_BETWEEN_READINGS == 0 || times.size() == calls.size()) mib.push_back(used_mib() - before);
    }
    if (has_files) {
        std::ofstream sketches(argv[4], std::ios::binary);
        for (const Call &call : calls) sketches << call.sketch;
    }

    const auto info = program.info().value();
    std::cout << "{";
    print("times", times);
    print("mib", mib);
    std::cout << "\"prepare_seconds\": " << preparing / 1e6 << ", \"planned\": " << info.planned << ", \"weight_bytes\": "
              << info.weight_bytes << ", \"scratch_bytes\": " << info.scratch_bytes << "}\n";
}
