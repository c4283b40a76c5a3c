#include "gpu.hpp"

#include "tensors.hpp"

#include <algorithm>

// Constructors call `check` only to fail. A log handler may raise, and then no destructor would run.
Gpu::Gpu(int32_t device) : device(device) {
    if (const auto status = without_gil([&] { return api->init(device, nullptr); })) check(status);
}

Gpu::~Gpu() {
    std::vector<Stream> streams = std::move(for_waiting_);
    streams.insert(streams.end(), for_submitting_.begin(), for_submitting_.end());
    clean_up([device = device, streams, events = std::move(idle_events_)]() mutable {
        for (const devbound_event event : std::exchange(events, {})) api->event_destroy(device, event);
        for (const Stream &stream : std::exchange(streams, {})) api->stream_destroy(device, stream.get());
        return api->shutdown(device);
    });
}

Gpu::Stream Gpu::take(std::vector<Stream> &streams, bool may_share) {
    // Each stream makes later allocations slower, and a GPU runs no more than this side by side.
    constexpr size_t most_shared = 32;
    const auto has_fewer = [](const Stream &one, const Stream &other) { return one.use_count() < other.use_count(); };
    const auto least_used = std::min_element(streams.begin(), streams.end(), has_fewer);
    const bool must_share = may_share && streams.size() >= most_shared;
    if (must_share || (least_used != streams.end() && least_used->use_count() == 1)) return *least_used;
    void *made;
    if (const auto status = without_gil([&] { return api->stream_create(device, &made); })) check(status);
    return streams.emplace_back(made, [](void *) {});
}

Lease::Lease(std::shared_ptr<Gpu> its_gpu, bool may_share_stream)
    : gpu(std::move(its_gpu)),
      stream_(gpu->take(may_share_stream ? gpu->for_submitting_ : gpu->for_waiting_, may_share_stream)) {
    if (auto &idle = gpu->idle_events_; !idle.empty()) {
        event_.splice(event_.begin(), idle, idle.begin());
        return;
    }
    devbound_event &made = event_.emplace_back();
    if (const auto status = without_gil([&] { return api->event_create(gpu->device, &made); })) check(status);
}

namespace {

// Memory of the pool. Unless it is used only on its own stream, it is freed after all work on the GPU.
struct Block {
    Block(std::shared_ptr<Gpu> its_gpu, size_t bytes, uintptr_t stream, bool stays_on_stream)
        : gpu(std::move(its_gpu)), bytes(bytes), stream(as_stream(stream)), stays_on_stream(stays_on_stream) {
        if (const auto status = without_gil([&] { return api->alloc(gpu->device, bytes, this->stream, &data); })) check(status);
    }
    Block(const Block &) = delete;

    ~Block() {
        without_gil([&] {
            const bool is_freed = stays_on_stream && api->free(gpu->device, data, stream) == DEVBOUND_OK;
            return is_freed ? DEVBOUND_OK : api->free_unordered(gpu->device, data);
        });
    }

    void download(nb::handle array) const {
        const Buffer into(array, PyBUF_WRITABLE);
        const Lease lease(gpu);
        if (bytes) call(api->copy, gpu->device, into.buf, data, bytes, lease.stream());
    }

    const std::shared_ptr<Gpu> gpu;
    const size_t bytes;
    void *const stream;
    const bool stays_on_stream;
    void *data = nullptr;
};

nb::object capsule_of_block(nb::pointer_and_handle<Block> block, Dtype dtype, std::vector<int64_t> shape) {
    const devbound_device device{DEVBOUND_DEVICE_CUDA, block.p->gpu->device};
    const auto rank = static_cast<int32_t>(shape.size());
    return capsule_of({block.p->data, device, rank, from_python(dtype), shape.data(), nullptr, 0}, block.h);
}

int32_t device_count() {
    int32_t count;
    call(api->device_count, &count);
    return count;
}

int32_t device_find(nb::bytes uuid) {
    int32_t device;
    call(api->device_find, uuid.c_str(), &device);
    return device;
}

nb::str device_name(int32_t device) {
    auto info = sized<devbound_device_info>();
    call(api->device_get_info, device, &info);
    return nb::str(info.name);
}

nb::dict memory_stats(int32_t device) {
    auto stats = sized<devbound_memory_stats>();
    call(api->memory_get_stats, device, &stats);
    nb::dict fields;
    fields["in_use_bytes"] = stats.in_use_bytes;
    fields["peak_in_use_bytes"] = stats.peak_in_use_bytes;
    fields["reserved_bytes"] = stats.reserved_bytes;
    fields["peak_reserved_bytes"] = stats.peak_reserved_bytes;
    fields["blocks_in_use"] = stats.blocks_in_use;
    return fields;
}

}  // namespace

void bind_gpu(nb::module_ &module) {
    module.def("device_count", device_count);
    module.def("device_find", device_find);
    module.def("device_name", device_name);
    module.def("set_memory_limit", [](int32_t device, size_t bytes) { call(api->set_memory_limit, device, bytes); });
    module.def("memory_stats", memory_stats);
    module.def("trim", [](int32_t device) { call(api->trim, device); });
    nb::class_<Gpu>(module, "Gpu").def(nb::init<int32_t>()).def_ro("device", &Gpu::device);
    nb::class_<Lease>(module, "Lease")
        .def(nb::init<std::shared_ptr<Gpu>, bool>(), nb::arg(), nb::arg() = false)
        .def("synchronize", [](const Lease &lease) { call(api->synchronize, lease.gpu->device, lease.stream()); })
        .def_ro("gpu", &Lease::gpu)
        .def_prop_ro("stream", [](const Lease &lease) { return reinterpret_cast<uintptr_t>(lease.stream()); })
        .def("refuse_capture", [](const Lease &lease, uintptr_t stream) {
            call(api->event_record, lease.gpu->device, lease.event(), as_stream(stream));
        });
    nb::class_<Block>(module, "Block")
        .def(nb::init<std::shared_ptr<Gpu>, size_t, uintptr_t, bool>())
        .def_prop_ro("address", [](const Block &block) { return reinterpret_cast<uintptr_t>(block.data); })
        .def("download", &Block::download)
        .def("capsule", capsule_of_block);
}
