#include "sessions.hpp"

#include <algorithm>
#include <numeric>

namespace devbound::adapter {

void Sessions::add(const Family::Member &member, std::string_view payload,
                   const executorch::runtime::NamedDataMap &data) {
    const std::lock_guard lock(mutex_);
    members_.emplace(&member, Source{std::string(payload), &data});
}

void Sessions::remove(const Family::Member &member) {
    const std::lock_guard lock(mutex_);
    members_.erase(&member);
    for (auto &[number, session] : sessions_) {
        session.erase(&member);
    }
}

bool Sessions::has_members() const {
    const std::lock_guard lock(mutex_);
    return !members_.empty();
}

void Sessions::name_buffers(const std::vector<std::string> &names) {
    const std::lock_guard lock(mutex_);
    named_buffers_ = {names.begin(), names.end()};
}

Result<std::map<std::string, int64_t>> Sessions::buffer_sizes() const {
    std::map<std::string, int64_t> sizes;
    const auto note = [](void *user, const devbound_weight_info *weight) {
        (*static_cast<decltype(sizes) *>(user))[weight->name] = std::accumulate(
            weight->shape, weight->shape + weight->ndim, int64_t{weight->dtype.bits / 8}, std::multiplies<>());
    };
    for (const auto &[member, source] : members_) {
        RETURN_IF_ERROR(check(devbound_weights_list(member->delegate.gpu(), member->delegate.program(), note, &sizes)));
    }
    return sizes;
}

int64_t Sessions::bytes_of_named_buffers() const {
    const std::lock_guard lock(mutex_);
    const auto sizes = buffer_sizes();
    int64_t bytes = 0;
    for (const std::string &name : named_buffers_) {
        bytes += sizes.ok() && sizes->count(name) ? sizes->at(name) : 0;
    }
    return bytes;
}

Error Sessions::check_named_buffers() const {
    const std::lock_guard lock(mutex_);
    const auto sizes = buffer_sizes();
    RETURN_IF_ERROR(sizes.error());
    for (const std::string &name : named_buffers_) {
        if (!sizes->count(name)) {
            return refuse(Error::InvalidProgram, "no method of the context has a buffer named " + name +
                                                     "; register the names of the module's state_dict");
        }
    }
    return Error::Ok;
}

Result<int> Sessions::create() {
    const std::lock_guard lock(mutex_);
    Session session;
    for (const auto &[member, source] : members_) {
        RETURN_IF_ERROR(extend(session, *member, source));
    }
    sessions_.emplace(next_session_, std::move(session));
    return next_session_++;
}

void Sessions::destroy(int session) {
    const std::lock_guard lock(mutex_);
    sessions_.erase(session);
}

Result<std::shared_ptr<Delegate>> Sessions::delegate_for(int number, const Family::Member &member) {
    const std::lock_guard lock(mutex_);
    const auto session = sessions_.find(number);
    if (session == sessions_.end()) {
        return refuse(Error::InvalidArgument,
                      "the active session " + std::to_string(number) + " was destroyed, or never made");
    }
    if (!session->second.count(&member)) {
        const auto source = members_.find(&member);
        if (source == members_.end()) {
            return refuse(Error::InvalidArgument, "method " + member.method +
                                                      " was not loaded in the context of the active session; load it "
                                                      "between mutable_state_begin_load and _end_load");
        }
        RETURN_IF_ERROR(extend(session->second, member, source->second));
    }
    return session->second.at(&member);
}

// A clone has a state of its own, so only the first of a family is one. The others are loaded again to share that
// state.
Error Sessions::extend(Session &session, const Family::Member &member, const Source &source) {
    Result<Gpu> gpu = Gpu::open(member.delegate.gpu(), "the session's method");
    RETURN_IF_ERROR(gpu.error());
    const auto delegate = std::make_shared<Delegate>(std::move(*gpu));
    const auto relative = std::find_if(session.begin(), session.end(), [&](const auto &other) {
        return other.first->family == member.family && other.second->gpu() == delegate->gpu();
    });
    NamedData data(*source.data);
    RETURN_IF_ERROR(relative == session.end()
                        ? delegate->clone(member.delegate)
                        : delegate->load(source.payload, data.callbacks(), member.method,
                                         member.delegate.declarations(), relative->second->program()));
    session.emplace(&member, delegate);
    return Error::Ok;
}

}  // namespace devbound::adapter
