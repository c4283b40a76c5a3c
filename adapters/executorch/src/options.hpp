// The stock backend's options, and `declarations`. docs/executorch.md says what each does here.
#pragma once

#include <executorch/runtime/backend/options.h>

#include <map>

#include "errors.hpp"

namespace devbound::adapter {

using executorch::runtime::BackendOption;
using executorch::runtime::Span;

class Options {
public:
    Options();

    // A refusal changes nothing.
    Error set(Span<const BackendOption> options);
    Error get(Span<BackendOption> options) const;

    bool shares_blob_weights() const;
    // Those of the environment, for a host that cannot set options, and then the option's.
    std::string declarations() const;

private:
    std::map<std::string, executorch::runtime::OptionValue> values_;
};

}  // namespace devbound::adapter
