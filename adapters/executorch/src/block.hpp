// The device memory that ExecuTorch has from us, and the order of the work on it.
//
// ExecuTorch labels a tensor with the file's device index, so only an address tells which GPU it is on.
//
// Without a caller's stream, work goes on the thread's default stream, as the stock backend's does. That orders it
// with the host's cudaMemcpy and legacy-stream kernels, which no non-blocking stream would. A method's copies share
// the stream, so a call waits once, for its output. Each block remembers its thread, so that a change of thread can be
// ordered as well.
#pragma once

#include <atomic>
#include <mutex>

#include "gpu.hpp"

namespace devbound::adapter {

inline void *const kLegacyStream = reinterpret_cast<void *>(1);
inline void *const kThreadStream = reinterpret_cast<void *>(2);

// Up to this size, an extra copy on the CPU costs less than the wait or the driver's staging that it saves.
constexpr size_t kSmallCopyBytes = 64 << 10;

class Block {
public:
    static Result<void *> allocate(Device gpu, size_t bytes, size_t alignment);
    static void free(void *address);
    // Null for memory that is not ours. The block lasts as long as its memory.
    static Block *around(const void *address);

    Block(Device gpu, void *address, size_t bytes) : gpu_(std::move(gpu)), address_(address), bytes_(bytes) {}
    ~Block();

    int32_t gpu() const { return gpu_.device(); }
    // Whether a delegate has used the block, and whether its results have then been copied to the host.
    bool feeds_delegate() const { return last_thread_ != 0; }
    bool is_read_back() const { return is_read_back_; }

    // Call before queuing work on the block on this thread's stream.
    Error claim();
    Error read(void *to, const void *from, size_t bytes);

private:
    Error read_through_staging(void *to, const void *from, size_t bytes);

    Device gpu_;
    void *address_;
    size_t bytes_;
    // The thread that last claimed the block, and the same until it has waited for its work. 0 is none.
    std::atomic<uint64_t> last_thread_{0};
    std::atomic<uint64_t> busy_thread_{0};
    std::atomic<bool> is_read_back_{false};
    std::mutex staging_mutex_;
    void *staging_ = nullptr;
};

// Unlike devbound_copy, it also waits when the host's side is pinned or is the source.
Error copy_and_wait(int32_t gpu, void *to, const void *from, size_t bytes, void *stream);

}  // namespace devbound::adapter
