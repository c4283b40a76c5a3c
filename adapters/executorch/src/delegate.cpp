#include "delegate.hpp"

#include <executorch/extension/cuda/caller_stream.h>
#include <executorch/runtime/core/exec_aten/util/dim_order_util.h>

#include <algorithm>

#include "block.hpp"

namespace devbound::adapter {

Result<std::shared_ptr<Delegate>> Delegate::of(std::shared_ptr<Methods> methods, const std::string &name) {
    UNWRAP(program, methods->find(name));
    const std::shared_ptr<Delegate> delegate(new Delegate(std::move(methods), program));
    RETURN_IF_ERROR(delegate->set_up());
    return delegate;
}

Error Delegate::set_up() {
    devbound_program_info info{};
    info.size = sizeof info;
    RETURN_IF_ERROR(check(devbound_program_get_info(gpu(), program_, &info)));
    input_count_ = info.input_count;
    tensors_.resize(info.input_count + info.output_count);
    extents_.resize(tensors_.size());
    output_shapes_.resize(info.output_count);
    // Without it the calls are only slower, and whatever is wrong will fail those too.
    devbound_program_prepare_range(gpu(), program_, nullptr, 1);
    return Error::Ok;
}

Error Delegate::execute(Arguments arguments) {
    RETURN_IF_ERROR(check_kinds(arguments));
    RETURN_IF_ERROR(describe_inputs(arguments));
    if (const auto stream = executorch::extension::cuda::getCallerStream()) {
        return run(arguments, *stream);
    }
    // A host that takes a device output at its label, as ExecuTorch's Python runtime does, waits for the wrong GPU.
    bool must_wait = false;
    for (size_t index = 0; index < arguments.size(); ++index) {
        const Tensor &tensor = arguments[index]->toTensor();
        if (tensor.device_type() == executorch::aten::DeviceType::CPU) {
            continue;
        }
        Block *block = Block::around(tensor.const_data_ptr());
        RETURN_IF_ERROR(block ? block->claim() : Error::Ok);
        must_wait |= index >= input_count_ && tensor.device_index() != gpu() && !(block && block->is_read_back());
    }
    RETURN_IF_ERROR(run(arguments, kThreadStream));
    return must_wait ? check(devbound_synchronize(gpu(), kThreadStream)) : Error::Ok;
}

Error Delegate::check_kinds(Arguments arguments) const {
    if (arguments.size() != tensors_.size()) {
        return refuse(Error::InvalidProgram, "the program passes " + std::to_string(arguments.size()) +
                                                 " arguments to a delegate that has " +
                                                 std::to_string(tensors_.size()));
    }
    for (size_t index = 0; index < arguments.size(); ++index) {
        if (!arguments[index]->isTensor()) {
            return refuse(Error::NotSupported, "argument " + std::to_string(index) +
                                                   " of a CUDA delegate is not a tensor; export it as one");
        }
    }
    return Error::Ok;
}

Error Delegate::describe_inputs(Arguments arguments) {
    for (size_t index = 0; index < input_count_; ++index) {
        const Tensor &input = arguments[index]->toTensor();
        knows_shapes_ = knows_shapes_ && has_shape(input, tensors_[index].shape, tensors_[index].ndim);
        RETURN_IF_ERROR(describe(input, gpu(), extents_[index], tensors_[index]));
    }
    return Error::Ok;
}

devbound_status Delegate::launch(void *stream) {
    return devbound_execute(gpu(), program_, tensors_.data(), input_count_, tensors_.data() + input_count_,
                            output_shapes_.size(), stream);
}

Error Delegate::run(Arguments arguments, void *stream) {
    if (!knows_shapes_) {
        const devbound_status status = devbound_program_output_shapes(gpu(), program_, tensors_.data(), input_count_,
                                                                      output_shapes_.data(), output_shapes_.size());
        if (status == DEVBOUND_ERROR_UNSUPPORTED) {
            return run_then_resize(arguments, stream);
        }
        RETURN_IF_ERROR(check(status));
        knows_shapes_ = true;
    }
    for (size_t index = input_count_; index < arguments.size(); ++index) {
        Tensor &output = arguments[index]->toTensor();
        const devbound_shape &result = output_shapes_[index - input_count_];
        RETURN_IF_ERROR(resize_output(output, result.shape, result.ndim));
        RETURN_IF_ERROR(describe(output, gpu(), extents_[index], tensors_[index]));
    }
    return check(launch(stream));
}

// For sizes that depend on the data: devbound allocates the results, and they are copied to the outputs.
Error Delegate::run_then_resize(Arguments arguments, void *stream) {
    std::fill(tensors_.begin() + input_count_, tensors_.end(), devbound_tensor{});
    Error error = check(launch(stream));
    for (size_t index = input_count_; index < arguments.size(); ++index) {
        if (error == Error::Ok) {
            error = deliver(tensors_[index], arguments[index]->toTensor(), stream);
        }
        check(devbound_tensor_release(gpu(), &tensors_[index], stream));
    }
    return error;
}

Error Delegate::deliver(const devbound_tensor &result, Tensor &output, void *stream) const {
    const bool is_row_major = executorch::runtime::is_contiguous_dim_order(output.dim_order().data(), output.dim());
    if (!is_row_major || result.dtype.bits != 8 * output.element_size()) {
        return refuse(Error::NotSupported,
                      "an output whose size depends on the data must be row-major, and of the "
                      "result's type; make it contiguous before exporting");
    }
    RETURN_IF_ERROR(resize_output(output, result.shape, result.ndim));
    return copy_and_wait(gpu(), output.mutable_data_ptr(), result.data, output.nbytes(), stream);
}

}  // namespace devbound::adapter
