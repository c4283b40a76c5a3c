// The backend that ExecuTorch knows as "CudaBackend".
#include <executorch/runtime/backend/interface.h>

#include "options.hpp"
#include "sessions.hpp"
#include "text.hpp"

namespace devbound::adapter {
namespace {

using namespace executorch::runtime;

// What the exporter's compile specs say about running the delegate. The rest of them only steered the compiler.
struct Specs {
    std::string method;
    int target = 0;
};

Result<int> parse_target(std::string_view device) {
    constexpr std::string_view prefix = "cuda:";
    if (device == "cuda") {
        return 0;
    }
    if (const auto ordinal = starts_with(device, prefix) ? parse_ordinal(device.substr(prefix.size())) : std::nullopt) {
        return *ordinal;
    }
    return refuse(Error::InvalidProgram, "the file's target_device is \"" + std::string(device) + "\", not cuda:N");
}

Result<Specs> read_specs(ArrayRef<CompileSpec> compile_specs, const char *method) {
    Specs specs{method ? method : "forward"};
    for (const CompileSpec &spec : compile_specs) {
        const std::string key = spec.key;
        const std::string_view value(static_cast<const char *>(spec.value.buffer), spec.value.nbytes);
        if (key == "method_name") {
            specs.method = value;
        } else if (key == "target_device") {
            UNWRAP(target, parse_target(value));
            specs.target = target;
        } else if (starts_with(key, "offgraph_kv")) {
            return refuse(Error::NotSupported, "method " + specs.method + " keeps its key-value cache off-graph (" +
                                                   key + "), which is not supported; export the cache as buffers");
        }
    }
    return specs;
}

// Older files have one blob of weights for each method, which the stock backend shares only on request.
bool names_its_weights(std::string_view payload) { return starts_with(payload, "ETCUDA"); }

class CudaBackend final : public BackendInterface {
public:
    // A missing driver is left to the load, which can say what is wrong.
    bool is_available() const override { return true; }

    Result<DelegateHandle *> init(BackendInitContext &context, FreeableBuffer *processed,
                                  ArrayRef<CompileSpec> compile_specs) const override {
        Options options = current_options();
        RETURN_IF_ERROR(options.set(context.runtime_specs()));
        UNWRAP(specs, read_specs(compile_specs, context.get_method_name()));
        if (!context.get_named_data_map()) {
            return refuse(Error::NotFound, "the program has no named data, where its model library should be");
        }
        NamedData data(*context.get_named_data_map());
        UNWRAP(identity, data.identity());
        UNWRAP(gpu, choose_gpu(specs.target));

        const std::string_view payload(static_cast<const char *>(processed->data()), processed->size());
        const bool shares = names_its_weights(payload) || options.shares_blob_weights();
        std::unique_ptr<Family::Member> member(
            new Family::Member{specs.method, specs.target, options.declarations(),
                               shares ? Family::of(identity) : std::make_shared<Family>()});
        RETURN_IF_ERROR(member->family->join(*member, std::move(gpu), payload, data));
        if (const auto sessions = loading_sessions()) {
            sessions->add(*member, payload, *context.get_named_data_map());
            member->sessions = sessions;
        }
        processed->Free();
        return member.release();
    }

    Error execute(BackendExecutionContext &, DelegateHandle *handle, Span<EValue *> arguments) const override {
        return execute_in_active_session(*static_cast<Family::Member *>(handle), arguments);
    }

    void destroy(DelegateHandle *handle) const override {
        if (const std::unique_ptr<Family::Member> member{static_cast<Family::Member *>(handle)}) {
            if (const auto sessions = member->sessions.lock()) {
                sessions->remove(*member);
            }
            member->family->leave(*member);
        }
    }

    Error set_option(BackendOptionContext &, const Span<BackendOption> &options) override {
        const std::lock_guard lock(mutex_);
        return options_.set({options.data(), options.size()});
    }

    Error get_option(BackendOptionContext &, Span<BackendOption> &options) override {
        return current_options().get(options);
    }

private:
    Options current_options() const {
        const std::lock_guard lock(mutex_);
        return options_;
    }

    mutable std::mutex mutex_;
    Options options_;
};

// Never destroyed, since a static Module may outlive it.
__attribute__((constructor)) void register_cuda_backend() {
    const Error error = register_backend({"CudaBackend", new CudaBackend});
    if (error != Error::Ok) {
        refuse(error, "devbound cannot register as CudaBackend; link it in place of the stock backend, not beside it");
    }
}

}  // namespace
}  // namespace devbound::adapter
