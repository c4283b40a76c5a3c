// ExecuTorch's allocator for CUDA: planned buffers, and the copies on either side of a delegate.
#include <executorch/extension/cuda/caller_stream.h>
#include <executorch/runtime/core/device_allocator.h>

#include <vector>

#include "block.hpp"

namespace devbound::adapter {
namespace {

using executorch::extension::cuda::getCallerStream;
using executorch::runtime::etensor::DeviceIndex;
using executorch::runtime::etensor::DeviceType;

// The GPU of this thread's last copy that was not waited for.
thread_local std::optional<int32_t> copying_gpu;

// For device memory that the host allocated itself, whose label may be the file's and not its own.
Result<Device> owner_of(const void *address, size_t bytes, DeviceIndex label) {
    int32_t count = 0;
    RETURN_IF_ERROR(check(devbound_device_count(&count)));
    for (int32_t gpu = 0; gpu < count; ++gpu) {
        if (devbound_check_pointer(gpu, address, bytes) == DEVBOUND_OK) {
            return open_gpu(gpu, "the tensor's address");
        }
    }
    return choose_gpu(label);
}

Error copy_foreign(void *to, const void *from, size_t bytes, const void *on_device, DeviceIndex label) {
    UNWRAP(gpu, owner_of(on_device, bytes, label));
    return copy_and_wait(gpu.device(), to, from, bytes, getCallerStream().value_or(cudaStream_t(kLegacyStream)));
}

Error queue_copy(int32_t gpu, void *to, const void *from, size_t bytes, void *stream) {
    copying_gpu = gpu;
    return check(devbound_copy(gpu, to, from, bytes, stream));
}

class Allocator final : public executorch::runtime::DeviceAllocator {
public:
    DeviceType device_type() const override { return DeviceType::CUDA; }

    Result<void *> allocate(size_t bytes, DeviceIndex index, size_t alignment) override {
        UNWRAP(gpu, choose_gpu(index));
        return Block::allocate(std::move(gpu), bytes, alignment);
    }

    void deallocate(void *address, DeviceIndex) override { Block::free(address); }

    Error copy_host_to_device(void *to, const void *from, size_t bytes, DeviceIndex index) override {
        if (bytes == 0) {
            return Error::Ok;
        }
        Block *block = Block::around(to);
        if (!block || !from) {
            return copy_foreign(to, from, bytes, to, index);
        }
        if (const auto stream = getCallerStream()) {
            return queue_copy(block->gpu(), to, from, bytes, *stream);
        }
        if (!block->feeds_delegate()) {
            return copy_and_wait(block->gpu(), to, from, bytes, kThreadStream);
        }
        RETURN_IF_ERROR(block->claim());
        if (bytes > kSmallCopyBytes) {
            return copy_and_wait(block->gpu(), to, from, bytes, kThreadStream);
        }
        // The source is the caller's again on return. It may be pinned, and only pageable memory is read at once.
        thread_local std::vector<char> pageable;
        pageable.assign(static_cast<const char *>(from), static_cast<const char *>(from) + bytes);
        return queue_copy(block->gpu(), to, pageable.data(), bytes, kThreadStream);
    }

    Error copy_device_to_host(void *to, const void *from, size_t bytes, DeviceIndex index) override {
        if (bytes == 0) {
            return Error::Ok;
        }
        Block *block = Block::around(from);
        if (!block || !to) {
            return copy_foreign(to, from, bytes, from, index);
        }
        const auto stream = getCallerStream();
        return stream ? copy_and_wait(block->gpu(), to, from, bytes, *stream) : block->read(to, from, bytes);
    }

    Error synchronize(DeviceIndex) override {
        const auto gpu = std::exchange(copying_gpu, std::nullopt);
        if (!gpu) {
            return Error::Ok;
        }
        const auto status = devbound_synchronize(*gpu, getCallerStream().value_or(cudaStream_t(kThreadStream)));
        // A GPU that has been let go since then has finished its work.
        return status == DEVBOUND_ERROR_NOT_INITIALIZED ? Error::Ok : check(status);
    }
};

// Never destroyed, since a static Module may outlive it.
__attribute__((constructor)) void register_allocator() {
    executorch::runtime::register_device_allocator(new Allocator);
}

}  // namespace
}  // namespace devbound::adapter
