// One version of a model, loaded once on each GPU that has instances of it.
#pragma once

#include <mutex>

#include "config.hpp"

namespace devbound::triton {

class Served {
public:
    struct Copy {
        Device gpu;
        Methods methods;
    };

    explicit Served(TRITONBACKEND_Model *model);

    const Settings &settings() const { return settings_; }
    const Signatures &signatures() const { return signatures_; }

    // For a new instance: on that GPU, or else on the one of the settings that has the fewest.
    std::shared_ptr<const Copy> place(std::optional<int32_t> gpu);

private:
    std::shared_ptr<const Copy> copy_on(int32_t gpu);
    Methods load(const Device &gpu, devbound_load_options options) const;
    void prepare(const Program &program, const Signature &signature, size_t instances) const;

    Settings settings_;
    Signatures signatures_;
    std::mutex mutex_;
    // Only instances keep a copy, so their number is its use count.
    std::map<int32_t, std::weak_ptr<const Copy>> copies_;
    // The one that gave the signatures, until the first instance comes.
    std::shared_ptr<const Copy> unclaimed_;
};

}  // namespace devbound::triton
