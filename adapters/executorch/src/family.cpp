#include "family.hpp"

#include <algorithm>

namespace devbound::adapter {

std::shared_ptr<Family> Family::of(const ModelIdentity &identity) {
    static std::mutex mutex;
    static std::map<ModelIdentity, std::weak_ptr<Family>> families;
    const std::lock_guard lock(mutex);
    for (auto entry = families.begin(); entry != families.end();) {
        entry = entry->second.expired() ? families.erase(entry) : std::next(entry);
    }
    std::weak_ptr<Family> &known = families[identity];
    std::shared_ptr<Family> family = known.lock();
    if (!family) {
        known = family = std::make_shared<Family>();
    }
    return family;
}

Error Family::join(Member &member, Device gpu, std::string_view payload, NamedData &data) {
    const std::lock_guard lock(mutex_);
    UNWRAP(methods, methods_for(member, std::move(gpu)));
    UNWRAP(name, methods->add(payload, data.callbacks(), member.method, member.declarations));
    UNWRAP(delegate, Delegate::of(methods, name));
    member.name_in_model = name;
    member.delegate = delegate;
    members_.push_back(&member);
    return Error::Ok;
}

void Family::leave(const Member &member) {
    const std::lock_guard lock(mutex_);
    members_.erase(std::find(members_.begin(), members_.end(), &member));
}

// Those on that GPU, or new ones if the member is the first there. That is fine for a second instance of a method,
// and where the file itself spreads over GPUs. Otherwise two methods would silently get a copy of the state each.
Result<std::shared_ptr<Methods>> Family::methods_for(const Member &member, Device gpu) const {
    const Member *parted = nullptr;
    bool is_second_instance = false;
    for (const Member *other : members_) {
        if (other->delegate->gpu() == gpu.device()) {
            return other->delegate->methods();
        }
        is_second_instance |= other->method == member.method;
        parted = other->target == member.target ? other : parted;
    }
    if (parted && !is_second_instance) {
        return refuse(Error::InvalidArgument, "method " + member.method + " would load on GPU " +
                                                  std::to_string(gpu.device()) +
                                                  ", but it shares weights and state with method " + parted->method +
                                                  " on GPU " + std::to_string(parted->delegate->gpu()) +
                                                  "; load every method of a program with the same GPU chosen");
    }
    return std::make_shared<Methods>(std::move(gpu));
}

}  // namespace devbound::adapter
