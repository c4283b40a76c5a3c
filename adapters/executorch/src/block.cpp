#include "block.hpp"

#include <algorithm>
#include <cstring>
#include <map>
#include <shared_mutex>

namespace devbound::adapter {
namespace {

struct Registry {
    std::shared_mutex mutex;
    // Descending, so that lower_bound finds the block that starts at or before an address.
    std::map<const void *, Block, std::greater<>> blocks;
};

// Never destroyed, since a static Module may outlive it.
Registry &registry = *new Registry;

// Never recurs, as a std::thread::id does.
uint64_t this_thread() {
    static std::atomic<uint64_t> count{0};
    thread_local const uint64_t number = ++count;
    return number;
}

// The legacy stream follows every thread's default stream, even that of a thread which has ended.
Error follow_other_threads(const Device &gpu) {
    const auto event = gpu.create_event();
    RETURN_IF_ERROR(check(event.status()));
    RETURN_IF_ERROR(check(event->record(kLegacyStream).status()));
    return check(gpu.wait_for(event.value(), kThreadStream).status());
}

}  // namespace

Error copy_and_wait(int32_t gpu, void *to, const void *from, size_t bytes, void *stream) {
    RETURN_IF_ERROR(check(devbound_copy(gpu, to, from, bytes, stream)));
    return check(devbound_synchronize(gpu, stream));
}

Result<void *> Block::allocate(Device gpu, size_t bytes, size_t alignment) {
    // ExecuTorch takes a null pointer for a failure.
    bytes = std::max<size_t>(bytes, 1);
    void *address = nullptr;
    RETURN_IF_ERROR(check(devbound_alloc_unordered(gpu.device(), bytes, alignment, &address)));
    const std::unique_lock lock(registry.mutex);
    registry.blocks.try_emplace(address, std::move(gpu), address, bytes);
    return address;
}

void Block::free(void *address) {
    std::unique_lock lock(registry.mutex);
    // Destroyed after the lock is released, since the last block waits for its GPU.
    const auto entry = registry.blocks.extract(address);
    lock.unlock();
    if (entry.empty() && address) {
        refuse(Error::InvalidArgument, "deallocate was given memory that allocate did not return; it is left alone");
    }
}

Block *Block::around(const void *address) {
    const std::shared_lock lock(registry.mutex);
    const auto found = registry.blocks.lower_bound(address);
    if (found == registry.blocks.end()) {
        return nullptr;
    }
    const size_t offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(found->first);
    return offset < found->second.bytes_ ? &found->second : nullptr;
}

Block::~Block() {
    check(devbound_host_free(gpu(), staging_));
    check(devbound_free_unordered(gpu(), address_));
}

Error Block::claim() {
    const uint64_t thread = this_thread(), earlier = busy_thread_.exchange(thread);
    last_thread_ = thread;
    return earlier == 0 || earlier == thread ? Error::Ok : follow_other_threads(gpu_);
}

Error Block::read(void *to, const void *from, size_t bytes) {
    uint64_t thread = this_thread();
    if (last_thread_ != thread) {
        return copy_and_wait(gpu(), to, from, bytes, kLegacyStream);
    }
    RETURN_IF_ERROR(bytes <= std::min(bytes_, kSmallCopyBytes) ? read_through_staging(to, from, bytes)
                                                               : copy_and_wait(gpu(), to, from, bytes, kThreadStream));
    busy_thread_.compare_exchange_strong(thread, 0);
    is_read_back_ = true;
    return Error::Ok;
}

Error Block::read_through_staging(void *to, const void *from, size_t bytes) {
    const std::lock_guard lock(staging_mutex_);
    if (!staging_) {
        RETURN_IF_ERROR(check(devbound_host_alloc(gpu(), std::min(bytes_, kSmallCopyBytes), &staging_)));
    }
    RETURN_IF_ERROR(copy_and_wait(gpu(), staging_, from, bytes, kThreadStream));
    std::memcpy(to, staging_, bytes);
    return Error::Ok;
}

}  // namespace devbound::adapter
