// The backend's handling of device buffers, which a server that sees no GPU never passes. The argument is the file of
// pt2-dynamic, which gives x * y and z + 1.
#include "../src/runner.hpp"

#include <deque>

#include "testing.hpp"

using namespace devbound;
using namespace devbound::triton;

namespace {

const char *model_file;
constexpr int64_t kWidth = 8;

struct Fixture {
    std::array<Device, 2> gpus{Device::open(0).value(), Device::open(1).value()};
    Program program = load();
    Runner runner{gpus[1]};

    Program load() const {
        devbound_load_options options{};
        options.flags = DEVBOUND_LOAD_ALLOW_SIZES_BELOW_2;
        return gpus[1].load(model_file, options).value();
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

}  // namespace

int main(int, char **arguments) {
    model_file = arguments[1];
    return testing::run({
        CASE(device_buffers_of_one_request_are_not_copied),
        CASE(requests_from_the_host_and_both_gpus_make_one_call),
        CASE(a_bad_request_in_a_batch_fails_alone),
    });
}
