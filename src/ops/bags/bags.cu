// Embedding bags. A thread has one column of one bag.

#include "kernel/builtin/guard.cuh"
#include "ops/numbers.cuh"

enum Mode : u64 { SUM, MEAN, MAXIMUM };

struct Bags {
    Writes pooled, bag_of_index, bag_sizes, winners;  // Only a maximum has winners.
    Reads table, indices, offsets, factors;           // The factors may be null.
    Type element, index;
    u64 mode;
    i64 bags, width, rows, index_count, offset_count, padding_index, table_steps[2];
    Guard guard;
};

// Loading this many before using any hides the wait for each.
constexpr int BATCH = 4;

template <typename Sum, u32 SIZE>
__device__ void pool(const Bags &job, i64 bag, i64 column) {
    const Type element{job.element.kind, SIZE};
    const auto integer = [&](const char *list, i64 at) {
        return job.index.size == 8 ? reinterpret_cast<const i64 *>(list)[at] : reinterpret_cast<const i32 *>(list)[at];
    };
    const auto value_at = [&](const char *at) { return Sum(as_real(element, load(at, SIZE))); };
    i64 begin = integer(job.offsets, bag), end = bag + 1 < job.bags ? integer(job.offsets, bag + 1) : job.index_count;
    const bool offsets_are_in_order = (bag > 0 ? begin >= 0 : begin == 0) && begin <= end && end <= job.index_count;
    if (!HOLDS(job.guard, 1, offsets_are_in_order)) begin = end = 0;

    Sum pooled = 0;
    i64 count = 0, winner = -1;
#pragma unroll 1
    for (i64 first = begin; first < end; first += BATCH) {
        i64 rows[BATCH];
        Sum values[BATCH];
        bool indices_are_in_range = true;
        for (int turn = 0; turn < BATCH; ++turn) rows[turn] = integer(job.indices, min(first + turn, end - 1));
        for (int turn = 0; turn < BATCH; ++turn) indices_are_in_range &= u64(rows[turn]) < job.rows;
        if (!HOLDS(job.guard, 2, indices_are_in_range)) break;
        for (int turn = 0; turn < BATCH; ++turn) {
            values[turn] = value_at(job.table + rows[turn] * job.table_steps[0] + column * job.table_steps[1]);
        }
        for (int turn = 0; turn < BATCH; ++turn) {
            if (first + turn >= end || rows[turn] == job.padding_index) continue;
            if (job.mode != MAXIMUM) {
                pooled += values[turn] * (job.factors ? value_at(job.factors + (first + turn) * SIZE) : 1);
            } else if (count == 0 || values[turn] > pooled) {
                pooled = values[turn], winner = rows[turn];
            }
            ++count;
        }
    }

    const u32 size = job.index.size;
    const i64 threads = max(job.width, 1ll), item = bag * job.width + column;
    for (i64 at = begin + column; at < end; at += threads) store(job.bag_of_index + at * size, size, bag);
    if (column == 0) store(job.bag_sizes + bag * size, size, count);
    if (column == 0 && bag + 2 == job.offset_count && bag + 1 == job.bags) store(job.bag_sizes + job.bags * size, size, 0);
    if (job.width == 0) return;
    store(job.pooled + item * SIZE, SIZE, from_real(element, job.mode == MEAN && count > 0 ? pooled / count : pooled));
    if (job.mode == MAXIMUM) store(job.winners + item * size, size, winner);
}

extern "C" __global__ void devbound_embedding_bags(const __grid_constant__ Bags job) {
    const u64 threads = max(job.width, 1ll);
    for (u64 item = first_item(); item < job.bags * threads; item += item_stride()) {
        const i64 bag = item / threads, column = item % threads;
        if (job.element.size == 2) pool<float, 2>(job, bag, column);
        if (job.element.size == 4) pool<float, 4>(job, bag, column);
        if (job.element.size == 8) pool<double, 8>(job, bag, column);
    }
}
