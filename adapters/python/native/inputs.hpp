// A caller's arrays, and the stream on which they are ready.
#pragma once

#include "lane.hpp"
#include "tensors.hpp"

// Whose arrays a call's results are.
enum class Kind { numpy, pytorch, other };

class Inputs {
public:
    // `is_changed` is that of the signature, or null if no model is to run on them.
    Inputs(const Lane &lane, const std::vector<Ref> &arrays, const std::vector<std::string> &paths, PyObject *is_changed);

    // Gives the caller what the model has changed in place in copies.
    void write_back() const;

    Tensors tensors;
    // PyTorch's current one if it takes part, and otherwise the lane's.
    void *stream;
    Kind kind = Kind::numpy;
    // Whether all are PyTorch's and on the GPU, so that its allocator keeps their memory for the work on that stream.
    bool are_kept_for_stream = true;
    // For another kind, what makes such an array of a DeviceArray.
    Ref convert;

private:
    void lend(const Lane &lane, size_t index, PyObject *array, const std::string &path);

    void mark_read_only(const std::vector<Ref> &arrays, PyObject *is_changed);

    // A Python `Lender`, from the first input that needs one.
    Ref lender_;
};
