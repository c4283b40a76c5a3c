// One of Triton's requests, as a job and its response.
#pragma once

#include <triton/core/tritonbackend.h>

#include "runner.hpp"
#include "sequences.hpp"
#include "signature.hpp"

namespace devbound::triton {

struct Sequence {
    Sequences::Id id;
    bool starts, ends;
};

class Request {
public:
    // A request that cannot be read becomes a job that has failed.
    Request(TRITONBACKEND_Request *request, const Signatures &signatures, int32_t gpu) noexcept;
    Request(const Request &) = delete;

    Job job;
    // Its place among the signatures.
    size_t method = 0;

    Sequence sequence() const;
    bool is_cancelled() const;
    // Sends the outputs or the failure.
    void respond() noexcept;

private:
    size_t find_method(const Signatures &signatures) const;
    Job::Input read_input(const Port &port) const;
    Span reserve(const Port &port, devbound_dtype dtype, Tensor::Sizes shape, size_t bytes) const;

    TRITONBACKEND_Request *request_;
    TRITONBACKEND_Response *response_ = nullptr;
    int32_t gpu_;
};

}  // namespace devbound::triton
