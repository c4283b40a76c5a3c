// Notes the time between two steps of a profile.

#include "kernel/builtin/parameters.cuh"

struct Stamp {
    Writes to;
};

extern "C" __global__ void devbound_clock(Stamp job) {
    u64 nanoseconds;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    *(u64 *)job.to = nanoseconds;
}
