#include "gpu.hpp"

#include "tensors.hpp"

// Constructors call `check` only to fail. A log handler may raise, and then no destructor would run.
Gpu::Gpu(int32_t device) : device(device) {
    if (const auto status = without_gil([&] { return api->init(device, nullptr); })) check(status);
}

Gpu::~Gpu() {
    clean_up([device = device, streams = std::move(idle_streams_)]() mutable {
        for (const Stream &stream : std::exchange(streams, {})) {
            api->event_destroy(device, stream.event);
            api->stream_destroy(device, stream.handle);
        }
        return api->shutdown(device);
    });
}

Lease::Lease(std::shared_ptr<Gpu> its_gpu) : gpu(std::move(its_gpu)) {
    if (auto &idle = gpu->idle_streams_; !idle.empty()) {
        held_.splice(held_.begin(), idle, idle.begin());
        return;
    }
    Gpu::Stream &made = held_.emplace_back();
    const auto status = without_gil([&] {
        if (const auto failed = api->stream_create(gpu->device, &made.handle)) return failed;
        const auto status = api->event_create(gpu->device, &made.event);
        if (status != DEVBOUND_OK) api->stream_destroy(gpu->device, made.handle);
        return status;
    });
    if (status != DEVBOUND_OK) check(status);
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
    module.def("memory_stats", memory_stats);
    module.def("trim", [](int32_t device) { call(api->trim, device); });
    nb::class_<Gpu>(module, "Gpu").def(nb::init<int32_t>()).def_ro("device", &Gpu::device);
    nb::class_<Lease>(module, "Lease")
        .def(nb::init<std::shared_ptr<Gpu>>())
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
