// The states of one instance's sequences. It knows nothing of Triton.
#pragma once

#include <chrono>
#include <variant>

#include "methods.hpp"

namespace devbound::triton {

// The server does not tell a backend that a sequence has timed out, or was cancelled while it waited. A start while all
// slots seem taken shows that one has gone, but not which. So the state that was used least recently moves to the
// host, until it is needed again or has been idle too long.
class Sequences {
public:
    using Id = std::variant<uint64_t, std::string>;

    // `slots` is how many sequences the server gives the instance at a time.
    Sequences(const Methods &methods, size_t slots, std::chrono::microseconds max_idle)
        : methods_(methods), slots_(slots), max_idle_(max_idle) {}

    // With the state as it was at load.
    void start(const Id &id);
    // Null if the sequence has no state. It lasts until the next call of this class.
    const Methods *find(const Id &id);
    void end(const Id &id);

private:
    using Clock = std::chrono::steady_clock;
    template <typename State>
    struct Kept {
        State state;
        Clock::time_point last_used;
    };

    bool has_timed_out(Clock::time_point last_used) const;
    void make_room();

    const Methods &methods_;
    size_t slots_;
    std::chrono::microseconds max_idle_;
    std::map<Id, Kept<Methods>> on_gpu_;
    std::map<Id, Kept<std::string>> on_host_;
};

}  // namespace devbound::triton
