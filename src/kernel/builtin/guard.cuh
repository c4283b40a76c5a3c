// How a kernel notes a failed check, where it would otherwise end the context. `kernel/code/guard.ptx` does the same for a
// model's kernels, and `ledger/guard.rs` has the memory.
#pragma once

#include "kernel/builtin/parameters.cuh"

// All zeros if nobody watches. The first three are the addresses of words.
struct Guard {
    u64 failure;     // The code of the call's first failure, or 0: the kernel's number, above 32 bits with the check's.
    u64 is_spoiled;  // Of the state that the call reads. Null if nothing before the launch can have failed.
    u64 report;      // A copy of the code, in CPU memory.
    u64 kernel;
};

// `check` counts from 1.
__device__ inline void note_failure(const Guard &guard, u32 check) {
    const u64 code = guard.kernel << 32 | check;
    if (atomicCAS(reinterpret_cast<u64 *>(guard.failure), 0, code) == 0) *reinterpret_cast<volatile u64 *>(guard.report) = code;
}

// The kernel must go on with a value that is safe, and write all its results, since later kernels may index by them.
#define HOLDS(guard, check, condition) ((condition) || ((guard).failure ? note_failure(guard, check) : assert(condition), false))
