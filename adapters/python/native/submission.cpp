// A call that has been submitted, and the wait for its verdict.
#include "model.hpp"
#include "tensors.hpp"

#include <mutex>

namespace {

// The library's `devbound_output_allocator`, served by a Python function that returns an address.
struct Allocator {
    nb::handle function;
    std::exception_ptr thrown;

    static void *allocate(void *user, size_t index, const devbound_shape *shape) noexcept {
        auto &self = *static_cast<Allocator *>(user);
        uintptr_t address = 0;
        call_back(self.thrown, [&] {
            const nb::object sizes = shape_to_python(shape->shape, shape->ndim);
            address = nb::cast<uintptr_t>(self.function(index, to_python(shape->dtype), sizes));
        });
        return reinterpret_cast<void *>(address);
    }
};

class Submission {
public:
    // `kept` is all else that must outlive the work.
    Submission(std::shared_ptr<Lease> lease, nb::object kept) : lease_(std::move(lease)), kept_(std::move(kept)) {}

    ~Submission() {
        if (is_in_flight_) without_gil([&] { return wait_for_event(DEVBOUND_FOREVER); });
    }

    void start(const Program &program, Tensors &inputs, Tensors &outputs, uintptr_t stream, nb::handle allocate) {
        Allocator allocator{allocate, nullptr};
        const bool allocates = !allocate.is_none();
        const int32_t device = program.model->gpu()->device;
        const auto submit = [&](auto function, auto... last) {
            return function(device, program.handle, inputs.data(), inputs.size(), outputs.data(), outputs.size(),
                            as_stream(stream), lease_->event(), last...);
        };
        const auto status = without_gil([&] {
            const auto status = allocates ? submit(api->submit_with_allocator, Allocator::allocate, &allocator)
                                          : submit(api->submit, nullptr, nullptr);
            is_in_flight_ = status == DEVBOUND_OK;
            // After these failures alone, some work may be queued.
            if (status == DEVBOUND_ERROR_DRIVER || (status == DEVBOUND_ERROR_OUT_OF_MEMORY && allocates)) {
                is_in_flight_ = api->event_record(device, lease_->event(), as_stream(stream)) == DEVBOUND_OK;
            }
            return status;
        });
        if (allocator.thrown) std::rethrow_exception(allocator.thrown);
        check(status);
    }

    // Any thread may wait, and wait again.
    void wait(uint64_t microseconds) {
        const auto status = without_gil([&] { return wait_for_verdict(microseconds); });
        if (status == DEVBOUND_ERROR_TIMEOUT) throw Failure{status, "the work is still running"};
        check(status);
        if (verdict_.status != DEVBOUND_OK) throw verdict_;
    }

private:
    devbound_status wait_for_event(uint64_t microseconds) const {
        return api->event_wait(lease_->gpu->device, lease_->event(), microseconds);
    }

    // It returns the wait's own failure, and keeps the call's.
    devbound_status wait_for_verdict(uint64_t microseconds) {
        // So that the clock cannot overflow.
        constexpr uint64_t longest_timed = uint64_t{1} << 50;
        std::unique_lock lock(waiting_, std::defer_lock);
        if (microseconds > longest_timed) lock.lock();
        else if (!lock.try_lock_for(std::chrono::microseconds(microseconds))) return DEVBOUND_ERROR_TIMEOUT;
        if (!is_in_flight_) return DEVBOUND_OK;
        const auto status = wait_for_event(microseconds);
        const bool has_failed = status == DEVBOUND_ERROR_BAD_INDEX || status == DEVBOUND_ERROR_STATE_SPOILED;
        if (status != DEVBOUND_OK && !has_failed) return status;
        is_in_flight_ = false;
        if (has_failed) verdict_ = {status, api->last_error_for(DEVBOUND_WORDING_PYTHON)};
        return DEVBOUND_OK;
    }

    const std::shared_ptr<Lease> lease_;
    const nb::object kept_;
    // An event gives a failure once, so it is kept here. The mutex protects these, and is taken without the GIL.
    std::timed_mutex waiting_;
    bool is_in_flight_ = false;
    Failure verdict_{DEVBOUND_OK, ""};
};

}  // namespace

void bind_submission(nb::module_ &module) {
    using nb::arg;
    module.attr("FOREVER") = DEVBOUND_FOREVER;
    nb::class_<Submission>(module, "Submission")
        .def(nb::init<std::shared_ptr<Lease>, nb::object>())
        .def("start", &Submission::start, arg(), arg(), arg(), arg(), arg().none())
        .def("wait", &Submission::wait);
}
