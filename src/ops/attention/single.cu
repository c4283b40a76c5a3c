// Attention for one query, such as a new token's. A block has one head. A few neighbouring lanes share a key, each with 16
// bytes of it and of its value, so that the block asks for all that it needs at once.

#include "ops/attention/job.cuh"
#include "ops/words.cuh"

constexpr u32 THREADS = 512, LANES = 32, WARPS = THREADS / LANES;
// The keys that a thread loads before it uses any.
constexpr u32 DEPTH = 4;

template <u32 KIND, u32 SIZE> __device__ inline void attend(const Job &job) {
    constexpr Type TYPE{KIND, SIZE};
    constexpr u32 COUNT = 16 / SIZE;
    const u32 words = job.key_width / COUNT, sharing = 1u << (32 - __clz(words - 1)), word = threadIdx.x & (sharing - 1);
    const i32 head = blockIdx.x, batch = blockIdx.y, stride = THREADS / sharing;
    const i32 end = min(job.latest + 1, job.keys), place = threadIdx.x / sharing;
    const auto word_at = [&](const char *row, bool exists) {
        return exists && word < words ? __ldg(reinterpret_cast<const uint4 *>(row) + word) : uint4{};
    };
    const uint4 query = word_at(row_of(job.query, batch, head, 0), true);
    const char *first_key = row_of(job.key, batch, head / job.heads_per_key, 0);
    const char *first_value = row_of(job.value, batch, head / job.heads_per_value, 0);
    const char *first_bias = row_of(job.bias, batch, head, 0);

    float most = minus_infinity(), sum = 0, results[COUNT] = {};
#pragma unroll 1
    for (i32 first = max(job.earliest, 0); first < end; first += DEPTH * stride) {
        uint4 keys[DEPTH], values[DEPTH];
        u32 biases[DEPTH];
#pragma unroll
        for (u32 deep = 0; deep < DEPTH; ++deep) {
            const i32 key = first + deep * stride + place;
            keys[deep] = word_at(first_key + key * job.key.steps[2], key < end);
            values[deep] = word_at(first_value + key * job.value.steps[2], key < end);
            biases[deep] = key < end && job.bias.start ? load(first_bias + 1ll * key * SIZE, SIZE) : 0;
        }
        float scores[DEPTH] = {};
#pragma unroll
        for (u32 at = 0; at < DEPTH * COUNT; ++at)
            scores[at % DEPTH] += element<KIND, SIZE>(query, at / DEPTH) * element<KIND, SIZE>(keys[at % DEPTH], at / DEPTH);
#pragma unroll 1
        for (u32 gap = 1; gap < sharing; gap *= 2)
            for (float &score : scores) score += __shfl_xor_sync(WHOLE_WARP, score, gap);
        float new_most = most;
#pragma unroll
        for (u32 deep = 0; deep < DEPTH; ++deep) {
            const float score = scores[deep] * job.scale + as_float(TYPE, biases[deep]);
            scores[deep] = i32(first + deep * stride + place) >= end || score < job.lowest ? minus_infinity() : score;
            new_most = fmaxf(new_most, scores[deep]);
        }
        // With one maximum for the warp, its lanes' results simply add up.
#pragma unroll 1
        for (u32 gap = sharing; gap < LANES; gap *= 2) new_most = fmaxf(new_most, __shfl_xor_sync(WHOLE_WARP, new_most, gap));
        const float fading = weight(most, new_most);
        most = new_most, sum *= fading;
        for (float &result : results) result *= fading;
#pragma unroll
        for (u32 deep = 0; deep < DEPTH; ++deep) {
            const float share = weight(scores[deep], most);
            sum += share;
#pragma unroll
            for (u32 at = 0; at < COUNT; ++at) results[at] += share * element<KIND, SIZE>(values[deep], at);
        }
    }
#pragma unroll 1
    for (u32 gap = sharing; gap < LANES; gap *= 2) {
        sum += __shfl_xor_sync(WHOLE_WARP, sum, gap);
        for (float &result : results) result += __shfl_xor_sync(WHOLE_WARP, result, gap);
    }

    __shared__ float mosts[WARPS], sums[WARPS], parts[WARPS][LANES * COUNT];
    const u32 warp = threadIdx.x / LANES, lane = threadIdx.x % LANES, column = threadIdx.x;
    if (lane == 0) mosts[warp] = most, sums[warp] = sum;
#pragma unroll
    for (u32 at = 0; at < COUNT; ++at)
        if (lane < words) parts[warp][lane * COUNT + at] = results[at];
    __syncthreads();
    if (column >= job.value_width) return;
    float result = sum = 0;
    for (const float other : mosts) most = fmaxf(most, other);
#pragma unroll
    for (u32 other = 0; other < WARPS; ++other) {
        const float share = weight(mosts[other], most);
        sum += share * sums[other], result += share * parts[other][column];
    }
    store_float(TYPE, result_of(job, batch, head, 0, column), result * inverse(sum));
    if (job.log_sums && column == 0) store_log_sum(job, batch, head, 0, most, sum);
}

#define KERNEL(name, kind, size) \
    extern "C" __global__ __launch_bounds__(THREADS, 1) void name(Job job) { attend<kind, size>(job); }

KERNEL(devbound_attend_single_f32, REAL, 4)
KERNEL(devbound_attend_single_f16, REAL, 2)
KERNEL(devbound_attend_single_bf16, BFLOAT, 2)
