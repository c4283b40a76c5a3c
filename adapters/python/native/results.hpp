// A call's results, and how PyTorch's are made.
#pragma once

#include "aten.hpp"
#include "tensors.hpp"

#include <optional>
#include <variant>

class Result {
public:
    Result() = default;
    Result(Ref object) : held_(std::move(object)) {}
    Result(aten::Tensor tensor) : held_(std::move(tensor)) {}

    // Null if there is none.
    const Ref &object() {
        if (auto *tensor = std::get_if<aten::Tensor>(&held_)) held_ = std::move(*tensor).wrap();
        return std::get<Ref>(held_);
    }

private:
    std::variant<Ref, aten::Tensor> held_;
};

// Makes tensors of one type on one GPU with PyTorch's own allocator. One made through DLPack would ignore
// `record_stream`.
class PytorchMaker {
public:
    // It lasts for good.
    static const PytorchMaker &of(int32_t device, devbound_dtype dtype);

    Result make(const devbound_shape &shape, Tensors &into, size_t index) const;

private:
    PytorchMaker(int32_t device, devbound_dtype dtype);

    int32_t device_;
    PyObject *new_empty_;
    // Only where `aten` can be used.
    std::optional<int8_t> scalar_type_;
};
