// Products whose right factor has 8 bits, on any strides and without tensor cores. A warp has a tile of the result, and
// its lanes share out the inner dimension.

#include "ops/quantized/lines.cuh"

struct Dots {
    Writes out;
    Type result;
    i64 out_steps[2];
    Lines factors[2], scales[2], bias;  // All but the factors may be null.
    u32 scale_shifts[2];                // A scale is shared by 2 to this power of lines.
    i64 sizes[2], inner, segment;       // The scales change from one segment of the inner dimension to the next.
};

constexpr int TILE = 4;

template <typename Sum, u32 KIND, u32 SIZE>
__device__ Sum factor(const Lines &lines, const char *at) {
    if (KIND == SIGNED) {
        // If the compiler knows that it is a byte, it packs pairs for dp2a, which the simulator lacks.
        int value;
        asm("ld.s8 %0, [%1];" : "=r"(value) : "l"(at));
        return value;
    }
    return load_float({SIZE == 1 ? lines.element.kind : KIND, SIZE}, at);
}

__device__ __noinline__ void finish(const Dots &job, char *to, i64 column, float sum) {
    store_float(job.result, to, sum + value_or(0, job.bias, column, 0));
}

__device__ void finish(const Dots &, char *to, i64, int sum) { store(to, 4, sum); }

template <typename Sum, u32 LEFT_KIND, u32 LEFT_SIZE, u32 RIGHT_KIND>
__device__ void multiply(const Dots &job) {
    const u32 lane = threadIdx.x % 32;
    const u64 row_tiles = (job.sizes[0] + TILE - 1) / TILE, tiles = row_tiles * ((job.sizes[1] + TILE - 1) / TILE);
    for (u64 tile = first_item() / 32; tile < tiles; tile += item_stride() / 32) {
        const i64 first[2] = {i64(tile % row_tiles * TILE), i64(tile / row_tiles * TILE)};
        // In the end, a lane has one element of the tile.
        const i64 row = first[0] + lane / TILE, column = first[1] + lane % TILE;
        const bool has_element = lane < TILE * TILE && row < job.sizes[0] && column < job.sizes[1];
        const char *lines[2][TILE];
        for (int side = 0; side < 2; ++side) {
            for (int at = 0; at < TILE; ++at) {
                lines[side][at] = job.factors[side].start + min(first[side] + at, job.sizes[side] - 1) * job.factors[side].steps[0];
            }
        }
        Sum total = 0;
        for (i64 start = 0, segment = 0; start < job.inner; start += job.segment, ++segment) {
            Sum sums[TILE][TILE] = {}, own = 0;
#pragma unroll 4
            for (i64 place = start + lane; place < min(start + job.segment, job.inner); place += 32) {
                Sum left[TILE], right[TILE];
                for (int at = 0; at < TILE; ++at) {
                    left[at] = factor<Sum, LEFT_KIND, LEFT_SIZE>(job.factors[0], lines[0][at] + place * job.factors[0].steps[1]);
                    right[at] = factor<Sum, RIGHT_KIND, 1>(job.factors[1], lines[1][at] + place * job.factors[1].steps[1]);
                }
                for (int at = 0; at < TILE * TILE; ++at) sums[at / TILE][at % TILE] += left[at / TILE] * right[at % TILE];
            }
#pragma unroll
            for (int at = 0; at < TILE * TILE; ++at) {
                Sum sum = sums[at / TILE][at % TILE];
                for (int gap = 16; gap > 0; gap /= 2) sum += __shfl_xor_sync(WHOLE_WARP, sum, gap);
                own = lane == at ? sum : own;
            }
            if (LEFT_KIND != SIGNED && has_element) {
                own *= value_or(1, job.scales[0], row >> job.scale_shifts[0], segment) *
                       value_or(1, job.scales[1], column >> job.scale_shifts[1], segment);
            }
            total += own;
        }
        if (has_element) finish(job, job.out + row * job.out_steps[0] + column * job.out_steps[1], column, total);
    }
}

#define KERNEL(name, ...) \
    extern "C" __global__ void name(const __grid_constant__ Dots job) { multiply<__VA_ARGS__>(job); }

KERNEL(devbound_dots_int8, int, SIGNED, 1, SIGNED)
KERNEL(devbound_dots_float8, float, E4M3, 1, E4M3)
KERNEL(devbound_dots_float16, float, REAL, 2, SIGNED)
KERNEL(devbound_dots_bfloat16, float, BFLOAT, 2, SIGNED)
KERNEL(devbound_dots_float32, float, REAL, 4, SIGNED)
