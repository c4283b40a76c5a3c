#include "results.hpp"

#include <map>
#include <tuple>

const PytorchMaker &PytorchMaker::of(int32_t device, devbound_dtype dtype) {
    // The GIL guards it.
    static std::map<std::tuple<int32_t, uint8_t, uint8_t>, PytorchMaker> makers;
    const std::tuple key{device, dtype.code, dtype.bits};
    const auto found = makers.find(key);
    return found != makers.end() ? found->second : makers.emplace(key, PytorchMaker(device, dtype)).first->second;
}

PytorchMaker::PytorchMaker(int32_t device, devbound_dtype dtype) : device_(device) {
    const Ref allocator = call(helpers.pytorch_allocator, integer(device), integer(dtype.code), integer(dtype.bits));
    // Those of a PytorchAllocator.
    enum Field { NEW_EMPTY, LIBRARY, SCALAR_TYPE };
    const auto field = [&](Field index) { return PyTuple_GetItem(allocator, index); };
    new_empty_ = Ref::share(field(NEW_EMPTY)).release();
    if (field(LIBRARY) != Py_None && aten::bind(reinterpret_cast<void *>(number(field(LIBRARY)))))
        scalar_type_ = number(field(SCALAR_TYPE));
}

Result PytorchMaker::make(const devbound_shape &shape, Tensors &into, size_t index) const {
    if (scalar_type_) {
        auto tensor = aten::Tensor::empty(device_, *scalar_type_, shape);
        into.set_row_major(index, tensor.data(), device_, shape);
        return tensor;
    }
    const Ref sizes = integers(shape.shape, shape.ndim);
    // PyTorch parses separate sizes faster than a tuple of them, but wants at least one argument.
    Ref tensor = call_with(new_empty_, shape.ndim ? sizes : tuple_of(sizes));
    into.set_pytorch(index, tensor, "a result");
    return tensor;
}
