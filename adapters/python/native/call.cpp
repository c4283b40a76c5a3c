#include "call.hpp"

#include "pytorch.hpp"

#include <algorithm>

namespace {

size_t bytes_of(const devbound_tensor &tensor) {
    size_t bytes = tensor.dtype.bits / 8;
    for (int dim = 0; dim < tensor.ndim; ++dim) bytes *= tensor.shape[dim];
    return bytes;
}

}  // namespace

Call::Call(const Signature &signature, PyObject *gpu, PyObject *positional, PyObject *keywords)
    : program_(signature.program),
      outline_(signature.outline),
      lane_(gpu),
      inputs_(lane_, signature.paths.match(positional, keywords), signature.paths.all(), true),
      outputs_(signature.shapes.count),
      results_(signature.shapes.count) {}

Call::~Call() {
    if (is_in_flight_) without_gil([&] { return wait(DEVBOUND_FOREVER); });
    for (size_t index = 0; index < outputs_.size(); ++index) {
        if (outputs_.is_set(index) || !outputs_[index].dtype.bits) continue;
        without_gil([&] { return api->tensor_release(lane_.device, &outputs_[index], inputs_.stream); });
    }
}

Ref Call::make_result(Tensors &into, size_t index, Output &output) {
    static const std::string path = "a result";
    Ref result;
    if (inputs_.kind == Kind::pytorch) {
        if (!is_pytorchs_current_device_) is_pytorchs_current_device_ = pytorch::is_current(lane_.device);
        if (!output.maker) {
            // Making it may let another thread run, which may then be using one of its own.
            pytorch::Maker maker(lane_.device, output.shape);
            if (!output.maker) output.maker = std::move(maker);
        }
        into.set_pytorch(index, result = output.maker->empty(*is_pytorchs_current_device_), path);
        return result;
    }
    const auto &[rank, dtype, shape] = output.shape;
    const Ref sizes = integers(shape, rank), code = integer(dtype.code), bits = integer(dtype.bits);
    if (inputs_.kind == Kind::numpy) {
        into.set_ndarray(index, result = call(helpers.empty_on_host, sizes, code, bits), path);
    } else {
        static PyObject *export_name = interned("__dlpack__");
        const Ref stream = integer(reinterpret_cast<intptr_t>(inputs_.stream));
        result = call(helpers.empty_on_gpu, lane_.gpu, sizes, code, bits, stream);
        into.set_capsule(index, call(attribute(result, export_name)));
    }
    return result;
}

void Call::allocate_outputs(Outputs &outputs) {
    for (size_t index = 0; index < outputs.size(); ++index) {
        if (outputs[index].shape.ndim >= 0) results_[index] = make_result(outputs_, index, outputs[index]);
    }
}

// Without the GIL.
devbound_status Call::wait(uint64_t microseconds) {
    const auto copied = is_copying_ ? api->event_wait(lane_.device, lane_.copied, microseconds) : DEVBOUND_OK;
    return copied ? copied : api->event_wait(lane_.device, lane_.event, microseconds);
}

// Without the GIL.
devbound_status Call::launch(bool waits) {
    const auto run = [&](auto function, auto... more) {
        return function(lane_.device, program_, inputs_.tensors.data(), inputs_.tensors.size(), outputs_.data(),
                        outputs_.size(), inputs_.stream, more...);
    };
    for (size_t index = 0; inputs_.kind == Kind::numpy && index < outputs_.size(); ++index) {
        if (bytes_of(outputs_[index])) return run(api->execute);
    }
    // Threads share PyTorch's streams, so only an event gives this call's own status.
    const auto status = run(api->submit, lane_.event, nullptr, nullptr);
    // After this failure alone, some work may be queued.
    if (status == DEVBOUND_ERROR_DRIVER) is_in_flight_ = !api->event_record(lane_.device, lane_.event, inputs_.stream);
    if (status != DEVBOUND_OK) return status;
    is_in_flight_ = !waits;
    return waits ? wait(DEVBOUND_FOREVER) : DEVBOUND_OK;
}

void Call::start(OutputShapes &shapes, bool waits) {
    bool knows_shapes = false;
    const auto attempt = [&] {
        // A submitted call cannot fill pageable memory.
        if (waits || inputs_.kind != Kind::numpy) {
            const auto outputs = shapes.find(lane_.device, program_, inputs_.tensors);
            knows_shapes = !outputs->empty();
            allocate_outputs(*outputs);
        }
        return without_gil([&] { return launch(waits && (knows_shapes || inputs_.kind == Kind::numpy)); });
    };
    auto status = attempt();
    if (status == DEVBOUND_ERROR_TENSOR_MISMATCH && knows_shapes) {
        // The model may have been replaced by one with other output shapes. A refused call has changed nothing.
        shapes.forget();
        outputs_ = Tensors(outputs_.size());
        results_.assign(results_.size(), Ref());
        status = attempt();
    }
    check(status);
    // Copies on the GPU go behind the call, so that there is one wait for both.
    if (inputs_.kind != Kind::numpy && collect()) {
        check(without_gil([&] { return api->event_record(lane_.device, lane_.copied, inputs_.stream); }));
        is_copying_ = true;
    }
    inputs_.write_back();
}

// devbound's own outputs can only be freed in one stream's order, and a consumer may use any, so they are copied. It says
// whether it has queued a copy.
bool Call::collect() {
    bool has_copied = false;
    for (size_t index = 0; index < outputs_.size(); ++index) {
        devbound_tensor &made = outputs_[index];
        if (results_[index] || !made.dtype.bits) continue;
        Output output{{made.ndim, made.dtype, {}}, std::nullopt};
        std::copy_n(made.shape, made.ndim, output.shape.shape);
        Tensors copy(1);
        Ref result = make_result(copy, 0, output);
        void *to = static_cast<char *>(copy[0].data) + copy[0].byte_offset;
        const size_t bytes = bytes_of(made);
        check(without_gil([&] {
            const auto status = bytes ? api->copy(lane_.device, to, made.data, bytes, inputs_.stream) : DEVBOUND_OK;
            return status ? status : api->tensor_release(lane_.device, &made, inputs_.stream);
        }));
        made = {};
        results_[index] = std::move(result);
        has_copied |= bytes > 0;
    }
    return has_copied;
}

Ref Call::finish(uint64_t microseconds) {
    if (is_in_flight_) check(without_gil([&] { return wait(microseconds); }));
    is_in_flight_ = false;
    if (inputs_.kind == Kind::numpy && collect()) {
        check(without_gil([&] { return api->synchronize(lane_.device, inputs_.stream); }));
    }
    return nest(outline_, [&](size_t index) {
        const Ref &result = results_[index];
        if (!result) return Ref::share(Py_None);
        return inputs_.kind == Kind::other ? call(inputs_.convert, result) : result;
    });
}
