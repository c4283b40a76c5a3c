// Copies between two strided layouts, `width` bytes at a time.

#include "kernel/builtin/parameters.cuh"

struct Loop {
    u64 count;
    i64 to_step, from_step;
};

struct Copy {
    Writes to;
    Reads from;  // Null to write zeros.
    u64 items, width, depth;
    u64 lanes;       // The items that share the innermost loop. Each takes up to BATCH of its words, this far apart.
    Loop loops[17];  // From the innermost out.
};

// One short run of 16-byte words, as most inputs and outputs are. A call waits for it, so it does nothing else.
struct Run {
    Writes to;
    Reads from;
    u64 words;
};

extern "C" __global__ void devbound_copy_run(const __grid_constant__ Run run) {
    for (u64 word = first_item(); word < run.words; word += item_stride()) {
        reinterpret_cast<uint4 *>(run.to)[word] = reinterpret_cast<const uint4 *>(run.from)[word];
    }
}

constexpr int BATCH = 8;

template <typename Word>
__device__ void move(const Copy &copy, char *to, const char *from, u64 lane) {
    const Loop &inner = copy.loops[0];
    Word words[BATCH] = {};
#pragma unroll
    for (int turn = 0; turn < BATCH; ++turn) {
        const i64 index = lane + turn * copy.lanes;
        if (copy.from && index < inner.count) words[turn] = *reinterpret_cast<const Word *>(from + index * inner.from_step);
    }
#pragma unroll
    for (int turn = 0; turn < BATCH; ++turn) {
        const i64 index = lane + turn * copy.lanes;
        if (index < inner.count) *reinterpret_cast<Word *>(to + index * inner.to_step) = words[turn];
    }
}

extern "C" __global__ void devbound_strided_copy(const __grid_constant__ Copy copy) {
    for (u64 item = first_item(); item < copy.items; item += item_stride()) {
        char *to = copy.to;
        const char *from = copy.from;
        u64 rest = copy.depth > 1 ? item / copy.lanes : 0;
        const u64 lane = item - rest * copy.lanes;
#pragma unroll 1
        for (u32 level = 1; level < copy.depth; ++level) {
            const Loop &loop = copy.loops[level];
            const u64 outer = level + 1 < copy.depth ? rest / loop.count : 0;
            const i64 index = rest - outer * loop.count;
            to += index * loop.to_step;
            from += index * loop.from_step;
            rest = outer;
        }
        switch (copy.width) {
            case 16: move<uint4>(copy, to, from, lane); break;
            case 8: move<u64>(copy, to, from, lane); break;
            case 4: move<u32>(copy, to, from, lane); break;
            case 2: move<unsigned short>(copy, to, from, lane); break;
            default: move<char>(copy, to, from, lane);
        }
    }
}
