// The shapes of a call's outputs, which must be known before its results are made.
#pragma once

#include "tensors.hpp"

#include <memory>

using Shapes = std::vector<devbound_shape>;

// Remembers the answer for the last inputs, since asking takes most of a microsecond. The GIL guards it.
class OutputShapes {
public:
    explicit OutputShapes(size_t output_count) : count(output_count) {}

    // Empty if only running the model tells. One that is the model's None has a rank of -1.
    std::shared_ptr<const Shapes> find(int32_t device, devbound_program program, Tensors &inputs);

    void forget() { outputs_ = nullptr; }

    const size_t count;

private:
    bool is_for(Tensors &inputs) const;

    Shapes inputs_;
    std::shared_ptr<const Shapes> outputs_;
};
