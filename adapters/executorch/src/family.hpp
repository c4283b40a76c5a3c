// The delegates of one loaded program, which share their weights and mutable buffers.
#pragma once

#include <memory>
#include <mutex>

#include "delegate.hpp"
#include "named_data.hpp"

namespace devbound::adapter {

class Sessions;

class Family {
public:
    struct Member {
        std::string method;
        // The index of the file's target_device.
        int target;
        std::string declarations;
        std::shared_ptr<Family> family;
        // These two are set when it joins.
        std::shared_ptr<Delegate> delegate = {};
        std::string name_in_model = {};
        // Those of the context that it was loaded in, if any.
        std::weak_ptr<Sessions> sessions = {};
    };

    // The same object for as long as anything holds it.
    static std::shared_ptr<Family> of(const ModelIdentity &identity);

    // Loads the member's delegate, over the weights of the others on its GPU.
    Error join(Member &member, Device gpu, std::string_view payload, NamedData &data);
    void leave(const Member &member);

private:
    Result<std::shared_ptr<Methods>> methods_for(const Member &member, Device gpu) const;

    // Held throughout a load, so that two methods which load at once still find each other.
    std::mutex mutex_;
    std::vector<const Member *> members_;
};

}  // namespace devbound::adapter
