// What the attention kernels share. Each keeps a running maximum and sum for a query, and never stores its scores.
#pragma once

#include "ops/attention/softmax.cuh"

// Indexed by batch, head, place in the sequence, and then a head's element or, for a bias, a key.
struct Operand {
    Reads start;
    i64 steps[4];
};

struct Job {
    Operand query, key, value, bias;  // The bias may be null.
    Writes out;
    i64 out_steps[4];
    Writes log_sums;  // May be null. It is row-major, with `log_sum_length` places for each head.
    Writes partials;  // If the keys are split: for each split and query, the unscaled result, the maximum and the sum.
    Type element, bias_element;
    i32 batch, heads, queries, keys, key_width, value_width, log_sum_length;
    i32 heads_per_key, heads_per_value;
    i32 earliest, latest;  // A query sees the keys from and to these distances from its own place.
    f32 scale;
    f32 lowest;         // A biased score below this counts as masked.
    f32 empty_log_sum;  // For a query that sees no key. Its result is zero.
    i32 group, row_warps, splits, keys_per_split;  // How the tensor cores' kernel divides the work.
    u64 piece_bytes;                               // How much of a query or key it holds at a time: a multiple of 32.
};

__device__ inline const char *row_of(const Operand &operand, i64 batch, i64 head, i64 place) {
    return operand.start + batch * operand.steps[0] + head * operand.steps[1] + place * operand.steps[2];
}

__device__ inline char *result_of(const Job &job, i64 batch, i64 head, i64 query, i64 column) {
    return job.out + batch * job.out_steps[0] + head * job.out_steps[1] + query * job.out_steps[2] + column * job.out_steps[3];
}

// A row has room for the maximum and the sum, and stays aligned to 16 bytes.
__device__ inline float *partial_of(const Job &job, i64 split, i64 batch, i64 head, i64 query) {
    const i64 row = ((split * job.batch + batch) * job.heads + head) * job.queries + query;
    return reinterpret_cast<float *>(job.partials) + row * (job.value_width + 4);
}

__device__ inline void store_log_sum(const Job &job, i64 batch, i64 head, i64 query, float most, float sum) {
    float *row = reinterpret_cast<float *>(job.log_sums) + (batch * job.heads + head) * job.log_sum_length;
    row[query] = sum == 0 ? job.empty_log_sum : most + __logf(sum);
}
