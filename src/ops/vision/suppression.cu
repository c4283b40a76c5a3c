// Non-maximum suppression. Boxes are numbered by their rank, and a word has a bit for each of 64 of them.

#include "ops/numbers.cuh"

struct Overlaps {
    Reads boxes, order;
    Writes overlaps;  // For each box, which later ones it would suppress. Words before its own are left out.
    Writes removed;   // It is cleared.
    Type element;
    f64 threshold;
    u64 count, words;
};

// A warp has a word.
template <typename Real>
__device__ void find_overlaps(const Overlaps &job) {
    const auto read = [&](u64 rank, Real (&corners)[4]) {
        const char *box = job.boxes + load(job.order + 8 * rank, 8) * 4 * job.element.size;
        for (int at = 0; at < 4; ++at) corners[at] = load_real<Real>(job.element, box + at * job.element.size);
        return (corners[2] - corners[0]) * (corners[3] - corners[1]);
    };
    for (u64 item = first_item() / 32; item < job.count * job.words; item += item_stride() / 32) {
        const u64 rank = item / job.words, word = item % job.words;
        if (rank == 0) store(job.removed + 8 * word, 8, 0);
        if (word < rank / 64) continue;
        Real own[4], other[4];
        const Real own_area = read(rank, own);
        u64 bits = 0;
        for (u32 half = 0; half < 64; half += 32) {
            const u64 other_rank = 64 * word + half + threadIdx.x % 32;
            const Real other_area = read(min(other_rank, job.count - 1), other);
            const auto shared_side = [&](int axis) { return fmax(fmin(own[axis + 2], other[axis + 2]) - fmax(own[axis], other[axis]), Real(0)); };
            const Real shared = shared_side(0) * shared_side(1);
            const bool overlaps = shared / (own_area + other_area - shared) > Real(job.threshold);
            bits |= u64(__ballot_sync(WHOLE_WARP, overlaps && other_rank > rank && other_rank < job.count)) << half;
        }
        if (threadIdx.x % 32 == 0) store(job.overlaps + 8 * item, 8, bits);
    }
}

extern "C" __global__ void devbound_find_overlaps(const __grid_constant__ Overlaps job) {
    job.element.size == 8 ? find_overlaps<double>(job) : find_overlaps<float>(job);
}

struct Sweep {
    Reads order, overlaps;
    Writes removed, kept, kept_count;
    u64 count, words;
};

// One block goes through the boxes, 64 at a time. One thread settles those among themselves, and all remove the later ones.
extern "C" __global__ void devbound_keep_boxes(const __grid_constant__ Sweep job) {
    __shared__ u64 among_these[64], survivors;
    const u64 *overlaps = reinterpret_cast<const u64 *>(job.overlaps);
    u64 *removed = reinterpret_cast<u64 *>(job.removed), kept_count = 0;
    for (u64 word = 0; word < job.words; ++word) {
        const u64 first = 64 * word, present = min(job.count - first, 64ull), later_words = job.words - word - 1;
        if (threadIdx.x < 64) among_these[threadIdx.x] = threadIdx.x < present ? overlaps[(first + threadIdx.x) * job.words + word] : 0;
        __syncthreads();
        if (threadIdx.x == 0) {
            u64 alive = ~*static_cast<volatile u64 *>(removed + word) & ~0ull >> 64 - present;
#pragma unroll
            for (int box = 0; box < 64; ++box) alive &= alive >> box & 1 ? ~among_these[box] : ~0ull;
            survivors = alive;
        }
        __syncthreads();
        const u64 alive = survivors;
        if (threadIdx.x < 64 && alive >> threadIdx.x & 1) {
            const u64 place = kept_count + __popcll(alive & (1ull << threadIdx.x) - 1);
            store(job.kept + 8 * place, 8, load(job.order + 8 * (first + threadIdx.x), 8));
        }
        kept_count += __popcll(alive);
        for (u32 item = threadIdx.x; item < present * later_words; item += blockDim.x) {
            const u32 box = item / u32(later_words), later = word + 1 + item % u32(later_words);
            const u64 bits = alive >> box & 1 ? overlaps[(first + box) * job.words + later] : 0;
            if (bits) atomicOr(removed + later, bits);
        }
    }
    if (threadIdx.x == 0) store(job.kept_count, 8, kept_count);
}
