// One instance of a model. The server gives it one set of requests at a time.
#pragma once

#include <deque>

#include "request.hpp"
#include "served.hpp"

namespace devbound::triton {

class Instance {
public:
    Instance(TRITONBACKEND_ModelInstance *instance, Served &served);

    // Answers and releases every request, unless it throws.
    void execute(TRITONBACKEND_Request **requests, uint32_t count);

private:
    void run(std::deque<Request> &requests);
    void run_in_sequence(Request &request);

    TRITONBACKEND_ModelInstance *instance_;
    const Served &served_;
    std::shared_ptr<const Served::Copy> copy_;
    // One for each method.
    std::deque<Runner> runners_;
    Sequences sequences_;
};

}  // namespace devbound::triton
