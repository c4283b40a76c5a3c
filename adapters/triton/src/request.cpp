#include "request.hpp"

#include <algorithm>

#include "types.hpp"

namespace devbound::triton {
namespace {

std::optional<int32_t> gpu_of(TRITONSERVER_MemoryType type, int64_t id) {
    return type == TRITONSERVER_MEMORY_GPU ? std::optional<int32_t>(id) : std::nullopt;
}

}  // namespace

Request::Request(TRITONBACKEND_Request *request, const Signatures &signatures, int32_t gpu) noexcept
    : request_(request), gpu_(gpu) {
    try {
        check(TRITONBACKEND_ResponseNew(&response_, request));
        method = signatures.size() > 1 ? find_method(signatures) : 0;
        const Signature &signature = signatures[method];
        for (const Port &port : signature.inputs) job.inputs.push_back(read_input(port));
        job.wants.resize(signature.outputs.size());
        for (uint32_t asked = ask<uint32_t>(TRITONBACKEND_RequestOutputCount, request); asked-- > 0;) {
            const char *name = ask<const char *>(TRITONBACKEND_RequestOutputName, request, asked);
            for (size_t index = 0; index < job.wants.size(); ++index) {
                if (signature.outputs[index].name == name) job.wants[index] = true;
            }
        }
        job.reserve = [this, &signature](size_t output, devbound_dtype dtype, const Tensor::Sizes &shape,
                                         size_t bytes) {
            return reserve(signature.outputs[output], dtype, shape, bytes);
        };
    } catch (const std::exception &) {
        job.failure = std::current_exception();
    }
}

// The one whose inputs it has. A request with none goes by the first output that it asks for.
size_t Request::find_method(const Signatures &signatures) const {
    const auto method_with = [&](std::vector<Port> Signature::*ports, const std::string &name) -> size_t {
        const auto has_port = [&](const Signature &it) {
            return std::any_of((it.*ports).begin(), (it.*ports).end(), [&](const Port &port) { return port.name == name; });
        };
        const auto found = std::find_if(signatures.begin(), signatures.end(), has_port);
        if (found == signatures.end()) refuse("no method has " + name);
        return found - signatures.begin();
    };
    const auto count = ask<uint32_t>(TRITONBACKEND_RequestInputCount, request_);
    if (count == 0) return method_with(&Signature::outputs, ask<const char *>(TRITONBACKEND_RequestOutputName, request_, 0));
    const std::string first = ask<const char *>(TRITONBACKEND_RequestInputName, request_, 0);
    const size_t method = method_with(&Signature::inputs, first);
    for (uint32_t index = 1; index < count; ++index) {
        const std::string name = ask<const char *>(TRITONBACKEND_RequestInputName, request_, index);
        if (method_with(&Signature::inputs, name) != method) {
            refuse("the inputs " + first + " and " + name + " belong to two methods; a request calls one");
        }
    }
    return method;
}

// The server has held its type to the configuration's, and the load that to the file's.
Job::Input Request::read_input(const Port &port) const {
    auto *input = ask<TRITONBACKEND_Input *>(TRITONBACKEND_RequestInput, request_, port.name.c_str());
    const int64_t *shape = nullptr;
    uint32_t rank = 0, parts = 0;
    check(TRITONBACKEND_InputProperties(input, nullptr, nullptr, &shape, &rank, nullptr, &parts));
    Job::Input read{port.dtype, {shape, shape + rank}, {}};
    if (port.least.empty() && read.shape == Tensor::Sizes{1}) read.shape.clear();
    for (uint32_t part = 0; part < parts; ++part) {
        const void *data = nullptr;
        uint64_t bytes = 0;
        TRITONSERVER_MemoryType type = TRITONSERVER_MEMORY_GPU;
        int64_t id = gpu_;
        check(TRITONBACKEND_InputBuffer(input, part, &data, &bytes, &type, &id));
        if (bytes) read.parts.push_back({const_cast<void *>(data), bytes, gpu_of(type, id)});
    }
    return read;
}

// The server grants the wish for device memory where the output stays in the process or goes to CUDA shared memory.
Span Request::reserve(const Port &port, devbound_dtype dtype, Tensor::Sizes shape, size_t bytes) const {
    if (shape.empty()) shape = {1};
    TRITONBACKEND_Output *output = nullptr;
    check(TRITONBACKEND_ResponseOutput(response_, &output, port.name.c_str(), triton_type(dtype, port.name),
                                       shape.data(), shape.size()));
    void *data = nullptr;
    TRITONSERVER_MemoryType type = TRITONSERVER_MEMORY_GPU;
    int64_t id = gpu_;
    check(TRITONBACKEND_OutputBuffer(output, &data, bytes, &type, &id));
    return {data, bytes, gpu_of(type, id)};
}

Sequence Request::sequence() const {
    const auto flags = ask<uint32_t>(TRITONBACKEND_RequestFlags, request_);
    Sequence sequence{{}, (flags & TRITONSERVER_REQUEST_FLAG_SEQUENCE_START) != 0,
                      (flags & TRITONSERVER_REQUEST_FLAG_SEQUENCE_END) != 0};
    // Only a failure tells which kind of id it has.
    if (auto *not_a_number = TRITONBACKEND_RequestCorrelationId(request_, &std::get<uint64_t>(sequence.id))) {
        TRITONSERVER_ErrorDelete(not_a_number);
        sequence.id = ask<const char *>(TRITONBACKEND_RequestCorrelationIdString, request_);
    }
    return sequence;
}

bool Request::is_cancelled() const { return ask<bool>(TRITONBACKEND_RequestIsCancelled, request_); }

void Request::respond() noexcept {
    TRITONSERVER_Error *error = guarded([&] {
        if (job.failure) std::rethrow_exception(job.failure);
    });
    if (!response_) return log_failure(error);
    log_failure(TRITONBACKEND_ResponseSend(response_, TRITONSERVER_RESPONSE_COMPLETE_FINAL, error));
    if (error) TRITONSERVER_ErrorDelete(error);
}

}  // namespace devbound::triton
