// An operand of the kernels for products of 8 bits.
#pragma once

#include "ops/numbers.cuh"

// Indexed by a row or column of the result, and by a place in the inner dimension.
struct Lines {
    Reads start;
    Type element;
    i64 steps[2];
};

__device__ __noinline__ float value_or(float absent, const Lines &lines, i64 line, i64 place) {
    return lines.start ? load_float(lines.element, lines.start + line * lines.steps[0] + place * lines.steps[1]) : absent;
}
