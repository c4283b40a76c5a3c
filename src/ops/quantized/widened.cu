// What goes before and after a product of float8 that the library does in another type, or without its scales.

#include "ops/quantized/lines.cuh"

struct Widen {
    Reads from;   // Row-major, as the result is. A line has a multiple of 8 elements.
    Writes to;
    Type narrow, wide;
    Lines scales;  // Of each segment. It may be null.
    u32 line_shift, segment_shift;  // A scale is shared by 2 to these powers of lines, and of places.
    u64 lines, inner;
};

extern "C" __global__ void devbound_widen_float8(const __grid_constant__ Widen job) {
    for (u64 first = 8 * first_item(); first < job.lines * job.inner; first += 8 * item_stride()) {
        const u64 codes = load(job.from + first, 8);
        const float scale = job.scales.start ? value_or(1, job.scales, first / job.inner >> job.line_shift, first % job.inner >> job.segment_shift) : 1;
        u32 bits[8];
        const auto widen = [&](Type wide) {
            for (int at = 0; at < 8; ++at) bits[at] = from_float(wide, scale * float8_to_float(job.narrow.kind, codes >> 8 * at & 0xff));
        };
        job.wide.size == 4 ? widen({REAL, 4}) : job.wide.kind == BFLOAT ? widen({BFLOAT, 2}) : widen({REAL, 2});
        uint4 *to = reinterpret_cast<uint4 *>(job.to + first * job.wide.size);
        if (job.wide.size == 4) to[0] = {bits[0], bits[1], bits[2], bits[3]}, to[1] = {bits[4], bits[5], bits[6], bits[7]};
        else *to = {bits[0] | bits[1] << 16, bits[2] | bits[3] << 16, bits[4] | bits[5] << 16, bits[6] | bits[7] << 16};
    }
}

struct Finish {
    Reads sums;  // Row-major float32.
    Writes out;
    Type result;
    i64 out_steps[2];
    Lines scales[2], bias;  // Each may be null. The scales are float32.
    u64 rows, columns;
};

// A thread has a column of ROWS rows.
constexpr u32 ROWS = 8;

extern "C" __global__ void devbound_scale_sums(const __grid_constant__ Finish job) {
    for (u64 item = first_item(); item < (job.rows + ROWS - 1) / ROWS * job.columns; item += item_stride()) {
        const u64 first_row = item / job.columns * ROWS, column = item % job.columns;
        float sums[ROWS];
        for (u32 at = 0; at < ROWS; ++at) {
            const u64 row = min(first_row + at, job.rows - 1);
            sums[at] = reinterpret_cast<const float *>(job.sums)[row * job.columns + column];
            if (job.scales[0].start) sums[at] *= *reinterpret_cast<const float *>(job.scales[0].start + row * job.scales[0].steps[0]);
        }
        const float scale = value_or(1, job.scales[1], column, 0), bias = value_or(0, job.bias, column, 0);
        for (u32 at = 0; at < ROWS; ++at) {
            const u64 row = first_row + at;
            if (row < job.rows) store_float(job.result, job.out + row * job.out_steps[0] + column * job.out_steps[1], sums[at] * scale + bias);
        }
    }
}
