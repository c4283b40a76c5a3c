// The arithmetic of a softmax whose maximum is found on the way.
#pragma once

#include "ops/numbers.cuh"

__device__ inline float minus_infinity() { return __uint_as_float(0xff800000); }

// e to the power of `score - most`. Subtracting first keeps scores near the ends of the range apart.
__device__ inline float weight(float score, float most) {
    float result;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"((score - (most == minus_infinity() ? 0 : most)) * 1.44269504f));
    return result;
}

__device__ inline float inverse(float sum) { return sum == 0 ? 0 : __frcp_rn(sum); }
