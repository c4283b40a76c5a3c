// What each method takes and gives.
#pragma once

#include "methods.hpp"

namespace devbound::triton {

struct Port {
    std::string name;
    devbound_dtype dtype;
    Tensor::Sizes least, most;
    bool is_none;
    // False for an output that only running the model reveals.
    bool is_known;

    Port(const std::string &prefix, const devbound_tensor_info &info)
        : name(prefix + info.path), dtype(info.dtype), is_none(info.is_none), is_known(info.ndim >= 0) {
        if (!is_known) return;
        least.assign(info.min_shape, info.min_shape + info.ndim);
        most.assign(info.max_shape, info.max_shape + info.ndim);
    }
};

struct Signature {
    std::vector<Port> inputs, outputs;
    bool is_replayed, has_state;

    Signature(const std::string &prefix, const Program &program) {
        const devbound_program_info info = program.info().value();
        is_replayed = !info.why_not_replayed;
        has_state = info.state_bytes > 0;
        for (size_t index = 0; index < info.input_count; ++index) {
            inputs.emplace_back(prefix, program.input(index).value());
        }
        for (size_t index = 0; index < info.output_count; ++index) {
            outputs.emplace_back(prefix, program.output(index).value());
        }
    }
};

// One for each of the methods, in their order.
using Signatures = std::vector<Signature>;

}  // namespace devbound::triton
