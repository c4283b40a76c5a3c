// How a kernel notes a failed check, where it would otherwise end the context. `format/ptx/guard.ptx` does the same for a
// model's kernels, and `replay/guard.rs` has the memory.
//
// Nothing tells a kernel in a graph which call it belongs to, so each block counts its own launches, unless a kernel
// before it has counted this call.
#pragma once

#include "kernel/builtin/parameters.cuh"

struct Record {
    u64 failed_call, failures;
};

// In the host's memory.
struct Log {
    u64 failures, unused;
    struct {
        u64 call;
        u32 kernel, check;
    } ring[1024];
};

// All zeros if nobody watches.
struct Guard {
    u64 *counters;  // One for each block. Null if the launch is made for one call.
    Record *record;
    const u64 *is_spoiled;  // Of the state that the call reads. Null if nothing before the launch can have failed.
    u64 *spoils;            // The same, if the call writes that state.
    volatile Log *log;
    volatile u64 *alarm;  // In the host's memory: some log of this GPU has news.
    u32 kernel;
    u32 stride;  // From one block's counter to the next. It is 0 if they all read one of that earlier kernel's.
    u64 call;  // If there are no counters.
};

// Every thread calls this first.
__device__ inline void count_launch(const Guard &guard) {
    if (guard.stride && threadIdx.x == 0) atomicAdd(guard.counters + blockIdx.x, 1);
    __syncthreads();
}

// `check` counts from 1. Only a call's first failure is logged.
__device__ inline void note_failure(const Guard &guard, u32 check) {
    const u64 call = guard.counters ? atomicAdd(guard.counters + blockIdx.x * guard.stride, 0) : guard.call;
    if (atomicMax(&guard.record->failed_call, call) >= call) return;
    atomicMax(guard.spoils, 1);
    const u64 before = atomicAdd(&guard.record->failures, 1);
    auto &entry = guard.log->ring[before % 1024];
    entry.call = call, entry.kernel = guard.kernel, entry.check = check;
    __threadfence_system();
    guard.log->failures = before + 1;
    __threadfence_system();
    *guard.alarm = 1;
}

// The kernel must go on with a value that is safe, and write all its results, since later kernels may index by them.
#define HOLDS(guard, check, condition) ((condition) || ((guard).record ? note_failure(guard, check) : assert(condition), false))
