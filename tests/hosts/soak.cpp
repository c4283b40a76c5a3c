// Four processes with four streams each replay graphs on the last GPU, and check every output: soak SECONDS FOLDER...
// Each folder is a test model's, with one input, one float32 output, fixed shapes and two cases.
#include <devbound.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <string>
#include <thread>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;
using Bytes = std::vector<char>;

constexpr int PROCESSES = 4, STREAMS = 4, CASES = 2, CALLS_PER_WAIT = 4;
constexpr float TOLERANCE = 1e-4f;
constexpr std::chrono::seconds PATIENCE(60);

int32_t device;

void require(bool holds, const char *otherwise) {
    if (holds) return;
    std::fprintf(stderr, "process %d: %s\n", getpid(), otherwise);
    std::_Exit(1);
}

void check(devbound_status status) { require(status == DEVBOUND_OK, devbound_last_error()); }

Bytes read_file(const std::string &path) {
    std::ifstream file(path, std::ios::binary);
    require(file.is_open(), ("cannot open " + path).c_str());
    return {std::istreambuf_iterator<char>(file), {}};
}

devbound_tensor on_device(const devbound_tensor_info &info, void *data) {
    return {data, {DEVBOUND_DEVICE_CUDA, device}, info.ndim, info.dtype, const_cast<int64_t *>(info.max_shape), nullptr, 0};
}

// Sleeps between looks, since sixteen spinning threads would starve whatever runs beside the soak.
void wait_for(void *stream) {
    const auto limit = Clock::now() + PATIENCE;
    devbound_status status;
    while ((status = devbound_synchronize_for(device, stream, 0)) == DEVBOUND_ERROR_TIMEOUT && Clock::now() < limit) {
        std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
    check(status);
}

struct Model {
    devbound_program program;
    devbound_tensor_info input{}, output{};
    Bytes inputs[CASES], outputs[CASES];

    explicit Model(const std::string &folder) {
        const std::string package = folder + "/model.pt2";
        const std::string path = std::ifstream(package) ? package : folder + "/model.pte";
        input.size = output.size = sizeof input;
        check(devbound_load(device, path.c_str(), nullptr, &program));
        check(devbound_program_get_input(device, program, 0, &input));
        check(devbound_program_get_output(device, program, 0, &output));
        for (int which = 0; which < CASES; ++which) {
            inputs[which] = read_file(folder + "/call" + std::to_string(which) + "_in0.bin");
            outputs[which] = read_file(folder + "/call" + std::to_string(which) + "_out0.bin");
        }
    }

    // Queues one call on new blocks, whose output starts as NaN and ends up at `result`.
    void queue(int which, void *result, void *stream) const {
        const size_t input_bytes = inputs[which].size(), output_bytes = outputs[which].size();
        devbound_tensor given = on_device(input, nullptr), made = on_device(output, nullptr);
        check(devbound_alloc(device, input_bytes, stream, &given.data));
        check(devbound_alloc(device, output_bytes, stream, &made.data));
        check(devbound_copy(device, given.data, inputs[which].data(), input_bytes, stream));
        check(devbound_memset(device, made.data, 0xff, output_bytes, stream));
        check(devbound_execute(device, program, &given, 1, &made, 1, stream));
        check(devbound_copy(device, result, made.data, output_bytes, stream));
        check(devbound_free(device, given.data, stream));
        check(devbound_free(device, made.data, stream));
    }

    void run_on_host_tensors(int which, void *stream) const {
        Bytes given_bytes = inputs[which], made_bytes(outputs[which].size(), -1);
        devbound_tensor given = on_device(input, given_bytes.data()), made = on_device(output, made_bytes.data());
        given.device = made.device = {DEVBOUND_DEVICE_CPU, 0};
        check(devbound_execute(device, program, &given, 1, &made, 1, stream));
        verify(which, made_bytes.data());
    }

    void verify(int which, const void *result) const {
        const auto *expected = reinterpret_cast<const float *>(outputs[which].data());
        for (size_t at = 0; at < outputs[which].size() / sizeof(float); ++at) {
            require(std::fabs(static_cast<const float *>(result)[at] - expected[at]) <= TOLERANCE, "an output is wrong");
        }
    }
};

void drive_stream(const std::vector<Model> &models, Clock::time_point end) {
    size_t largest = 0;
    for (const Model &model : models) largest = std::max(largest, model.outputs[0].size());
    void *stream, *results[CALLS_PER_WAIT];
    check(devbound_stream_create(device, &stream));
    for (void *&result : results) check(devbound_host_alloc(device, largest, &result));
    // The cases swap places each round, so the last round's results are wrong for this one.
    for (int round = 0; round == 0 || Clock::now() < end; ++round) {
        for (const Model &model : models) {
            for (int call = 0; call < CALLS_PER_WAIT; ++call) model.queue((round + call) % CASES, results[call], stream);
            wait_for(stream);
            for (int call = 0; call < CALLS_PER_WAIT; ++call) model.verify((round + call) % CASES, results[call]);
            for (int which = 0; which < CASES; ++which) model.run_on_host_tensors(which, stream);
        }
    }
    for (void *result : results) check(devbound_host_free(device, result));
    check(devbound_stream_destroy(device, stream));
}

void run_process(int seconds, char **folders, char **folders_end) {
    check(devbound_device_count(&device));
    check(devbound_init(--device, nullptr));
    const std::vector<Model> models(folders, folders_end);
    const auto end = Clock::now() + std::chrono::seconds(seconds);
    std::vector<std::thread> threads;
    for (int stream = 0; stream < STREAMS; ++stream) threads.emplace_back([&] { drive_stream(models, end); });
    for (std::thread &thread : threads) thread.join();

    unsigned long long replays = 0;
    for (const Model &model : models) {
        devbound_program_info info{};
        info.size = sizeof info;
        check(devbound_program_get_info(device, model.program, &info));
        require(info.replays == info.calls, "some calls did not run as a graph");
        replays += info.replays;
        check(devbound_destroy(device, model.program));
    }
    check(devbound_shutdown(device));
    std::printf("process %d: %llu replays on %d streams in %d s, all right\n", getpid(), replays, STREAMS, seconds);
}

}  // namespace

int main(int argc, char **argv) {
    require(argc > 2, "expected the arguments SECONDS FOLDER...");
    for (int process = 0; process < PROCESSES; ++process) {
        const pid_t child = fork();
        require(child >= 0, "cannot fork");
        if (child == 0) {
            run_process(std::atoi(argv[1]), argv + 2, argv + argc);
            return 0;
        }
    }
    int succeeded = 0;
    for (int status; wait(&status) > 0;) {
        if (WIFSIGNALED(status)) std::fprintf(stderr, "a process was ended by signal %d\n", WTERMSIG(status));
        succeeded += status == 0;
    }
    return succeeded != PROCESSES;
}
