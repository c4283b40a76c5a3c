// A model's configuration: what the backend reads from it, and what it adds from the file's signature.
#pragma once

#include <triton/core/tritonbackend.h>

#include "signature.hpp"

namespace devbound::triton {

struct Settings {
    std::string file, method, declarations, ranges;
    devbound_precision precision = DEVBOUND_PRECISION_DEFAULT;
    // Those of the parameter `device`, or else of the KIND_GPU groups. Never empty.
    std::vector<int32_t> gpus;
    // 0 if requests are never joined.
    int64_t max_batch_size = 0;
    std::vector<int64_t> preferred_batch_sizes;
    // How many sequences the server gives one instance at a time, or 0 if the model has none.
    size_t sequence_slots = 0;
    std::chrono::microseconds max_sequence_idle{};
};

Settings read_settings(TRITONBACKEND_Model *model);

// Refuses a configuration that contradicts the signatures, and fills in the rest if the server allows that.
void complete_config(TRITONBACKEND_Model *model, const Signatures &signatures);

}  // namespace devbound::triton
