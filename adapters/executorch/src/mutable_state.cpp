// The numbers by which a host names contexts, and each thread's choice among them.
#include <devbound/mutable_state.hpp>

#include "sessions.hpp"

namespace devbound::adapter {
namespace {

constexpr int kNoContext = 0, kNoSession = -1;

thread_local int loading_context = kNoContext, active_context = kNoContext, active_session = kNoSession;

struct Contexts {
    std::mutex mutex;
    std::map<int, std::shared_ptr<Sessions>> all;
    int last = kNoContext;
};

// Never destroyed, since a static Module may outlive it.
Contexts &contexts() {
    static Contexts &instance = *new Contexts;
    return instance;
}

std::shared_ptr<Sessions> find(int context) {
    const std::lock_guard lock(contexts().mutex);
    const auto found = contexts().all.find(context);
    return found == contexts().all.end() ? nullptr : found->second;
}

Result<std::shared_ptr<Sessions>> find_loaded(int context) {
    const std::shared_ptr<Sessions> sessions = find(context);
    const auto fail = [&](Error code, const char *why) {
        return refuse(code, "context " + std::to_string(context) + why);
    };
    if (!sessions) {
        return fail(Error::InvalidArgument, " was destroyed, or never made");
    }
    if (!sessions->has_members()) {
        return fail(Error::NotSupported, " has no methods; load them between mutable_state_begin_load and _end_load");
    }
    return sessions;
}

}  // namespace

std::shared_ptr<Sessions> loading_sessions() { return find(loading_context); }

Error execute_in_active_session(Family::Member &member, Delegate::Arguments arguments) {
    if (active_session == kNoSession) {
        return member.delegate->execute(arguments);
    }
    UNWRAP(sessions, find_loaded(active_context));
    UNWRAP(delegate, sessions->delegate_for(active_session, member));
    return delegate->execute(arguments);
}

}  // namespace devbound::adapter

namespace executorch::backends::cuda::detail {

using namespace devbound::adapter;

int mutable_state_create_context() {
    const std::lock_guard lock(contexts().mutex);
    contexts().all.emplace(++contexts().last, std::make_shared<Sessions>());
    return contexts().last;
}

void mutable_state_destroy_context(int context) {
    // Ending its sessions may wait for the GPU, so that happens after the lock.
    const std::shared_ptr<Sessions> kept = find(context);
    const std::lock_guard lock(contexts().mutex);
    contexts().all.erase(context);
}

void mutable_state_begin_load(int context) { loading_context = context; }

void mutable_state_end_load() { loading_context = kNoContext; }

void mutable_state_register_fqns(int context, const std::vector<std::string> &names) {
    if (const auto sessions = find(context)) {
        sessions->name_buffers(names);
    }
}

int64_t mutable_state_bytes_per_session(int context) {
    const auto sessions = find(context);
    return sessions ? sessions->bytes_of_named_buffers() : 0;
}

Error mutable_state_validate_coverage(int context) {
    const auto sessions = find_loaded(context);
    return sessions.ok() ? (*sessions)->check_named_buffers() : sessions.error();
}

bool mutable_state_available(int context) {
    const auto sessions = find(context);
    return sessions && sessions->has_members();
}

Result<int> mutable_state_create_session(int context) {
    UNWRAP(sessions, find_loaded(context));
    return sessions->create();
}

void mutable_state_destroy_session(int context, int session) {
    if (const auto sessions = find(context)) {
        sessions->destroy(session);
    }
}

void mutable_state_set_active(int context, int session) {
    active_context = context;
    active_session = session;
}

}  // namespace executorch::backends::cuda::detail
