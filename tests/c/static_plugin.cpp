// A plug-in that is linked with its own copy of libstdc++, and uses a string stream.
#include <devbound.h>

#include <cstdio>
#include <sstream>

extern "C" void load_model(const char *path) {
    std::ostringstream report;
    devbound_program program;
    report << "status " << (devbound_init(0, nullptr) | devbound_load(0, path, nullptr, &program));
    std::puts(report.str().c_str());
}
