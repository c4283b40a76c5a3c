// A worker for what must grow no faster than threads, plans or clones do: bench_scaling MODELS
#include <atomic>
#include <mutex>
#include <thread>

#include "native.hpp"

namespace {

std::string models;

// The time of an allocate-and-free pair, among all the pairs that `count` threads make, each on its own stream.
Contender pool_threads(int count, bool has_outer_mutex) {
    std::vector<void *> streams(count);
    std::generate(streams.begin(), streams.end(), our_stream);
    return {[=] {
        std::mutex outer;
        std::atomic<bool> is_over{false};
        std::atomic<size_t> pairs{0};
        const auto in_turn = [&](auto call) {
            const auto held = has_outer_mutex ? std::unique_lock(outer) : std::unique_lock<std::mutex>();
            ok(call());
        };
        const auto work = [&](void *stream) {
            size_t made = 0;
            for (void *block; !is_over; ++made) {
                in_turn([&] { return devbound_alloc(GPU, size_t{512} << made % 8, stream, &block); });
                in_turn([&] { return devbound_free(GPU, block, stream); });
            }
            pairs += made;
        };
        const double time = microseconds([&] {
            std::vector<std::thread> running;
            for (void *stream : streams) running.emplace_back(work, stream);
            std::this_thread::sleep_for(std::chrono::milliseconds(200));
            is_over = true;
            for (auto &thread : running) thread.join();
        });
        return time / pairs;
    }};
}

devbound_program load(const std::string &file, size_t max_plans) {
    devbound_load_options options{};
    options.size = sizeof options;
    options.max_plans = max_plans;
    devbound_program program;
    ok(devbound_load(GPU, (models + file).c_str(), &options, &program));
    return program;
}

// The model's last two inputs have any length and its double.
devbound_program with_plans(int count) {
    const auto program = load("/pt2default-summed/model.pt2", count);
    devbound_program_info info{};
    info.size = sizeof info;
    ok(devbound_program_get_info(GPU, program, &info));
    std::vector<devbound_shape> outputs(info.output_count);
    for (int64_t length = 2; length < 2 + count; ++length) {
        int64_t sizes[] = {2, 2, 4, length, 2 * length};
        std::vector<devbound_tensor> inputs;
        for (int64_t &size : sizes) inputs.push_back({nullptr, {DEVBOUND_DEVICE_CPU, 0}, 1, {DEVBOUND_DTYPE_FLOAT, 32, 1}, &size, nullptr, 0});
        ok(devbound_program_output_shapes(GPU, program, inputs.data(), inputs.size(), outputs.data(), outputs.size()));
    }
    ok(devbound_program_get_info(GPU, program, &info));
    require(info.plans == size_t(count), "the program does not keep its plans");
    return program;
}

Contender record_plans(int count) {
    return {[=] {
        devbound_program program;
        const double time = microseconds([&] { program = with_plans(count); });
        ok(devbound_destroy(GPU, program));
        return time;
    }};
}

// The time to make `count` clones that all live at once.
Contender clones(devbound_program original, int count) {
    return {[=] {
        std::vector<devbound_program> made(count);
        const double time = microseconds([&] { for (auto &clone : made) ok(devbound_program_clone(GPU, original, &clone)); });
        for (auto clone : made) ok(devbound_destroy(GPU, clone));
        return time;
    }};
}

}  // namespace

int main(int argc, char **argv) {
    require(argc == 2, "expected the argument MODELS");
    models = argv[1];
    make_primary_context_current();
    ok(devbound_init(GPU, nullptr));
    Contenders offered;
    for (int count : {2, 200}) {
        offered["pool_" + std::to_string(count)] = [=] { return pool_threads(count, false); };
        offered["pool_behind_mutex_" + std::to_string(count)] = [=] { return pool_threads(count, true); };
    }
    for (int count : {1000, 10000}) {
        offered["record_plans_" + std::to_string(count)] = [=] { return record_plans(count); };
        offered["clone_plans_" + std::to_string(count)] = [=] { return clones(with_plans(count), 1); };
        offered["clones_" + std::to_string(5 * count)] = [=] { return clones(load("/et16-mlp/model.pte", 0), 5 * count); };
    }
    serve(offered);
}
