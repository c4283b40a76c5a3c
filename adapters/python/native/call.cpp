#include "call.hpp"

#include <algorithm>

namespace {

size_t bytes_of(const devbound_tensor &tensor) {
    size_t bytes = tensor.dtype.bits / 8;
    for (int dim = 0; dim < tensor.ndim; ++dim) bytes *= tensor.shape[dim];
    return bytes;
}

void *start_of(const devbound_tensor &tensor) { return static_cast<char *>(tensor.data) + tensor.byte_offset; }

}  // namespace

Call::Call(const Signature &signature, PyObject *gpu, PyObject *positional, PyObject *keywords)
    : program_(signature.program),
      outline_(signature.outline),
      lane_(gpu, signature.lanes),
      inputs_(lane_, signature.paths.match(positional, keywords), signature.paths.all(), signature.is_changed),
      outputs_(signature.shapes.count),
      results_(signature.shapes.count) {}

Call::~Call() {
    if (is_in_flight_) without_gil([&] { return api->event_wait(lane_.device, lane_.event, DEVBOUND_FOREVER); });
    for (size_t index = 0; index < outputs_.size(); ++index) {
        if (outputs_.is_set(index) || !outputs_[index].dtype.bits) continue;
        without_gil([&] { return api->tensor_release(lane_.device, &outputs_[index], lane_.stream); });
    }
}

Result Call::make_result(Tensors &into, size_t index, Output &output) {
    if (inputs_.kind == Kind::pytorch) {
        if (!output.maker) output.maker = &PytorchMaker::of(lane_.device, output.shape.dtype);
        return output.maker->make(output.shape, into, index);
    }
    const auto &[rank, dtype, shape] = output.shape;
    const Ref sizes = integers(shape, rank), code = integer(dtype.code), bits = integer(dtype.bits);
    Ref result;
    if (inputs_.kind == Kind::numpy) {
        into.set_ndarray(index, result = call(helpers.empty_on_host, sizes, code, bits), "a result");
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

// For an output whose shape only the run tells. A failure leaves Python's exception set.
void *Call::allocate_late(void *call, size_t index, const devbound_shape *shape) noexcept {
    const auto gil = may_take_gil(PyGILState_Ensure);
    void *address = nullptr;
    try {
        Call &self = *static_cast<Call *>(call);
        Output output{*shape};
        Tensors made(1);
        if (!PyErr_Occurred()) self.results_[index] = self.make_result(made, 0, output);
        address = start_of(made[0]);
    } catch (const Raised &) {
    } catch (const std::bad_alloc &) {
        PyErr_NoMemory();
    }
    PyGILState_Release(gil);
    return address;
}

// Without the GIL.
devbound_status Call::launch(bool waits, bool knows_shapes) {
    const auto run = [&](auto function, auto... more) {
        return function(lane_.device, program_, inputs_.tensors.data(), inputs_.tensors.size(), outputs_.data(),
                        outputs_.size(), inputs_.stream, more...);
    };
    for (size_t index = 0; inputs_.kind == Kind::numpy && index < outputs_.size(); ++index) {
        if (bytes_of(outputs_[index])) return run(api->execute);
    }
    // This awaits the index checks, and the rest of the work may stay queued.
    if (waits && knows_shapes && inputs_.kind == Kind::pytorch && inputs_.are_kept_for_stream) return run(api->execute);
    const bool allocates_late = !knows_shapes && inputs_.kind != Kind::numpy;
    const auto status = allocates_late ? run(api->submit_with_allocator, lane_.event, allocate_late, this)
                                       : run(api->submit, lane_.event, nullptr, nullptr);
    // After these failures alone, some work may be queued.
    if (status == DEVBOUND_ERROR_DRIVER || (status == DEVBOUND_ERROR_OUT_OF_MEMORY && allocates_late)) {
        is_in_flight_ = !api->event_record(lane_.device, lane_.event, inputs_.stream);
    }
    if (status != DEVBOUND_OK) return status;
    is_submitted_ = is_in_flight_ = !waits;
    return waits ? api->event_wait(lane_.device, lane_.event, DEVBOUND_FOREVER) : DEVBOUND_OK;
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
        return without_gil([&] { return launch(waits, knows_shapes); });
    };
    auto status = attempt();
    if (status == DEVBOUND_ERROR_TENSOR_MISMATCH && knows_shapes) {
        // The model may have been replaced by one with other output shapes. A refused call has changed nothing.
        shapes.forget();
        outputs_ = Tensors(outputs_.size());
        results_ = std::vector<Result>(results_.size());
        status = attempt();
    }
    require(!PyErr_Occurred());
    check(status);
    inputs_.write_back();
}

Ref Call::download(const devbound_tensor &made) {
    Output output{{made.ndim, made.dtype, {}}};
    std::copy_n(made.shape, made.ndim, output.shape.shape);
    Tensors copy(1);
    Ref result = make_result(copy, 0, output).object();
    if (const size_t bytes = bytes_of(made)) {
        check(without_gil([&] { return api->copy(lane_.device, start_of(copy[0]), made.data, bytes, lane_.stream); }));
    }
    return result;
}

// Without the GIL. It returns the wait's own failure, and keeps the call's.
devbound_status Call::wait(uint64_t microseconds) noexcept {
    // So that the clock cannot overflow.
    constexpr uint64_t longest_timed = uint64_t{1} << 50;
    std::unique_lock lock(waiting_, std::defer_lock);
    if (microseconds > longest_timed) lock.lock();
    else if (!lock.try_lock_for(std::chrono::microseconds(microseconds))) return DEVBOUND_ERROR_TIMEOUT;
    if (!is_in_flight_) return DEVBOUND_OK;
    const auto status = api->event_wait(lane_.device, lane_.event, microseconds);
    if (status != DEVBOUND_OK && status != DEVBOUND_ERROR_BAD_INDEX && status != DEVBOUND_ERROR_STATE_SPOILED) return status;
    is_in_flight_ = false;
    verdict_ = status;
    try {
        if (status != DEVBOUND_OK) failure_ = api->last_error();
    } catch (const std::bad_alloc &) {
    }
    return DEVBOUND_OK;
}

Ref Call::finish(uint64_t microseconds) {
    if (is_submitted_) {
        const auto waited = without_gil([&] { return wait(microseconds); });
        if (waited == DEVBOUND_ERROR_TIMEOUT) refuse(waited, "the work is still running");
        check(waited);
        if (verdict_ != DEVBOUND_OK) refuse(verdict_, failure_);
    }
    return nest(outline_, [&](size_t index) {
        if (const Ref &result = results_[index].object())
            return inputs_.kind == Kind::other ? call(inputs_.convert, result) : result;
        return outputs_[index].dtype.bits ? download(outputs_[index]) : Ref::share(Py_None);
    });
}
