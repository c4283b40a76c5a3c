// Each element of a row has a share of a line, as long as its value. These find out whose share a point lies in.

#include "ops/numbers.cuh"

// launch_over gives blocks of 8 warps.
constexpr u32 WARPS = 8, PER_THREAD = 8;

struct Ends {
    Reads lengths;
    Writes ends;  // Running sums, as doubles.
    Type element;
    u64 rows, columns;
};

// A block has a row.
extern "C" __global__ void devbound_sum_shares(const __grid_constant__ Ends job) {
    __shared__ double of_warps[WARPS];
    const u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32, size = job.element.size;
    for (u64 row = blockIdx.x; row < job.rows; row += gridDim.x) {
        double before = 0;
        for (u64 start = 0; start < job.columns; start += 32 * WARPS * PER_THREAD) {
            const u64 first = start + threadIdx.x * PER_THREAD;
            double ends[PER_THREAD], own = 0;
            for (u32 at = 0; at < PER_THREAD; ++at) {
                if (first + at < job.columns) own += as_complex(job.element, {load(job.lengths + (row * job.columns + first + at) * size, size)}).re;
                ends[at] = own;
            }
            for (u32 gap = 1; gap < 32; gap *= 2) {
                const double earlier = __shfl_up_sync(WHOLE_WARP, own, gap);
                if (lane >= gap) own += earlier;
            }
            if (lane == 31) of_warps[warp] = own;
            const double in_warp = __shfl_up_sync(WHOLE_WARP, own, 1);
            __syncthreads();
            double base = 0;
            for (u32 other = 0; other < WARPS; before += of_warps[other++]) {
                if (other == warp) base = before + (lane > 0 ? in_warp : 0);
            }
            for (u32 at = 0; at < PER_THREAD; ++at) {
                if (first + at < job.columns) reinterpret_cast<double *>(job.ends)[row * job.columns + first + at] = base + ends[at];
            }
            __syncthreads();
        }
    }
}

struct Owners {
    Reads ends;
    Reads fractions;  // Of each row's whole line, as doubles. Without them, the points are 0, 1, 2 and so on.
    Writes owners;
    u64 size, rows, columns, points;
};

extern "C" __global__ void devbound_find_owners(const __grid_constant__ Owners job) {
    for (u64 item = first_item(); item < job.rows * job.points; item += item_stride()) {
        const double *ends = reinterpret_cast<const double *>(job.ends) + item / job.points * job.columns;
        const double point = job.fractions ? reinterpret_cast<const double *>(job.fractions)[item] * ends[job.columns - 1] : item % job.points;
        store(job.owners + item * job.size, job.size, count_leading(job.columns - 1, [&](u64 column) { return ends[column] <= point; }));
    }
}
