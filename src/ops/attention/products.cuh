// The two products of attention, for a warp with 16 queries.
#pragma once

#include "ops/tensor_cores.cuh"
#include "ops/words.cuh"

// These two are for a type that the GPU has no tensor cores for. Each lane has the same results as it would with them.
template <int KEYS>
__device__ void add_scores_plainly(Tile (&scores)[KEYS / 8], const char *queries, const char *keys, u32 pitch) {
    const auto word_at = [&](const char *rows, u32 row, u32 offset) { return *reinterpret_cast<const uint4 *>(rows + row * pitch + offset); };
    const u32 lane = threadIdx.x % 32;
#pragma unroll 1
    for (u32 offset = 0; offset < pitch - 16; offset += 16) {
        const uint4 own[2] = {word_at(queries, lane / 4, offset), word_at(queries, lane / 4 + 8, offset)};
#pragma unroll
        for (int key = 0; key < KEYS / 4; ++key) {
            const uint4 theirs = word_at(keys, key / 2 * 8 + lane % 4 * 2 + key % 2, offset);
#pragma unroll
            for (int at = 0; at < 2 * 16 / SIZE; ++at) {
                scores[key / 2][at % 2 * 2 + key % 2] += element<KIND, SIZE>(own[at % 2], at / 2) * element<KIND, SIZE>(theirs, at / 2);
            }
        }
    }
}

template <int KEYS, int COLUMNS, int PITCH>
__device__ void add_values_plainly(Tile (&results)[COLUMNS / 8], const Tile (&weights)[KEYS / 8], const char *values) {
#pragma unroll 1
    for (u32 holder = 0; holder < 4; ++holder) {
#pragma unroll
        for (int key = 0; key < KEYS / 4; ++key) {
            const Tile &own = weights[key / 2];
            const float shares[2] = {__shfl_sync(WHOLE_WARP, own[key % 2], holder, 4), __shfl_sync(WHOLE_WARP, own[2 + key % 2], holder, 4)};
            const char *row = values + (key / 2 * 8 + holder * 2 + key % 2) * PITCH + threadIdx.x % 4 * 2 * SIZE;
#pragma unroll
            for (int tile = 0; tile < COLUMNS / 8; ++tile) {
                const char *at = row + tile * 8 * SIZE;
                const uint2 pair = SIZE == 4 ? *reinterpret_cast<const uint2 *>(at) : uint2{*reinterpret_cast<const u32 *>(at)};
                for (int at = 0; at < 4; ++at) results[tile][at] += shares[at / 2] * element<KIND, SIZE>({pair.x, pair.y}, at % 2);
            }
        }
    }
}

// Adds 16 queries times KEYS keys, both in rows of `pitch` bytes of shared memory, of which the last 16 are padding.
template <int KEYS>
__device__ void add_scores(Tile (&scores)[KEYS / 8], const char *all_queries, const char *all_keys, u32 pitch) {
    if (!HAS_TENSOR_CORES) return add_scores_plainly<KEYS>(scores, all_queries, all_keys, pitch);
    const u32 lane = threadIdx.x % 32;
    const u32 queries = __cvta_generic_to_shared(all_queries) + lane % 16 * pitch + lane / 16 * 16;
    const u32 keys = __cvta_generic_to_shared(all_keys) + (lane / 16 * 8 + lane % 8) * pitch + lane / 8 % 2 * 16;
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
    if (!HAS_TENSOR_CORES) return add_values_plainly<KEYS, COLUMNS, PITCH>(results, weights, values);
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
