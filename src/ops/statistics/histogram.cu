// How many elements fall into each of some equal bins.

#include "kernel/builtin/guard.cuh"
#include "ops/numbers.cuh"

// Up to this many are first counted in shared memory.
constexpr u32 SHARED_BINS = 4096;

struct Bins {
    Reads elements;
    Writes counts;  // All zeros at first. Two more words follow: the keys of the greatest element, and of the least inverted.
    Type element;
    u64 length, bins;
    f64 least, greatest;  // If they are equal, the range is that of the elements.
    Guard guard;
};

__device__ double value_at(const Bins &job, u64 place) {
    return as_complex(job.element, {load(job.elements + place * job.element.size, job.element.size)}).re;
}

__device__ double value_of_key(u64 key) { return __longlong_as_double(key >> 63 ? key ^ 1ull << 63 : ~key); }

extern "C" __global__ void devbound_find_range(const __grid_constant__ Bins job) {
    u64 keys[2] = {};
    for (u64 place = first_item(); place < job.length; place += item_stride()) {
        const double value = value_at(job, place);
        const bool element_is_finite = value - value == 0;
        const u64 key = sort_key({REAL, 8}, __double_as_longlong(HOLDS(job.guard, 1, element_is_finite) ? value : 0));
        keys[0] = max(keys[0], key), keys[1] = max(keys[1], ~key);
    }
    for (int end = 0; end < 2; ++end) {
        for (int gap = 16; gap > 0; gap /= 2) keys[end] = max(keys[end], __shfl_xor_sync(WHOLE_WARP, keys[end], gap));
        if (threadIdx.x % 32 == 0) atomicMax(reinterpret_cast<u64 *>(job.counts) + job.bins + end, keys[end]);
    }
}

// An element at the edge of a bin goes where PyTorch's arithmetic puts it.
template <typename Real>
__device__ void count(const Bins &job, u32 *own_counts) {
    u64 *counts = reinterpret_cast<u64 *>(job.counts);
    Real least = job.least, greatest = job.greatest;
    if (job.least == job.greatest) least = value_of_key(~counts[job.bins + 1]), greatest = value_of_key(counts[job.bins]);
    if (least == greatest) least -= 1, greatest += 1;
    for (u64 place = first_item(); place < job.length; place += item_stride()) {
        const Real value = value_at(job, place);
        if (!(value >= least && value <= greatest)) continue;
        const u64 bin = min(u64((value - least) * Real(job.bins) / (greatest - least)), job.bins - 1);
        if (job.bins <= SHARED_BINS) atomicAdd(own_counts + bin, 1);
        else atomicAdd(counts + bin, 1);
    }
}

extern "C" __global__ void devbound_count_bins(const __grid_constant__ Bins job) {
    __shared__ u32 own_counts[SHARED_BINS];
    const u32 own_bins = job.bins <= SHARED_BINS ? job.bins : 0;
    for (u32 bin = threadIdx.x; bin < own_bins; bin += blockDim.x) own_counts[bin] = 0;
    __syncthreads();
    job.element.size == 8 || is_integer(job.element) ? count<double>(job, own_counts) : count<float>(job, own_counts);
    __syncthreads();
    for (u32 bin = threadIdx.x; bin < own_bins; bin += blockDim.x) {
        if (own_counts[bin]) atomicAdd(reinterpret_cast<u64 *>(job.counts) + bin, own_counts[bin]);
    }
}
