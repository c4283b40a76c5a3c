// bfloat16 rows times weights of 4 bits, packed for tensor cores as PyTorch packs them. A block has 16 rows and 16
// columns, and its warps share out the inner dimension. The weights are the tensor cores' left operand, so that up to 8
// rows take one instruction.
//
// Builds int4.ptx with -arch=compute_80

#include "ops/numbers.cuh"

// The weights are [columns / 8, inner / (32 * WORDS), 32 lanes, WORDS]. A lane's word has its part of 32 inner places:
// two neighbours in every eight, the first in the word's lower half and the second in its upper.
struct Multiplication {
    Writes out;
    Reads left, weights, scales_and_zeros;  // The last is [inner / group, columns, 2].
    u32 rows, columns, inner, group_shift;
};

constexpr u32 WARPS = 8;

__device__ u32 multiply_add(u32 a, u32 b, u32 c) {
    u32 result;
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
    return result;
}

// A nibble set into the digits of 128 is exact, and so is taking 136 from that.
__device__ u32 dequantize(u32 nibbles, u32 scale_and_zero) {
    const u32 centered = multiply_add(nibbles & 0x000f000f | 0x43004300, 0x3f803f80, 0xc308c308);
    return multiply_add(centered, __byte_perm(scale_and_zero, 0, 0x1010), __byte_perm(scale_and_zero, 0, 0x3232));
}

template <int WORDS>
struct alignas(4 * WORDS) Words {
    u32 each[WORDS];
};

template <int WORDS>
__device__ void multiply(const Multiplication &job) {
    const u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32, line = lane / 4, spans = job.inner / (32 * WORDS);
    const u32 column_tiles = (job.columns + 15) / 16;
    const u32 first_row = blockIdx.x / column_tiles * 16, first_column = blockIdx.x % column_tiles * 16;
    const bool has_second_half = first_row + 8 < job.rows;
    const Words<WORDS> *weights[2];
    const u32 *scales_and_zeros[2], *left[2];
    for (int half = 0; half < 2; ++half) {
        // What lies beyond the edge repeats what lies within, and is not stored.
        const u32 column = min(first_column + 8 * half, job.columns - 8), row = min(first_row + 8 * half + line, job.rows - 1);
        weights[half] = reinterpret_cast<const Words<WORDS> *>(job.weights) + u64(column / 8) * spans * 32 + lane;
        scales_and_zeros[half] = reinterpret_cast<const u32 *>(job.scales_and_zeros) + column + line;
        left[half] = reinterpret_cast<const u32 *>(job.left) + u64(row) * job.inner / 2 + lane % 4;
    }

    float sums[2][4] = {};
#pragma unroll(4 / WORDS)
    for (u32 span = warp; span < spans; span += WARPS) {
        const Words<WORDS> packed[2] = {weights[0][span * 32], weights[1][span * 32]};
        u32 pairs[WORDS][2], values[WORDS][2][4] = {};
#pragma unroll
        for (int word = 0; word < WORDS; ++word) {
            const u32 start = (span * WORDS + word) * 32;
            for (int half = 0; half < 2; ++half) {
                pairs[word][half] = __ldg(scales_and_zeros[half] + u64(start >> job.group_shift) * job.columns);
                for (int part = 0; part < 4; ++part) {
                    if (half == 0 || has_second_half) values[word][half][part] = __ldg(left[half] + start / 2 + 4 * part);
                }
            }
        }
#pragma unroll
        for (int step = 0; step < 2 * WORDS; ++step) {
            const int word = step / 2, part = step % 2 * 2;
            u32 a[4];
            for (int at = 0; at < 4; ++at) a[at] = dequantize(packed[at % 2].each[word] >> 4 * (part + at / 2), pairs[word][at % 2]);
            for (int half = 0; half < 2; ++half) {
                float(&c)[4] = sums[half];
                asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
                    : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                    : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(values[word][half][part]), "r"(values[word][half][part + 1]));
            }
        }
    }

    __shared__ float shares[WARPS][16][20];
    for (int at = 0; at < 8; ++at) shares[warp][at / 4 * 8 + lane % 4 * 2 + at % 2][at / 2 % 2 * 8 + line] = sums[at / 4][at % 4];
    __syncthreads();
    const u32 row = threadIdx.x / 16, column = threadIdx.x % 16;
    float sum = 0;
    for (u32 other = 0; other < WARPS; ++other) sum += shares[other][row][column];
    if (first_row + row < job.rows && first_column + column < job.columns) {
        store_float({BFLOAT, 2}, job.out + 2 * (u64(first_row + row) * job.columns + first_column + column), sum);
    }
}

extern "C" __global__ __launch_bounds__(32 * WARPS) void devbound_int4_product_1(const Multiplication job) { multiply<1>(job); }
extern "C" __global__ __launch_bounds__(32 * WARPS) void devbound_int4_product_2(const Multiplication job) { multiply<2>(job); }
extern "C" __global__ __launch_bounds__(32 * WARPS) void devbound_int4_product_4(const Multiplication job) { multiply<4>(job); }
