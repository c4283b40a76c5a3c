// The streams and events that calls take turns on.
#pragma once

#include "library.hpp"

#include <vector>

// Those of a Python `Lane`.
struct LaneHandles {
    void *stream;
    devbound_event event;
};

// What a `Gpu` keeps as its `lanes`. The GIL guards it.
struct Lanes {
    int32_t device;
    std::vector<LaneHandles> idle;
    size_t count;
};

inline Lanes &lanes_of(PyObject *gpu) { return opened<Lanes>(attribute(gpu, string("lanes"))); }

// A turn on one of a GPU's lanes. It keeps that GPU initialized.
class Lane : public LaneHandles {
public:
    Lane(PyObject *python_gpu, Lanes &its_lanes) : gpu(Ref::share(python_gpu)), lanes_(its_lanes) {
        device = lanes_.device;
        if (lanes_.idle.empty()) add_idle();
        LaneHandles::operator=(lanes_.idle.back());
        lanes_.idle.pop_back();
    }
    Lane(const Lane &) = delete;
    ~Lane() { lanes_.idle.push_back(*this); }

    const Ref gpu;
    int32_t device;

private:
    void add_idle() {
        const Ref made = call(attribute(gpu, string("new_lane")));
        const auto field = [&](int index) { return number(PyTuple_GetItem(made, index)); };
        // So that giving one back cannot fail.
        lanes_.idle.reserve(++lanes_.count);
        lanes_.idle.push_back({reinterpret_cast<void *>(field(0)), field(1)});
    }

    Lanes &lanes_;
};
