// The sessions of one context of mutable_state.hpp. Each has its own delegate for every member, over the same weights.
#pragma once

#include <set>

#include "family.hpp"

namespace devbound::adapter {

class Sessions {
public:
    // `data` lasts as long as the member's method.
    void add(const Family::Member &member, std::string_view payload, const executorch::runtime::NamedDataMap &data);
    void remove(const Family::Member &member);
    bool has_members() const;

    void name_buffers(const std::vector<std::string> &names);
    int64_t bytes_of_named_buffers() const;
    Error check_named_buffers() const;

    Result<int> create();
    void destroy(int session);
    Result<std::shared_ptr<Delegate>> delegate_for(int session, const Family::Member &member);

private:
    struct Source {
        std::string payload;
        const executorch::runtime::NamedDataMap *data;
    };
    using Session = std::map<const Family::Member *, std::shared_ptr<Delegate>>;

    Error extend(Session &session, const Family::Member &member, const Source &source) const;
    Result<std::map<std::string, int64_t>> buffer_sizes() const;

    mutable std::mutex mutex_;
    std::map<const Family::Member *, Source> members_;
    std::set<std::string> named_buffers_;
    std::map<int, Session> sessions_;
    int next_session_ = 0;
};

// The context that this thread is loading methods for, or null.
std::shared_ptr<Sessions> loading_sessions();

// Runs the member in this thread's active session, if it has one.
Error execute_in_active_session(Family::Member &member, Delegate::Arguments arguments);

}  // namespace devbound::adapter
