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
    if (is_in_flight_) without_gil([&] { return api->event_wait(lane_.device, lane_.event, DEVBOUND_FOREVER); });
    for (size_t index = 0; index < outputs_.size(); ++index) {
        if (outputs_.is_set(index) || !outputs_[index].dtype.bits) continue;
        without_gil([&] { return api->tensor_release(lane_.device, &outputs_[index], lane_.stream); });
    }
}

Ref Call::make_result(Tensors &into, size_t index, devbound_dtype dtype, const int64_t *shape, int32_t rank,
                      void *stream) {
    static const std::string path = "a result";
    Ref result;
    if (inputs_.kind == Kind::pytorch) {
        into.set_pytorch(index, result = pytorch::empty(lane_.device, dtype, shape, rank), path);
        return result;
    }
    const Ref sizes = integers(shape, rank), code = integer(dtype.code), bits = integer(dtype.bits);
    if (inputs_.kind == Kind::numpy) {
        into.set_ndarray(index, result = call(helpers.empty_on_host, sizes, code, bits), path);
    } else {
        static PyObject *export_name = interned("__dlpack__");
        result = call(helpers.empty_on_gpu, lane_.gpu, sizes, code, bits, integer(reinterpret_cast<intptr_t>(stream)));
        into.set_capsule(index, call(attribute(result, export_name)));
    }
    return result;
}

void Call::allocate_outputs(const Shapes &shapes) {
    for (size_t index = 0; index < shapes.size(); ++index) {
        const auto &[rank, dtype, shape] = shapes[index];
        if (rank >= 0) results_[index] = make_result(outputs_, index, dtype, shape, rank, inputs_.stream);
    }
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
    return waits ? api->event_wait(lane_.device, lane_.event, DEVBOUND_FOREVER) : DEVBOUND_OK;
}

void Call::start(OutputShapes &shapes, bool waits) {
    const auto attempt = [&] {
        // A submitted call cannot fill pageable memory.
        if (waits || inputs_.kind != Kind::numpy) {
            allocate_outputs(*shapes.find(lane_.device, program_, inputs_.tensors));
        }
        return without_gil([&] { return launch(waits); });
    };
    auto status = attempt();
    const bool gave_outputs = std::any_of(results_.begin(), results_.end(), [](PyObject *result) { return result; });
    if (status == DEVBOUND_ERROR_TENSOR_MISMATCH && gave_outputs) {
        // The model may have been replaced by one with other output shapes. A refused call has changed nothing.
        shapes.forget();
        outputs_ = Tensors(outputs_.size());
        results_.assign(results_.size(), Ref());
        status = attempt();
    }
    check(status);
    inputs_.write_back();
}

// devbound's own output can only be freed in one stream's order, and a consumer may use any, so it is copied.
Ref Call::collect(const devbound_tensor &output) {
    // PyTorch allocates for the stream that is current now, which need not be the call's.
    void *stream = inputs_.kind == Kind::pytorch ? pytorch::current_stream(lane_.device) : lane_.stream;
    Tensors copy(1);
    Ref result = make_result(copy, 0, output.dtype, output.shape, output.ndim, stream);
    if (const size_t bytes = bytes_of(output)) {
        void *to = static_cast<char *>(copy[0].data) + copy[0].byte_offset;
        check(without_gil([&] {
            const auto status = api->copy(lane_.device, to, output.data, bytes, stream);
            return status ? status : api->synchronize(lane_.device, stream);
        }));
    }
    return result;
}

Ref Call::finish(uint64_t microseconds) {
    if (is_in_flight_) check(without_gil([&] { return api->event_wait(lane_.device, lane_.event, microseconds); }));
    is_in_flight_ = false;
    std::vector<Ref> results = results_;
    for (size_t index = 0; index < results.size(); ++index) {
        Ref &result = results[index];
        if (!result && outputs_[index].dtype.bits) result = collect(outputs_[index]);
        if (!result) result = Ref::share(Py_None);
        else if (inputs_.kind == Kind::other) result = call(inputs_.convert, result);
    }
    return nest(outline_, results);
}
