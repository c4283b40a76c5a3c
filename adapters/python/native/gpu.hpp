// A counted use of one GPU, and the streams that calls take turns on. Everything here needs the GIL.
#pragma once

#include "library.hpp"

#include <nanobind/stl/shared_ptr.h>

#include <list>

// The GPU stays initialized while a model, a call or a block refers to this.
class Gpu {
public:
    explicit Gpu(int32_t device);
    Gpu(const Gpu &) = delete;
    ~Gpu();

    const int32_t device;

private:
    friend class Lease;

    struct Stream {
        void *handle = nullptr;
        devbound_event event = 0;
    };

    std::list<Stream> idle_streams_;
};

// The sole use of a stream and an event, so that a wait gives one call's own status.
class Lease {
public:
    explicit Lease(std::shared_ptr<Gpu> gpu);
    Lease(const Lease &) = delete;
    ~Lease() { gpu->idle_streams_.splice(gpu->idle_streams_.begin(), held_); }

    void *stream() const { return held_.front().handle; }
    devbound_event event() const { return held_.front().event; }

    const std::shared_ptr<Gpu> gpu;

private:
    // A list of one, so that giving it back cannot fail.
    std::list<Gpu::Stream> held_;
};
