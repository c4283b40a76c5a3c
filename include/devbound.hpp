// devbound for C++17, header-only. devbound.h states what each call does; docs/cpp.md has examples.
//
// - A call that can fail returns a Result. Test it, or take its value(), which throws devbound::Error on a failure.
//   Where exceptions are off, value() on a failure prints the message and aborts.
// - Objects are move-only, and each keeps alive what it needs, so they can be destroyed in any order.
// - A moved-from object names no GPU, so a call on it fails.
#ifndef DEVBOUND_HPP
#define DEVBOUND_HPP

#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <forward_list>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "devbound.h"

// An adapter defines this for all its files, to get advice in its own terms.
#ifndef DEVBOUND_WORDING
#define DEVBOUND_WORDING DEVBOUND_WORDING_C
#endif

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
        if (status != DEVBOUND_OK) error_.emplace(status, devbound_last_error_for(DEVBOUND_WORDING));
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

class Event;
class StreamRef;

namespace detail {

// What `function` writes through its last argument.
template <class Answer, class Function, class... Arguments>
Result<Answer> fetch(Function function, Arguments... arguments) {
    Answer answer{};
    if (Result<> asked = function(arguments..., &answer); !asked) return asked;
    return answer;
}

// The same for a struct that starts with its size.
template <class Info, class Function, class... Arguments>
Result<Info> ask(Function function, Arguments... arguments) {
    Info answer{};
    answer.size = sizeof answer;
    if (Result<> asked = function(arguments..., &answer); !asked) return asked;
    return answer;
}

inline uint64_t count(std::chrono::microseconds limit) {
    return limit.count() < 0 ? 0 : static_cast<uint64_t>(limit.count());
}

// A handle that has replaced another is 0.
inline void end_program(int32_t gpu, devbound_program program) {
    if (program) devbound_destroy(gpu, program);
}
inline Result<> add_delegate(int32_t device, devbound_model &model, std::string_view payload, devbound_named_data data,
                             devbound_load_options options, devbound_program &program) {
    data.size = sizeof data;
    options.size = sizeof options;
    return devbound_model_add_delegate(device, &model, payload.data(), payload.size(), &data, &options, &program);
}

inline void end_model(int32_t gpu, devbound_model model) {
    if (model) devbound_model_destroy(gpu, model);
}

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
        return adopt_under<Child>(handle_, made, handle, release);
    }

    // As adopt, but it keeps only the Device, so that a chain of forks does not hold the state of each.
    template <class Child, class Made, class Release>
    Result<Child> adopt_beside(Result<> made, const Made &handle, Release release) const {
        return adopt_under<Child>(root(), made, handle, release);
    }

    int32_t device_;
    std::shared_ptr<Handle> handle_;
    friend StreamRef;

private:
    std::shared_ptr<void> root() const { return root_ ? root_ : handle_; }

    template <class Child, class Made, class Release>
    Result<Child> adopt_under(std::shared_ptr<void> parent, Result<> made, const Made &handle, Release release) const {
        if (!made) return made;
        auto end = [parent, gpu = device_, release](Made *owned) { release(gpu, *owned), delete owned; };
        Child child(device_, std::shared_ptr<Made>(new Made(handle), end));
        static_cast<Owner<Made> &>(child).root_ = root();
        return child;
    }

    // The Device's handle, except in that itself.
    std::shared_ptr<void> root_;
    template <class>
    friend class Owner;
};

inline std::vector<devbound_tensor> descriptors(const std::vector<Tensor> &tensors) {
    std::vector<devbound_tensor> list;
    list.reserve(tensors.size());
    for (const Tensor &tensor : tensors) list.push_back(tensor.get());
    return list;
}

}  // namespace detail

inline const char *version() { return devbound_version(); }
inline const char *last_error() { return devbound_last_error(); }
inline const char *status_name(devbound_status status) { return devbound_status_name(status); }
inline Result<> set_log_callback(devbound_log_callback callback, void *user, int32_t max_level) {
    return devbound_set_log_callback(callback, user, max_level);
}
// The table of C functions, for a plug-in that does not link the library. It is null if that is older than the header.
inline const devbound_api *api() { return devbound_get_api(DEVBOUND_API_VERSION); }

inline Result<int32_t> device_count() { return detail::fetch<int32_t>(devbound_device_count); }
inline Result<int32_t> current_device() { return detail::fetch<int32_t>(devbound_device_current); }
inline Result<int32_t> find_device(const std::string &uuid) {
    return detail::fetch<int32_t>(devbound_device_find, uuid.c_str());
}
inline Result<devbound_device_info> device_info(int32_t ordinal) {
    return detail::ask<devbound_device_info>(devbound_device_get_info, ordinal);
}

class Stream : public detail::Owner<void *> {
public:
    using Owner::Owner;
    Result<> synchronize() const { return devbound_synchronize(device(), get()); }
    Result<> synchronize_for(std::chrono::microseconds limit) const {
        return devbound_synchronize_for(device(), get(), detail::count(limit));
    }
    // Makes later work on this stream wait for an event of any GPU.
    Result<> wait_for(const Event &event) const;
    // Says that the work queued here so far uses the block around `pointer`, which may be another GPU's.
    Result<> record_use(const void *pointer) const { return devbound_record_use(device(), pointer, get()); }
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

class Event : public detail::Owner<devbound_event> {
public:
    using Owner::Owner;
    Result<> record(StreamRef stream = {}) const { return devbound_event_record(device(), get(), stream.get()); }
    Result<> wait() const { return devbound_event_wait(device(), get(), DEVBOUND_FOREVER); }
    // DEVBOUND_ERROR_TIMEOUT if it has not passed by then. With no time at all, it only asks.
    Result<> wait_for(std::chrono::microseconds limit) const {
        return devbound_event_wait(device(), get(), detail::count(limit));
    }
};

inline Result<> Stream::wait_for(const Event &event) const {
    return devbound_stream_wait_event(device(), get(), event.get());
}

// Device memory. It is freed in the order of the stream that it was allocated on or, if unordered, after all work.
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
    Result<> fill(uint8_t value, StreamRef stream = {}) const {
        return devbound_memset(device(), get(), value, size(), stream.get());
    }

private:
    size_t size_ = 0;
    friend class Device;
};

// Pinned CPU memory, which every GPU can reach. It is freed after all work on its GPU.
class HostBuffer : public detail::Owner<void *> {
public:
    using Owner::Owner;
    size_t size() const noexcept { return handle_ ? size_ : 0; }
    Tensor tensor(devbound_dtype dtype, Tensor::Sizes shape, Tensor::Sizes strides = {}) const {
        return {get(), {DEVBOUND_DEVICE_CUDA_HOST, 0}, dtype, std::move(shape), std::move(strides)};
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

// As devbound_weight_info. `why_fixed` is empty if an update can change it.
struct WeightInfo {
    std::string name;
    devbound_dtype dtype;
    Tensor::Sizes shape;
    bool is_state;
    std::string why_fixed;
};

namespace detail {

// What a Program and a Model have in common: a state and weights.
class Stateful : public Owner<devbound_owner> {
public:
    using Owner::Owner;

    Result<> save_state(const std::string &path, StreamRef stream = {}) const {
        return devbound_state_save(device(), get(), path.c_str(), stream.get());
    }
    Result<std::string> save_state_bytes(StreamRef stream = {}) const {
        std::string bytes;
        // The first round only learns the size, which a call on another thread may still raise.
        for (size_t size = 0;; bytes.resize(size)) {
            void *to = bytes.empty() ? nullptr : bytes.data();
            Result<> saved = devbound_state_save_bytes(device(), get(), to, bytes.size(), &size, stream.get());
            if (size > bytes.size()) continue;
            if (!saved) return saved;
            return bytes.resize(size), std::move(bytes);
        }
    }
    Result<> restore_state(const std::string &path, StreamRef stream = {}) const {
        return devbound_state_restore(device(), get(), path.c_str(), stream.get());
    }
    Result<> restore_state_bytes(std::string_view bytes, StreamRef stream = {}) const {
        return devbound_state_restore_bytes(device(), get(), bytes.data(), bytes.size(), stream.get());
    }

    Result<std::vector<WeightInfo>> weights() const {
        std::vector<WeightInfo> all;
        auto add = [](void *user, const devbound_weight_info *it) noexcept {
            static_cast<std::vector<WeightInfo> *>(user)->push_back(
                {it->name, it->dtype, Tensor::Sizes(it->shape, it->shape + it->ndim), it->is_state != 0,
                 it->why_fixed ? it->why_fixed : ""});
        };
        if (Result<> listed = devbound_weights_list(device(), get(), add, &all); !listed) return listed;
        return all;
    }
    Result<> update_weights(const std::vector<std::pair<std::string, Tensor>> &named, StreamRef stream = {}) const {
        std::vector<const char *> names;
        std::vector<devbound_tensor> tensors;
        for (const auto &[name, tensor] : named) names.push_back(name.c_str()), tensors.push_back(tensor.get());
        return devbound_weights_update(device(), get(), names.data(), tensors.data(), names.size(), stream.get());
    }
    // Safetensors or a .ptd.
    Result<> update_weights_from_file(const std::string &path) const {
        return devbound_weights_update_file(device(), get(), path.c_str());
    }
    Result<> update_weights_from_bytes(std::string_view bytes) const {
        return devbound_weights_update_bytes(device(), get(), bytes.data(), bytes.size());
    }

protected:
    // Leaves `replacement` as if it were moved from, if the call that used it up succeeded.
    static Result<> use_up(Result<> replaced, Stateful &replacement) {
        if (replaced) *std::exchange(replacement.handle_, nullptr) = 0;
        return replaced;
    }
};

}  // namespace detail

class Program : public detail::Stateful {
public:
    using Stateful::Stateful;

    // Into tensors of the caller's. Where the model returns None, pass an empty one.
    Result<> execute(const std::vector<Tensor> &inputs, const std::vector<Tensor> &outputs,
                     StreamRef stream = {}) const {
        auto to = detail::descriptors(outputs);
        if (Result<> given = check_given(to); !given) return given;
        return call(inputs, to, stream);
    }

    // As execute, without waiting for outputs on the host, which must be pinned. A wait for `done` gives the call's status.
    Result<> submit(const std::vector<Tensor> &inputs, const std::vector<Tensor> &outputs, StreamRef stream,
                    const Event &done) const {
        if (!done.get()) return Error(DEVBOUND_ERROR_INVALID_HANDLE, "submit: the event was moved from");
        return submit_raw(inputs, outputs, stream, done.get(), nullptr, nullptr);
    }
    // `done` takes a Result<>, under the rules of devbound_done_callback, and is destroyed on that thread too.
    template <class Callback, class = std::invoke_result_t<Callback &, Result<>>>
    Result<> submit(const std::vector<Tensor> &inputs, const std::vector<Tensor> &outputs, StreamRef stream,
                    Callback done) const {
        auto kept = std::make_unique<Callback>(std::move(done));
        auto tell = [](void *user, devbound_status status, const char *message) noexcept {
            const std::unique_ptr<Callback> own(static_cast<Callback *>(user));
            (*own)(status == DEVBOUND_OK ? Result<>(DEVBOUND_OK) : Result<>(Error(status, message)));
        };
        Result<> submitted = submit_raw(inputs, outputs, stream, 0, tell, kept.get());
        if (submitted) kept.release();
        return submitted;
    }
    // Every output gets its memory from `allocate`, which takes its index and its devbound_shape, under the rules of
    // devbound_output_allocator. It must not throw.
    template <class Allocate>
    Result<> submit_with_allocator(const std::vector<Tensor> &inputs, StreamRef stream, const Event &done,
                                   Allocate allocate) const {
        if (!done.get()) return Error(DEVBOUND_ERROR_INVALID_HANDLE, "submit: the event was moved from");
        const auto counts = info();
        if (!counts) return counts;
        const auto from = detail::descriptors(inputs);
        std::vector<devbound_tensor> to(counts->output_count);
        auto ask = [](void *user, size_t index, const devbound_shape *shape) noexcept -> void * {
            return (*static_cast<Allocate *>(user))(index, *shape);
        };
        return devbound_submit_with_allocator(device(), get(), from.data(), from.size(), to.data(), to.size(),
                                              stream.get(), done.get(), ask, &allocate);
    }
    // The next failed launch of a graph that has captured a call, as devbound_program_check gives it.
    Result<> check(uint64_t *number = nullptr) const { return devbound_program_check(device(), get(), number); }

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

    Result<devbound_program_info> info() const {
        return detail::ask<devbound_program_info>(devbound_program_get_info, device(), get());
    }
    Result<devbound_tensor_info> input(size_t index) const {
        return detail::ask<devbound_tensor_info>(devbound_program_get_input, device(), get(), index);
    }
    Result<devbound_tensor_info> output(size_t index) const {
        return detail::ask<devbound_tensor_info>(devbound_program_get_output, device(), get(), index);
    }
    Result<std::map<std::string, std::string>> metadata() const {
        auto facts = info();
        if (!facts) return Result<>(facts);
        std::map<std::string, std::string> all;
        for (size_t index = 0; index < facts->metadata_count; ++index) {
            const char *key = nullptr, *value = nullptr;
            if (Result<> got = devbound_program_get_metadata(device(), get(), index, &key, &value); !got) return got;
            all.emplace(key, value);
        }
        return all;
    }

    // Chooses each size that is -1, and every size of an input whose `ndim` is -1.
    Result<std::vector<devbound_shape>> input_shapes(std::vector<devbound_shape> shapes) const {
        Result<> completed = devbound_program_input_shapes(device(), get(), shapes.data(), shapes.size());
        if (!completed) return completed;
        return shapes;
    }
    // These two look only at the inputs' types and shapes.
    Result<std::vector<devbound_shape>> output_shapes(const std::vector<Tensor> &inputs) const {
        auto facts = info();
        if (!facts) return Result<>(facts);
        const auto from = detail::descriptors(inputs);
        std::vector<devbound_shape> to(facts->output_count);
        Result<> got = devbound_program_output_shapes(device(), get(), from.data(), from.size(), to.data(), to.size());
        if (!got) return got;
        return to;
    }
    Result<> prepare(const std::vector<Tensor> &inputs, size_t concurrency = 1) const {
        const auto from = detail::descriptors(inputs);
        return devbound_program_prepare(device(), get(), from.data(), from.size(), concurrency);
    }
    Result<> prepare_range(const std::string &ranges = "", size_t concurrency = 1) const {
        return devbound_program_prepare_range(device(), get(), ranges.c_str(), concurrency);
    }

    Result<> reset(StreamRef stream = {}) const { return devbound_program_reset(device(), get(), stream.get()); }
    Result<> seed(uint64_t value) const { return devbound_program_seed(device(), get(), value); }
    Result<Program> clone() const {
        devbound_program other = 0;
        return adopt_beside<Program>(devbound_program_clone(device(), get(), &other), other, detail::end_program);
    }
    Result<Program> fork(StreamRef stream = {}) const {
        devbound_program other = 0;
        Result<> forked = devbound_program_fork(device(), get(), stream.get(), &other);
        return adopt_beside<Program>(forked, other, detail::end_program);
    }
    // Other threads may go on calling this program. After a failure, `replacement` is as it was.
    Result<> replace(Program &&replacement) const {
        return use_up(devbound_program_replace(device(), get(), replacement.get()), replacement);
    }

private:
    bool is_none(size_t index) const {
        auto facts = output(index);
        return facts && facts->is_none;
    }

    Result<> check_given(const std::vector<devbound_tensor> &outputs) const {
        for (size_t index = 0; index < outputs.size(); ++index) {
            if (!outputs[index].data && !outputs[index].shape && !is_none(index)) {
                return Error(DEVBOUND_ERROR_INVALID_ARGUMENT, "execute: an output is empty; run() allocates outputs");
            }
        }
        return DEVBOUND_OK;
    }

    Result<> submit_raw(const std::vector<Tensor> &inputs, const std::vector<Tensor> &outputs, const StreamRef &stream,
                        devbound_event event, devbound_done_callback callback, void *user) const {
        auto from = detail::descriptors(inputs), to = detail::descriptors(outputs);
        if (Result<> given = check_given(to); !given) return given;
        return devbound_submit(device(), get(), from.data(), from.size(), to.data(), to.size(), stream.get(), event,
                               callback, user);
    }

    Result<> call(const std::vector<Tensor> &inputs, std::vector<devbound_tensor> &to, const StreamRef &stream) const {
        const auto from = detail::descriptors(inputs);
        return devbound_execute(device(), get(), from.data(), from.size(), to.data(), to.size(), stream.get());
    }
};

// All the methods of a file, over one set of weights and one state.
class Model : public detail::Stateful {
public:
    using Stateful::Stateful;

    Result<std::vector<std::string>> method_names() const {
        const char *const *names = nullptr;
        size_t count = 0;
        if (Result<> listed = devbound_model_list_methods(device(), get(), &names, &count); !listed) return listed;
        return std::vector<std::string>(names, names + count);
    }
    Result<Program> method(const std::string &name) const {
        devbound_program found = 0;
        return adopt<Program>(devbound_model_get_method(device(), get(), name.c_str(), &found), found, [](auto...) {});
    }
    // For a model from load_delegate_as_model. The program belongs to the model.
    Result<Program> add_delegate(std::string_view payload, devbound_named_data data,
                                 devbound_load_options options = {}) const {
        devbound_model model = get();
        devbound_program program = 0;
        if (!model) return Result<>(Error(DEVBOUND_ERROR_INVALID_HANDLE, "add_delegate: the model was moved from"));
        const Result<> added = detail::add_delegate(device(), model, payload, data, options, program);
        return adopt<Program>(added, program, [](auto...) {});
    }

    Result<> reset(StreamRef stream = {}) const { return devbound_model_reset(device(), get(), stream.get()); }
    Result<Model> clone() const {
        devbound_model other = 0;
        return adopt_beside<Model>(devbound_model_clone(device(), get(), &other), other, detail::end_model);
    }
    Result<Model> fork(StreamRef stream = {}) const {
        devbound_model other = 0;
        Result<> forked = devbound_model_fork(device(), get(), stream.get(), &other);
        return adopt_beside<Model>(forked, other, detail::end_model);
    }
    // Other threads may go on calling this model's methods. After a failure, `replacement` is as it was.
    Result<> replace(Model &&replacement) const {
        return use_up(devbound_model_replace(device(), get(), replacement.get()), replacement);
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

// While it lasts, the host's own CUDA calls on this thread go to its GPU. It must end on that thread, innermost first.
class Scope : public detail::Owner<int32_t> {
public:
    using Owner::Owner;
};

// One counted devbound_init.
class Device : public detail::Owner<int32_t> {
public:
    using Owner::Owner;

    static Result<Device> open(int32_t ordinal, const devbound_init_options *options = nullptr) {
        auto shut_down = [](int32_t gpu, int32_t) { devbound_shutdown(gpu); };
        return Device(ordinal, nullptr).adopt<Device>(devbound_init(ordinal, options), ordinal, shut_down);
    }

    // The loads fill in the size of `options`. `weights` is the .ptd of a .pte.
    Result<Program> load(const std::string &path, devbound_load_options options = {}) const {
        return loaded<Program>(devbound_load, options, path.c_str());
    }
    Result<Program> load_bytes(std::string_view file, std::string_view weights = {},
                               devbound_load_options options = {}) const {
        return loaded<Program>(devbound_load_bytes, options, file.data(), file.size(), or_null(weights),
                               weights.size());
    }
    Result<Program> load_delegate(std::string_view payload, devbound_named_data data,
                                  devbound_load_options options = {}) const {
        data.size = sizeof data;
        return loaded<Program>(devbound_load_delegate, options, payload.data(), payload.size(), &data);
    }
    // A model of that one delegate, which can take others.
    Result<Model> load_delegate_as_model(std::string_view payload, devbound_named_data data,
                                         devbound_load_options options = {}) const {
        devbound_model model = 0;
        devbound_program first = 0;
        const Result<> added = detail::add_delegate(device(), model, payload, data, options, first);
        return adopt<Model>(added, model, detail::end_model);
    }
    Result<Model> load_model(const std::string &path, devbound_load_options options = {}) const {
        return loaded<Model>(devbound_model_load, options, path.c_str());
    }
    Result<Model> load_model_bytes(std::string_view file, std::string_view weights = {},
                                   devbound_load_options options = {}) const {
        return loaded<Model>(devbound_model_load_bytes, options, file.data(), file.size(), or_null(weights),
                             weights.size());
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
    Result<Event> create_event() const {
        devbound_event event = 0;
        return adopt<Event>(devbound_event_create(device(), &event), event, devbound_event_destroy);
    }
    Result<Scope> enter_scope() const {
        auto leave = [](int32_t gpu, int32_t) { devbound_scope_leave(gpu); };
        return adopt<Scope>(devbound_scope_enter(device()), device(), leave);
    }

    Result<Buffer> alloc(size_t bytes, StreamRef stream = {}) const {
        void *block = nullptr;
        return sized<Buffer>(devbound_alloc(device(), bytes, stream.get(), &block), block, bytes, FreeOn{stream});
    }
    Result<Buffer> alloc_aligned(size_t bytes, size_t alignment, StreamRef stream = {}) const {
        void *block = nullptr;
        Result<> made = devbound_alloc_aligned(device(), bytes, alignment, stream.get(), &block);
        return sized<Buffer>(made, block, bytes, FreeOn{stream});
    }
    // For any stream at once.
    Result<Buffer> alloc_unordered(size_t bytes, size_t alignment = 0) const {
        void *block = nullptr;
        Result<> made = devbound_alloc_unordered(device(), bytes, alignment, &block);
        return sized<Buffer>(made, block, bytes, devbound_free_unordered);
    }
    Result<HostBuffer> alloc_host(size_t bytes) const {
        void *block = nullptr;
        return sized<HostBuffer>(devbound_host_alloc(device(), bytes, &block), block, bytes, devbound_host_free);
    }
    Result<> trim() const { return devbound_trim(device()); }
    Result<> set_memory_limit(size_t bytes) const { return devbound_set_memory_limit(device(), bytes); }
    Result<devbound_memory_stats> memory_stats() const {
        return detail::ask<devbound_memory_stats>(devbound_memory_get_stats, device());
    }

    Result<> health() const { return devbound_health(device()); }
    Result<> enable_peer_access(const Device &peer) const {
        return devbound_enable_peer_access(device(), peer.device());
    }

    // These take any memory, and any stream of this GPU.
    Result<> copy(void *to, const void *from, size_t bytes, StreamRef stream = {}) const {
        return devbound_copy(device(), to, from, bytes, stream.get());
    }
    Result<> fill(void *to, uint8_t value, size_t bytes, StreamRef stream = {}) const {
        return devbound_memset(device(), to, value, bytes, stream.get());
    }
    Result<> record_use(const void *pointer, StreamRef stream) const {
        return devbound_record_use(device(), pointer, stream.get());
    }
    Result<> wait_for(const Event &event, StreamRef stream = {}) const {
        return devbound_stream_wait_event(device(), stream.get(), event.get());
    }
    Result<> synchronize(StreamRef stream = {}) const { return devbound_synchronize(device(), stream.get()); }
    Result<> synchronize_for(std::chrono::microseconds limit, StreamRef stream = {}) const {
        return devbound_synchronize_for(device(), stream.get(), detail::count(limit));
    }
    Result<> check_pointer(const void *pointer, size_t bytes) const {
        return devbound_check_pointer(device(), pointer, bytes);
    }
    Result<> check_stream(StreamRef stream) const { return devbound_check_stream(device(), stream.get()); }

private:
    struct FreeOn {
        StreamRef stream;
        void operator()(int32_t gpu, void *block) const { devbound_free(gpu, block, stream.get()); }
    };

    static const char *or_null(std::string_view bytes) { return bytes.empty() ? nullptr : bytes.data(); }

    template <class Loaded, class Function, class... Source>
    Result<Loaded> loaded(Function function, devbound_load_options options, Source... source) const {
        devbound_owner made = 0;
        options.size = sizeof options;
        const auto end = std::is_same_v<Loaded, Model> ? detail::end_model : detail::end_program;
        return adopt<Loaded>(function(device(), source..., &options, &made), made, end);
    }

    template <class Memory, class Release>
    Result<Memory> sized(Result<> made, void *const &block, size_t bytes, Release release) const {
        auto memory = adopt<Memory>(made, block, release);
        if (memory) memory->size_ = bytes;
        return memory;
    }
};

// One call of an Operator. devbound_operator_call says how long its parts last.
class OperatorCall {
public:
    explicit OperatorCall(devbound_operator_call *call) : call_(call) {}
    const devbound_operator_call *operator->() const { return call_; }

    // Null if the model passes none of that name.
    const devbound_value *argument(std::string_view name) const {
        for (size_t index = 0; index < call_->argument_count; ++index) {
            if (name == call_->arguments[index]->name) return call_->arguments[index];
        }
        return nullptr;
    }
    // Only the type, the shape and the strides of `like` count, and whether it is on the host.
    Result<> make_result(size_t index, const Tensor &like) const {
        const devbound_tensor described = like.get();
        return devbound_operator_make_result(call_, index, &described);
    }

private:
    devbound_operator_call *call_;
};

// The fields are those of devbound_operator. A function may fail by its result or by throwing.
struct Operator {
    using Function = std::function<Result<>(OperatorCall)>;
    std::string name;
    Function run, describe = {};
    uint64_t flags = 0;
    std::string writes = {};
};

namespace detail {

template <Operator::Function Operator::*function>
devbound_status call_operator(void *user, devbound_operator_call *call) noexcept {
    static thread_local std::string message;
    auto tell = [&](devbound_status status, const char *text) { return call->message = (message = text).c_str(), status; };
#ifdef __cpp_exceptions
    try {
#endif
        const Result<> outcome = (static_cast<Operator *>(user)->*function)(OperatorCall(call));
        return tell(outcome.status(), outcome.message());
#ifdef __cpp_exceptions
    } catch (const Error &error) {
        return tell(error.status(), error.what());
    } catch (const std::exception &error) {
        return tell(DEVBOUND_ERROR_MODEL, error.what());
    } catch (...) {
        return DEVBOUND_ERROR_MODEL;
    }
#endif
}

}  // namespace detail

// Its functions are never destroyed, since a program that was loaded with them may last as long as the process.
inline Result<> register_operator(Operator definition) {
    static auto &kept = *new std::forward_list<Operator>;
    static auto &lock = *new std::mutex;
    const std::lock_guard held(lock);
    Operator &own = kept.emplace_front(std::move(definition));
    const devbound_operator raw{sizeof raw, own.name.c_str(), own.flags, own.writes.c_str(),
                                own.describe ? detail::call_operator<&Operator::describe> : nullptr,
                                own.run ? detail::call_operator<&Operator::run> : nullptr, &own};
    Result<> registered = devbound_operator_register(&raw);
    if (!registered) kept.pop_front();
    return registered;
}
inline Result<> unregister_operator(const std::string &name) { return devbound_operator_unregister(name.c_str()); }

}  // namespace devbound

#endif  // DEVBOUND_HPP
