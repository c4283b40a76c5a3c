// A user's program that includes both header-only adapters, and links neither runtime.
#define ORT_API_MANUAL_INIT
#include <devbound/onnxruntime.hpp>
#include <devbound/tensorrt.hpp>

int main() {
    devbound::tensorrt::Allocator allocator(1);
    void *block = allocator.allocateAsync(1024, 0, 0, nullptr);
    std::printf("%zu bytes for TensorRT\n", allocator.gpu().memory_stats()->in_use_bytes);
    return !allocator.deallocateAsync(block, nullptr);
}
