// Runs requests on one stream of one GPU, alone or joined along their first dimension. It knows nothing of Triton.
#pragma once

#include <devbound.hpp>
#include <exception>
#include <functional>

namespace devbound::triton {

struct Span {
    void *data;
    size_t bytes;
    // None for CPU memory.
    std::optional<int32_t> gpu;
};

struct Job {
    struct Input {
        devbound_dtype dtype;
        Tensor::Sizes shape;
        // Its row-major bytes, in order.
        std::vector<Span> parts;
    };

    std::vector<Input> inputs;
    // For each output of the program.
    std::vector<bool> wants;
    // Gives the place for a wanted output. It is called at most once for each.
    std::function<Span(size_t output, devbound_dtype, const Tensor::Sizes &, size_t bytes)> reserve;
    std::exception_ptr failure;
};

class Runner {
public:
    // It runs `program` and its clones.
    Runner(const Device &gpu, const Program &program);

    // When these return, each job has its outputs or a failure, and the GPU is done with its memory.
    void run_alone(const Program &program, Job &job);
    // The program must have no state, since a batch that fails is run again in halves.
    void run_joined(const Program &program, const std::vector<Job *> &jobs);

private:
    void run_in_place(const Program &program, Job &job);
    void run_batch(const Program &program, const std::vector<Job *> &jobs);
    std::vector<Tensor> gather(const std::vector<Job *> &jobs);
    Tensor join(const Job::Input &input, size_t index);
    void scatter(const devbound_tensor &result, size_t output, const std::vector<Job *> &jobs);
    std::optional<Tensor> view(const Span &span, devbound_dtype dtype, const Tensor::Sizes &shape) const;
    char *pinned(size_t slot, size_t bytes);
    void settle();

    const Device &gpu_;
    Stream stream_;
    // For each input. A request's buffers belong to the server, so such an input is always copied.
    std::vector<bool> may_change_;
    // Kept between calls, one for each input.
    std::map<size_t, HostBuffer> pinned_;
    // For the present call only.
    std::vector<Buffer> scratch_;
};

}  // namespace devbound::triton
