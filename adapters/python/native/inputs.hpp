// A caller's arrays, and the stream on which they are ready.
#pragma once

#include "lane.hpp"
#include "tensors.hpp"

// Whose arrays a call's results are.
enum class Kind { numpy, pytorch, other };

class Inputs {
public:
    Inputs(const Lane &lane, const std::vector<Ref> &arrays, const std::vector<std::string> &paths, bool gives_results);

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

    Ref copies_;
};
