// The element of some rank in each sorted row.

#include "ops/numbers.cuh"

enum Rank : u64 { LAST, MEDIAN, MEDIAN_OF_NUMBERS };

struct Pick {
    Reads sorted, order;
    Writes values, positions;
    Type element;
    u64 rank, rows, length;
};

extern "C" __global__ void devbound_pick_rank(const __grid_constant__ Pick job) {
    const u32 size = job.element.size;
    for (u64 row = first_item(); row < job.rows; row += item_stride()) {
        const auto bits_at = [&](u64 place) { return load(job.sorted + (row * job.length + place) * size, size); };
        u64 place = job.length - 1;
        if (job.rank != LAST) {
            const u64 numbers = count_leading(job.length, [&](u64 at) { return !is_nan(job.element, bits_at(at)); });
            place = numbers == 0 || numbers < job.length && job.rank == MEDIAN ? numbers : (numbers - 1) / 2;
        }
        store(job.values + row * size, size, bits_at(place));
        store(job.positions + row * 8, 8, load(job.order + (row * job.length + place) * 8, 8));
    }
}
