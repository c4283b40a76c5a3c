// Sorts pieces of rows in shared memory, one to a block, and keeps the first few of each. It is a bitonic network that
// breaks ties by position, which makes it stable.

#include "ops/numbers.cuh"

// Both sides are [outer, length, inner] and row-major, and are sorted along the middle.
struct Pieces {
    Writes values, positions;
    Reads source, source_positions;  // The positions are null if each value is still in its original place.
    Type element;
    u64 length, kept_length, inner, pieces;
    u32 piece, kept;  // The length of a piece, which is a power of two, and how much of it is kept.
    u64 flip;         // All ones for descending order.
};

extern "C" __global__ void devbound_sort_pieces(const __grid_constant__ Pieces job) {
    extern __shared__ u64 keys[];
    u32 *places = reinterpret_cast<u32 *>(keys + job.piece);
    const u64 row = blockIdx.x / job.pieces, piece = blockIdx.x % job.pieces;
    const u64 outer = row / job.inner, within = row % job.inner;
    const u64 first = (outer * job.length + piece * job.piece) * job.inner + within;
    const u32 count = min(u64(job.piece), job.length - piece * job.piece), size = job.element.size;
#pragma unroll 1
    for (u32 at = threadIdx.x; at < job.piece; at += blockDim.x) {
        keys[at] = at < count ? sort_key(job.element, load(job.source + (first + at * job.inner) * size, size)) ^ job.flip : ~0ull;
        places[at] = at;
    }
    __syncthreads();
    const auto order = [&](u32 low, u32 high, bool ascends) {
        const u64 a = keys[low], b = keys[high];
        const u32 a_place = places[low], b_place = places[high];
        if ((a > b || a == b && a_place > b_place) == ascends) {
            keys[low] = b, keys[high] = a, places[low] = b_place, places[high] = a_place;
        }
    };
    // Only the first `live` of each run can still be among the kept, so only those are sorted.
    for (u32 run = 2, live = 1; run <= job.piece; run *= 2) {
        const bool drops_half = live >= job.kept;
        live *= drops_half ? 1 : 2;
        const u32 spread = run / live, all_live = job.piece / spread;
        const auto place_of = [&](u32 at) { return (at & -live) * spread + (at & live - 1); };
        if (drops_half) {
#pragma unroll 1
            for (u32 at = threadIdx.x; at < all_live; at += blockDim.x) order(place_of(at), place_of(at) + run / 2, true);
            __syncthreads();
        }
        for (u32 gap = live / 2; gap > 0; gap /= 2) {
#pragma unroll 1
            for (u32 pair = threadIdx.x; pair < all_live / 2; pair += blockDim.x) {
                const u32 low = place_of(2 * pair - (pair & gap - 1));
                order(low, low + gap, !(low & run));
            }
            __syncthreads();
        }
    }
#pragma unroll 1
    for (u32 at = threadIdx.x; at < min(count, job.kept); at += blockDim.x) {
        const u64 from = first + places[at] * job.inner, to = (outer * job.kept_length + piece * job.kept + at) * job.inner + within;
        store(job.values + to * size, size, load(job.source + from * size, size));
        store(job.positions + to * 8, 8, job.source_positions ? load(job.source_positions + from * 8, 8) : piece * job.piece + places[at]);
    }
}
