// devbound for C++17, header-only. devbound.h states what each call does; docs/cpp.md has examples.
//
// - A call that can fail returns a Result. Test it, or take its value(), which throws devbound::Error on a failure.
//   Where exceptions are off, value() on a failure prints the message and aborts.
// - Objects are move-only, and each keeps alive what it needs, so they can be destroyed in any order.
// - A moved-from object names no GPU, so a call on it fails.
#ifndef DEVBOUND_HPP
#define DEVBOUND_HPP

#include <array>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "devbound.h"

namespace devbound {

class Error : public std::runtime_error {
public:
    Error(devbound_status status, const char *message) : std::runtime_error(message), status_(status) {}
    devbound_status status() const noexcept { return status_; }

private:
    devbound_status status_;
};

template <class T = void>
class Result;

template <>
class [[nodiscard]] Result<void> {
public:
    // From what a C function has just returned on this thread.
    Result(devbound_status status) {
        if (status != DEVBOUND_OK) error_.emplace(status, devbound_last_error());
    }
    Result(Error error) : error_(std::move(error)) {}

    explicit operator bool() const noexcept { return !error_; }
    devbound_status status() const noexcept { return error_ ? error_->status() : DEVBOUND_OK; }
    const char *message() const noexcept { return error_ ? error_->what() : ""; }
    void value() const {
        if (!error_) return;
#ifdef __cpp_exceptions
        throw *error_;
#else
        std::fprintf(stderr, "%s\n", message());
        std::abort();
#endif
    }

private:
    std::optional<Error> error_;
};

template <class T>
class [[nodiscard]] Result : public Result<> {
public:
    Result(T held) : Result<>(DEVBOUND_OK), held_(std::move(held)) {}
    Result(const Result<> &failure) : Result<>(failure) {}

    T &value() & { return Result<>::value(), *held_; }
    const T &value() const & { return Result<>::value(), *held_; }
    T value() && { return std::move(value()); }
    T *operator->() { return &value(); }
    const T *operator->() const { return &value(); }

private:
    std::optional<T> held_;
};

template <class T>
constexpr devbound_dtype dtype_of() {
    static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8, "pass a devbound_dtype for this element type");
    constexpr int integer = std::is_signed_v<T> ? DEVBOUND_DTYPE_INT : DEVBOUND_DTYPE_UINT;
    constexpr int number = std::is_floating_point_v<T> ? DEVBOUND_DTYPE_FLOAT : integer;
    return {std::is_same_v<std::remove_cv_t<T>, bool> ? DEVBOUND_DTYPE_BOOL : number, sizeof(T) * 8, 1};
}

inline constexpr devbound_dtype float16{DEVBOUND_DTYPE_FLOAT, 16, 1}, bfloat16{DEVBOUND_DTYPE_BFLOAT, 16, 1};

// A view of memory that it does not own. Strides are in elements; none means row-major.
class Tensor {
public:
    using Sizes = std::vector<int64_t>;

    // Also takes a DLTensor, after a cast.
    Tensor(const devbound_tensor &tensor) : raw_(tensor), shape_(copy(tensor.shape)), strides_(copy(tensor.strides)) {}
    Tensor(const void *data, devbound_device device, devbound_dtype dtype, Sizes shape, Sizes strides = {})
        : raw_{const_cast<void *>(data), device, static_cast<int32_t>(shape.size()), dtype, nullptr, nullptr, 0},
          shape_(std::move(shape)), strides_(std::move(strides)) {}

    template <class T>
    static Tensor host(const T *data, Sizes shape, Sizes strides = {}) {
        return {data, {DEVBOUND_DEVICE_CPU, 0}, dtype_of<T>(), std::move(shape), std::move(strides)};
    }

    const Sizes &shape() const { return shape_; }
    // It points into this object. Too few or too many strides give it a rank that every call refuses.
    devbound_tensor get() const {
        devbound_tensor tensor = raw_;
        tensor.shape = shape_.empty() ? nullptr : const_cast<int64_t *>(shape_.data());
        tensor.strides = strides_.empty() ? nullptr : const_cast<int64_t *>(strides_.data());
        if (tensor.strides && strides_.size() != shape_.size()) tensor.ndim = -1;
        return tensor;
    }

private:
    Sizes copy(const int64_t *sizes) const {
        return sizes && raw_.ndim > 0 ? Sizes(sizes, sizes + raw_.ndim) : Sizes();
    }

    devbound_tensor raw_;
    Sizes shape_, strides_;
};

class StreamRef;

namespace detail {

// A handle of one GPU, which is released when this object and all that were made from it are gone.
template <class Handle>
class Owner {
public:
    Owner(int32_t device, std::shared_ptr<Handle> handle) : device_(device), handle_(std::move(handle)) {}
    Owner(Owner &&) noexcept = default;
    Owner &operator=(Owner &&) noexcept = default;

    // These two are for the calls of the C interface.
    int32_t device() const noexcept { return handle_ ? device_ : -1; }
    Handle get() const noexcept { return handle_ ? *handle_ : Handle{}; }

protected:
    // Owns `handle` if the call that made it succeeded, and keeps this object's own handle until after `release`.
    template <class Child, class Made, class Release>
    Result<Child> adopt(Result<> made, const Made &handle, Release release) const {
        if (!made) return made;
        auto end = [parent = handle_, gpu = device_, release](Made *owned) { release(gpu, *owned), delete owned; };
        return Child(device_, std::shared_ptr<Made>(new Made(handle), end));
    }

    int32_t device_;
    std::shared_ptr<Handle> handle_;
    friend StreamRef;
};

inline std::vector<devbound_tensor> descriptors(const std::vector<Tensor> &tensors) {
    std::vector<devbound_tensor> list;
    list.reserve(tensors.size());
    for (const Tensor &tensor : tensors) list.push_back(tensor.get());
    return list;
}

}  // namespace detail

class Stream : public detail::Owner<void *> {
public:
    using Owner::Owner;
    Result<> synchronize() const { return devbound_synchronize(device(), get()); }
};

// A Stream, which it keeps alive; or a CUstream or cudaStream_t, which must outlive it; or else the default stream.
class StreamRef {
public:
    StreamRef(void *stream = nullptr) : raw_(stream) {}
    StreamRef(const Stream &stream) : raw_(stream.get()), kept_(stream.handle_) {}
    void *get() const noexcept { return raw_; }

private:
    void *raw_;
    std::shared_ptr<void *> kept_;
};

// Device memory. It is freed in the order of the stream that it was allocated on.
class Buffer : public detail::Owner<void *> {
public:
    using Owner::Owner;
    size_t size() const noexcept { return handle_ ? size_ : 0; }
    Tensor tensor(devbound_dtype dtype, Tensor::Sizes shape, Tensor::Sizes strides = {}) const {
        return {get(), {DEVBOUND_DEVICE_CUDA, device()}, dtype, std::move(shape), std::move(strides)};
    }
    Result<> copy_from(const void *from, size_t bytes, StreamRef stream = {}) const {
        return devbound_copy(device(), get(), from, bytes, stream.get());
    }
    Result<> copy_to(void *to, size_t bytes, StreamRef stream = {}) const {
        return devbound_copy(device(), to, get(), bytes, stream.get());
    }

private:
    size_t size_ = 0;
    friend class Device;
};

// A row-major device tensor that a program allocated. It is read and freed on the stream of the call that made it.
class Output : public detail::Owner<devbound_tensor> {
public:
    using Owner::Owner;
    Tensor tensor() const { return get(); }
    // Whether the model returned Python's None here.
    bool is_none() const { return !get().shape; }

    template <class T>
    Result<std::vector<T>> to_host(devbound_dtype dtype = dtype_of<T>()) const {
        static_assert(!std::is_same_v<T, bool>, "std::vector<bool> packs bits; use to_host<char>(dtype_of<bool>())");
        const devbound_tensor held = get();
        if (held.dtype.code != dtype.code || held.dtype.bits != dtype.bits || dtype.bits != sizeof(T) * 8) {
            return Result<>(Error(DEVBOUND_ERROR_TENSOR_MISMATCH, "to_host: the output has another element type"));
        }
        size_t count = 1;
        for (int32_t dim = 0; dim < held.ndim; ++dim) count *= static_cast<size_t>(held.shape[dim]);
        std::vector<T> values(count);
        Result<> copied = devbound_copy(device(), values.data(), held.data, count * sizeof(T), stream_.get());
        if (!copied) return copied;
        return values;
    }

private:
    StreamRef stream_;
    friend class Program;
};

class Program : public detail::Owner<devbound_program> {
public:
    using Owner::Owner;

    // Into tensors of the caller's. Where the model returns None, pass an empty one.
    Result<> execute(const std::vector<Tensor> &inputs, const std::vector<Tensor> &outputs,
                     StreamRef stream = {}) const {
        auto to = detail::descriptors(outputs);
        for (size_t index = 0; index < to.size(); ++index) {
            if (!to[index].data && !to[index].shape && !is_none(index)) {
                return Error(DEVBOUND_ERROR_INVALID_ARGUMENT, "execute: an output is empty; run() allocates outputs");
            }
        }
        return call(inputs, to, stream);
    }

    // Into new device tensors.
    Result<std::vector<Output>> run(const std::vector<Tensor> &inputs, StreamRef stream = {}) const {
        auto facts = info();
        if (!facts) return Result<>(facts);
        std::vector<devbound_tensor> made(facts->output_count);
        if (Result<> called = call(inputs, made, stream); !called) return called;
        auto release = [stream](int32_t gpu, devbound_tensor &tensor) {
            devbound_tensor_release(gpu, &tensor, stream.get());
        };
        std::vector<Output> outputs;
        for (const devbound_tensor &tensor : made) {
            outputs.emplace_back(adopt<Output>(DEVBOUND_OK, tensor, release).value()).stream_ = stream;
        }
        return outputs;
    }

    Result<devbound_program_info> info() const { return ask<devbound_program_info>(devbound_program_get_info); }
    Result<devbound_tensor_info> input(size_t index) const {
        return ask<devbound_tensor_info>(devbound_program_get_input, index);
    }
    Result<devbound_tensor_info> output(size_t index) const {
        return ask<devbound_tensor_info>(devbound_program_get_output, index);
    }
    Result<> reset(StreamRef stream = {}) const { return devbound_program_reset(device(), get(), stream.get()); }
    Result<> seed(uint64_t value) const { return devbound_program_seed(device(), get(), value); }
    Result<Program> clone() const {
        devbound_program other = 0;
        return adopt<Program>(devbound_program_clone(device(), get(), &other), other, devbound_destroy);
    }

private:
    bool is_none(size_t index) const {
        auto facts = output(index);
        return facts && facts->is_none;
    }

    Result<> call(const std::vector<Tensor> &inputs, std::vector<devbound_tensor> &to, const StreamRef &stream) const {
        const auto from = detail::descriptors(inputs);
        return devbound_execute(device(), get(), from.data(), from.size(), to.data(), to.size(), stream.get());
    }

    template <class Info, class Function, class... Index>
    Result<Info> ask(Function function, Index... index) const {
        Info answer{};
        answer.size = sizeof answer;
        if (Result<> asked = function(device(), get(), index..., &answer); !asked) return asked;
        return answer;
    }
};

struct Dim3 {
    Dim3(uint32_t x, uint32_t y = 1, uint32_t z = 1) : sizes{x, y, z} {}
    std::array<uint32_t, 3> sizes;
};

struct Launch {
    Dim3 grid, block;
    StreamRef stream = {};
    size_t shared_bytes = 0;
};

class Kernel : public detail::Owner<devbound_kernel> {
public:
    using Owner::Owner;

    // A Buffer, a Tensor or a pointer is checked as memory of this GPU. Any other argument is passed as its bytes.
    template <class... Arguments>
    Result<> launch(const Launch &how, const Arguments &...arguments) const {
        const auto &grid = how.grid.sizes, &block = how.block.sizes;
        const devbound_launch_config config{
            sizeof config, {grid[0], grid[1], grid[2]}, {block[0], block[1], block[2]}, how.shared_bytes};
        // The descriptors of tensors are temporaries, which last until this lambda returns.
        return [&](const auto &...plain) {
            const std::array<devbound_arg, sizeof...(plain)> list{argument(plain)...};
            return devbound_launch(device(), get(), &config, list.data(), list.size(), how.stream.get());
        }(lower(arguments)...);
    }

private:
    template <class T>
    static const T &lower(const T &value) { return value; }
    static devbound_tensor lower(const Tensor &tensor) { return tensor.get(); }
    static devbound_tensor lower(const Output &output) { return output.get(); }

    static devbound_arg argument(const Buffer &buffer) { return {DEVBOUND_ARG_POINTER, buffer.get(), buffer.size()}; }
    static devbound_arg argument(const devbound_tensor &tensor) { return {DEVBOUND_ARG_TENSOR, &tensor, 0}; }
    template <class T>
    static devbound_arg argument(const T &value) {
        static_assert(std::is_trivially_copyable_v<T>, "a kernel takes buffers, tensors, pointers and plain values");
        if constexpr (std::is_pointer_v<T> || std::is_null_pointer_v<T>) return {DEVBOUND_ARG_POINTER, value, 0};
        else return {DEVBOUND_ARG_VALUE, &value, sizeof value};
    }
};

class Module : public detail::Owner<devbound_module> {
public:
    using Owner::Owner;
    Result<Kernel> kernel(const std::string &name) const {
        devbound_kernel found = 0;
        return adopt<Kernel>(devbound_module_get_kernel(device(), get(), name.c_str(), &found), found, [](auto...) {});
    }
};

// One counted devbound_init.
class Device : public detail::Owner<int32_t> {
public:
    using Owner::Owner;

    static Result<Device> open(int32_t ordinal, const devbound_init_options *options = nullptr) {
        auto shut_down = [](int32_t gpu, int32_t) { devbound_shutdown(gpu); };
        return Device(ordinal, nullptr).adopt<Device>(devbound_init(ordinal, options), ordinal, shut_down);
    }

    // It fills in the size of `options`.
    Result<Program> load(const std::string &path, devbound_load_options options = {}) const {
        devbound_program program = 0;
        options.size = sizeof options;
        return adopt<Program>(devbound_load(device(), path.c_str(), &options, &program), program, devbound_destroy);
    }
    // PTX, a cubin or a fatbin.
    Result<Module> load_module(const std::string &path) const {
        devbound_module made = 0;
        return adopt<Module>(devbound_module_load(device(), path.c_str(), &made), made, devbound_module_unload);
    }
    Result<Module> load_module_bytes(std::string_view image) const {
        devbound_module made = 0;
        Result<> loaded = devbound_module_load_bytes(device(), image.data(), image.size(), &made);
        return adopt<Module>(loaded, made, devbound_module_unload);
    }
    Result<Stream> create_stream() const {
        void *stream = nullptr;
        return adopt<Stream>(devbound_stream_create(device(), &stream), stream, devbound_stream_destroy);
    }
    Result<Buffer> alloc(size_t bytes, StreamRef stream = {}) const {
        void *block = nullptr;
        auto release = [stream](int32_t gpu, void *owned) { devbound_free(gpu, owned, stream.get()); };
        auto buffer = adopt<Buffer>(devbound_alloc(device(), bytes, stream.get(), &block), block, release);
        if (buffer) buffer->size_ = bytes;
        return buffer;
    }
    Result<> synchronize(StreamRef stream = {}) const { return devbound_synchronize(device(), stream.get()); }
};

}  // namespace devbound

#endif  // DEVBOUND_HPP
