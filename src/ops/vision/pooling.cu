// The mean or the maximum of each window of a volume. One thread or one warp has an element of the result.

#include "ops/vision/volume.cuh"

struct Pool {
    Volume from;
    Writes to, places;        // With places, it takes the maximum.
    i64 sizes[5], strides[5]; // Of both results, which are dense.
    i64 window[3], stride[3], padding[3];  // Windows of size 0 adapt to the sizes.
    i64 divisor;              // If it is 0, that is the size of the window.
    u32 counts_padding, lanes;
    u64 items;
};

// As in PyTorch, the last NaN wins, and otherwise the first of the largest.
template <typename Real>
__device__ void keep_best(Real &best, i64 &best_place, Real value, i64 place) {
    const bool is_better = value != value ? best == best || place > best_place : value > best || value == best && place < best_place;
    if (is_better) best = value, best_place = place;
}

template <typename Real>
__device__ void pool(const Pool &job) {
    const u32 lane = threadIdx.x % job.lanes;
    for (u64 item = first_item() / job.lanes; item < job.items; item += item_stride() / job.lanes) {
        i64 at[5], first[3], count[3], padded_size = 1;
        for (int dim = 0; dim < 5; ++dim) at[dim] = item / job.strides[dim] % job.sizes[dim];
        for (int dim = 0; dim < 3; ++dim) {
            const i64 size = job.from.sizes[dim + 2], own = at[dim + 2], pooled = job.sizes[dim + 2];
            const i64 start = job.window[dim] ? own * job.stride[dim] - job.padding[dim] : own * size / pooled;
            const i64 end = job.window[dim] ? min(start + job.window[dim], size + job.padding[dim]) : ((own + 1) * size + pooled - 1) / pooled;
            first[dim] = max(start, 0ll), count[dim] = max(min(end, size) - first[dim], 0ll), padded_size *= end - start;
        }
        const i64 size = count[0] * count[1] * count[2], rows = job.from.sizes[3], columns = job.from.sizes[4];
        Real result = job.places ? -Real(__uint_as_float(0x7f800000)) : 0;
        i64 best_place = (first[0] * rows + first[1]) * columns + first[2];
#pragma unroll 1
        for (u64 index = lane; index < size; index += job.lanes) {
            const u64 line = index / count[2], plane = line / count[1];
            const i64 depth = first[0] + plane, row = first[1] + line - plane * count[1], column = first[2] + index - line * count[2];
            const Real value = element_of<Real>(job.from, at[0], at[1], depth, row, column);
            if (job.places) keep_best(result, best_place, value, (depth * rows + row) * columns + column);
            else result += value;
        }
        for (u32 gap = job.lanes / 2; gap > 0; gap /= 2) {
            const Real theirs = __shfl_xor_sync(WHOLE_WARP, result, gap);
            if (job.places) keep_best(result, best_place, theirs, __shfl_xor_sync(WHOLE_WARP, best_place, gap));
            else result += theirs;
        }
        if (lane > 0) continue;
        if (job.places) store(job.places + 8 * item, 8, best_place);
        else if (size > 0) result /= job.divisor ? job.divisor : job.counts_padding ? padded_size : size;
        store_real(job.from.element, job.to + item * job.from.element.size, result);
    }
}

extern "C" __global__ void devbound_pool(const __grid_constant__ Pool job) {
    job.from.element.size == 8 ? pool<double>(job) : pool<float>(job);
}
