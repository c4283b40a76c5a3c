// Real numbers that are loaded 16 bytes at a time.
#pragma once

#include "ops/numbers.cuh"

template <u32 ITS_KIND, u32 ITS_SIZE> __device__ inline float element(const uint4 &word, u32 index) {
    const u32 quarters[] = {word.x, word.y, word.z, word.w};
    if (ITS_SIZE == 4) return __uint_as_float(quarters[index]);
    const u32 pair = quarters[index / 2];
    if (ITS_KIND == BFLOAT) return __uint_as_float(index % 2 ? pair & 0xffff0000 : pair << 16);
    return half_to_float(index % 2 ? pair >> 16 : pair);
}
