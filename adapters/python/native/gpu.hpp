// A counted use of one GPU, and the streams that calls take turns on. Everything here needs the GIL.
#pragma once

#include "library.hpp"

#include <nanobind/stl/shared_ptr.h>

#include <list>
#include <vector>

// The GPU stays initialized while a model, a call or a block refers to this.
class Gpu {
public:
    explicit Gpu(int32_t device);
    Gpu(const Gpu &) = delete;
    ~Gpu();

    const int32_t device;

private:
    friend class Lease;

    // A stream is the GPU's until that ends. Each lease on it holds one more reference.
    using Stream = std::shared_ptr<void>;

    // One that nobody holds, unless `may_share` and there are many already.
    Stream take(std::vector<Stream> &streams, bool may_share);

    // Apart, so that a wait never stands behind submitted calls.
    std::vector<Stream> for_waiting_, for_submitting_;
    std::list<devbound_event> idle_events_;
};

// The use of a stream, and the sole use of an event, so that a wait gives one call's own status.
class Lease {
public:
    // Only a call that is submitted may share its stream.
    explicit Lease(std::shared_ptr<Gpu> gpu, bool may_share_stream = false);
    Lease(const Lease &) = delete;
    ~Lease() { gpu->idle_events_.splice(gpu->idle_events_.begin(), event_); }

    void *stream() const { return stream_.get(); }
    devbound_event event() const { return event_.front(); }

    const std::shared_ptr<Gpu> gpu;

private:
    Gpu::Stream stream_;
    // A list of one, so that giving it back cannot fail.
    std::list<devbound_event> event_;
};
