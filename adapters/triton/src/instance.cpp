#include "instance.hpp"

#include "failure.hpp"

namespace devbound::triton {
namespace {

std::optional<int32_t> gpu_of(TRITONBACKEND_ModelInstance *instance) {
    const auto kind = ask<TRITONSERVER_InstanceGroupKind>(TRITONBACKEND_ModelInstanceKind, instance);
    if (kind != TRITONSERVER_INSTANCEGROUPKIND_GPU) return std::nullopt;
    return ask<int32_t>(TRITONBACKEND_ModelInstanceDeviceId, instance);
}

uint64_t nanoseconds_now() {
    return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace

Instance::Instance(TRITONBACKEND_ModelInstance *instance, Served &served)
    : instance_(instance),
      served_(served),
      copy_(served.place(gpu_of(instance))),
      sequences_(copy_->methods, served.settings().sequence_slots, served.settings().max_sequence_idle) {
    const Methods &methods = copy_->methods;
    for (size_t method = 0; method < methods.size(); ++method) runners_.emplace_back(copy_->gpu, methods[method]);
    const std::string line = ask<const char *>(TRITONBACKEND_ModelInstanceName, instance) +
                             (" runs on GPU " + std::to_string(copy_->gpu.device()));
    log_failure(TRITONSERVER_LogMessage(TRITONSERVER_LOG_INFO, "devbound", 0, line.c_str()));
}

void Instance::execute(TRITONBACKEND_Request **requests, uint32_t count) {
    const uint64_t start = nanoseconds_now();
    std::deque<Request> all;
    for (uint32_t index = 0; index < count; ++index)
        all.emplace_back(requests[index], served_.signatures(), copy_->gpu.device());
    const uint64_t run_start = nanoseconds_now();
    try {
        run(all);
    } catch (const std::exception &) {
        for (Request &request : all) request.job.failure = std::current_exception();
    }
    const uint64_t run_end = nanoseconds_now();

    uint64_t rows = 0;
    for (uint32_t index = 0; index < count; ++index) {
        const Job &job = all[index].job;
        if (!job.failure) rows += served_.settings().max_batch_size && !job.inputs.empty() ? job.inputs[0].shape[0] : 1;
        log_failure(TRITONBACKEND_ModelInstanceReportStatistics(instance_, requests[index], !job.failure, start,
                                                                run_start, run_end, nanoseconds_now()));
    }
    if (rows) {
        log_failure(TRITONBACKEND_ModelInstanceReportBatchStatistics(instance_, rows, start, run_start, run_end,
                                                                     nanoseconds_now()));
    }
    for (uint32_t index = 0; index < count; ++index) {
        all[index].respond();
        log_failure(TRITONBACKEND_RequestRelease(requests[index], TRITONSERVER_REQUEST_RELEASE_ALL));
    }
}

void Instance::run(std::deque<Request> &requests) {
    const Settings &settings = served_.settings();
    const Methods &methods = copy_->methods;
    std::vector<std::vector<Job *>> batches(methods.size());
    for (Request &request : requests) {
        if (settings.sequence_slots) run_in_sequence(request);
        else if (settings.max_batch_size && !request.job.inputs.empty()) batches[request.method].push_back(&request.job);
        else runners_[request.method].run_alone(methods[request.method], request.job);
    }
    for (size_t method = 0; method < methods.size(); ++method) {
        runners_[method].run_joined(methods[method], batches[method]);
        // A program that cannot be recorded shows its state only by running.
        if (!settings.sequence_slots && !served_.signatures()[method].is_replayed && methods[method].info()->state_bytes) {
            refuse("the model has state, which all clients would share; add sequence_batching to its configuration");
        }
    }
}

void Instance::run_in_sequence(Request &request) try {
    const Sequence sequence = request.sequence();
    if (!request.is_cancelled()) {
        if (sequence.starts) sequences_.start(sequence.id);
        const Methods *methods = sequences_.find(sequence.id);
        if (!methods) {
            refuse("the sequence has no state, since its start failed, it was cancelled or it was idle too long; start "
                   "it again");
        }
        runners_[request.method].run_alone((*methods)[request.method], request.job);
    }
    // Its client cannot know whether a cancelled request has changed the state.
    if (request.is_cancelled()) {
        sequences_.end(sequence.id);
        throw Cancelled();
    }
    if (sequence.ends) sequences_.end(sequence.id);
} catch (const std::exception &) {
    request.job.failure = std::current_exception();
}

}  // namespace devbound::triton
