// The coordinates of a mask's true elements. Each block has a stretch of the mask: one kernel counts in it, and the
// other writes its coordinates after those of the blocks before.

#include "kernel/builtin/parameters.cuh"

constexpr u32 THREADS = 256;

struct Stretches {
    Reads mask;
    u64 length, stretch;
};

struct Count {
    Stretches of;
    Writes counts;
};

extern "C" __global__ void devbound_count_true(const __grid_constant__ Count job) {
    const u64 end = min(job.of.length, (blockIdx.x + 1) * job.of.stretch);
    u64 count = 0;
    for (u64 start = blockIdx.x * job.of.stretch; start < end; start += THREADS) {
        count += __syncthreads_count(start + threadIdx.x < end && job.of.mask[start + threadIdx.x]);
    }
    if (threadIdx.x == 0) reinterpret_cast<u64 *>(job.counts)[blockIdx.x] = count;
}

struct List {
    Stretches of;
    Reads counts;
    Writes coordinates;
    u64 rows, row_stride, column_stride, rank;
    u64 shape[16];
};

extern "C" __global__ void devbound_list_true(const __grid_constant__ List job) {
    __shared__ u64 before;
    __shared__ u32 in_warp[THREADS / 32];
    if (threadIdx.x == 0) before = 0;
    __syncthreads();
    u64 some = 0;
    for (u32 block = threadIdx.x; block < blockIdx.x; block += THREADS) some += reinterpret_cast<const u64 *>(job.counts)[block];
    for (int gap = 16; gap > 0; gap /= 2) some += __shfl_xor_sync(WHOLE_WARP, some, gap);
    if (threadIdx.x % 32 == 0) atomicAdd(&before, some);
    __syncthreads();

    const u64 end = min(job.of.length, (blockIdx.x + 1) * job.of.stretch);
    u64 listed = before;
    for (u64 start = blockIdx.x * job.of.stretch; start < end; start += THREADS) {
        u64 position = start + threadIdx.x;
        const bool is_true = position < end && job.of.mask[position];
        const u32 ballot = __ballot_sync(WHOLE_WARP, is_true), lane = threadIdx.x % 32;
        if (lane == 0) in_warp[threadIdx.x / 32] = __popc(ballot);
        __syncthreads();
        u64 row = listed + __popc(ballot & (1u << lane) - 1);
        for (u32 warp = 0; warp < threadIdx.x / 32; ++warp) row += in_warp[warp];
        listed += __syncthreads_count(is_true);
        if (!is_true || row >= job.rows) continue;
#pragma unroll 1
        for (int dim = job.rank - 1; dim >= 0; --dim) {
            const u64 outer = dim > 0 ? position / job.shape[dim] : 0;
            reinterpret_cast<u64 *>(job.coordinates)[row * job.row_stride + dim * job.column_stride] =
                position - outer * job.shape[dim];
            position = outer;
        }
    }
}
