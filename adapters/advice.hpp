// The library's advice names its load options, for which an adapter has other words.
#pragma once

#include <string>
#include <string_view>

namespace devbound {

// `place` is where the adapter takes declarations, as in "the parameter declarations".
inline std::string with_advice_for(const std::string &place, std::string message) {
    const auto replace = [&](std::string_view ours, const std::string &theirs) {
        if (const size_t at = message.find(ours); at != std::string::npos) message.replace(at, ours.size(), theirs);
    };
    replace("in the load options", "in " + place);
    replace("with DEVBOUND_LOAD_ALLOW_SIZES_BELOW_2", "with \"input*[*] >= 0\"");
    return message;
}

}  // namespace devbound
