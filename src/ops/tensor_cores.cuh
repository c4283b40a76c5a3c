// A warp's tensor cores, and the copies into shared memory that feed them, for the element type KIND and SIZE.
//
// A result of 16 rows by 8 columns is four floats in each lane: two neighbours in row lane / 4, and the two 8 rows
// below. Both operands of a product have 32 bytes of the inner dimension.
#pragma once

#include "ops/numbers.cuh"

using Tile = float[4];

template <bool TRANSPOSED = false>
__device__ void load_matrices(u32 (&to)[4], u32 shared_address) {
    if (TRANSPOSED) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(shared_address) : "memory");
    } else {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(shared_address) : "memory");
    }
}

#define MULTIPLY_ADD(shape, type)                                                                                        \
    asm("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                                     \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

// Turing has only float16, and half as much of the inner dimension.
constexpr bool IS_TURING = __CUDA_ARCH__ < 800, HAS_TENSOR_CORES = !IS_TURING || KIND == REAL && SIZE == 2;

__device__ inline void multiply_add_half(Tile &sums, u32 a0, u32 a1, u32 b) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) : "r"(a0), "r"(a1), "r"(b));
}

__device__ inline void multiply_add_once(Tile &sums, const u32 (&a)[4], u32 b0, u32 b1) {
    if (IS_TURING) multiply_add_half(sums, a[0], a[1], b0), multiply_add_half(sums, a[2], a[3], b1);
    else if (SIZE == 4) MULTIPLY_ADD("m16n8k8", "tf32");
    else if (KIND == BFLOAT) MULTIPLY_ADD("m16n8k16", "bf16");
    else MULTIPLY_ADD("m16n8k16", "f16");
}

__device__ inline u32 high_digits(u32 bits) { return bits + 0x1000 & 0xffffe000; }
__device__ inline u32 low_digits(u32 bits) { return __float_as_uint(__uint_as_float(bits) - __uint_as_float(high_digits(bits))); }

// A float32 is the sum of two TF32 numbers, and three of their four products keep its precision.
__device__ inline void multiply_add(Tile &sums, const u32 (&a)[4], u32 b0, u32 b1) {
    if (SIZE == 2) return multiply_add_once(sums, a, b0, b1);
    const u32 high[4] = {high_digits(a[0]), high_digits(a[1]), high_digits(a[2]), high_digits(a[3])};
    const u32 low[4] = {low_digits(a[0]), low_digits(a[1]), low_digits(a[2]), low_digits(a[3])};
    multiply_add_once(sums, low, high_digits(b0), high_digits(b1));
    multiply_add_once(sums, high, low_digits(b0), low_digits(b1));
    multiply_add_once(sums, high, high_digits(b0), high_digits(b1));
}

__device__ inline u32 rounded_pair(float first, float second) {
    if (IS_TURING) return from_float({KIND, 2}, second) << 16 | from_float({KIND, 2}, first);
    u32 pair;
    if (KIND == BFLOAT) asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    else asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
}

// Starts copying rows of `bytes` into shared memory, with zeros after them and for a row that is not there.
template <typename Row>
__device__ void fetch(char *to, u32 pitch, u32 rows, u32 present, u32 bytes, Row row_at) {
    const u32 start = __cvta_generic_to_shared(to), row_step = blockDim.x / 8;
#pragma unroll 1
    for (u32 offset = threadIdx.x % 8 * 16; offset < pitch - 16; offset += 128) {
        if (IS_TURING) {
            // Its copies go through registers, so several loads start before the first store waits for one.
#pragma unroll 1
            for (u32 first = threadIdx.x / 8; first < rows; first += 4 * row_step) {
                uint4 words[4] = {};
                for (u32 at = 0, row = first; at < 4; ++at, row += row_step) {
                    if (row < min(present, rows) && offset < bytes) words[at] = *reinterpret_cast<const uint4 *>(row_at(row) + offset);
                }
                for (u32 at = 0, row = first; at < 4; ++at, row += row_step) {
                    if (row < rows) *reinterpret_cast<uint4 *>(to + row * pitch + offset) = words[at];
                }
            }
            continue;
        }
#pragma unroll 4
        for (u32 row = threadIdx.x / 8; row < rows; row += row_step) {
            const bool is_there = row < present && offset < bytes;
            const char *from = row_at(is_there ? row : 0) + (is_there ? offset : 0);
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(start + row * pitch + offset), "l"(from), "r"(is_there ? 16 : 0) : "memory");
        }
    }
    if (!IS_TURING) asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits for all but the last few fetches.
template <int UNFINISHED>
__device__ void await() {
    if (!IS_TURING) asm volatile("cp.async.wait_group %0;" ::"n"(UNFINISHED) : "memory");
    __syncthreads();
}
