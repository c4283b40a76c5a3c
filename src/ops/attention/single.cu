// Attention for one query, such as a new token's. A block has some heads that share their keys, and a run of those keys. A few
// neighbouring lanes share a key, each with 16 bytes of it and of its value, so that the block asks for all that it needs at once.
//
// Builds single_f32.ptx with -arch=compute_70 -DKIND=REAL -DSIZE=4
// Builds single_f16.ptx with -arch=compute_70 -DKIND=REAL -DSIZE=2
// Builds single_bf16.ptx with -arch=compute_70 -DKIND=BFLOAT -DSIZE=2

#include "ops/attention/softmax.cuh"
#include "ops/words.cuh"

// Steps are in bytes: for a row of the batch, for a head, and for a key.
struct Single {
    Reads query, key, value, bias, ranges;  // The last two may be null.
    Writes out, log_sums;                   // The second may be null.
    Writes partials, counters;              // Only if the keys are split.
    i64 query_steps[2], key_steps[3], value_steps[3], bias_steps[2], out_steps[2];
    i32 heads, group, width, first, end, range_step, log_sum_length, least_keys;
    f32 scale, lowest, empty_log_sum;
    i32 blocks_per_group;
};

// For each row of the batch, the keys that some head's bias leaves in.
struct Ranges {
    Reads bias;  // It may be null.
    Writes ranges, counters;
    i64 steps[2];
    i32 heads, first, end, counter_count;
};

constexpr Type TYPE{KIND, SIZE};
constexpr u32 THREADS = 256, LANES = 32, WARPS = THREADS / LANES, COUNT = 16 / SIZE;
// The keys that a thread loads before it uses any.
constexpr u32 DEPTH = 4;
// Of all a block's heads together.
constexpr u32 MOST_COLUMNS = 1024;
// A key whose bias is this far below the best is masked. The lowest float16 is the mildest value that masks use for "never".
constexpr float HOPELESS = 65000;

// Each thread gets the result.
template <class T, class Combine> __device__ inline T over_block(T value, T *table, Combine combine) {
    for (u32 gap = 1; gap < LANES; gap *= 2) value = combine(value, __shfl_xor_sync(WHOLE_WARP, value, gap));
    __syncthreads();
    if (threadIdx.x % LANES == 0) table[threadIdx.x / LANES] = value;
    __syncthreads();
    for (u32 warp = 0; warp < blockDim.x / LANES; ++warp) value = combine(value, table[warp]);
    return value;
}

extern "C" __global__ __launch_bounds__(1024) void devbound_key_ranges(Ranges job) {
    for (i32 at = blockIdx.x * blockDim.x + threadIdx.x; at < job.counter_count; at += gridDim.x * blockDim.x)
        reinterpret_cast<u32 *>(job.counters)[at] = 0;
    __shared__ float bests[LANES];
    __shared__ i32 ends[LANES];
    i32 first = job.bias ? job.end : job.first, end = job.bias ? job.first : job.end;
    for (i32 head = 0; head < job.heads && job.bias; ++head) {
        const char *row = job.bias + blockIdx.x * job.steps[0] + head * job.steps[1];
        const auto bias_of = [&](i32 key) { return as_float(TYPE, load(row + 1ll * key * SIZE, SIZE)); };
        float best = minus_infinity();
#pragma unroll 4
        for (i32 key = job.first + threadIdx.x; key < job.end; key += blockDim.x) best = fmaxf(best, bias_of(key));
        best = over_block(best, bests, [](float one, float other) { return fmaxf(one, other); });
#pragma unroll 4
        for (i32 key = job.first + threadIdx.x; key < job.end; key += blockDim.x)
            if (!(bias_of(key) < best - HOPELESS)) first = min(first, key), end = max(end, key + 1);
    }
    first = over_block(first, ends, [](i32 one, i32 other) { return min(one, other); });
    end = over_block(end, ends, [](i32 one, i32 other) { return max(one, other); });
    if (threadIdx.x == 0) reinterpret_cast<int2 *>(job.ranges)[blockIdx.x] = {first, end};
}

// A softmax over some keys, times one column of their values.
struct Partial {
    float most, sum, result;

    __device__ void take(const Partial &other) {
        const float best = fmaxf(most, other.most), ours = weight(most, best), theirs = weight(other.most, best);
        *this = {best, sum * ours + other.sum * theirs, result * ours + other.result * theirs};
    }
};

__device__ inline void store_result(const Single &job, i64 batch, i64 head, u32 column, const Partial &all) {
    store_float(TYPE, job.out + batch * job.out_steps[0] + head * job.out_steps[1] + column * SIZE, all.result * inverse(all.sum));
    if (!job.log_sums || column != 0) return;
    float *log_sum = reinterpret_cast<float *>(job.log_sums) + (batch * job.heads + head) * job.log_sum_length;
    *log_sum = all.sum == 0 ? job.empty_log_sum : all.most + __logf(all.sum);
}

// The results of a head's split, followed by its maximum and its sum.
__device__ inline float *partials_of(const Single &job, i64 batch, i64 head, i64 split) {
    return reinterpret_cast<float *>(job.partials) + ((batch * job.heads + head) * gridDim.y + split) * (job.width + 2);
}

// The block that ends last joins the splits.
__device__ inline void join_splits(const Single &job, i32 first_head, u32 columns, u32 splits) {
    __shared__ bool is_last;
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) {
        // It counts back to zero, for the next launch.
        is_last = atomicInc(reinterpret_cast<u32 *>(job.counters) + blockIdx.z * job.heads + first_head, splits - 1) == splits - 1;
        __threadfence();
    }
    __syncthreads();
    if (!is_last) return;
    for (u32 at = threadIdx.x; at < columns; at += THREADS) {
        const u32 head = first_head + at / job.width, column = at % job.width;
        Partial all{minus_infinity(), 0, 0};
#pragma unroll 8
        for (u32 split = 0; split < splits; ++split) {
            const float *row = partials_of(job, blockIdx.z, head, split);
            all.take({__ldcg(row + job.width), __ldcg(row + job.width + 1), __ldcg(row + column)});
        }
        store_result(job, blockIdx.z, head, column, all);
    }
}

template <u32 HEADS> __device__ inline void attend(const Single &job) {
    const u32 words = job.width / COUNT, sharing = 1u << (32 - __clz(words - 1)), word = threadIdx.x & (sharing - 1);
    const i32 batch = blockIdx.z, key_head = blockIdx.x / job.blocks_per_group, in_group = blockIdx.x % job.blocks_per_group * HEADS;
    const i32 first_head = key_head * job.group + in_group, heads = min(HEADS, job.group - in_group);
    const i32 stride = THREADS / sharing, place = threadIdx.x / sharing;
    const char *first_key = job.key + batch * job.key_steps[0] + key_head * job.key_steps[1];
    const char *first_value = job.value + batch * job.value_steps[0] + key_head * job.value_steps[1];
    const char *first_bias = job.bias + batch * job.bias_steps[0] + first_head * job.bias_steps[1];
    const auto word_at = [&](const char *row, bool exists) {
        return exists && word < words ? __ldg(reinterpret_cast<const uint4 *>(row) + word) : uint4{};
    };
    asm volatile("//! wait" ::: "memory");

    const int2 range = job.ranges ? reinterpret_cast<const int2 *>(job.ranges)[batch * job.range_step] : int2{job.first, job.end};
    uint4 queries[HEADS];
#pragma unroll
    for (u32 head = 0; head < HEADS; ++head)
        queries[head] = word_at(job.query + batch * job.query_steps[0] + (first_head + head) * job.query_steps[1], head < heads);
    const i32 length = max(range.y - range.x, 0), turn = DEPTH * stride;
    const i32 per_split = (max((length + i32(gridDim.y) - 1) / i32(gridDim.y), job.least_keys) + turn - 1) / turn * turn;
    const u32 splits = max((length + per_split - 1) / per_split, 1);
    if (blockIdx.y >= splits) return;
    const i32 start = range.x + blockIdx.y * per_split, end = min(start + per_split, range.y);

    float mosts[HEADS], sums[HEADS] = {}, results[HEADS][COUNT] = {};
    for (float &most : mosts) most = minus_infinity();
#pragma unroll 1
    for (i32 first = start; first < end; first += turn) {
        uint4 keys[DEPTH], values[DEPTH];
        float scores[HEADS][DEPTH];
#pragma unroll
        for (u32 deep = 0; deep < DEPTH; ++deep) {
            const i32 key = first + deep * stride + place;
            keys[deep] = word_at(first_key + key * job.key_steps[2], key < end);
            values[deep] = word_at(first_value + key * job.value_steps[2], key < end);
#pragma unroll
            for (u32 head = 0; head < HEADS; ++head) {
                const bool is_biased = key < end && head < heads && job.bias;
                scores[head][deep] = as_float(TYPE, is_biased ? load(first_bias + head * job.bias_steps[1] + 1ll * key * SIZE, SIZE) : 0);
            }
        }
        float dots[HEADS][DEPTH] = {};
#pragma unroll
        for (u32 at = 0; at < COUNT; ++at) {
#pragma unroll
            for (u32 each = 0; each < HEADS * DEPTH; ++each)
                dots[each / DEPTH][each % DEPTH] += element<KIND, SIZE>(queries[each / DEPTH], at) * element<KIND, SIZE>(keys[each % DEPTH], at);
        }
#pragma unroll 1
        for (u32 gap = 1; gap < sharing; gap *= 2) {
#pragma unroll
            for (u32 each = 0; each < HEADS * DEPTH; ++each)
                dots[each / DEPTH][each % DEPTH] += __shfl_xor_sync(WHOLE_WARP, dots[each / DEPTH][each % DEPTH], gap);
        }
#pragma unroll
        for (u32 head = 0; head < HEADS; ++head) {
            float most = mosts[head];
#pragma unroll
            for (u32 deep = 0; deep < DEPTH; ++deep) {
                const float score = dots[head][deep] * job.scale + scores[head][deep];
                scores[head][deep] = i32(first + deep * stride + place) >= end || score < job.lowest ? minus_infinity() : score;
                most = fmaxf(most, scores[head][deep]);
            }
            const float fading = weight(mosts[head], most);
            mosts[head] = most, sums[head] *= fading;
            for (float &result : results[head]) result *= fading;
#pragma unroll
            for (u32 deep = 0; deep < DEPTH; ++deep) {
                const float share = weight(scores[head][deep], most);
                sums[head] += share;
#pragma unroll
                for (u32 at = 0; at < COUNT; ++at) results[head][at] += share * element<KIND, SIZE>(values[deep], at);
            }
        }
    }

    // With one maximum for the warp, its lanes' results simply add up.
    float bests[HEADS];
#pragma unroll
    for (u32 head = 0; head < HEADS; ++head) bests[head] = mosts[head];
#pragma unroll 1
    for (u32 gap = sharing; gap < LANES; gap *= 2)
        for (float &best : bests) best = fmaxf(best, __shfl_xor_sync(WHOLE_WARP, best, gap));
#pragma unroll
    for (u32 head = 0; head < HEADS; ++head) {
        const float fading = weight(mosts[head], bests[head]);
        sums[head] *= fading;
        for (float &result : results[head]) result *= fading;
    }
#pragma unroll 1
    for (u32 gap = sharing; gap < LANES; gap *= 2) {
#pragma unroll
        for (u32 head = 0; head < HEADS; ++head) {
            sums[head] += __shfl_xor_sync(WHOLE_WARP, sums[head], gap);
            for (float &result : results[head]) result += __shfl_xor_sync(WHOLE_WARP, result, gap);
        }
    }

    constexpr u32 COLUMNS = HEADS * LANES * COUNT < MOST_COLUMNS ? HEADS * LANES * COUNT : MOST_COLUMNS;
    __shared__ float warp_mosts[WARPS][HEADS], warp_sums[WARPS][HEADS];
    __shared__ __align__(16) float warp_results[WARPS][COLUMNS];
    const u32 warp = threadIdx.x / LANES, lane = threadIdx.x % LANES;
#pragma unroll
    for (u32 head = 0; head < HEADS; ++head) {
        if (lane == 0) warp_mosts[warp][head] = bests[head], warp_sums[warp][head] = sums[head];
        const float *own = results[head];
#pragma unroll
        for (u32 at = 0; at < COUNT && lane < words; at += 4)
            *reinterpret_cast<float4 *>(&warp_results[warp][head * job.width + lane * COUNT + at]) = {own[at], own[at + 1], own[at + 2], own[at + 3]};
    }
    __syncthreads();
    const u32 columns = heads * job.width;
    for (u32 at = threadIdx.x; at < columns; at += THREADS) {
        const u32 head = at / job.width, column = at % job.width;
        Partial all{minus_infinity(), 0, 0};
        for (u32 other = 0; other < WARPS; ++other) all.most = fmaxf(all.most, warp_mosts[other][head]);
#pragma unroll
        for (u32 other = 0; other < WARPS; ++other) {
            const float share = weight(warp_mosts[other][head], all.most);
            all.sum += share * warp_sums[other][head], all.result += share * warp_results[other][at];
        }
        if (splits == 1) {
            store_result(job, batch, first_head + head, column, all);
            continue;
        }
        float *row = partials_of(job, batch, first_head + head, blockIdx.y);
        row[column] = all.result;
        if (column == 0) row[job.width] = all.most, row[job.width + 1] = all.sum;
    }
    if (splits > 1) join_splits(job, first_head, columns, splits);
}

#define KERNEL(name, heads) \
    extern "C" __global__ __launch_bounds__(THREADS, 1) void name(Single job) { attend<heads>(job); }

KERNEL(devbound_attend_single_1, 1)
KERNEL(devbound_attend_single_2, 2)
KERNEL(devbound_attend_single_4, 4)
KERNEL(devbound_attend_single_8, 8)
