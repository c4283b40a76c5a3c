// Times calls whose shapes are read from standard input, and prints JSON: bench_traffic MODEL cold|ideal|RANGES
// A line has the sizes of all inputs. "ideal" prepares and repeats each call, and RANGES are prepared before the first.
#include <devbound.hpp>
#include <sstream>

#include "native.hpp"

namespace {

using Inputs = std::vector<devbound::Tensor>;

double used_mib() {
    size_t free, total;
    CU(cuMemGetInfo_v2, &free, &total);
    return double(total - free) / (1 << 20);
}

// Integers are 1, which suits tokens and masks, and other numbers are small and positive.
struct Values {
    static constexpr size_t BYTES = 32 << 20;
    void *integers, *reals;

    Values() {
        const std::vector<int64_t> ones(BYTES / sizeof(int64_t), 1);
        CU(cuMemAlloc_v2, &integers, BYTES);
        CU(cuMemcpyHtoD_v2, integers, ones.data(), BYTES);
        CU(cuMemAlloc_v2, &reals, BYTES);
        CU(cuMemcpyHtoD_v2, reals, std::string(BYTES, 0x3c).data(), BYTES);
        CU(cuStreamSynchronize, nullptr);
    }
};

std::vector<Inputs> read_calls(const devbound::Program &program, const Values &values) {
    std::vector<Inputs> calls;
    for (std::string line; std::getline(std::cin, line);) {
        std::istringstream sizes(line);
        Inputs &inputs = calls.emplace_back();
        for (size_t index = 0; index < program.info().value().input_count; ++index) {
            const auto input = program.input(index).value();
            std::vector<int64_t> shape(input.ndim);
            for (int64_t &size : shape) require(bool(sizes >> size), "too few sizes: " + line);
            void *data = input.dtype.code == DEVBOUND_DTYPE_INT ? values.integers : values.reals;
            inputs.emplace_back(data, devbound_device{DEVBOUND_DEVICE_CUDA, GPU}, input.dtype, shape);
        }
    }
    return calls;
}

// With its wait, and with outputs that the call allocates.
double time_call(const devbound::Program &program, const Inputs &inputs, void *stream) {
    std::vector<devbound_tensor> from, to(program.info().value().output_count);
    for (const auto &input : inputs) from.push_back(input.get());
    const double time = microseconds([&] {
        ok(devbound_execute(GPU, program.get(), from.data(), from.size(), to.data(), to.size(), stream));
        CU(cuStreamSynchronize, stream);
    });
    for (auto &output : to) ok(devbound_tensor_release(GPU, &output, stream));
    return time;
}

double time_ideal(const devbound::Program &program, const Inputs &inputs, void *stream) {
    program.prepare(inputs).value();
    std::vector<double> times(101);
    std::generate(times.begin(), times.end(), [&] { return time_call(program, inputs, stream); });
    std::sort(times.begin(), times.end());
    return times[times.size() / 2];
}

void print(const char *name, const std::vector<double> &numbers) {
    std::cout << '"' << name << "\": [";
    for (const double &number : numbers) std::cout << (&number == numbers.data() ? "" : ", ") << number;
    std::cout << "], ";
}

}  // namespace

int main(int argc, char **argv) {
    constexpr size_t CALLS_BETWEEN_READINGS = 1000;
    require(argc == 3, "usage: bench_traffic MODEL cold|ideal|RANGES");
    const std::string mode = argv[2];
    make_primary_context_current();
    const Values values;
    void *stream = host_stream();
    const double before = used_mib();
    const auto gpu = devbound::Device::open(GPU).value();
    devbound_load_options options{};
    options.precision = DEVBOUND_PRECISION_PYTORCH;
    const auto program = gpu.load(argv[1], options).value();
    const auto calls = read_calls(program, values);
    const double preparing = microseconds([&] {
        if (mode != "cold" && mode != "ideal") program.prepare_range(mode).value();
    });
    std::vector<double> times, mib;
    for (const Inputs &inputs : calls) {
        times.push_back((mode == "ideal" ? time_ideal : time_call)(program, inputs, stream));
        if (times.size() % CALLS_BETWEEN_READINGS == 0 || times.size() == calls.size()) mib.push_back(used_mib() - before);
    }
    const auto info = program.info().value();
    std::cout << "{";
    print("times", times);
    print("mib", mib);
    std::cout << "\"prepare_seconds\": " << preparing / 1e6 << ", \"planned\": " << info.planned << ", \"weight_bytes\": "
              << info.weight_bytes << ", \"scratch_bytes\": " << info.scratch_bytes << "}\n";
}
