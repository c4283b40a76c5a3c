// The shapes of a call's outputs, which must be known before its results are made.
#pragma once

#include "results.hpp"
#include "tensors.hpp"

struct Output {
    devbound_shape shape;
    // From the first call that gives PyTorch's tensors.
    const PytorchMaker *maker = nullptr;
};

using Outputs = std::vector<Output>;

// Remembers the answer for the last inputs, since asking takes most of a microsecond. The GIL guards it.
class OutputShapes {
public:
    explicit OutputShapes(size_t output_count) : count(output_count) {}

    // Empty if only running the model tells. One that is the model's None has a rank of -1.
    std::shared_ptr<Outputs> find(int32_t device, devbound_program program, Tensors &inputs);

    void forget() { outputs_ = nullptr; }

    const size_t count;

private:
    bool is_for(Tensors &inputs) const;

    std::vector<devbound_shape> inputs_;
    std::shared_ptr<Outputs> outputs_;
};
