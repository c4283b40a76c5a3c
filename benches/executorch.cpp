// A worker for one model in ExecuTorch's Module, on whichever CUDA backend is loaded: bench_executorch FOLDER [graphs]
#include <executorch/extension/module/module.h>
#include <executorch/extension/tensor/tensor.h>
#include <executorch/runtime/backend/interface.h>
#include <executorch/runtime/backend/options.h>

#include <memory>

#include "driver.hpp"

using namespace executorch::extension;
using namespace executorch::runtime;

namespace {

std::string folder;

// The first call of the model's cases, from CPU tensor to CPU tensor. Only the input's last size may be dynamic.
class Call {
public:
    void load() {
        require(module_.load_forward() == Error::Ok, "the load failed");
        const auto meta = module_.method_meta("forward")->input_tensor_meta(0);
        std::vector<int> sizes(meta->sizes().begin(), meta->sizes().end());
        sizes.back() = sizes.back() * input_bytes_.size() / meta->nbytes();
        input_ = from_blob(input_bytes_.data(), sizes, meta->scalar_type());
        arguments_ = {EValue(*input_)};
    }

    void run() {
        const auto outputs = module_.forward(arguments_);
        require(outputs.ok(), "the call failed");
        output_ = outputs->at(0).toTensor().mutable_data_ptr<float>();
    }

    void check() { check_output(folder, output_); }

private:
    Module module_{folder + "/model.pte", folder + "/aoti_cuda_blob.ptd"};
    std::vector<char> input_bytes_ = read_file(folder + "/call0_in0.bin");
    TensorPtr input_;
    std::vector<EValue> arguments_;
    float *output_ = nullptr;
};

std::shared_ptr<Call> warm_call() {
    auto call = std::make_shared<Call>();
    call->load();
    for (int i = 0; i < 10; ++i) call->run();
    return call;
}

Contender host_tensors() {
    auto call = warm_call();
    return {[=] { return microseconds([&] { call->run(); }); }, [=] { call->check(); }};
}

Contender load_and_first_call() {
    return {[] {
        Call call;
        const double time = microseconds([&] {
            call.load();
            call.run();
        });
        call.check();
        return time;
    }};
}

}  // namespace

int main(int argc, char **argv) {
    require(argc >= 2, "expected the arguments FOLDER [graphs]");
    folder = argv[1];
    make_primary_context_current();
    if (argc > 2) {
        BackendOptions<1> options;
        options.set_option("enable_cuda_graph_for_method", "forward");
        require(set_option("CudaBackend", options.view()) == Error::Ok, "the graph option was refused");
    }
    serve({{"host", host_tensors}, {"load", load_and_first_call}, {"gpu_mib", [] { return gpu_mib_of(warm_call); }}});
}
