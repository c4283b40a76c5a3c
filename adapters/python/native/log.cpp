#include "log.hpp"

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <mutex>

namespace {

struct Line {
    int level;
    char *text;
};

// Beyond this many, the oldest give way. Nothing here has a destructor, since lines may come during exit.
constexpr size_t MOST_LINES = 1024;
Line lines[MOST_LINES];
std::atomic<size_t> written, taken;
std::mutex lock;

}  // namespace

bool keep_log_across_forks() {
    const auto unlock = [] { lock.unlock(); };
    return !pthread_atfork([] { lock.lock(); }, unlock, unlock);
}

void queue_log_line(void *, int32_t level, const char *message) noexcept {
    char *text = strdup(message);
    if (!text) return;
    const std::lock_guard held(lock);
    if (written - taken == MOST_LINES) free(lines[taken++ % MOST_LINES].text);
    lines[written++ % MOST_LINES] = {level, text};
}

bool has_log_lines() { return taken != written; }

Ref take_log_line() {
    std::unique_lock held(lock);
    if (!has_log_lines()) return Ref::share(Py_None);
    const Line line = lines[taken++ % MOST_LINES];
    held.unlock();
    PyObject *result = Py_BuildValue("iy", line.level, line.text);
    free(line.text);
    return Ref::own(result);
}
