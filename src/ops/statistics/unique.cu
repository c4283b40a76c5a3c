// Runs of equal elements.

#include "ops/numbers.cuh"

struct Mark {
    Reads elements;
    Writes is_first;
    Type element;
    u64 length;
};

// No NaN equals another.
extern "C" __global__ void devbound_mark_runs(const __grid_constant__ Mark job) {
    const auto bits_at = [&](u64 place) { return load(job.elements + place * job.element.size, job.element.size); };
    for (u64 place = first_item(); place < job.length; place += item_stride()) {
        const u64 bits = bits_at(place);
        job.is_first[place] = place == 0 || is_nan(job.element, bits) || sort_key(job.element, bits) != sort_key(job.element, bits_at(place - 1));
    }
}

struct Runs {
    Reads elements, starts;
    Reads order;                     // Where each element was before a sort. It may be null.
    Writes values, inverse, counts;  // The last two may be null.
    u64 size, length, runs;
};

extern "C" __global__ void devbound_describe_runs(const __grid_constant__ Runs job) {
    const auto start_of = [&](u64 run) { return run < job.runs ? load(job.starts + 8 * run, 8) : job.length; };
    for (u64 place = first_item(); place < job.length; place += item_stride()) {
        if (job.inverse) {
            const u64 run = count_leading(job.runs, [&](u64 run) { return start_of(run) <= place; }) - 1;
            store(job.inverse + 8 * (job.order ? load(job.order + 8 * place, 8) : place), 8, run);
        }
        if (place >= job.runs) continue;
        store(job.values + place * job.size, job.size, load(job.elements + start_of(place) * job.size, job.size));
        if (job.counts) store(job.counts + 8 * place, 8, start_of(place + 1) - start_of(place));
    }
}
