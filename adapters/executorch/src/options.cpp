#include "options.hpp"

#include <cstdlib>
#include <cstring>

namespace devbound::adapter {
namespace {

using Text = std::array<char, executorch::runtime::kMaxOptionValueLength>;

constexpr const char *kWeightSharing = "weight_sharing_across_methods";
constexpr const char *kDeclarations = "declarations";

std::string key_of(const BackendOption &option) { return {option.key, strnlen(option.key, sizeof option.key)}; }

Error refuse_unknown(const std::string &key) {
    const char *reason = key == "llm_cache_registry_key"
                             ? "off-graph key-value caches are not supported; export the cache as buffers"
                             : "the CUDA backend has no such option";
    return refuse(Error::NotSupported, "the backend option " + key + " is refused: " + reason);
}

}  // namespace

Options::Options()
    : values_{
          {kWeightSharing, false},
          {kDeclarations, Text{}},
          // Every method that can be replayed as a graph is.
          {"enable_cuda_graph_for_method", Text{}},
          // Methods are ordered with each other in any case.
          {"use_shared_cuda_stream", false},
          // Without effect in ExecuTorch 1.6 too, where the export decides what is copied.
          {"skip_copy_output_to_cpu_for_method", Text{}},
      } {}

Error Options::set(Span<const BackendOption> options) {
    auto values = values_;
    for (const BackendOption &option : options) {
        const auto known = values.find(key_of(option));
        if (known == values.end()) {
            return refuse_unknown(key_of(option));
        }
        if (known->second.index() != option.value.index()) {
            const char *type = std::holds_alternative<bool>(known->second) ? "a boolean" : "a string";
            return refuse(Error::InvalidArgument, "the backend option " + known->first + " must be " + type);
        }
        known->second = option.value;
    }
    values_ = std::move(values);
    return Error::Ok;
}

Error Options::get(Span<BackendOption> options) const {
    for (BackendOption &option : options) {
        const auto known = values_.find(key_of(option));
        if (known == values_.end()) {
            return refuse_unknown(key_of(option));
        }
        option.value = known->second;
    }
    return Error::Ok;
}

bool Options::shares_blob_weights() const { return std::get<bool>(values_.at(kWeightSharing)); }

std::string Options::declarations() const {
    const char *variable = std::getenv("DEVBOUND_DECLARATIONS");
    const Text &option = std::get<Text>(values_.at(kDeclarations));
    return std::string(variable ? variable : "") + ";" + std::string(option.data(), strnlen(option.data(), option.size()));
}

}  // namespace devbound::adapter
