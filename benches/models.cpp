// A worker for one model, through the C interface and as a bare graph: bench_models FOLDER
#include <array>
#include <memory>
#include <thread>
#include <utility>

#include "native.hpp"

namespace {

std::string folder;

devbound_load_options defaults() {
    devbound_load_options options{};
    options.size = sizeof options;
    return options;
}

devbound_program load(const devbound_load_options &options = defaults()) {
    const std::string package = folder + "/model.pt2";
    devbound_program program;
    ok(devbound_load(GPU, (std::ifstream(package) ? package : folder + "/model.pte").c_str(), &options, &program));
    return program;
}

// The first call of the model's cases. It has one input, with at most one dynamic size, and one float32 output.
class Call {
public:
    Call() = default;

    Call(devbound_program program, void *stream, bool on_device) {
        bind(program, stream);
        if (on_device) {
            move_to_device(input_, input_bytes_);
            move_to_device(output_, output_bytes_);
        }
    }

    void bind(devbound_program program, void *stream) {
        program_ = program;
        stream_ = stream;
        devbound_tensor_info info{};
        info.size = sizeof info;
        ok(devbound_program_get_input(GPU, program, 0, &info));
        input_shape_.assign(info.min_shape, info.min_shape + info.ndim);
        int64_t fixed_bytes = info.dtype.bits / 8;
        for (int dim = 0; dim < info.ndim; ++dim) fixed_bytes *= info.min_shape[dim] == info.max_shape[dim] ? info.min_shape[dim] : 1;
        for (int dim = 0; dim < info.ndim; ++dim) {
            if (info.min_shape[dim] != info.max_shape[dim]) input_shape_[dim] = input_bytes_.size() / fixed_bytes;
        }
        input_ = {input_bytes_.data(), {DEVBOUND_DEVICE_CPU, 0}, info.ndim, info.dtype, input_shape_.data(), nullptr, 0};
        ok(devbound_program_output_shapes(GPU, program, &input_, 1, &output_shape_, 1));
        output_ = {output_bytes_.data(), {DEVBOUND_DEVICE_CPU, 0}, output_shape_.ndim, output_shape_.dtype, output_shape_.shape, nullptr, 0};
    }

    void queue() { ok(devbound_execute(GPU, program_, &input_, 1, &output_, 1, stream_)); }

    void queue_and_wait() {
        queue();
        ok(devbound_synchronize(GPU, stream_));
    }

    void prepare() { ok(devbound_program_prepare(GPU, program_, &input_, 1, 1)); }

    void check() {
        const bool on_device = output_.data != output_bytes_.data();
        if (on_device) ok(devbound_copy(GPU, output_bytes_.data(), output_.data, output_bytes_.size(), stream_));
        check_output(folder, reinterpret_cast<float *>(output_bytes_.data()));
        if (on_device) ok(devbound_copy(GPU, output_.data, output_bytes_.data(), output_bytes_.size(), stream_));
    }

private:
    void move_to_device(devbound_tensor &tensor, const std::vector<char> &bytes) {
        ok(devbound_alloc(GPU, bytes.size(), stream_, &tensor.data));
        ok(devbound_copy(GPU, tensor.data, bytes.data(), bytes.size(), stream_));
        tensor.device = {DEVBOUND_DEVICE_CUDA, GPU};
    }

    devbound_program program_;
    void *stream_;
    std::vector<char> input_bytes_ = read_file(folder + "/call0_in0.bin");
    std::vector<char> output_bytes_ = std::vector<char>(read_file(folder + "/call0_out0.bin").size(), -1);
    std::vector<int64_t> input_shape_;
    devbound_shape output_shape_;
    devbound_tensor input_, output_;
};

Contender host_tensors() {
    auto call = std::make_shared<Call>(load(), our_stream(), false);
    return {[=] { return microseconds([&] { call->queue(); }); }, [=] { call->check(); }};
}

// With several sets of tensors, no call has the addresses of the one before.
Contender device_tensors(void *stream, int sets) {
    const auto program = load();
    std::vector<std::shared_ptr<Call>> calls;
    for (int set = 0; set < sets; ++set) calls.push_back(std::make_shared<Call>(program, stream, true));
    return {[calls, next = size_t{0}]() mutable { return microseconds([&] { calls[next++ % calls.size()]->queue_and_wait(); }); },
            [calls] { for (auto &call : calls) call->check(); }};
}

Contender prepared() {
    auto call = std::make_shared<Call>(load(), our_stream(), true);
    call->prepare();
    return {[=] { return microseconds([&] { call->queue_and_wait(); }); }, [=] { call->check(); }};
}

// The same kernels, captured once and then launched and waited for with two driver calls.
Contender bare_graph() {
    void *stream = host_stream();
    auto call = std::make_shared<Call>(load(), stream, true);
    const auto launch = bare_graph_of(stream, [&] { call->queue(); });
    return {[=] { return microseconds(launch); }, [=] { call->check(); }};
}

// The time per call, when each thread has its own stream on one program.
Contender threads(int count) {
    constexpr int CALLS = 100;
    const auto program = load();
    std::vector<std::shared_ptr<Call>> calls;
    for (int thread = 0; thread < count; ++thread) calls.push_back(std::make_shared<Call>(program, our_stream(), false));
    const auto run_all = [calls] {
        std::vector<std::thread> running;
        for (auto &call : calls) running.emplace_back([&] { for (int i = 0; i < CALLS; ++i) call->queue(); });
        for (auto &thread : running) thread.join();
    };
    return {[=] { return microseconds(run_all) / (CALLS * count); }, [calls] { for (auto &call : calls) call->check(); }};
}

// From the file to the first output. A process's first sample also has the time of devbound_init.
Contender load_and_first_call(double init_time) {
    void *stream = our_stream();
    return {[=]() mutable {
        devbound_program program;
        Call call;
        const double time = microseconds([&] {
            call.bind(program = load(), stream);
            call.queue();
        });
        call.check();
        ok(devbound_destroy(GPU, program));
        return time + std::exchange(init_time, 0);
    }};
}

// This must be the worker's first contender, so that nothing is cached.
Contender gpu_memory() {
    return gpu_mib_of([] {
        auto call = std::make_shared<Call>(load(), our_stream(), false);
        for (int i = 0; i < 10; ++i) call->queue();
        return call;
    });
}

// Memory that is the process's own, as opposed to the pages of a mapped file.
double private_mib() {
    std::ifstream status("/proc/self/status");
    double total = 0, kib;
    for (std::string word; status >> word;) {
        if ((word == "RssAnon:" || word == "RssShmem:") && status >> kib) total += kib / 1024;
    }
    return total;
}

// Samples what `measure` says of a load, given its time and the program.
template <typename Measure>
Contender loads(devbound_load_options options, Measure measure) {
    return {[=] {
        devbound_program program;
        const double time = microseconds([&] { program = load(options); }), value = measure(time, program);
        ok(devbound_destroy(GPU, program));
        ok(devbound_trim(GPU));
        return value;
    }};
}

Contender weight_size() {
    return loads(defaults(), [](double, devbound_program program) {
        devbound_program_info info{};
        info.size = sizeof info;
        ok(devbound_program_get_info(GPU, program, &info));
        return double(info.weight_bytes) / (1 << 20);
    });
}

// The most that the process holds while the weights are uploaded, above what it held before.
Contender host_memory_of_load() {
    static double peak;
    auto options = defaults();
    options.progress = [](void *, uint64_t, uint64_t) { peak = std::max(peak, private_mib()); };
    return {[contender = loads(options, [](double, devbound_program) { return peak; })] {
        const double before = peak = private_mib();
        return contender.sample() - before;
    }};
}

// For the dynamic model: 63 batch sizes in turn, which a cache of 4 plans never holds.
Contender new_shapes(uint64_t flags) {
    auto options = defaults();
    options.flags = flags;
    options.max_plans = flags ? 64 : 4;
    const auto program = load(options);
    void *stream = our_stream();
    auto data = std::make_shared<std::array<std::vector<char>, 4>>();
    *data = {read_file(folder + "/call0_in0.bin"), read_file(folder + "/call0_in1.bin"), std::vector<char>(4096), std::vector<char>(256)};
    const auto call = [=](int64_t rows) {
        int64_t wide[] = {rows, 32}, narrow[] = {rows, 16};
        const auto tensor = [&](int index, int rank, int64_t *shape) {
            return devbound_tensor{(*data)[index].data(), {DEVBOUND_DEVICE_CPU, 0}, rank, {DEVBOUND_DTYPE_FLOAT, 32, 1}, shape, nullptr, 0};
        };
        devbound_tensor tensors[] = {tensor(0, 2, wide), tensor(1, 2, wide), tensor(2, 2, narrow), tensor(3, 1, narrow)};
        ok(devbound_execute(GPU, program, tensors, 2, tensors + 2, 2, stream));
    };
    return {[call, turn = 0]() mutable { return microseconds([&] { call(2 + turn++ % 63); }); },
            [=] { check_output(folder, reinterpret_cast<float *>((*data)[2].data())); }};
}

}  // namespace

int main(int argc, char **argv) {
    require(argc == 2, "expected the argument FOLDER");
    folder = argv[1];
    make_primary_context_current();
    const double init_time = microseconds([] { ok(devbound_init(GPU, nullptr)); });
    serve({
        {"host", host_tensors},
        {"device", [] { return device_tensors(our_stream(), 1); }},
        {"device_on_host_stream", [] { return device_tensors(host_stream(), 1); }},
        {"device_moving", [] { return device_tensors(our_stream(), 4); }},
        {"prepared", prepared},
        {"bare_graph", bare_graph},
        {"threads_1", [] { return threads(1); }},
        {"threads_4", [] { return threads(4); }},
        {"load", [=] { return load_and_first_call(init_time); }},
        {"gpu_mib", gpu_memory},
        {"weight_mib", weight_size},
        {"load_only", [] { return loads(defaults(), [](double time, devbound_program) { return time; }); }},
        {"load_host_mib", host_memory_of_load},
        {"new_shapes", [] { return new_shapes(0); }},
        {"new_shapes_without_replay", [] { return new_shapes(DEVBOUND_LOAD_NO_REPLAY); }},
    });
}
