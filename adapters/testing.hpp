// What the adapters' C++ tests and benchmarks share.
#pragma once

#include <dlfcn.h>

#include <algorithm>
#include <devbound.hpp>
#include <functional>
#include <iostream>

#define EXPECT(condition) testing::expect(static_cast<bool>(condition), #condition, __LINE__)
#define CASE(function) testing::Case{#function, function}

namespace testing {

inline void expect(bool holds, const std::string &claim, int line) {
    if (!holds) throw std::logic_error("line " + std::to_string(line) + ": not so: " + claim);
}

// A function of the driver that devbound uses, or one of the simulator's hooks.
template <class Answer = int, class... Arguments>
Answer driver(const char *name, Arguments... arguments) {
    const char *path = std::getenv("DEVBOUND_DRIVER");
    static void *const library = dlopen(path ? path : "libcuda.so.1", RTLD_NOW);
    void *function = library ? dlsym(library, name) : nullptr;
    if (!function) throw std::logic_error(std::string("the driver lacks ") + name);
    return reinterpret_cast<Answer (*)(Arguments...)>(function)(arguments...);
}

inline bool has_context(int gpu) {
    unsigned flags = 0;
    int is_active = 0;
    EXPECT(driver("cuDevicePrimaryCtxGetState", gpu, &flags, &is_active) == 0);
    return is_active;
}

// The driver's own word on it.
inline int gpu_of(const void *pointer) {
    constexpr int device_ordinal = 9;
    int ordinal = -1;
    EXPECT(driver("cuPointerGetAttribute", &ordinal, device_ordinal, pointer) == 0);
    return ordinal;
}

// How many of the simulator's calls during `work` have `word` in their names.
inline size_t count_calls(const std::string &word, const std::function<void()> &work) {
    driver<void>("devbound_sim_trace", 1);
    work();
    size_t count = 0;
    for (size_t index = 0; const char *name = driver<const char *>("devbound_sim_traced_call", index); ++index) {
        count += std::string(name).find(word) != std::string::npos;
    }
    driver<void>("devbound_sim_trace", 0);
    return count;
}

inline void expect_words(const std::string &message, const std::vector<std::string> &words) {
    for (const std::string &word : words) {
        if (message.find(word) == std::string::npos) throw std::logic_error('"' + message + "\" lacks \"" + word + '"');
    }
}

inline std::string failure_of(const std::function<void()> &work) {
    try {
        work();
    } catch (const std::exception &error) {
        return error.what();
    }
    return "no failure";
}

inline double microseconds_of(const std::function<void()> &work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

inline double median(std::vector<double> values) {
    std::sort(values.begin(), values.end());
    return values.at(values.size() / 2);
}

struct Case {
    const char *name;
    void (*run)();
};

// Returns the exit status.
inline int run(const std::vector<Case> &cases) {
    bool has_failed = false;
    for (const Case &it : cases) {
        try {
            it.run();
            std::cout << it.name << " ... ok" << std::endl;
        } catch (const std::exception &error) {
            has_failed = true;
            std::cout << it.name << " ... FAILED: " << error.what() << std::endl;
        }
    }
    return has_failed;
}

}  // namespace testing
