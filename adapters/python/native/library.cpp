#include "library.hpp"

#include <dlfcn.h>

#include <atomic>
#include <deque>
#include <mutex>
#include <utility>
#include <vector>

namespace {

// Lines wait here, since taking the GIL under one of devbound's locks could deadlock.
struct Log {
    // Beyond this many, the oldest give way.
    static constexpr size_t MOST_LINES = 1024;
    std::mutex lock;
    std::deque<std::pair<int32_t, std::string>> lines;
    std::atomic<bool> has_lines{false};
};

// These are never destroyed, since they are still used during exit.
Log &waiting_log = *new Log;
// The clean-up that the collector began inside an operator, where nothing may be shut down. The GIL protects it.
auto &postponed = *new std::vector<std::function<devbound_status()>>;

void queue_line(void *, int32_t level, const char *message) noexcept {
    const std::lock_guard held(waiting_log.lock);
    try {
        waiting_log.lines.emplace_back(level, message);
    } catch (const std::bad_alloc &) {
    }
    if (waiting_log.lines.size() > Log::MOST_LINES) waiting_log.lines.pop_front();
    waiting_log.has_lines = true;
}

nb::object decoded(const std::string &text) {
    return nb::steal(PyUnicode_DecodeUTF8(text.data(), text.size(), "replace"));
}

// `logging` counts down from ERROR at 40 to DEBUG at 10.
int python_level(int32_t level) { return 50 - 10 * level; }

void deliver_lines() {
    std::unique_lock held(waiting_log.lock);
    const auto lines = std::exchange(waiting_log.lines, {});
    waiting_log.has_lines = false;
    held.unlock();
    const nb::object logger = nb::module_::import_("logging").attr("getLogger")("devbound");
    for (const auto &line : lines) logger.attr("log")(python_level(line.first), "%s", decoded(line.second));
}

void forward_logs(int least_level) {
    int32_t level = DEVBOUND_LOG_DEBUG;
    while (level > DEVBOUND_LOG_ERROR && python_level(level) < least_level) --level;
    call(api->set_log_callback, queue_line, nullptr, level);
}

// A host that comes later finds the bundled copy by its soname.
bool open_library(const nb::bytes &bundled) {
    void *hosts_copy = dlopen("libdevbound.so.0", RTLD_NOW | RTLD_NOLOAD);
    void *library = hosts_copy ? hosts_copy : dlopen(bundled.c_str(), RTLD_NOW);
    void *get_api = library ? dlsym(library, "devbound_get_api") : nullptr;
    if (!get_api) throw nb::import_error(dlerror());
    api = reinterpret_cast<decltype(devbound_get_api) *>(get_api)(DEVBOUND_API_VERSION);
    if (!api) throw nb::import_error("the libdevbound that this process has loaded is too old");
    return !hosts_copy;
}

void translate(const std::exception_ptr &thrown, void *python_class) {
    try {
        std::rethrow_exception(thrown);
    } catch (const Failure &failure) {
        const nb::tuple arguments = nb::make_tuple(failure.status, decoded(failure.message));
        PyErr_SetObject(static_cast<PyObject *>(python_class), arguments.ptr());
    }
}

}  // namespace

void check(devbound_status status) {
    std::string message = status == DEVBOUND_OK ? "" : api->last_error_for(DEVBOUND_WORDING_PYTHON);
    for (auto &work : std::exchange(postponed, {})) clean_up(std::move(work));
    if (waiting_log.has_lines) may_take_gil(deliver_lines);
    if (status != DEVBOUND_OK) throw Failure{status, std::move(message)};
}

void clean_up(std::function<devbound_status()> work) noexcept {
    if (without_gil(work) == DEVBOUND_ERROR_UNSUPPORTED) postponed.push_back(std::move(work));
}

void bind_library(nb::module_ &module) {
    const auto unlock = [] { waiting_log.lock.unlock(); };
    if (pthread_atfork([] { waiting_log.lock.lock(); }, unlock, unlock)) throw std::bad_alloc();

    PyObject *failure = PyErr_NewException("devbound._native.Failure", nullptr, nullptr);
    module.attr("Failure") = nb::handle(failure);
    nb::register_exception_translator(translate, failure);
    module.def("open_library", open_library);
    module.def("forward_logs", forward_logs);
}
