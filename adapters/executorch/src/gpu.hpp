// Which GPU a load goes to.
#pragma once

#include "errors.hpp"

namespace devbound::adapter {

// Opens the first of: this thread's DeviceScope, DEVBOUND_DEVICE, `target` if it is above the exporter's default of 0,
// the thread's current GPU, GPU 0. Planned buffers and delegates are placed by separate calls, which agree because both
// come here. Whatever lives on a GPU holds a Device, so the GPU is let go with the last of them.
Result<Device> choose_gpu(int target);
Result<Device> open_gpu(int32_t ordinal, const char *chosen_by);

}  // namespace devbound::adapter
