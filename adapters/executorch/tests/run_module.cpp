// Runs test models through ExecuTorch's Module, on whichever CUDA backend is loaded, and prints every output.
//
//     run_module [SETTING=VALUE]... model=FOLDER [[SETTING=VALUE]... model=FOLDER]...
//
// Each model is loaded and run on a thread of its own, with the settings before it, and destroyed on the main thread.
//
//     scope=N          load inside a DeviceScope
//     current=N        load with that GPU current
//     load=first       leave the other methods until their first call
//     weights=FILE     another .ptd, or none if empty
//     option=KEY       set that backend option to true; load_option=KEY does so for this load only
//     tensors=device   pass inputs from ExecuTorch's device allocator; tensors=own takes them from the driver
//     stream=N         call on a stream of that GPU
//     threads=new      make each call, and read each output, on a new thread
//     read=last        read no output but the last call's, so that nothing waits in between
//     sessions=NAME    load in a context with that buffer, and make the calls in three sessions and in none, in turns
//     session=stale    make them in a destroyed session; session=foreign in one of a context that lacks a method
//     session=ended    make them after the context is destroyed
//     time=N           print the median time of N more calls
#include <devbound.h>
#include <dlfcn.h>
#include <executorch/extension/cuda/caller_stream.h>
#include <executorch/extension/module/module.h>
#include <executorch/runtime/backend/interface.h>

#include <chrono>
#include <devbound/executorch.hpp>
#include <devbound/mutable_state.hpp>
#include <filesystem>
#include <future>
#include <iomanip>
#include <iostream>

#include "cases.hpp"

using namespace executorch::backends::cuda::detail;
using namespace executorch::extension;
using namespace executorch::runtime;
using executorch::aten::Device;
using executorch::aten::DeviceType;

namespace {

void require(Error error, const std::string &step) {
    if (error != Error::Ok) {
        throw std::runtime_error(step + " failed: " + to_string(error));
    }
}

template <typename... Arguments>
void driver(const char *name, Arguments... arguments) {
    const char *path = std::getenv("DEVBOUND_DRIVER");
    void *function = dlsym(dlopen(path ? path : "libcuda.so.1", RTLD_NOW), name);
    if (!function || reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) != 0) {
        throw std::runtime_error(std::string(name) + " failed");
    }
}

void make_current(int gpu) {
    void *context = nullptr;
    driver("cuInit", 0);
    driver("cuDevicePrimaryCtxRetain", &context, gpu);
    driver("cuCtxSetCurrent", context);
}

cudaStream_t create_stream(int gpu) {
    constexpr unsigned non_blocking = 1;
    cudaStream_t stream = nullptr;
    make_current(gpu);
    driver("cuStreamCreate", &stream, non_blocking);
    return stream;
}

// The label is the file's cuda:0, whichever GPU the memory is on.
TensorPtr to_device(const TensorPtr &tensor, bool from_driver) {
    const Device label(DeviceType::CUDA, 0);
    if (!from_driver) {
        return clone_tensor_ptr_to(tensor, label);
    }
    void *memory = nullptr;
    driver("cuMemAlloc_v2", &memory, tensor->nbytes());
    DeviceAllocator &allocator = *get_device_allocator(label.type());
    require(allocator.copy_host_to_device(memory, tensor->const_data_ptr(), tensor->nbytes(), label.index()), "copy");
    const std::vector<int> sizes(tensor->sizes().begin(), tensor->sizes().end());
    return make_tensor_ptr(sizes, memory, tensor->scalar_type(), label);
}

void print_gpus(const char *moment) {
    int count = 0;
    driver("cuDeviceGetCount", &count);
    std::string contexts, used;
    for (int gpu = 0; gpu < count; ++gpu) {
        unsigned flags = 0;
        int is_active = 0;
        driver("cuDevicePrimaryCtxGetState", gpu, &flags, &is_active);
        contexts += is_active ? " " + std::to_string(gpu) : "";
        used += devbound_health(gpu) != DEVBOUND_ERROR_NOT_INITIALIZED ? " " + std::to_string(gpu) : "";
    }
    std::cout << moment << " contexts:" << contexts << "\n" << moment << " devbound:" << used << "\n";
}

class Job {
public:
    explicit Job(std::map<std::string, std::string> settings)
        : settings_(std::move(settings)), calls_(read_calls(settings_.at("model"))) {
        const std::string folder = settings_.at("model"), usual = folder + "/aoti_cuda_blob.ptd";
        const std::string weights = has("weights")                   ? settings_.at("weights")
                                    : std::filesystem::exists(usual) ? usual
                                                                     : "";
        module_ = std::make_unique<Module>(folder + "/model.pte", std::vector<std::string>(!weights.empty(), weights));
    }

    void load() {
        if (has("current")) {
            make_current(number("current"));
        }
        std::optional<devbound::DeviceScope> scope;
        if (has("scope")) {
            scope.emplace(number("scope"));
        }
        if (has("option")) {
            BackendOption option = enabled("option");
            require(set_option("CudaBackend", {&option, 1}), "set_option");
            option.value = false;
            require(get_option("CudaBackend", {&option, 1}), "get_option");
            require(std::get<bool>(option.value) ? Error::Ok : Error::Internal, "reading the option back");
        }
        if (has("load_option")) {
            BackendOption option = enabled("load_option");
            LoadBackendOptionsMap options;
            require(options.set_options("CudaBackend", {&option, 1}), "set_options");
            require(module_->load(options), "load");
        }
        if (has("sessions")) {
            context_ = mutable_state_create_context();
            mutable_state_register_fqns(context_, {settings_.at("sessions")});
            mutable_state_begin_load(context_);
        }
        for (Call &call : calls_) {
            require(module_->load_method(has("load") ? calls_[0].method : call.method), "load");
            for (TensorPtr &input : call.inputs) {
                input = has("tensors") ? to_device(input, settings_.at("tensors") == "own") : input;
            }
        }
    }

    std::string run() {
        if (has("sessions")) {
            return run_in_sessions();
        }
        if (has("stream")) {
            stream_ = create_stream(number("stream"));
        }
        std::ostringstream report;
        for (const Call &call : calls_) {
            std::vector<EValue> outputs;
            step([&] { outputs = execute(call); });
            if (has("read") && &call != &calls_.back()) {
                continue;
            }
            for (const EValue &output : outputs) {
                step([&] { print(report, output.toTensor()); });
            }
        }
        if (has("time")) {
            step([&] { report << "microseconds: " << median_call(number("time")) << "\n"; });
        }
        return report.str();
    }

private:
    bool has(const char *setting) const { return settings_.count(setting) != 0; }
    int number(const char *setting) const { return std::stoi(settings_.at(setting)); }

    int create_session() const {
        const Result<int> session = mutable_state_create_session(context_);
        require(session.error(), "create_session");
        return *session;
    }

    // Each session is one call behind the one before it, and begins after that one has changed its state.
    std::string run_in_sessions() {
        require(mutable_state_available(context_) ? mutable_state_validate_coverage(context_) : Error::Internal,
                "coverage");
        const std::string mistake = has("session") ? settings_.at("session") : "";
        if (mistake == "foreign") {
            mutable_state_end_load();
        }
        std::vector<int> sessions{-1};
        std::array<std::ostringstream, 4> reports;
        for (size_t turn = 0; turn < calls_.size() + reports.size(); ++turn) {
            if (sessions.size() < reports.size()) {
                sessions.insert(sessions.end() - 1, create_session());
            }
            if (mistake == "stale") {
                mutable_state_destroy_session(context_, sessions[0]);
            }
            if (mistake == "ended") {
                mutable_state_destroy_context(context_);
            }
            for (size_t index = 0; index <= turn && index < reports.size(); ++index) {
                if (turn - index < calls_.size()) {
                    mutable_state_set_active(context_, sessions[index]);
                    for (const EValue &output : execute(calls_[turn - index])) {
                        print(reports[index], output.toTensor());
                    }
                }
            }
        }
        mutable_state_end_load();
        for (const std::ostringstream &report : reports) {
            require(report.str() == reports[0].str() ? Error::Ok : Error::Internal, "comparing the sessions");
        }
        // The context is left to show that its sessions end with the methods.
        return reports[0].str() + "session bytes: " + std::to_string(mutable_state_bytes_per_session(context_)) + "\n";
    }

    BackendOption enabled(const char *setting) const {
        BackendOption option;
        settings_.at(setting).copy(option.key, sizeof option.key - 1);
        option.value = true;
        return option;
    }

    void step(const std::function<void()> &work) const {
        std::async(has("threads") ? std::launch::async : std::launch::deferred, [&] {
            std::optional<cuda::CallerStreamGuard> guard;
            if (stream_) {
                guard.emplace(stream_);
            }
            work();
        }).get();
    }

    std::vector<EValue> execute(const Call &call) {
        auto outputs = module_->execute(call.method, std::vector<EValue>(call.inputs.begin(), call.inputs.end()));
        require(outputs.error(), "execute");
        return std::move(*outputs);
    }

    double median_call(int count) {
        std::vector<std::chrono::duration<double, std::micro>> times(count);
        for (auto &time : times) {
            const auto start = std::chrono::steady_clock::now();
            execute(calls_[0]);
            time = std::chrono::steady_clock::now() - start;
        }
        std::sort(times.begin(), times.end());
        return times.at(count / 2).count();
    }

    static void print(std::ostream &report, const executorch::aten::Tensor &output) {
        TensorPtr tensor = make_tensor_ptr(output);
        if (output.device_type() != DeviceType::CPU) {
            tensor = clone_tensor_ptr_to(tensor, Device(DeviceType::CPU));
        }
        report << "output: [";
        for (ssize_t dim = 0; dim < tensor->dim(); ++dim) {
            report << (dim ? ", " : "") << tensor->size(dim);
        }
        report << "] " << std::hex << std::setfill('0');
        for (size_t index = 0; index < tensor->nbytes(); ++index) {
            report << std::setw(2) << +static_cast<const uint8_t *>(tensor->const_data_ptr())[index];
        }
        report << std::dec << "\n";
    }

    std::map<std::string, std::string> settings_;
    std::vector<Call> calls_;
    std::unique_ptr<Module> module_;
    cudaStream_t stream_ = nullptr;
    int context_ = 0;
};

std::vector<Job> parse(int count, char **arguments) {
    std::vector<Job> jobs;
    std::map<std::string, std::string> settings;
    for (const std::string argument : Span<char *>(arguments, count)) {
        const size_t equals = argument.find('=');
        settings[argument.substr(0, equals)] = argument.substr(equals + 1);
        if (settings.count("model")) {
            jobs.emplace_back(std::exchange(settings, {}));
        }
    }
    return jobs;
}

}  // namespace

int main(int argc, char **argv) try {
    std::vector<Job> jobs = parse(argc - 1, argv + 1);
    std::vector<std::future<std::string>> reports;
    for (Job &job : jobs) {
        reports.push_back(std::async(std::launch::async, [&job] {
            job.load();
            return job.run();
        }));
    }
    for (auto &report : reports) {
        std::cout << report.get();
    }
    print_gpus("loaded");
    jobs.clear();
    print_gpus("destroyed");
} catch (const std::exception &error) {
    std::cerr << error.what() << "\n";
    return 1;
}
