// Random 64-bit integers or doubles. Each depends only on the seed and its position.

#include "ops/numbers.cuh"

enum Distribution : u64 { INTEGERS, UNIFORM, NORMAL, EXPONENTIAL };

// Step `count` of SplitMix64.
__device__ u64 draw(u64 seed, u64 count) {
    u64 bits = seed + count * 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

struct Draw {
    Writes to;
    u64 items, distribution;
    Seed seed;
    u64 first, choices;
    Type element;   // What the doubles will be rounded to.
    f64 low, high;  // Of uniform numbers. The mean of exponential ones is `high`.
};

extern "C" __global__ void devbound_random(const __grid_constant__ Draw job) {
    u64 *to = reinterpret_cast<u64 *>(job.to);
    for (u64 item = first_item(); item < job.items; item += item_stride()) {
        const u64 bits = draw(job.seed, item), choice = __umul64hi(bits, job.choices);
        if (job.distribution == INTEGERS) {
            to[item] = job.first + choice;
        } else if (job.distribution == UNIFORM) {
            const double value = job.low + double(choice) / double(job.choices) * (job.high - job.low);
            const auto rounded = [&](double exact) { return as_real(job.element, from_real(job.element, exact)); };
            to[item] = __double_as_longlong(rounded(value) < rounded(job.high) ? value : job.low);
        } else if (job.distribution == EXPONENTIAL) {
            to[item] = __double_as_longlong(-job.high * log(((bits >> 12) + 0.5) * 0x1p-52));
        } else {
            // Box and Muller's transform. The fast logarithm can come out just above 0.
            const float radius = sqrtf(fabsf(2 * __logf(((bits >> 24) + 1) * 0x1p-40f)));
            to[item] = __double_as_longlong(radius * __cosf((bits & 0xffffff) * 0x1p-23f * 3.14159265f));
        }
    }
}
