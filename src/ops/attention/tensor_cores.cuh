// The two products of attention on a warp's tensor cores, for the element type KIND and SIZE.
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

__device__ inline void multiply_add_once(Tile &sums, const u32 (&a)[4], u32 b0, u32 b1) {
    if (SIZE == 4) MULTIPLY_ADD("m16n8k8", "tf32");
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
    u32 pair;
    if (KIND == BFLOAT) asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    else asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
}

// Adds 16 queries times KEYS keys, both in rows of `pitch` bytes of shared memory, of which the last 16 are padding.
template <int KEYS>
__device__ void add_scores(Tile (&scores)[KEYS / 8], u32 queries, u32 keys, u32 pitch) {
    const u32 lane = threadIdx.x % 32;
    queries += lane % 16 * pitch + lane / 16 * 16;
    keys += (lane / 16 * 8 + lane % 8) * pitch + lane / 8 % 2 * 16;
#pragma unroll 2
    for (u32 offset = 0; offset < pitch - 16; offset += 32) {
        u32 a[4], b[KEYS / 16][4];
        load_matrices(a, queries + offset);
#pragma unroll
        for (int pair = 0; pair < KEYS / 16; ++pair) load_matrices(b[pair], keys + pair * 16 * pitch + offset);
#pragma unroll
        for (int tile = 0; tile < KEYS / 8; ++tile) multiply_add(scores[tile], a, b[tile / 2][tile % 2 * 2], b[tile / 2][tile % 2 * 2 + 1]);
    }
}

// Adds the weights times KEYS values, which are in rows of PITCH bytes of shared memory.
template <int KEYS, int COLUMNS, int PITCH>
__device__ void add_values(Tile (&results)[COLUMNS / 8], const Tile (&weights)[KEYS / 8], const char *values) {
    const u32 lane = threadIdx.x % 32;
    if (SIZE == 2) {
        const u32 start = __cvta_generic_to_shared(values) + lane % 16 * PITCH + lane / 16 * 16;
#pragma unroll
        for (int step = 0; step < KEYS / 16; ++step) {
            const Tile &near = weights[2 * step], &far = weights[2 * step + 1];
            const u32 a[4] = {rounded_pair(near[0], near[1]), rounded_pair(near[2], near[3]), rounded_pair(far[0], far[1]), rounded_pair(far[2], far[3])};
#pragma unroll
            for (int pair = 0; pair < COLUMNS / 16; ++pair) {
                u32 b[4];
                load_matrices<true>(b, start + step * 16 * PITCH + pair * 32);
                multiply_add(results[2 * pair], a, b[0], b[1]);
                multiply_add(results[2 * pair + 1], a, b[2], b[3]);
            }
        }
        return;
    }
    // The order of keys within a product is free, so the weights stay in their lanes. Tensor cores round sums towards
    // zero, which would add up over a long sequence, so the running total is kept outside them.
    const char *start = values + lane % 4 * 2 * PITCH + lane / 4 * 4;
#pragma unroll
    for (int tile = 0; tile < COLUMNS / 8; ++tile) {
        Tile sums = {};
#pragma unroll
        for (int step = 0; step < KEYS / 8; ++step) {
            const Tile &own = weights[step];
            const u32 a[4] = {__float_as_uint(own[0]), __float_as_uint(own[2]), __float_as_uint(own[1]), __float_as_uint(own[3])};
            const u32 *b = reinterpret_cast<const u32 *>(start + step * 8 * PITCH + tile * 32);
            multiply_add(sums, a, b[0], b[PITCH / 4]);
        }
        for (int at = 0; at < 4; ++at) results[tile][at] += sums[at];
    }
}
