#include "served.hpp"

#include <algorithm>
#include <set>

namespace devbound::triton {

Served::Served(TRITONBACKEND_Model *model) : settings_(read_settings(model)) {
    unclaimed_ = copy_on(settings_.gpus[0]);
    const Methods &methods = unclaimed_->methods;
    for (size_t index = 0; index < methods.size(); ++index) signatures_.emplace_back(methods.prefix(index), methods[index]);
    complete_config(model, signatures_);
    settings_ = read_settings(model);
}

std::shared_ptr<const Served::Copy> Served::place(std::optional<int32_t> gpu) {
    const std::lock_guard lock(mutex_);
    const auto instances = [&](int32_t on) {
        return copies_[on].use_count() - (unclaimed_ && unclaimed_->gpu.device() == on);
    };
    const auto has_fewer = [&](int32_t one, int32_t other) { return instances(one) < instances(other); };
    const auto copy = copy_on(gpu.value_or(*std::min_element(settings_.gpus.begin(), settings_.gpus.end(), has_fewer)));
    if (copy == unclaimed_) unclaimed_.reset();
    for (size_t index = 0; index < signatures_.size(); ++index) {
        prepare(copy->methods[index], signatures_[index], copy.use_count());
    }
    return copy;
}

std::shared_ptr<const Served::Copy> Served::copy_on(int32_t ordinal) {
    if (auto copy = copies_[ordinal].lock()) return copy;
    devbound_load_options options{};
    // A batch may have one row, which says nothing of the other sizes.
    const std::string declarations = (settings_.max_batch_size ? "input*[0] >= 1;" : "") + settings_.declarations;
    options.declarations = declarations.c_str();
    options.precision = settings_.precision;
    Device gpu = Device::open(ordinal).value();
    Methods methods = load(gpu, options);
    auto copy = std::make_shared<const Copy>(Copy{std::move(gpu), std::move(methods)});
    copies_[ordinal] = copy;
    return copy;
}

Methods Served::load(const Device &gpu, devbound_load_options options) const {
    if (settings_.method != "*") {
        options.method = settings_.method.empty() ? nullptr : settings_.method.c_str();
        auto one = gpu.load(settings_.file, options);
        const bool has_no_main_method = !options.method && one.status() == DEVBOUND_ERROR_NOT_FOUND;
        if (!has_no_main_method) return Methods(std::move(one).value());
    }
    return Methods(gpu.load_model(settings_.file, options).value());
}

// Sequences run on clones, which would not gain.
void Served::prepare(const Program &program, const Signature &signature, size_t instances) const {
    if (!signature.is_replayed || settings_.sequence_slots) return;
    const bool is_batched = settings_.max_batch_size > 0;
    const auto varies = [&](const Port &port) { return !std::equal(port.least.begin() + is_batched, port.least.end(), port.most.begin() + is_batched); };
    const bool has_other_sizes = std::any_of(signature.inputs.begin(), signature.inputs.end(), varies);
    if (has_other_sizes || settings_.max_batch_size > 1) {
        const std::string batch = is_batched ? "input0[0] = 1.." + std::to_string(settings_.max_batch_size) + ";" : "";
        auto prepared = program.prepare_range(batch + settings_.ranges, instances);
        // Sizes that are only our guess need not suit the model.
        if (!settings_.ranges.empty()) std::move(prepared).value();
    }
    if (has_other_sizes) return;
    std::set<int64_t> batches(settings_.preferred_batch_sizes.begin(), settings_.preferred_batch_sizes.end());
    batches.insert({1, std::max<int64_t>(settings_.max_batch_size, 1)});
    for (const int64_t batch : batches) {
        std::vector<Tensor> inputs;
        for (Port port : signature.inputs) {
            if (is_batched) port.least[0] = port.most[0] = batch;
            inputs.emplace_back(nullptr, devbound_device{}, port.dtype, port.least);
        }
        program.prepare(inputs, instances).value();
    }
}

}  // namespace devbound::triton
