// Stands in for cuDNN on the simulator, to show which engine is chosen. It computes nothing. It says that it is the version
// in STAND_IN_VERSION, offers the engines 5 and 1 for any graph, and notes the one that ran last. It also counts how often
// a handle is given a stream while the one before is still being captured, which the real one does not survive.
#include <dlfcn.h>
#include <sched.h>

#include <cstdint>
#include <cstdlib>

namespace {

// The numbers are those of cudnn_graph.h.
enum Attribute { HEURISTIC_RESULTS = 202, ITS_ENGINE = 300, ITS_CONFIGURATION = 401, WORKSPACE = 402, GLOBAL_INDEX = 1301 };
constexpr int64_t ENGINES[] = {5, 1};

struct Handle {
    void *stream = nullptr;
};

struct Descriptor {
    int64_t engine = -1;
};

} // namespace

extern "C" {

int64_t stand_in_last_engine = -1, stand_in_shared_captures = 0;

int cudnnCreate(Handle **handle) {
    *handle = new Handle;
    return 0;
}

int cudnnSetStream(Handle *handle, void *stream) {
    static void *const function = dlsym(dlopen(std::getenv("DEVBOUND_DRIVER"), RTLD_NOW), "cuStreamIsCapturing");
    void *&before = handle->stream;
    unsigned is_capturing = 0;
    if (before && before != stream) reinterpret_cast<int (*)(void *, unsigned *)>(function)(before, &is_capturing);
    stand_in_shared_captures += is_capturing;
    before = stream;
    return 0;
}

size_t cudnnGetVersion() { return std::atoi(std::getenv("STAND_IN_VERSION")); }
const char *cudnnGetErrorString(int) { return "a failure of the stand-in"; }
void cudnnGetLastErrorString(char *, size_t) {}
int cudnnBackendFinalize(Descriptor *) { return 0; }

int cudnnBackendCreateDescriptor(int, Descriptor **descriptor) {
    *descriptor = new Descriptor;
    return 0;
}

int cudnnBackendDestroyDescriptor(Descriptor *descriptor) {
    delete descriptor;
    return 0;
}

int cudnnBackendSetAttribute(Descriptor *descriptor, int attribute, int, int64_t, Descriptor *const *values) {
    if (attribute == ITS_CONFIGURATION || attribute == ITS_ENGINE) descriptor->engine = values[0]->engine;
    if (attribute == GLOBAL_INDEX) descriptor->engine = *reinterpret_cast<const int64_t *>(values);
    return 0;
}

int cudnnBackendGetAttribute(Descriptor *descriptor, int attribute, int, int64_t room, int64_t *count, void *values) {
    Descriptor **descriptors = static_cast<Descriptor **>(values);
    *count = 1;
    if (attribute == HEURISTIC_RESULTS) {
        *count = 2;
        for (int64_t rank = 0; rank < room; ++rank) descriptors[rank]->engine = ENGINES[rank];
    } else if (attribute == ITS_ENGINE) {
        descriptors[0]->engine = descriptor->engine;
    } else if (attribute == GLOBAL_INDEX || attribute == WORKSPACE) {
        *static_cast<int64_t *>(values) = attribute == WORKSPACE ? 0 : descriptor->engine;
    } else {
        *count = 0;
    }
    return 0;
}

int cudnnBackendExecute(void *, Descriptor *plan, Descriptor *) {
    stand_in_last_engine = plan->engine;
    sched_yield();
    return 0;
}
}
