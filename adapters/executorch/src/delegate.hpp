// One loaded CUDA delegate. Like the Method that owns it, it serves one call at a time.
#pragma once

#include <executorch/runtime/core/evalue.h>
#include <executorch/runtime/core/span.h>

#include <vector>

#include "argument.hpp"
#include "gpu.hpp"

namespace devbound::adapter {

class Delegate {
public:
    // The inputs and then the outputs.
    using Arguments = executorch::runtime::Span<executorch::runtime::EValue *>;

    explicit Delegate(Gpu gpu) : gpu_(std::move(gpu)) {}
    ~Delegate();

    int32_t gpu() const { return gpu_.ordinal(); }
    devbound_program program() const { return program_; }
    // Those that it was loaded with.
    const std::string &declarations() const { return declarations_; }

    // It shares the weights and state of `relative`, unless that is 0.
    Error load(std::string_view payload, const devbound_named_data &data, const std::string &method,
               std::string declarations, devbound_program relative);
    // In place of a load: the same weights, and the state as it was at the other's.
    Error clone(const Delegate &other);
    Error execute(Arguments arguments);

private:
    Error set_up();
    Error prepare_if_fixed();
    Error check_kinds(Arguments arguments) const;
    Error describe_inputs(Arguments arguments);
    Error run(Arguments arguments, void *stream);
    Error run_then_resize(Arguments arguments, void *stream);
    Error deliver(const devbound_tensor &result, Tensor &output, void *stream) const;
    devbound_status launch(void *stream);

    Gpu gpu_;
    devbound_program program_ = 0;
    std::string declarations_;
    size_t input_count_ = 0;
    // One of each for every argument, kept so that a call allocates nothing.
    std::vector<devbound_tensor> tensors_;
    std::vector<Extents> extents_;
    // Those for the inputs in `tensors_`, if `knows_shapes_`.
    std::vector<devbound_shape> output_shapes_;
    bool knows_shapes_ = false;
};

}  // namespace devbound::adapter
