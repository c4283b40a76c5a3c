// Products whose factors are both contiguous along the inner dimension, as a linear layer's are. A warp makes a tile of the
// result, and its lanes share the inner dimension, so that even a small product keeps every multiprocessor busy.
//
// Builds lines_f32.ptx with -arch=compute_70 -DKIND=REAL -DSIZE=4
// Builds lines_f16.ptx with -arch=compute_70 -DKIND=REAL -DSIZE=2
// Builds lines_bf16.ptx with -arch=compute_70 -DKIND=BFLOAT -DSIZE=2

#include "ops/words.cuh"

// One right factor, with its result. The bias may be null.
struct Part {
    Writes out;
    Reads right, bias;
    u32 columns, out_step, right_step, first_block;
};

// Steps are in elements for a result, and otherwise in words of 16 bytes, as the inner size is.
struct Job {
    Reads left;
    u32 rows, words, left_step, row_blocks;
    Part parts[4];
};

constexpr u32 LANES = 32;

// Sums each value over the warp. While there are several, each exchange halves those that a lane keeps, so that the lanes
// end with the sums in their own order.
template <u32 COUNT, u32 DISTANCE> __device__ inline void sum_over_lanes(float *values) {
    const bool is_upper = threadIdx.x & DISTANCE;
    if (COUNT == 1) values[0] += __shfl_xor_sync(WHOLE_WARP, values[0], DISTANCE);
#pragma unroll
    for (u32 at = 0; at + 1 <= COUNT / 2; ++at) {
        const float low = values[at], high = values[at + COUNT / 2];
        values[at] = (is_upper ? high : low) + __shfl_xor_sync(WHOLE_WARP, is_upper ? low : high, DISTANCE);
    }
    if constexpr (DISTANCE > 1) sum_over_lanes<(COUNT + 1) / 2, DISTANCE / 2>(values);
}

// A block is LANES threads by its warps across the columns by its warps down the rows. A lane loads DEPTH words of each line
// before it uses any.
template <u32 ROWS, u32 COLUMNS, u32 DEPTH> __device__ inline void multiply(const Job &job) {
    constexpr Type TYPE{KIND, SIZE};
    Part part = job.parts[0];
#pragma unroll
    for (u32 next = 1; next < 4; ++next)
        if (blockIdx.x >= job.parts[next].first_block) part = job.parts[next];
    const u32 block = blockIdx.x - part.first_block;
    const u32 top = (block % job.row_blocks * blockDim.z + threadIdx.z) * ROWS;
    const u32 first = (block / job.row_blocks * blockDim.y + threadIdx.y) * COLUMNS;
    if (top >= job.rows || first >= part.columns) return;

    // A tile that hangs over the edge repeats the last line.
    const uint4 *lines[ROWS + COLUMNS];
#pragma unroll
    for (u32 line = 0; line < ROWS + COLUMNS; ++line)
        lines[line] = line < ROWS ? (const uint4 *)job.left + 1ull * min(top + line, job.rows - 1) * job.left_step
                                  : (const uint4 *)part.right + 1ull * min(first + line - ROWS, part.columns - 1) * part.right_step;

    // In a launch that starts early, the weights are on their way while the kernel before still runs. `waiting.rs` turns these
    // comments into instructions.
#pragma unroll
    for (u32 turn = 0; turn < 2; ++turn) {
        const u32 word = (turn * LANES + threadIdx.x) * 8;
#pragma unroll
        for (u32 line = ROWS; line < ROWS + COLUMNS; ++line)
            if (top == 0 && word < job.words) asm volatile("//! if early: prefetch.L2 [%0];" ::"l"(lines[line] + word));
    }
    asm volatile("//! wait" ::: "memory");

    // The element that this lane ends with. Its bias is loaded now, beside the first words.
    constexpr u32 COUNT = ROWS * COLUMNS, LANES_EACH = LANES / COUNT;
    const u32 own = threadIdx.x / LANES_EACH, row = top + own / COLUMNS, column = first + own % COLUMNS;
    const bool stores = threadIdx.x % LANES_EACH == 0 && row < job.rows && column < part.columns;
    const u32 bias = stores && part.bias ? load(part.bias + 1ull * column * SIZE, SIZE) : 0;

    float sums[COUNT] = {};
#pragma unroll 1
    for (u32 start = threadIdx.x; start < job.words; start += DEPTH * LANES) {
        uint4 words[DEPTH][ROWS + COLUMNS] = {};
#pragma unroll
        for (u32 deep = 0; deep < DEPTH; ++deep) {
#pragma unroll
            for (u32 line = 0; line < ROWS + COLUMNS; ++line)
                if (deep == 0 || start + deep * LANES < job.words) words[deep][line] = __ldg(lines[line] + start + deep * LANES);
        }
#pragma unroll
        for (u32 deep = 0; deep < DEPTH; ++deep) {
#pragma unroll
            for (u32 index = 0; index < 16 / SIZE; ++index) {
#pragma unroll
                for (u32 at = 0; at < COUNT; ++at)
                    sums[at] = fmaf(element<KIND, SIZE>(words[deep][at / COLUMNS], index),
                                    element<KIND, SIZE>(words[deep][ROWS + at % COLUMNS], index), sums[at]);
            }
        }
    }
    sum_over_lanes<COUNT, LANES / 2>(sums);
    if (stores) store_float(TYPE, part.out + (1ull * row * part.out_step + column) * SIZE, sums[0] + as_float(TYPE, bias));
}

// Without the bound of one block, the assembler saves registers by making each load wait for the one before.
#define KERNEL(name, rows, columns, depth) \
    extern "C" __global__ __launch_bounds__(4 * LANES, 1) void name(Job job) { multiply<rows, columns, depth>(job); }

KERNEL(devbound_lines_1x1, 1, 1, 4)
KERNEL(devbound_lines_1x4, 1, 4, 2)
KERNEL(devbound_lines_2x2, 2, 2, 2)
#if SIZE == 4
KERNEL(devbound_lines_4x4, 4, 4, 2)
KERNEL(devbound_lines_4x8, 4, 8, 1)
#endif
