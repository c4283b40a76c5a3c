// A pass whose spans are two long runs. Each block makes one tile of their merger: it finds which items of each run
// belong there, and merges those in shared memory. So one long row fills the GPU as well as many short ones.
//
// Builds sort_merge_32.ptx with -arch=compute_70 -DWORD=u32
// Builds sort_merge_64.ptx with -arch=compute_70 -DWORD=u64

#include "ops/sort/pass.cuh"

constexpr u32 THREADS = 256, TILE = THREADS * PER_THREAD;

// How many of the first `count` of the merger come from the left run. A whole warp searches, with a probe for each
// lane, because every step waits for memory.
__device__ Word share_of_left(const Item *left, Word left_count, const Item *right, Word right_count, Word count) {
    Word least = count - min(count, right_count);
    for (Word most = min(count, left_count); least < most;) {
        const Word stride = (most - least + 31) / 32, probe = least + (threadIdx.x % 32 + 1) * stride - 1;
        const Word at = min(probe, most - 1);
        const bool is_among = Item(left[at]) < Item(right[count - 1 - at]);
        least += __popc(__ballot_sync(WHOLE_WARP, is_among & probe < most)) * stride;
        most = min(most, least + stride - 1);
    }
    return least;
}

extern "C" __global__ void __launch_bounds__(THREADS) devbound_sort_merge(const __grid_constant__ Pass pass) {
    const u64 tiles = (pass.kept + TILE - 1) / TILE, number = block_number() / tiles;
    const u64 row = number / pass.spans, pair = number % pass.spans;
    const Word skipped = block_number() % tiles * TILE, both = min(pass.span, pass.length - pair * pass.span);
    const Word kept = min(both, Word(pass.kept)), left_count = min(both, Word(pass.run));
    if (row >= pass.rows || skipped >= kept) return;
    const u32 count = min(kept - skipped, Word(TILE));
    const Item *left = reinterpret_cast<const Item *>(pass.items) + row * pass.length + pair * pass.span;
    const Item *right = left + left_count;

    // One warp finds where the tile starts in the left run, and another where it ends.
    __shared__ Word bounds[2];
    if (const u32 warp = threadIdx.x / 32; warp < 2) {
        const Word bound = share_of_left(left, left_count, right, both - left_count, skipped + warp * count);
        if (threadIdx.x % 32 == 0) bounds[warp] = bound;
    }
    __syncthreads();
    const u32 middle = bounds[1] - bounds[0];
    left += bounds[0];
    right += skipped - bounds[0];

    Item stretch[PER_THREAD];
#pragma unroll
    for (u32 step = 0; step < PER_THREAD; ++step) {
        const u32 at = min(threadIdx.x + step * THREADS, count - 1);
        stretch[step] = *(at < middle ? left + at : right + (at - middle));
    }
#pragma unroll
    for (u32 step = 0; step < PER_THREAD; ++step) staged(threadIdx.x + step * THREADS) = stretch[step];
    __syncthreads();
    const u32 own = threadIdx.x * PER_THREAD;
    merge_stretch(0, middle, count, min(own, count), stretch);
    __syncthreads();
    stage_stretch(own, stretch);
    __syncthreads();
    write_staged(pass, row, pair * pass.kept + skipped, 0, count, threadIdx.x, THREADS);
}
