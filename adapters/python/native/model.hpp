// A loaded model and its methods.
#pragma once

#include "gpu.hpp"

// It ends at `close`, or with the last reference to it or to one of its programs.
struct Model {
    explicit Model(std::shared_ptr<Gpu> gpu) : open_gpu(std::move(gpu)) {}
    Model(const Model &) = delete;
    ~Model() { close(); }

    void close() {
        auto gpu = std::move(open_gpu);
        if (gpu && handle) clean_up([gpu, handle = handle] { return api->model_destroy(gpu->device, handle); });
    }

    // Holding it keeps the GPU initialized, even if another thread closes the model.
    std::shared_ptr<Gpu> gpu() const {
        if (!open_gpu) throw Failure{DEVBOUND_ERROR_INVALID_HANDLE, "the model is closed"};
        return open_gpu;
    }

    std::shared_ptr<Gpu> open_gpu;
    // 0 once it has replaced another model.
    devbound_model handle = 0;
};

struct Program {
    std::shared_ptr<Model> model;
    devbound_program handle;
};
