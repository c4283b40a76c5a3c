// What the passes of a merge sort have in common. WORD is the unsigned type that holds a key, and a position.
#pragma once

#include "ops/numbers.cuh"

// How a value's bits become a key.
struct Order {
    u64 sign;      // The sign bit, or 0 for a type without one.
    u64 infinity;  // Its bits, or 0 for an integer.
    u64 flip;      // All ones for descending order.
};

// Sorts each `span` of a row, which is made of sorted runs, and keeps the first `kept` of it.
// The source and the results are [outer, length, inner] and row-major. Between passes, items lie row after row.
struct Pass {
    Writes values, positions;  // Null but in the last pass.
    Writes kept_items;         // Null in the last pass.
    Reads items;               // Null in the first pass.
    Reads source;
    Order order;
    u64 element_bytes, rows, inner, source_length;
    u64 length, kept_length;  // Of a row, before and after.
    u64 run, span, spans, kept;
};

using Word = WORD;
constexpr u32 PER_THREAD = 8;

// No two of a row are equal, since ties go by position. That makes the sort stable.
struct alignas(2 * sizeof(Word)) Item {
    Word place;  // Twice the position, plus 1 if the key does not give the value back: for -0 and NaN.
    Word key;
};

__device__ inline bool operator<(Item a, Item b) {
    if constexpr (sizeof(Word) == 4) return (u64(a.key) << 32 | a.place) < (u64(b.key) << 32 | b.place);
    else return (a.key < b.key) | (a.key == b.key & a.place < b.place);
}

// It comes after every real item.
__device__ inline Item filler() { return {~Word(0), ~Word(0)}; }

// Unsigned order on keys is PyTorch's order on values: the zeros are equal, and NaN is the largest.
__device__ inline Word key_of(const Order &order, Word bits) {
    const Word sign = order.sign, infinity = order.infinity, magnitude = bits & ~sign;
    const Word of_number = bits & sign ? sign - magnitude : sign + magnitude;
    const Word of_real = magnitude > infinity ? sign + infinity + 1 : of_number;
    return (infinity ? of_real : bits ^ sign) ^ Word(order.flip);
}

__device__ inline Word bits_of(const Order &order, Word key) {
    const Word sign = order.sign, ascending = key ^ Word(order.flip);
    return Word(order.infinity) && ascending < sign ? sign | sign - ascending : ascending ^ sign;
}

// The grid has a second dimension only because the first is limited.
__device__ inline u64 block_number() { return u64(blockIdx.y) * gridDim.x + blockIdx.x; }

// Where a row of that length starts in the source or in a result.
__device__ inline u64 row_start(const Pass &pass, u64 row, u64 length) {
    return row / pass.inner * length * pass.inner + row % pass.inner;
}

// The block's items. A gap after every 128 bytes puts the stretches of neighbouring threads in different banks.
__device__ inline Item &staged(u32 at) {
    extern __shared__ Item stage[];
    return stage[at + at / u32(128 / sizeof(Item))];
}

__device__ inline void stage_stretch(u32 start, const Item (&stretch)[PER_THREAD]) {
    Item *to = &staged(start);
#pragma unroll
    for (u32 step = 0; step < PER_THREAD; ++step) to[step] = stretch[step];
}

// Gives the items that follow the first `skipped` in the merger of the staged runs start..middle and middle..end.
__device__ inline void merge_stretch(u32 start, u32 middle, u32 end, u32 skipped, Item (&stretch)[PER_THREAD]) {
    // The two cursors always add up to this, so one search finds both.
    const u32 sum = start + middle + skipped;
    u32 left = start + skipped - min(skipped, end - middle);
    for (u32 most = min(start + skipped, middle); left < most;) {
        const u32 probe = (left + most) / 2;
        if (staged(probe) < staged(sum - 1 - probe)) left = probe + 1;
        else most = probe;
    }
    u32 right = sum - left;
    const auto next = [](u32 at, u32 limit) { return at < limit ? Item(staged(at)) : filler(); };
    Item of_left = next(left, middle), of_right = next(right, end);
#pragma unroll
    for (u32 step = 0; step < PER_THREAD; ++step) {
        const bool takes_left = of_left < of_right;
        stretch[step] = takes_left ? Item(of_left) : Item(of_right);
        left += takes_left;
        right += !takes_left;
        const Item successor = next(takes_left ? left : right, takes_left ? middle : end);
        if (takes_left) of_left = successor;
        else of_right = successor;
    }
}

// Writes `count` staged items from `start` on to a row, from `to` on. This is one `thread` of the `threads` that do.
__device__ inline void write_staged(const Pass &pass, u64 row, u64 to, u32 start, u32 count, u32 thread, u32 threads) {
    if (pass.kept_items) {
        Item *kept = reinterpret_cast<Item *>(pass.kept_items) + row * pass.kept_length + to;
#pragma unroll
        for (u32 step = 0; step < PER_THREAD; ++step) {
            const u32 at = thread + step * threads;
            if (at < count) kept[at] = staged(start + at);
        }
        return;
    }
    const u32 size = pass.element_bytes;
    const char *source = pass.source + row_start(pass, row, pass.source_length) * size;
    const u64 first = row_start(pass, row, pass.kept_length) + to * pass.inner;
#pragma unroll 1
    for (u32 at = thread; at < count; at += threads) {
        const Item item = staged(start + at);
        const u64 position = item.place / 2, index = first + at * pass.inner;
        const Word bits = item.place & 1 ? load(source + position * pass.inner * size, size) : bits_of(pass.order, item.key);
        store(pass.values + index * size, size, bits);
        reinterpret_cast<u64 *>(pass.positions)[index] = position;
    }
}
