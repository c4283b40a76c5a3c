// One call of a program. No result is handed out before the call is known to be good.
#pragma once

#include "inputs.hpp"
#include "nesting.hpp"
#include "shapes.hpp"

struct Signature {
    devbound_program program;
    Paths paths;
    OutputShapes shapes;
    Ref outline;
};

class Call {
public:
    Call(const Signature &signature, PyObject *gpu, PyObject *positional, PyObject *keywords);
    // Waits for the work, which the inputs and the results must outlive.
    ~Call();

    void start(OutputShapes &shapes, bool waits);

    // The nested results. After a timeout it can be asked again.
    Ref finish(uint64_t microseconds);

private:
    void allocate_outputs(const Shapes &shapes);
    devbound_status launch(bool waits);
    Ref make_result(Tensors &into, size_t index, devbound_dtype dtype, const int64_t *shape, int32_t rank,
                    void *stream);
    Ref collect(const devbound_tensor &output);

    const devbound_program program_;
    const Ref outline_;
    const Lane lane_;
    Inputs inputs_;
    // Where one is not set, devbound allocates it, unless the model returns None there.
    Tensors outputs_;
    std::vector<Ref> results_;
    bool is_in_flight_ = false;
};
