// A pass whose spans fit in shared memory. Each thread sorts a stretch in its registers, and runs are then merged in
// pairs until one is left. A span is a power of two, and a block takes several if they are short.
//
// Builds sort_pieces_32.ptx with -arch=compute_70 -DWORD=u32
// Builds sort_pieces_64.ptx with -arch=compute_70 -DWORD=u64

#include "ops/sort/pass.cuh"

// No branch lies between the loads, so all are under way at once.
template <typename Element>
__device__ void read_source(const Pass &pass, u64 row, Word first, u32 stride, Word (&bits)[PER_THREAD]) {
    const Element *source = reinterpret_cast<const Element *>(pass.source) + row_start(pass, row, pass.length);
#pragma unroll
    for (u32 step = 0; step < PER_THREAD; ++step) bits[step] = source[min(first + step * stride, Word(pass.length - 1)) * pass.inner];
}

// Takes every `stride`th element of a row from `first` on, so that a warp reads neighbours.
__device__ void make_items(const Pass &pass, u64 row, Word first, u32 stride, Item (&stretch)[PER_THREAD]) {
    Word bits[PER_THREAD];
    if (pass.element_bytes == 1) read_source<unsigned char>(pass, row, first, stride, bits);
    else if (pass.element_bytes == 2) read_source<unsigned short>(pass, row, first, stride, bits);
    else if (pass.element_bytes == 4) read_source<u32>(pass, row, first, stride, bits);
    else read_source<Word>(pass, row, first, stride, bits);
#pragma unroll
    for (u32 step = 0; step < PER_THREAD; ++step) {
        const Word position = first + step * stride, key = key_of(pass.order, bits[step]);
        const bool loses_bits = bits_of(pass.order, key) != bits[step];
        stretch[step] = position < Word(pass.length) ? Item{2 * position + loses_bits, key} : filler();
    }
}

// A bitonic network, which unrolls to exchanges between registers.
__device__ void sort_stretch(Item (&stretch)[PER_THREAD]) {
#pragma unroll
    for (u32 run = 2; run <= PER_THREAD; run *= 2) {
#pragma unroll
        for (u32 gap = PER_THREAD / 2; gap > 0; gap /= 2) {
#pragma unroll
            for (u32 low = 0; low < PER_THREAD; ++low) {
                if (gap >= run || low & gap) continue;
                const Item a = stretch[low], b = stretch[low + gap];
                const bool swaps = low & run ? a < b : b < a;
                stretch[low] = swaps ? Item(b) : Item(a);
                stretch[low + gap] = swaps ? Item(a) : Item(b);
            }
        }
    }
}

extern "C" __global__ void __launch_bounds__(512) devbound_sort_pieces(const __grid_constant__ Pass pass) {
    const u32 span = pass.span, threads = span / PER_THREAD, thread = threadIdx.x & threads - 1;
    const u32 start = (threadIdx.x - thread) * PER_THREAD, own = thread * PER_THREAD;
    const u64 wanted = (block_number() * blockDim.x + threadIdx.x) >> __popc(threads - 1);
    // Threads beyond the last span repeat it without writing, since they must reach the barriers.
    const u64 number = min(wanted, pass.rows * pass.spans - 1), row = number / pass.spans, piece = number % pass.spans;
    const u32 count = min(pass.span, pass.length - piece * span);

    Item stretch[PER_THREAD];
    if (pass.items) {
        const Item *items = reinterpret_cast<const Item *>(pass.items) + row * pass.length + piece * span;
#pragma unroll
        for (u32 step = 0; step < PER_THREAD; ++step) stretch[step] = items[min(thread + step * threads, count - 1)];
#pragma unroll
        for (u32 step = 0; step < PER_THREAD; ++step) {
            const u32 at = thread + step * threads;
            staged(start + at) = at < count ? Item(stretch[step]) : filler();
        }
    } else {
        make_items(pass, row, piece * span + thread, threads, stretch);
        sort_stretch(stretch);
        stage_stretch(start + own, stretch);
    }
    __syncthreads();

    // Once a run holds all that is kept, a merger drops its second half, and half of the threads fall idle.
    for (u32 run = max(u32(pass.run), PER_THREAD), live = span; run < live;) {
        const bool drops_half = run >= pass.kept;
        const u32 merged = drops_half ? run : 2 * run, skipped = own & merged - 1;
        const u32 pair = start + (own - skipped << drops_half);
        live >>= drops_half;
        if (own < live) merge_stretch(pair, pair + run, pair + 2 * run, skipped, stretch);
        __syncthreads();
        if (own < live) stage_stretch(start + own, stretch);
        __syncthreads();
        run = merged;
    }
    if (wanted == number) write_staged(pass, row, piece * pass.kept, start, min(count, u32(pass.kept)), thread, threads);
}
