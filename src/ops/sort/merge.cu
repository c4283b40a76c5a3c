// One pass of a stable merge sort of each row. Every element finds its own place, by a binary search of each of the
// other runs that it is merged with, so one long row fills the GPU as well as many short ones.

#include "kernel/builtin/parameters.cuh"

struct Merge {
    Writes merged_keys, merged_positions;
    Reads keys, positions;  // The positions are null in the first pass, where each key is still in its original place.
    u64 items, length, run, merged_run;
};

extern "C" __global__ void devbound_merge(const __grid_constant__ Merge job) {
    const u64 *keys = reinterpret_cast<const u64 *>(job.keys);
    for (u64 item = first_item(); item < job.items; item += item_stride()) {
        const u64 key = keys[item], position = item % job.length, row = item - position;
        const u64 first = row + (position & ~(job.merged_run - 1)), end = min(first + job.merged_run, row + job.length);
        u64 place = first;
#pragma unroll 1
        for (u64 start = first; start < end; start += job.run) {
            u64 low = start, high = min(start + job.run, end);
            if (low <= item && item < high) low = high = item;
            while (low < high) {
                const u64 middle = (low + high) / 2, other = keys[middle];
                if (other < key || (other == key && middle < item)) low = middle + 1;
                else high = middle;
            }
            place += low - start;
        }
        reinterpret_cast<u64 *>(job.merged_keys)[place] = key;
        reinterpret_cast<u64 *>(job.merged_positions)[place] =
            job.positions ? reinterpret_cast<const u64 *>(job.positions)[item] : position;
    }
}
