// Ends a call: if it has failed, or has found its state spoiled, this overwrites its outputs and says so. It runs as one block.

#include "kernel/builtin/parameters.cuh"

struct Cause {
    u64 code, call, launch;
};

struct Failure {
    Cause cause;
    u64 launch;
    u64 is_own;  // Or else the cause is an earlier call, which spoiled the state.
};

// In CPU memory, and followed by a ring of failures.
struct Log {
    u64 runs, failures;
};

// Its elements are runs of bytes, at the places that its loops give.
struct Output {
    Writes address;
    u64 run_bytes, first_loop, loop_count;
};

struct Loop {
    u64 count;
    i64 step;
};

// Any pointer may be null.
struct Conclusion {
    Writes failure, report;    // The guard's two words.
    Writes state, state_copy;  // Each is the cause that has spoiled the state, or zeros.
    Writes log;
    u64 capacity;       // Of the log's ring.
    u64 call;           // Its number.
    u64 known_failure;  // The code of one that the CPU has found.
    u32 writes_state, is_captured, is_fatal;
    u32 is_last;  // A call with many outputs takes several launches.
    u64 output_count, loop_count;
    Output outputs[16];
    Loop loops[16];
};

__device__ void overwrite(const Output &output, const Loop *loops) {
    const bool is_aligned = output.loop_count == 0 && (u64(output.address) | output.run_bytes) % 8 == 0;
    const u64 width = is_aligned ? 8 : 1, run_items = output.run_bytes / width;
    u64 items = run_items;
#pragma unroll 1
    for (u64 loop = 0; loop < output.loop_count; ++loop) items *= loops[loop].count;
#pragma unroll 1
    for (u64 item = threadIdx.x; item < items; item += blockDim.x) {
        if (is_aligned) {
            reinterpret_cast<u64 *>(output.address)[item] = ~0ull;
            continue;
        }
        char *byte = output.address + item % run_items;
        u64 rest = item / run_items;
#pragma unroll 1
        for (u64 loop = 0; loop < output.loop_count; ++loop) {
            byte += i64(rest % loops[loop].count) * loops[loop].step;
            rest /= loops[loop].count;
        }
        *byte = -1;
    }
}

// The CPU takes a cause as whole once its code is there.
__device__ void store(volatile Cause *to, const Cause &cause) {
    to->call = cause.call;
    to->launch = cause.launch;
    __threadfence_system();
    to->code = cause.code;
}

extern "C" __global__ void devbound_conclude(const __grid_constant__ Conclusion job) {
    u64 *const failure = reinterpret_cast<u64 *>(job.failure);
    Cause *const state = reinterpret_cast<Cause *>(job.state);
    volatile Log *const log = reinterpret_cast<Log *>(job.log);

    const bool is_spoiled = state && state->code;
    const u64 code = failure && *failure ? *failure : job.known_failure;
    const bool has_failed = is_spoiled || code;
    if (has_failed) {
#pragma unroll 1
        for (u64 at = 0; at < job.output_count; ++at) overwrite(job.outputs[at], job.loops + job.outputs[at].first_loop);
    }
    __syncthreads();
    if (!job.is_last || threadIdx.x != 0) return;

    const u64 launch = job.is_captured && log ? log->runs + 1 : 0;
    if (has_failed) {
        assert(!(job.is_fatal && is_spoiled) || !"a captured call found its state spoiled by an earlier call");
        assert(!job.is_fatal || !"a captured call had a bad index; see DEVBOUND_LOAD_CHECK_CAPTURED_CALLS");
        const Cause cause = is_spoiled ? *state : Cause{code, job.call, launch};
        if (failure) *failure = *reinterpret_cast<u64 *>(job.report) = 0;
        if (job.writes_state && !is_spoiled) {
            *state = cause;
            store(reinterpret_cast<Cause *>(job.state_copy), cause);
        }
        if (log) {
            const u64 earlier = log->failures;
            volatile Failure &entry = reinterpret_cast<volatile Failure *>(log + 1)[earlier % job.capacity];
            entry.launch = launch;
            entry.is_own = !is_spoiled;
            store(&entry.cause, cause);
            __threadfence_system();
            log->failures = earlier + 1;
            __threadfence_system();
        }
    }
    if (log) log->runs = job.is_captured ? launch : 1;
}
