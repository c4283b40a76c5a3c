// Descriptors for the C interface, with all that they point to.
#pragma once

#include "library.hpp"

#include <vector>

bool is_ndarray(PyObject *object);

class Tensors {
public:
    // Each starts empty.
    explicit Tensors(size_t count) : described_(count), kept_(count) {}

    // False for an array that cannot be lent as it is.
    bool set_ndarray(size_t index, PyObject *array, const std::string &path);
    void set_pytorch(size_t index, PyObject *tensor, const std::string &path);
    void set_capsule(size_t index, PyObject *capsule);
    // The caller keeps this memory.
    void set_row_major(size_t index, void *data, int32_t device, const devbound_shape &shape);

    size_t size() const { return described_.size(); }
    devbound_tensor *data() { return described_.data(); }
    devbound_tensor &operator[](size_t index) { return described_[index]; }
    bool is_set(size_t index) const { return kept_[index].owner; }

private:
    struct Kept {
        // It leaves the sizes unset.
        Kept() {}
        Ref owner;
        int64_t shape[DEVBOUND_MAX_RANK], strides[DEVBOUND_MAX_RANK];
    };

    std::vector<devbound_tensor> described_;
    std::vector<Kept> kept_;
};
