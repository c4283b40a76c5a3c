#include "shapes.hpp"

#include <algorithm>

bool OutputShapes::is_for(Tensors &inputs) const {
    const auto is_same = [](const devbound_shape &known, const devbound_tensor &given) {
        return known.ndim == given.ndim && std::equal(known.shape, known.shape + known.ndim, given.shape);
    };
    return outputs_ && std::equal(inputs_.begin(), inputs_.end(), inputs.data(), is_same);
}

std::shared_ptr<Outputs> OutputShapes::find(int32_t device, devbound_program program, Tensors &inputs) {
    if (is_for(inputs)) return outputs_;
    std::vector<devbound_shape> found(count);
    const auto status = without_gil([&] {
        return api->program_output_shapes(device, program, inputs.data(), inputs.size(), found.data(), count);
    });
    if (status == DEVBOUND_ERROR_UNSUPPORTED) found.clear();
    else check(status);
    const auto outputs = std::make_shared<Outputs>();
    for (const auto &shape : found) outputs->push_back({shape});
    // The library has accepted their ranks.
    inputs_.resize(inputs.size());
    for (size_t index = 0; index < inputs.size(); ++index) {
        inputs_[index].ndim = inputs[index].ndim;
        std::copy_n(inputs[index].shape, inputs[index].ndim, inputs_[index].shape);
    }
    return outputs_ = outputs;
}
