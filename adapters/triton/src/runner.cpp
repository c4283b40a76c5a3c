#include "runner.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace devbound::triton {
namespace {

size_t bytes_of(devbound_dtype dtype, const Tensor::Sizes &shape) {
    return std::accumulate(shape.begin(), shape.end(), size_t{dtype.bits / 8u}, std::multiplies<>());
}

int64_t rows_of(const Job &job) { return job.inputs.at(0).shape.at(0); }

int64_t rows_of(const std::vector<Job *> &jobs) {
    return std::accumulate(jobs.begin(), jobs.end(), int64_t{0},
                           [](int64_t sum, Job *it) { return sum + rows_of(*it); });
}

bool can_join(const Job &one, const Job &other) {
    return std::equal(one.inputs.begin(), one.inputs.end(), other.inputs.begin(), [&](const auto &a, const auto &b) {
        return a.shape[0] == rows_of(one) && b.shape[0] == rows_of(other) &&
               std::equal(a.shape.begin() + 1, a.shape.end(), b.shape.begin() + 1, b.shape.end());
    });
}

bool has_whole_inputs(Job &job) {
    for (size_t index = 0; index < job.inputs.size() && !job.failure; ++index) {
        const Job::Input &input = job.inputs[index];
        size_t given = 0;
        for (const Span &part : input.parts) given += part.bytes;
        if (const size_t needed = bytes_of(input.dtype, input.shape); given != needed) {
            const std::string message = "input " + std::to_string(index) + " has " + std::to_string(given) +
                                        " bytes, but its shape needs " + std::to_string(needed);
            job.failure = std::make_exception_ptr(Error(DEVBOUND_ERROR_INVALID_ARGUMENT, message.c_str()));
        }
    }
    return !job.failure;
}

}  // namespace

Runner::Runner(const Device &gpu, const Program &program) : gpu_(gpu), stream_(gpu.create_stream().value()) {
    for (size_t index = 0; index < program.info().value().input_count; ++index) {
        may_change_.push_back(program.input(index).value().change != DEVBOUND_CHANGE_NEVER);
    }
}

void Runner::run_alone(const Program &program, Job &job) {
    if (!has_whole_inputs(job)) return;
    try {
        run_in_place(program, job);
    } catch (const std::exception &) {
        job.failure = std::current_exception();
    }
    settle();
}

void Runner::run_joined(const Program &program, const std::vector<Job *> &jobs) {
    std::vector<Job *> waiting;
    std::copy_if(jobs.begin(), jobs.end(), std::back_inserter(waiting), [](Job *it) { return has_whole_inputs(*it); });
    for (auto first = waiting.begin(); first != waiting.end();) {
        const auto last =
            std::stable_partition(first + 1, waiting.end(), [&](Job *it) { return can_join(**first, *it); });
        run_batch(program, {first, last});
        first = last;
    }
}

// The model writes straight to the places of the outputs, if their shapes are known beforehand.
void Runner::run_in_place(const Program &program, Job &job) {
    const std::vector<Tensor> inputs = gather({&job});
    const auto shapes = program.output_shapes(inputs);
    if (shapes.status() == DEVBOUND_ERROR_UNSUPPORTED) {
        const std::vector<Output> results = program.run(inputs, stream_).value();
        for (size_t index = 0; index < results.size(); ++index) scatter(results[index].get(), index, {&job});
        return stream_.synchronize().value();
    }
    std::vector<Tensor> outputs;
    std::vector<std::pair<Span, const void *>> to_other_gpus;
    for (const devbound_shape &result : shapes.value()) {
        const size_t index = outputs.size();
        if (result.ndim < 0) {
            outputs.emplace_back(devbound_tensor{});
            continue;
        }
        const Tensor::Sizes shape(result.shape, result.shape + result.ndim);
        const size_t bytes = bytes_of(result.dtype, shape);
        const auto place =
            job.wants[index] ? std::optional(job.reserve(index, result.dtype, shape, bytes)) : std::nullopt;
        std::optional<Tensor> output = place ? view(*place, result.dtype, shape) : std::nullopt;
        if (!output) {
            const Buffer &spare = scratch_.emplace_back(gpu_.alloc(bytes, stream_).value());
            output = spare.tensor(result.dtype, shape);
            if (place) to_other_gpus.emplace_back(*place, spare.get());
        }
        outputs.push_back(*output);
    }
    program.execute(inputs, outputs, stream_).value();
    for (const auto &[to, from] : to_other_gpus) gpu_.copy(to.data, from, to.bytes, stream_).value();
    stream_.synchronize().value();
}

void Runner::run_batch(const Program &program, const std::vector<Job *> &jobs) {
    if (jobs.size() == 1) return run_alone(program, *jobs[0]);
    std::vector<Output> results;
    try {
        results = program.run(gather(jobs), stream_).value();
    } catch (const std::exception &) {
        // The failure does not say whose rows caused it.
        results.clear();
        settle();
        const auto middle = jobs.begin() + jobs.size() / 2;
        run_batch(program, {jobs.begin(), middle});
        return run_batch(program, {middle, jobs.end()});
    }
    try {
        for (size_t index = 0; index < results.size(); ++index) scatter(results[index].get(), index, jobs);
        stream_.synchronize().value();
    } catch (const std::exception &) {
        for (Job *job : jobs) job->failure = std::current_exception();
    }
    settle();
}

std::vector<Tensor> Runner::gather(const std::vector<Job *> &jobs) {
    std::vector<Tensor> tensors;
    for (size_t index = 0; index < jobs[0]->inputs.size(); ++index) {
        Job::Input whole = jobs[0]->inputs[index];
        for (auto job = jobs.begin() + 1; job != jobs.end(); ++job) {
            const Job::Input &more = (*job)->inputs[index];
            whole.shape[0] += more.shape[0];
            whole.parts.insert(whole.parts.end(), more.parts.begin(), more.parts.end());
        }
        const bool may_lend = whole.parts.size() == 1 && !may_change_[index];
        const auto direct = may_lend ? view(whole.parts[0], whole.dtype, whole.shape) : std::nullopt;
        tensors.push_back(direct ? *direct : join(whole, index));
    }
    return tensors;
}

// Host parts are joined on the host, since one transfer is much quicker than many small ones.
Tensor Runner::join(const Job::Input &input, size_t index) {
    const size_t bytes = bytes_of(input.dtype, input.shape);
    if (std::none_of(input.parts.begin(), input.parts.end(), [](const Span &it) { return it.gpu.has_value(); })) {
        char *const start = pinned(index, bytes), *at = start;
        for (const Span &part : input.parts) at = std::copy_n(static_cast<const char *>(part.data), part.bytes, at);
        return {start, {DEVBOUND_DEVICE_CUDA_HOST, 0}, input.dtype, input.shape};
    }
    const Buffer &joined = scratch_.emplace_back(gpu_.alloc(bytes, stream_).value());
    char *at = static_cast<char *>(joined.get());
    for (const Span &part : input.parts) {
        gpu_.copy(std::exchange(at, at + part.bytes), part.data, part.bytes, stream_).value();
    }
    return joined.tensor(input.dtype, input.shape);
}

// Gives each job its rows of a result, in the order of the stream.
void Runner::scatter(const devbound_tensor &result, size_t output, const std::vector<Job *> &jobs) {
    if (std::none_of(jobs.begin(), jobs.end(), [&](Job *it) { return it->wants[output]; })) return;
    const std::string name = "output " + std::to_string(output);
    if (!result.shape) throw Error(DEVBOUND_ERROR_INVALID_ARGUMENT, (name + " is None").c_str());
    Tensor::Sizes shape = Tensor(result).shape();
    const size_t total = bytes_of(result.dtype, shape);
    if (jobs.size() > 1 && (shape.empty() || shape[0] != rows_of(jobs))) {
        throw Error(DEVBOUND_ERROR_UNSUPPORTED,
                    (name + " has no row for each of the batch; set max_batch_size to 0").c_str());
    }
    char *on_host = nullptr;
    size_t end = 0;
    for (Job *job : jobs) {
        if (jobs.size() > 1) shape[0] = rows_of(*job);
        const size_t bytes = bytes_of(result.dtype, shape), start = std::exchange(end, end + bytes);
        if (job->failure || !job->wants[output]) continue;
        try {
            const Span to = job->reserve(output, result.dtype, shape, bytes);
            if (bytes == 0) continue;
            if (to.gpu || jobs.size() == 1) {
                gpu_.copy(to.data, static_cast<char *>(result.data) + start, bytes, stream_).value();
                continue;
            }
            if (!on_host) {
                char *const staged = pinned(0, total);
                gpu_.copy(staged, result.data, total, stream_).value();
                stream_.synchronize().value();
                on_host = staged;
            }
            std::memcpy(to.data, on_host + start, bytes);
        } catch (const std::exception &) {
            job->failure = std::current_exception();
        }
    }
}

// None if the program cannot reach that memory.
std::optional<Tensor> Runner::view(const Span &span, devbound_dtype dtype, const Tensor::Sizes &shape) const {
    if (!span.gpu) return Tensor(span.data, {DEVBOUND_DEVICE_CPU, 0}, dtype, shape);
    if (*span.gpu == gpu_.device()) return Tensor(span.data, {DEVBOUND_DEVICE_CUDA, *span.gpu}, dtype, shape);
    return std::nullopt;
}

char *Runner::pinned(size_t slot, size_t bytes) {
    auto kept = pinned_.find(slot);
    if (kept == pinned_.end() || kept->second.size() < bytes) {
        // With room to grow, since reusing a freed block waits for the whole GPU.
        kept = pinned_.insert_or_assign(slot, gpu_.alloc_host(bytes + bytes / 2).value()).first;
    }
    return static_cast<char *>(kept->second.get());
}

// After a failure, copies may still be reading a request's memory.
void Runner::settle() {
    (void)stream_.synchronize();
    scratch_.clear();
}

}  // namespace devbound::triton
