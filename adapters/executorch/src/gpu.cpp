#include "gpu.hpp"

#include <algorithm>
#include <cstdlib>
#include <devbound/executorch.hpp>
#include <utility>

#include "text.hpp"

namespace devbound {
namespace {
thread_local std::optional<int> scoped_device;
}

DeviceScope::DeviceScope(int device) : outer_(std::exchange(scoped_device, device)) {}

DeviceScope::~DeviceScope() { scoped_device = outer_; }

namespace adapter {
namespace {

Result<Device> open_from_environment(const char *value) {
    if (const auto ordinal = parse_ordinal(value)) {
        return open_gpu(*ordinal, "DEVBOUND_DEVICE");
    }
    int32_t ordinal = 0;
    if (devbound_device_find(value, &ordinal) != DEVBOUND_OK) {
        return refuse(Error::InvalidArgument, std::string("DEVBOUND_DEVICE must be a GPU's ordinal or UUID, not \"") +
                                                  value + "\": " + devbound_last_error());
    }
    return open_gpu(ordinal, "DEVBOUND_DEVICE");
}

}  // namespace

Result<Device> choose_gpu(int target) {
    if (scoped_device) {
        return open_gpu(*scoped_device, "a devbound::DeviceScope");
    }
    if (const char *value = std::getenv("DEVBOUND_DEVICE"); value && *value) {
        return open_from_environment(value);
    }
    if (target > 0) {
        return open_gpu(target, "the file's target_device (DEVBOUND_DEVICE overrides it)");
    }
    int32_t current = -1;
    RETURN_IF_ERROR(check(devbound_device_current(&current)));
    return open_gpu(std::max(current, 0), current < 0 ? "default" : "the thread's current context");
}

Result<Device> open_gpu(int32_t ordinal, const char *chosen_by) {
    auto gpu = Device::open(ordinal);
    if (!gpu) {
        return report(gpu.status(), "cannot use GPU " + std::to_string(ordinal) + ", chosen by " + chosen_by + ": ");
    }
    return std::move(gpu).value();
}

}  // namespace adapter
}  // namespace devbound
