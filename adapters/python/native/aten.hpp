// PyTorch 2.11's own C++ way to make a tensor. It needs no current GPU, and leaves the Python object until after the
// launch, so a call starts a microsecond sooner. Everything here needs the GIL.
#pragma once

#include "library.hpp"

namespace aten {

// `library` is a handle of dlopen's. Nothing checks the types' layouts, so it must be of that release. The rest is for
// after this has said yes.
bool bind(void *library);

// Laid out and returned as an at::TensorBase.
class Tensor {
public:
    // Row-major, for the GPU's current stream. `scalar_type` is a c10::ScalarType.
    static Tensor empty(int32_t device, int8_t scalar_type, const devbound_shape &shape);

    Tensor(Tensor &&other) noexcept : counted_(std::exchange(other.counted_, nullptr)) {}
    Tensor &operator=(Tensor &&other) noexcept {
        std::swap(counted_, other.counted_);
        return *this;
    }
    ~Tensor();

    void *data() const;

    // The `torch.Tensor`, which takes it over.
    Ref wrap() &&;

private:
    Tensor() = default;

    void *counted_ = nullptr;
};

}  // namespace aten
