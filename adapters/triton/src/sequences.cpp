#include "sequences.hpp"

#include <algorithm>

namespace devbound::triton {

void Sequences::start(const Id &id) {
    end(id);
    for (auto kept = on_host_.begin(); kept != on_host_.end();) {
        kept = has_timed_out(kept->second.last_used) ? on_host_.erase(kept) : std::next(kept);
    }
    make_room();
    on_gpu_.emplace(id, Kept<Methods>{methods_.clone(), Clock::now()});
}

const Methods *Sequences::find(const Id &id) {
    if (const auto saved = on_host_.find(id); saved != on_host_.end()) {
        make_room();
        Methods methods = methods_.clone();
        methods.restore_state(saved->second.state).value();
        on_gpu_.emplace(id, Kept<Methods>{std::move(methods), {}});
        on_host_.erase(saved);
    }
    const auto kept = on_gpu_.find(id);
    if (kept == on_gpu_.end()) return nullptr;
    kept->second.last_used = Clock::now();
    return &kept->second.state;
}

void Sequences::end(const Id &id) {
    on_gpu_.erase(id);
    on_host_.erase(id);
}

bool Sequences::has_timed_out(Clock::time_point last_used) const {
    return std::chrono::duration_cast<std::chrono::microseconds>(Clock::now() - last_used) > max_idle_;
}

void Sequences::make_room() {
    if (on_gpu_.size() < slots_) return;
    const auto is_older = [](const auto &one, const auto &other) { return one.second.last_used < other.second.last_used; };
    const auto oldest = std::min_element(on_gpu_.begin(), on_gpu_.end(), is_older);
    if (!has_timed_out(oldest->second.last_used)) {
        auto saved = oldest->second.state.save_state();
        // A spoiled sequence must be started again in any case.
        if (saved.status() != DEVBOUND_ERROR_STATE_SPOILED) {
            on_host_.emplace(oldest->first, Kept<std::string>{std::move(saved).value(), oldest->second.last_used});
        }
    }
    on_gpu_.erase(oldest);
}

}  // namespace devbound::triton
