// A real IExecutionContext and ICudaEngine, whose implementations are a table of tensors instead of TensorRT's.
#pragma once

#include <unimplemented.hpp>

#include <cstring>
#include <devbound/tensorrt.hpp>

#include "testing.hpp"

namespace stand_in {

using namespace nvinfer1;

struct IoTensor {
    const char *name;
    TensorIOMode mode;
    Dims shape;
    const void *address = nullptr;
    DataType type = DataType::kFLOAT;
    TensorLocation location = TensorLocation::kDEVICE;
    // In profile 1 only.
    int32_t vectorized_dim = -1, lanes = -1;
    int64_t max_bytes = -1;
    IOutputAllocator *allocator = nullptr;
};

struct Table {
    std::vector<IoTensor> tensors;
    int32_t profile = 0;
    std::function<bool(cudaStream_t)> on_enqueue;

    const IoTensor &operator[](const char *name) const {
        return *std::find_if(tensors.begin(), tensors.end(), [&](auto &it) { return !std::strcmp(it.name, name); });
    }
};

class Engine : public ICudaEngine {
public:
    explicit Engine(const Table &table) : inner_(table) { mImpl = &inner_; }

private:
    struct Inner : apiv::UnimplementedCudaEngine {
        explicit Inner(const Table &given) : table(given) {}
        int32_t getNbIOTensors() const noexcept override { return table.tensors.size(); }
        const char *getIOTensorName(int32_t index) const noexcept override { return table.tensors[index].name; }
        TensorIOMode getTensorIOMode(const char *name) const noexcept override { return table[name].mode; }
        TensorLocation getTensorLocation(const char *name) const noexcept override { return table[name].location; }
        DataType getTensorDataType(const char *name) const noexcept override { return table[name].type; }
        int32_t getTensorVectorizedDimV2(const char *name, int32_t profile) const noexcept override {
            return profile == 1 ? table[name].vectorized_dim : -1;
        }
        int32_t getTensorComponentsPerElementV2(const char *name, int32_t profile) const noexcept override {
            return profile == 1 ? table[name].lanes : -1;
        }
        const Table &table;
    } inner_;
};

class Context : public IExecutionContext {
public:
    explicit Context(const Table &table) : inner_(table) { mImpl = &inner_; }

private:
    struct Inner : apiv::UnimplementedExecutionContext {
        explicit Inner(const Table &given) : table(given), engine(given) {}
        const ICudaEngine &getEngine() const noexcept override { return engine; }
        int32_t getOptimizationProfile() const noexcept override { return table.profile; }
        Dims getTensorShape(const char *name) const noexcept override { return table[name].shape; }
        const void *getTensorAddress(const char *name) const noexcept override { return table[name].address; }
        IOutputAllocator *getOutputAllocator(const char *name) noexcept override { return table[name].allocator; }
        int64_t getMaxOutputSize(const char *name) const noexcept override { return table[name].max_bytes; }
        bool enqueueV3(cudaStream_t stream) noexcept override { return table.on_enqueue(stream); }
        const Table &table;
        Engine engine;
    } inner_;
};

// Two inputs and two outputs of 1,024 bytes each.
inline std::vector<IoTensor> four_tensors(const std::function<void *(size_t)> &allocate) {
    std::vector<IoTensor> tensors;
    for (const char *name : {"image", "mask", "scores", "boxes"}) {
        const auto mode = tensors.size() < 2 ? TensorIOMode::kINPUT : TensorIOMode::kOUTPUT;
        tensors.push_back({name, mode, Dims{2, {4, 64}}, allocate(1024)});
    }
    return tensors;
}

inline cudaStream_t raw(const devbound::Stream &stream) { return static_cast<cudaStream_t>(stream.get()); }

}  // namespace stand_in
