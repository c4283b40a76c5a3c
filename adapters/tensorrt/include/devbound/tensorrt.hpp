// devbound for TensorRT, header-only: two allocators and a checked enqueue. docs/tensorrt.md has an example.
//
// The constructors initialize their GPU, and fail as Result::value does if it cannot be used.
#ifndef DEVBOUND_TENSORRT_HPP
#define DEVBOUND_TENSORRT_HPP

#include <NvInferRuntime.h>

#include <algorithm>
#include <devbound.hpp>

namespace devbound::tensorrt {

namespace detail {

// TensorRT's callbacks cannot return a reason.
inline bool succeeded(devbound_status status, nvinfer1::ILogger *logger) noexcept {
    if (status != DEVBOUND_OK && logger) logger->log(nvinfer1::ILogger::Severity::kWARNING, devbound_last_error());
    return status == DEVBOUND_OK;
}

// 0 for a type that is newer than this header.
constexpr uint64_t bits_of(nvinfer1::DataType type) {
    using Type = nvinfer1::DataType;
    switch (type) {
        case Type::kINT4: case Type::kFP4: return 4;
        case Type::kBOOL: case Type::kINT8: case Type::kUINT8: case Type::kFP8: case Type::kE8M0: return 8;
        case Type::kHALF: case Type::kBF16: return 16;
        case Type::kFLOAT: case Type::kINT32: return 32;
        case Type::kINT64: return 64;
        default: return 0;
    }
}

}  // namespace detail

// Memory of one GPU, for any thread. It must outlive the runtime, builder or context that it is given to.
class Allocator final : public nvinfer1::IGpuAsyncAllocator {
public:
    // `logger`, if there is one, is told why a request failed.
    explicit Allocator(int device, nvinfer1::ILogger *logger = nullptr)
        : gpu_(Device::open(device).value()), logger_(logger) {}
    Allocator(const Allocator &) = delete;

    const Device &gpu() const noexcept { return gpu_; }

    // The inherited allocate and deallocate come here with no stream, for memory that any stream may use. The default
    // stream would not order that against non-blocking ones, so it is treated as cudaMalloc and cudaFree treat it.
    void *allocateAsync(uint64_t size, uint64_t alignment, nvinfer1::AllocatorFlags,
                        cudaStream_t stream) noexcept override {
        void *block = nullptr;
        detail::succeeded(stream ? devbound_alloc_aligned(gpu_.device(), size, alignment, stream, &block)
                                 : devbound_alloc_unordered(gpu_.device(), size, alignment, &block),
                          logger_);
        return block;
    }

    bool deallocateAsync(void *memory, cudaStream_t stream) noexcept override {
        return detail::succeeded(
            stream ? devbound_free(gpu_.device(), memory, stream) : devbound_free_unordered(gpu_.device(), memory),
            logger_);
    }

private:
    Device gpu_;
    nvinfer1::ILogger *logger_;
};

// Memory for outputs whose size only the run reveals. Like the execution context that it serves, it is for one thread
// at a time. It keeps a block for each name, which only grows, and does not use an address that was bound.
class OutputAllocator final : public nvinfer1::IOutputAllocator {
public:
    explicit OutputAllocator(int device, nvinfer1::ILogger *logger = nullptr)
        : gpu_(Device::open(device).value()), logger_(logger) {}
    OutputAllocator(const OutputAllocator &) = delete;
    ~OutputAllocator() override {
        for (const auto &[name, output] : outputs_) devbound_free_unordered(gpu_.device(), output.data);
    }

    // Those of the last enqueue, until the next. Without one, the address is null and the rank -1.
    void *data(std::string_view name) const {
        const auto found = outputs_.find(name);
        return found == outputs_.end() ? nullptr : found->second.data;
    }
    nvinfer1::Dims shape(std::string_view name) const {
        const auto found = outputs_.find(name);
        return found == outputs_.end() ? Output().shape : found->second.shape;
    }

    void *reallocateOutputAsync(const char *name, void *, uint64_t size, uint64_t alignment,
                                cudaStream_t stream) noexcept override {
        // TensorRT takes null for a failure, so an empty output gets a block too.
        size = std::max<uint64_t>(size, 1);
        Output &output = entry(name);
        output.shape = Output().shape;
        const bool is_aligned = alignment == 0 || reinterpret_cast<uintptr_t>(output.data) % alignment == 0;
        if (output.data && size <= output.capacity && is_aligned) return output.data;
        // Its readers may be on any stream.
        devbound_free_unordered(gpu_.device(), output.data);
        detail::succeeded(devbound_alloc_aligned(gpu_.device(), size, alignment, stream, &output.data), logger_);
        output.capacity = size;
        return output.data;
    }

    void notifyShape(const char *name, const nvinfer1::Dims &shape) noexcept override { entry(name).shape = shape; }

private:
    struct Output {
        void *data = nullptr;
        uint64_t capacity = 0;
        nvinfer1::Dims shape{-1, {}};
    };

    Output &entry(std::string_view name) {
        const auto found = outputs_.find(name);
        return found == outputs_.end() ? outputs_[std::string(name)] : found->second;
    }

    Device gpu_;
    nvinfer1::ILogger *logger_;
    std::map<std::string, Output, std::less<>> outputs_;
};

// enqueueV3 for a context whose engine is on `device`, which TensorRT does not tell. The context must outlive it.
class CheckedContext {
public:
    CheckedContext(int device, nvinfer1::IExecutionContext &context)
        : gpu_(Device::open(device).value()), context_(&context) {}

    // A refusal has queued nothing. The GPU is current for TensorRT's part, and the thread is as before afterwards.
    Result<> enqueue(cudaStream_t stream) {
        if (const int32_t profile = context_->getOptimizationProfile(); profile != profile_) read_bindings(profile);
        // Entered first, so that the checks find the GPU's context current.
        if (Result<> entered = devbound_scope_enter(gpu_.device()); !entered) return entered;
        const Leave leave{gpu_.device()};
        if (Result<> checked = gpu_.check_stream(stream); !checked) return checked;
        for (const Binding &binding : bindings_) {
            if (Result<> checked = check(binding); !checked) return checked;
        }
        if (context_->enqueueV3(stream)) return DEVBOUND_OK;
        if (Result<> healthy = gpu_.health(); !healthy) return healthy;
        return Error(DEVBOUND_ERROR_MODEL, "enqueue: TensorRT's enqueueV3 failed; its logger has the reason");
    }

private:
    struct Leave {
        int32_t device;
        ~Leave() { devbound_scope_leave(device); }
    };

    // What does not change within an optimization profile.
    struct Binding {
        const char *name;
        bool is_input;
        uint64_t bits;
        // That dimension, unless it is -1, is padded to a multiple of `lanes`.
        int32_t vectorized_dim, lanes;
    };

    void read_bindings(int32_t profile) {
        const nvinfer1::ICudaEngine &engine = context_->getEngine();
        bindings_.clear();
        for (int32_t index = 0; index < engine.getNbIOTensors(); ++index) {
            const char *name = engine.getIOTensorName(index);
            if (engine.getTensorLocation(name) == nvinfer1::TensorLocation::kHOST) continue;
            const int32_t dim = engine.getTensorVectorizedDim(name, profile);
            bindings_.push_back({name, engine.getTensorIOMode(name) == nvinfer1::TensorIOMode::kINPUT,
                                 detail::bits_of(engine.getTensorDataType(name)), dim,
                                 dim < 0 ? 1 : engine.getTensorComponentsPerElement(name, profile)});
        }
        profile_ = profile;
    }

    // Negative if a size is not known.
    int64_t bytes_of(const Binding &binding) const {
        const nvinfer1::Dims shape = context_->getTensorShape(binding.name);
        bool is_known = shape.nbDims >= 0;
        uint64_t bits = binding.bits;
        for (int32_t dim = 0; dim < shape.nbDims; ++dim) {
            const int64_t size = shape.d[dim], lanes = binding.lanes;
            is_known = is_known && size >= 0;
            bits *= static_cast<uint64_t>(dim == binding.vectorized_dim ? (size + lanes - 1) / lanes * lanes : size);
        }
        if (is_known) return static_cast<int64_t>((bits + 7) / 8);
        return binding.is_input ? -1 : context_->getMaxOutputSize(binding.name);
    }

    Result<> check(const Binding &binding) const {
        if (!binding.is_input && context_->getOutputAllocator(binding.name)) return DEVBOUND_OK;
        if (!binding.bits)
            return refuse(binding, DEVBOUND_ERROR_UNSUPPORTED, "has a type whose size devbound does not know");
        const int64_t bytes = bytes_of(binding);
        if (bytes < 0) {
            return refuse(binding, DEVBOUND_ERROR_TENSOR_MISMATCH,
                          binding.is_input ? "has no shape; call setInputShape"
                                           : "has no known size; give it an OutputAllocator");
        }
        const void *address = context_->getTensorAddress(binding.name);
        if (bytes == 0 && (address || binding.is_input)) return DEVBOUND_OK;
        if (bytes == 0) {
            return refuse(binding, DEVBOUND_ERROR_INVALID_ARGUMENT,
                          "is empty, but TensorRT needs an address for it; bind a block of one byte");
        }
        if (!address) return refuse(binding, DEVBOUND_ERROR_INVALID_ARGUMENT, "has no address; call setTensorAddress");
        const devbound_status status = devbound_check_pointer(gpu_.device(), address, static_cast<size_t>(bytes));
        if (status == DEVBOUND_OK) return status;
        return refuse(binding, status, "needs " + std::to_string(bytes) + " bytes: " + devbound_last_error());
    }

    static Error refuse(const Binding &binding, devbound_status status, const std::string &why) {
        const std::string role = binding.is_input ? "input" : "output";
        return Error(status, ("enqueue: " + role + " \"" + binding.name + "\" " + why).c_str());
    }

    Device gpu_;
    nvinfer1::IExecutionContext *context_;
    std::optional<int32_t> profile_;
    std::vector<Binding> bindings_;
};

}  // namespace devbound::tensorrt

#endif  // DEVBOUND_TENSORRT_HPP
