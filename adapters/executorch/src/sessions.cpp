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
        RETURN_IF_ERROR(check(devbound_weights_list(member->delegate->gpu(), member->delegate->program(), note, &sizes)));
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
    UNWRAP(sizes, buffer_sizes());
    for (const std::string &name : named_buffers_) {
        if (!sizes.count(name)) {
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
        RETURN_IF_ERROR(session.count(member) ? Error::Ok : extend(session, *member, source));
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

// The first member of a model brings a clone of that whole model. One that was loaded later is added to the clone.
Error Sessions::extend(Session &session, const Family::Member &member, const Source &source) const {
    const auto is_relative = [&](const auto &other) {
        return other.first->delegate->methods() == member.delegate->methods();
    };
    const auto take = [&](const Family::Member *taker, std::shared_ptr<Methods> methods, const std::string &name) {
        UNWRAP(delegate, Delegate::of(std::move(methods), name));
        session.emplace(taker, delegate);
        return Error::Ok;
    };
    if (const auto relative = std::find_if(session.begin(), session.end(), is_relative); relative != session.end()) {
        const auto methods = relative->second->methods();
        NamedData data(*source.data);
        const auto name = methods->add(source.payload, data.callbacks(), member.method, member.declarations);
        return name.ok() ? take(&member, methods, *name) : name.error();
    }
    UNWRAP(clone, member.delegate->methods()->clone());
    for (const auto &other : members_) {
        RETURN_IF_ERROR(is_relative(other) ? take(other.first, clone, other.first->name_in_model) : Error::Ok);
    }
    return Error::Ok;
}

}  // namespace devbound::adapter
