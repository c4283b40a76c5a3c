// One call of a program. No result is handed out before the call is known to be good.
#pragma once

#include "inputs.hpp"
#include "nesting.hpp"
#include "shapes.hpp"

#include <mutex>

struct Signature {
    devbound_program program;
    // Their GPU is given to each call instead, so that a closed model's method does not keep it.
    Lanes &lanes;
    Paths paths;
    // `TensorInfo.is_changed` of each input.
    Ref is_changed;
    OutputShapes shapes;
    Ref outline;
};

class Call {
public:
    Call(const Signature &signature, PyObject *gpu, PyObject *positional, PyObject *keywords);
    // Waits for the work, which the inputs and the results must outlive.
    ~Call();

    void start(OutputShapes &shapes, bool waits);

    // The nested results. Any thread may ask, and ask again.
    Ref finish(uint64_t microseconds);

private:
    void allocate_outputs(Outputs &outputs);
    static void *allocate_late(void *call, size_t index, const devbound_shape *shape) noexcept;
    devbound_status launch(bool waits, bool knows_shapes);
    devbound_status wait(uint64_t microseconds) noexcept;
    Result make_result(Tensors &into, size_t index, Output &output);
    Ref download(const devbound_tensor &output);

    const devbound_program program_;
    const Ref outline_;
    const Lane lane_;
    Inputs inputs_;
    // Where one is not set, it is allocated during the call, unless the model returns None there.
    Tensors outputs_;
    std::vector<Result> results_;
    bool is_submitted_ = false;
    // An event gives a failure once, so it is kept here. The mutex guards these, and is taken without the GIL.
    std::timed_mutex waiting_;
    bool is_in_flight_ = false;
    devbound_status verdict_ = DEVBOUND_OK;
    std::string failure_;
};
