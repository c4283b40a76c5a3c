#include "aten.hpp"

#include <dlfcn.h>

#include <exception>
#include <optional>

namespace aten {
namespace {

// As in c10.
struct IntArrayRef {
    const int64_t *values;
    size_t count;
};
struct Device {
    int8_t type, index;
};
constexpr int8_t CUDA = 1;

Tensor (*empty_cuda)(IntArrayRef, int8_t scalar_type, std::optional<Device>, std::optional<int8_t> memory_format);
int32_t (*get_data)(const Tensor *, void **);
PyObject *(*wrap_in_python)(Tensor &&);
void (*raise_in_python)(const std::exception_ptr &);

// What `work` throws becomes the exception that PyTorch would raise, such as its `OutOfMemoryError`.
template <typename Work>
void translating(Work &&work) {
    require(may_take_gil([&] {
        try {
            work();
            return true;
        } catch (const std::exception &) {
            raise_in_python(std::current_exception());
            return false;
        }
    }));
}

}  // namespace

bool bind(void *library) {
    const auto find = [&](auto *&function, const char *name) {
        return (function = reinterpret_cast<std::remove_reference_t<decltype(function)>>(dlsym(library, name)));
    };
    return find(empty_cuda,
                "_ZN2at6detail10empty_cudaEN3c108ArrayRefIlEENS1_10ScalarTypeESt8optionalINS1_6DeviceEES5_INS1_"
                "12MemoryFormatEE") &&
           find(get_data, "aoti_torch_get_data_ptr") && find(wrap_in_python, "_Z16THPVariable_WrapON2at10TensorBaseE") &&
           find(raise_in_python, "_ZN5torch29translate_exception_to_pythonERKNSt15__exception_ptr13exception_ptrE");
}

Tensor Tensor::empty(int32_t device, int8_t scalar_type, const devbound_shape &shape) {
    const IntArrayRef sizes{shape.shape, static_cast<size_t>(shape.ndim)};
    Tensor made;
    translating([&] { made = empty_cuda(sizes, scalar_type, Device{CUDA, static_cast<int8_t>(device)}, std::nullopt); });
    return made;
}

// PyTorch's own destructor is inline, so the way to it is through Python's. That fails only if Python has no memory.
Tensor::~Tensor() {
    if (!counted_) return;
    may_take_gil([&] {
        try {
            Py_XDECREF(wrap_in_python(std::move(*this)));
        } catch (const std::exception &) {
        }
    });
}

void *Tensor::data() const {
    void *address;
    if (get_data(this, &address)) raise(PyExc_RuntimeError, "PyTorch gave no address for a result");
    return address;
}

Ref Tensor::wrap() && {
    PyObject *object = nullptr;
    translating([&] { object = wrap_in_python(std::move(*this)); });
    // PyTorch leaves a null of its own there.
    counted_ = nullptr;
    return Ref::own(object);
}

}  // namespace aten
