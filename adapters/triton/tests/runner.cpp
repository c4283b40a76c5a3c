// The backend's handling of device buffers, which a server that sees no GPU never passes. The argument is the folder
// of the test models. pt2-dynamic gives x * y and z + 1.
#include "../src/runner.hpp"

#include <deque>

#include "../src/sequences.hpp"
#include "testing.hpp"

using namespace devbound;
using namespace devbound::triton;

namespace {

std::string models;
constexpr int64_t kWidth = 8;

struct Fixture {
    std::array<Device, 2> gpus{Device::open(0).value(), Device::open(1).value()};
    Program program = load();
    Runner runner{gpus[1], program};

    Program load() const {
        devbound_load_options options{};
        options.flags = DEVBOUND_LOAD_ALLOW_SIZES_BELOW_2;
        return gpus[1].load(models + "/pt2-dynamic/model.pt2", options).value();
    }
};

// A job whose inputs all hold `value`, with every tensor on that GPU or on the host.
class Client {
public:
    Client(const Fixture &fixture, std::optional<int32_t> gpu, int64_t rows, float value)
        : fixture_(fixture), gpu_(gpu), rows_(rows), value_(value) {
        for (const Tensor::Sizes &shape : {Tensor::Sizes{rows, kWidth}, {rows, kWidth}, {rows}}) {
            job.inputs.push_back({dtype_of<float>(), shape, {place(rows * (shape.size() == 2 ? kWidth : 1), value)}});
        }
        outputs_ = {place(rows * kWidth, -1), place(rows, -1)};
        job.wants = {true, true};
        job.reserve = [this](size_t output, devbound_dtype, const Tensor::Sizes &shape, size_t bytes) {
            EXPECT(shape[0] == rows_ && bytes == outputs_[output].bytes);
            return outputs_[output];
        };
    }

    Job job;

    void expect_answer() const {
        if (job.failure) std::rethrow_exception(job.failure);
        EXPECT(read(outputs_[0]) == std::vector<float>(rows_ * kWidth, value_ * value_));
        EXPECT(read(outputs_[1]) == std::vector<float>(rows_, value_ + 1));
    }

    void expect_failure(const std::string &words) const {
        EXPECT(job.failure);
        testing::expect_words(testing::failure_of([&] { std::rethrow_exception(job.failure); }), {words});
    }

private:
    Span place(size_t count, float value) {
        float *values = on_host_.emplace_back(count, value).data();
        const size_t bytes = count * sizeof value;
        if (!gpu_) return {values, bytes, gpu_};
        const Device &gpu = fixture_.gpus[*gpu_];
        const Buffer &buffer = on_gpu_.emplace_back(gpu.alloc(bytes).value());
        buffer.copy_from(values, bytes).value();
        gpu.synchronize().value();
        return {buffer.get(), bytes, gpu_};
    }

    std::vector<float> read(const Span &span) const {
        std::vector<float> values(span.bytes / sizeof(float));
        if (gpu_) fixture_.gpus[*gpu_].copy(values.data(), span.data, span.bytes).value();
        else std::copy_n(static_cast<float *>(span.data), values.size(), values.begin());
        return values;
    }

    const Fixture &fixture_;
    std::optional<int32_t> gpu_;
    int64_t rows_;
    float value_;
    std::deque<std::vector<float>> on_host_;
    std::vector<Buffer> on_gpu_;
    std::vector<Span> outputs_;
};

void device_buffers_of_one_request_are_not_copied() {
    Fixture fixture;
    Client near(fixture, 1, 4, 3), far(fixture, 0, 4, 5);
    EXPECT(testing::count_calls("Memcpy", [&] { fixture.runner.run_joined(fixture.program, {&near.job}); }) == 0);
    near.expect_answer();
    EXPECT(testing::count_calls("Memcpy", [&] { fixture.runner.run_joined(fixture.program, {&far.job}); }) > 0);
    far.expect_answer();
}

void requests_from_the_host_and_both_gpus_make_one_call() {
    Fixture fixture;
    Client host(fixture, {}, 1, 2), near(fixture, 1, 3, 3), far(fixture, 0, 2, 4), last(fixture, {}, 5, 5);
    fixture.runner.run_joined(fixture.program, {&host.job, &near.job, &far.job, &last.job});
    for (const Client *client : {&host, &near, &far, &last}) client->expect_answer();
    EXPECT(fixture.program.info()->calls == 1);
}

void a_bad_request_in_a_batch_fails_alone() {
    Fixture fixture;
    Client first(fixture, 1, 2, 2), cut(fixture, {}, 2, 3), freed(fixture, 1, 2, 4), full(fixture, {}, 2, 5);
    Client last(fixture, {}, 1, 6);
    cut.job.inputs[1].parts[0].bytes -= 4;
    freed.job.inputs[0].parts[0].data = fixture.gpus[1].alloc(1 << 20)->get();
    full.job.reserve = [](auto...) -> Span { throw std::runtime_error("no room"); };
    fixture.runner.run_joined(fixture.program, {&first.job, &cut.job, &freed.job, &full.job, &last.job});
    first.expect_answer();
    cut.expect_failure("input 1 has 60 bytes, but its shape needs 64");
    freed.expect_failure("input 0");
    full.expect_failure("no room");
    last.expect_answer();
}

// A job for a model of float32 that has one output.
Job job_of(const std::vector<Span> &inputs, const Tensor::Sizes &shape, std::vector<float> &output) {
    Job job;
    for (const Span &input : inputs) job.inputs.push_back({dtype_of<float>(), shape, {input}});
    job.wants = {true};
    job.reserve = [&output](size_t, devbound_dtype, const Tensor::Sizes &, size_t bytes) {
        output.resize(bytes / sizeof(float));
        return Span{output.data(), bytes, {}};
    };
    return job;
}

// These models give 2 * x.add_(y). Only a run shows that the second changes x.
void an_input_that_the_model_changes_stays_as_it_was_in_the_request() {
    const Device gpu = Device::open(1).value();
    const std::vector<float> ones(64, 1);
    const size_t bytes = ones.size() * sizeof(float);
    for (const char *name : {"/pt2-inplace/model.pt2", "/pt2default-cpu-inplace/model.pt2"}) {
        const Program program = gpu.load(models + name).value();
        Runner runner(gpu, program);
        std::vector<float> on_host = ones, other = ones, output;
        const Buffer on_gpu = gpu.alloc(bytes).value();
        on_gpu.copy_from(ones.data(), bytes).value();
        gpu.synchronize().value();
        for (const Span &changed : {Span{on_host.data(), bytes, {}}, Span{on_gpu.get(), bytes, 1}}) {
            Job job = job_of({changed, {other.data(), bytes, {}}}, {4, 16}, output);
            runner.run_alone(program, job);
            EXPECT(!job.failure && output == std::vector<float>(64, 4));
        }
        EXPECT(on_host == ones);
        gpu.copy(on_host.data(), on_gpu.get(), bytes).value();
        EXPECT(on_host == ones);
    }
}

void sequences_that_are_never_ended_hold_no_more_of_the_gpu_than_their_slots_and_lose_nothing() {
    const Device gpu = Device::open(1).value();
    const Methods methods(gpu.load(models + "/pt2-stateful/model.pt2").value());
    Runner runner(gpu, methods[0]);
    Sequences sequences(methods, 2, std::chrono::hours(1));
    const auto step = [&](uint64_t id) {
        std::vector<float> ones(16, 1), output;
        Job job = job_of({{ones.data(), ones.size() * sizeof(float), {}}}, {16}, output);
        runner.run_alone((*sequences.find(id))[0], job);
        EXPECT(!job.failure);
        return output;
    };
    const auto blocks_after_starting = [&](uint64_t first, uint64_t last) {
        for (uint64_t id = first; id <= last; ++id) {
            sequences.start(id);
            step(id);
        }
        gpu.trim().value();
        return gpu.memory_stats()->blocks_in_use;
    };
    const size_t for_two = blocks_after_starting(1, 2);
    EXPECT(blocks_after_starting(3, 10) == for_two);
    const std::vector<float> second_answer = step(10);
    EXPECT(step(1) == second_answer && step(1) != second_answer);
    sequences.end(uint64_t{2});
    EXPECT(!sequences.find(uint64_t{2}));
}

}  // namespace

int main(int, char **arguments) {
    models = arguments[1];
    return testing::run({
        CASE(device_buffers_of_one_request_are_not_copied),
        CASE(requests_from_the_host_and_both_gpus_make_one_call),
        CASE(a_bad_request_in_a_batch_fails_alone),
        CASE(an_input_that_the_model_changes_stays_as_it_was_in_the_request),
        CASE(sequences_that_are_never_ended_hold_no_more_of_the_gpu_than_their_slots_and_lose_nothing),
    });
}
