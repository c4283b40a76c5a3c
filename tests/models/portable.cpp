// Linked into each model library by portable-g++, so that it imports nothing new in glibc 2.38 or libstdc++ 13.
#include <cstring>
#include <ios>
#include <vector>

#define BEFORE_C23(Number, name)                                                                                     \
    extern "C" [[gnu::visibility("default")]] Number name##_before_c23(const char *, char **, int) __asm__(#name);   \
    extern "C" [[gnu::visibility("hidden")]] Number name##_of_c23(const char *, char **, int) __asm__("__isoc23_" #name); \
    Number name##_of_c23(const char *text, char **end, int base) { return name##_before_c23(text, end, base); }

BEFORE_C23(long, strtol)
BEFORE_C23(long long, strtoll)
BEFORE_C23(unsigned long, strtoul)
BEFORE_C23(unsigned long long, strtoull)

#pragma GCC visibility push(hidden)
// libstdc++ 13 sets up the standard streams itself and asks for this symbol to prove it. Older ones need an Init.
extern "C" void stream_setup_marker() __asm__("_ZSt21ios_base_library_initv");
void stream_setup_marker() {}
static const std::ios_base::Init stream_setup;

// How a std::string of libstdc++ 13 replaces a part of itself with another, once it has the room.
extern "C" void replace_with_own(void *string, char *part, size_t old_length, const char *text, size_t length, size_t rest)
    __asm__("_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE15_M_replace_coldEPcmPKcmm");
void replace_with_own(void *, char *part, size_t old_length, const char *text, size_t length, size_t rest) {
    const std::vector<char> copy(text, text + length);
    std::memmove(part + length, part + old_length, rest);
    std::copy(copy.begin(), copy.end(), part);
}
#pragma GCC visibility pop
