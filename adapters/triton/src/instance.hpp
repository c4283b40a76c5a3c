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
    using Clock = std::chrono::steady_clock;
    struct State {
        Program program;
        Clock::time_point last_used;
    };

    void run(std::deque<Request> &requests);
    void run_in_sequence(Request &request);
    void drop_abandoned_states();

    TRITONBACKEND_ModelInstance *instance_;
    const Served &served_;
    std::shared_ptr<const Served::Copy> copy_;
    Runner runner_;
    std::map<Sequence::Id, State> states_;
};

}  // namespace devbound::triton
