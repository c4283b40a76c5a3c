// The functions that Triton looks for in a backend.
#include "failure.hpp"
#include "instance.hpp"

using namespace devbound::triton;

namespace {

Served *served_of(TRITONBACKEND_Model *model) {
    return static_cast<Served *>(ask<void *>(TRITONBACKEND_ModelState, model));
}

Instance *state_of(TRITONBACKEND_ModelInstance *instance) {
    return static_cast<Instance *>(ask<void *>(TRITONBACKEND_ModelInstanceState, instance));
}

}  // namespace

extern "C" {

TRITONSERVER_Error *TRITONBACKEND_Initialize(TRITONBACKEND_Backend *) {
    return guarded([] {
        uint32_t major = 0;
        ask<uint32_t>(TRITONBACKEND_ApiVersion, &major);
        if (major != TRITONBACKEND_API_VERSION_MAJOR) {
            refuse("the server has version " + std::to_string(major) + " of the backend interface, and this backend " +
                   std::to_string(TRITONBACKEND_API_VERSION_MAJOR) + "; build it against that server's headers");
        }
    });
}

TRITONSERVER_Error *TRITONBACKEND_ModelInitialize(TRITONBACKEND_Model *model) {
    return guarded([&] {
        auto served = std::make_unique<Served>(model);
        check(TRITONBACKEND_ModelSetState(model, served.get()));
        served.release();
    });
}

TRITONSERVER_Error *TRITONBACKEND_ModelFinalize(TRITONBACKEND_Model *model) {
    return guarded([&] { delete served_of(model); });
}

TRITONSERVER_Error *TRITONBACKEND_ModelInstanceInitialize(TRITONBACKEND_ModelInstance *instance) {
    return guarded([&] {
        Served *served = served_of(ask<TRITONBACKEND_Model *>(TRITONBACKEND_ModelInstanceModel, instance));
        auto made = std::make_unique<Instance>(instance, *served);
        check(TRITONBACKEND_ModelInstanceSetState(instance, made.get()));
        made.release();
    });
}

TRITONSERVER_Error *TRITONBACKEND_ModelInstanceFinalize(TRITONBACKEND_ModelInstance *instance) {
    return guarded([&] { delete state_of(instance); });
}

TRITONSERVER_Error *TRITONBACKEND_ModelInstanceExecute(TRITONBACKEND_ModelInstance *instance,
                                                       TRITONBACKEND_Request **requests, const uint32_t count) {
    return guarded([&] { state_of(instance)->execute(requests, count); });
}
}
