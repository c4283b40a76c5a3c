// devbound for ONNX Runtime, header-only: an allocator in place of the CUDA provider's arena. docs/onnxruntime.md has
// an example. Failures are exceptions, as in ONNX Runtime's C++ interface.
#ifndef DEVBOUND_ONNXRUNTIME_HPP
#define DEVBOUND_ONNXRUNTIME_HPP

#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <array>
#include <devbound.hpp>
#include <mutex>
#include <unordered_map>
#include <utility>

static_assert(ORT_API_VERSION >= 24, "devbound needs ONNX Runtime 1.24 or later");

namespace devbound::onnxruntime {

// Memory of one GPU, for any thread. It is registered with `env` while it lasts. The environment must outlive it, and
// it must outlive the sessions and values that use it.
class Allocator final : public OrtAllocator {
public:
    Allocator(Ort::Env &env, int device)
        : OrtAllocator{}, gpu_(Device::open(device).value()), env_(env),
          info_("Cuda", OrtDeviceAllocator, device, OrtMemTypeDefault) {
        version = ORT_API_VERSION;
        Info = [](const OrtAllocator *it) -> const OrtMemoryInfo * {
            return static_cast<const Allocator *>(it)->info_;
        };
        Alloc = Reserve = [](OrtAllocator *it, size_t bytes) {
            return static_cast<Allocator *>(it)->allocate(bytes, nullptr);
        };
        AllocOnStream = [](OrtAllocator *it, size_t bytes, OrtSyncStream *stream) {
            return static_cast<Allocator *>(it)->allocate(
                bytes, stream ? Ort::GetApi().SyncStream_GetHandle(stream) : nullptr);
        };
        Free = [](OrtAllocator *it, void *block) { static_cast<Allocator *>(it)->release(block); };
        GetStats = [](const OrtAllocator *it, OrtKeyValuePairs **stats) noexcept {
            return static_cast<const Allocator *>(it)->report(stats);
        };
        // Registering would silently take the other's place, and whichever ended first would unregister both.
        OrtAllocator *other = nullptr;
        Ort::ThrowOnError(Ort::GetApi().GetSharedAllocator(env_, info_, &other));
        if (other) {
            const std::string message = "the environment already has an allocator for GPU " + std::to_string(device) +
                                        "; use that one, or unregister it";
            throw Error(DEVBOUND_ERROR_INVALID_ARGUMENT, message.c_str());
        }
        Ort::ThrowOnError(Ort::GetApi().RegisterAllocator(env_, this));
    }
    Allocator(const Allocator &) = delete;
    ~Allocator() {
        Ort::GetApi().ReleaseStatus(Ort::GetApi().UnregisterAllocator(env_, info_));
        free_kept();
    }

    // For the limit, the statistics, and programs that share the pool.
    const Device &gpu() const noexcept { return gpu_; }

    // Adds the CUDA provider to `options`, on this GPU, this allocator and a new stream, which it returns. `provider`
    // has any other options of the provider.
    void *configure(Ort::SessionOptions &options, std::unordered_map<std::string, std::string> provider = {}) {
        for (const std::string ours : {"device_id", "user_compute_stream", "has_user_compute_stream"}) {
            if (provider.count(ours)) {
                throw Error(DEVBOUND_ERROR_INVALID_ARGUMENT,
                            ("configure: leave " + ours + " to the allocator").c_str());
            }
        }
        if (const auto graph = provider.find("enable_cuda_graph"); graph != provider.end() && graph->second != "0") {
            throw Error(DEVBOUND_ERROR_UNSUPPORTED,
                        "configure: with enable_cuda_graph, the provider's graph goes on using blocks that it has "
                        "freed, which the pool may give to others; leave that option out, or set it to 0");
        }
        provider["device_id"] = std::to_string(gpu_.device());
        Ort::CUDAProviderOptions cuda;
        cuda.Update(provider);
        void *stream = create_stream();
        cuda.UpdateWithValue("user_compute_stream", stream);
        options.AppendExecutionProvider_CUDA_V2(*cuda);
        options.AddConfigEntry("session.use_env_allocators", "1");
        // A memory pattern is one block for each run that belongs to no stream, so its reuse would wait for the whole
        // GPU.
        options.DisableMemPattern();
        return stream;
    }

    // A cudaStream_t that lasts as long as the allocator.
    void *create_stream() {
        Stream stream = gpu_.create_stream().value();
        const std::lock_guard lock(mutex_);
        return streams_.emplace_back(std::move(stream)).get();
    }

    // ONNX Runtime frees without naming a stream, and perhaps after it has destroyed the one that it allocated on. So
    // only blocks of our own streams are freed in stream order, and the others after all work on the GPU.
    //
    // It throws, as the arena does, since ONNX Runtime does not check every result for null.
    void *allocate(size_t bytes, void *stream) {
        if (void *kept = take_kept(bytes, stream)) return kept;
        void *block = nullptr;
        const auto from_pool = [&] {
            return stream ? devbound_alloc(gpu_.device(), bytes, stream, &block)
                          : devbound_alloc_unordered(gpu_.device(), bytes, 0, &block);
        };
        devbound_status status = from_pool();
        if (status == DEVBOUND_ERROR_OUT_OF_MEMORY) {
            free_kept();
            status = from_pool();
        }
        Result<>(status).value();
        const std::lock_guard lock(mutex_);
        if (block &&
            std::any_of(streams_.begin(), streams_.end(), [&](const Stream &it) { return it.get() == stream; })) {
            live_.push_back({block, stream, bytes});
        }
        return block;
    }

    void release(void *block) noexcept {
        std::unique_lock lock(mutex_);
        const auto found = std::find_if(live_.rbegin(), live_.rend(), [&](const Block &it) { return it.start == block; });
        if (found == live_.rend()) {
            lock.unlock();
            devbound_free_unordered(gpu_.device(), block);
            return;
        }
        Block spare = std::exchange(*found, live_.back());
        live_.pop_back();
        if (spare.bytes <= kLargestKept) std::swap(spare, kept_[next_place_to_keep()]);
        lock.unlock();
        if (spare.start) devbound_free(gpu_.device(), spare.start, spare.stream);
    }

    // Gives the pool the small blocks that are kept for the sessions' next runs.
    void free_kept() noexcept {
        std::unique_lock lock(mutex_);
        const auto all = std::exchange(kept_, {});
        lock.unlock();
        for (const Block &block : all) {
            if (block.start) devbound_free(gpu_.device(), block.start, block.stream);
        }
    }

private:
    struct Block {
        void *start, *stream;
        size_t bytes;
    };

    // Going to the pool, which asks the driver about resets and captures at each allocation and free, adds about 2%
    // to a run of small tensors. So a few small blocks are kept, each for the stream that freed it.
    static constexpr size_t kLargestKept = size_t{1} << 20, kMostKept = 32;

    void *take_kept(size_t bytes, void *stream) {
        if (!stream || bytes > kLargestKept) return nullptr;
        const std::lock_guard lock(mutex_);
        const auto found = std::find_if(kept_.begin(), kept_.end(),
                                        [&](const Block &it) { return it.bytes == bytes && it.stream == stream; });
        if (found == kept_.end()) return nullptr;
        live_.push_back(*found);
        return std::exchange(*found, {}).start;
    }

    // A free one, or else each in turn, so that sizes which do not come back make way.
    size_t next_place_to_keep() noexcept {
        const auto free = std::find_if(kept_.begin(), kept_.end(), [](const Block &it) { return !it.start; });
        return free == kept_.end() ? evictions_++ % kMostKept : static_cast<size_t>(free - kept_.begin());
    }

    // Of the whole pool, under ONNX Runtime's names.
    OrtStatus *report(OrtKeyValuePairs **pairs) const {
        const OrtApi &ort = Ort::GetApi();
        const auto stats = gpu_.memory_stats();
        if (!stats) return ort.CreateStatus(ORT_FAIL, stats.message());
        ort.CreateKeyValuePairs(pairs);
        ort.AddKeyValuePair(*pairs, "Limit", stats->limit_bytes ? std::to_string(stats->limit_bytes).c_str() : "-1");
        ort.AddKeyValuePair(*pairs, "InUse", std::to_string(stats->in_use_bytes).c_str());
        ort.AddKeyValuePair(*pairs, "MaxInUse", std::to_string(stats->peak_in_use_bytes).c_str());
        ort.AddKeyValuePair(*pairs, "TotalAllocated", std::to_string(stats->reserved_bytes).c_str());
        return nullptr;
    }

    Device gpu_;
    OrtEnv *env_;
    Ort::MemoryInfo info_;
    std::mutex mutex_;
    std::vector<Stream> streams_;
    // Of those streams. A run frees its newest blocks, so a search from the end is short.
    std::vector<Block> live_;
    std::array<Block, kMostKept> kept_{};
    size_t evictions_ = 0;
};

}  // namespace devbound::onnxruntime

#endif  // DEVBOUND_ONNXRUNTIME_HPP
