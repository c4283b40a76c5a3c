// One loaded CUDA delegate. Like the Method that owns it, it serves one call at a time.
#pragma once

#include <executorch/runtime/core/evalue.h>
#include <executorch/runtime/core/span.h>

#include <vector>

#include "argument.hpp"
#include "methods.hpp"

namespace devbound::adapter {

class Delegate {
public:
    // The inputs and then the outputs.
    using Arguments = executorch::runtime::Span<executorch::runtime::EValue *>;

    // It takes over the method of that name.
    static Result<std::shared_ptr<Delegate>> of(std::shared_ptr<Methods> methods, const std::string &name);
    ~Delegate() { methods_->remove(program_); }

    int32_t gpu() const { return methods_->gpu(); }
    devbound_program program() const { return program_; }
    const std::shared_ptr<Methods> &methods() const { return methods_; }

    Error execute(Arguments arguments);

private:
    Delegate(std::shared_ptr<Methods> methods, devbound_program program)
        : methods_(std::move(methods)), program_(program) {}

    Error set_up();
    Error check_kinds(Arguments arguments) const;
    Error describe_inputs(Arguments arguments);
    Error run(Arguments arguments, void *stream);
    Error run_then_resize(Arguments arguments, void *stream);
    Error deliver(const devbound_tensor &result, Tensor &output, void *stream) const;
    devbound_status launch(void *stream);

    std::shared_ptr<Methods> methods_;
    devbound_program program_;
    size_t input_count_ = 0;
    // One of each for every argument, kept so that a call allocates nothing.
    std::vector<devbound_tensor> tensors_;
    std::vector<Extents> extents_;
    // Those for the inputs in `tensors_`, if `knows_shapes_`.
    std::vector<devbound_shape> output_shapes_;
    bool knows_shapes_ = false;
};

}  // namespace devbound::adapter
