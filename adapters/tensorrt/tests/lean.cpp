// Gives the allocator to TensorRT's lean runtime, which has no builder and so no engine to run.
#include <devbound/tensorrt.hpp>

#include "testing.hpp"

namespace {

struct Logger : nvinfer1::ILogger {
    void log(Severity severity, const char *message) noexcept override {
        if (severity <= Severity::kERROR) (errors += message) += '\n';
    }
    std::string errors;
} logger;

nvinfer1::IRuntime *runtime;

void the_runtime_takes_the_allocator_and_a_refused_engine_leaves_nothing_in_it() {
    devbound::tensorrt::Allocator allocator(0, &logger);
    {
        const std::unique_ptr<nvinfer1::IRuntime> owned(runtime);
        owned->setGpuAllocator(&allocator);
        const std::string no_engine(4096, 'x');
        EXPECT(!owned->deserializeCudaEngine(no_engine.data(), no_engine.size()) && !logger.errors.empty());
    }
    EXPECT(allocator.gpu().memory_stats()->in_use_bytes == 0);
}

}  // namespace

int main() {
    runtime = nvinfer1::createInferRuntime(logger);
    // Without NVIDIA's driver the result is neither null nor usable, so the log decides.
    if (runtime && logger.errors.empty()) {
        return testing::run({CASE(the_runtime_takes_the_allocator_and_a_refused_engine_leaves_nothing_in_it)});
    }
    std::cout << "skipped, since the lean runtime does not start here: " << logger.errors;
    // That is expected only beside the simulator.
    return !std::getenv("DEVBOUND_DRIVER");
}
