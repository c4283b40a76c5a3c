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

// A turn on one of them. It keeps that GPU initialized.
class Lane : public LaneHandles {
public:
    explicit Lane(PyObject *python_gpu) : gpu(Ref::share(python_gpu)), lanes_(lanes_of(gpu)) {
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
    static Lanes &lanes_of(PyObject *gpu) {
        static PyObject *name = interned("lanes");
        return opened<Lanes>(attribute(gpu, name));
    }

    void add_idle() {
        const Ref made = call(attribute(gpu, string("new_lane")));
        const auto field = [&](int index) { return number(PyTuple_GetItem(made, index)); };
        // So that giving one back cannot fail.
        lanes_.idle.reserve(++lanes_.count);
        lanes_.idle.push_back({reinterpret_cast<void *>(field(0)), field(1)});
    }

    Lanes &lanes_;
};
