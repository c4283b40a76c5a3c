// An operand of the kernels for images and volumes.
#pragma once

#include "ops/numbers.cuh"

// Indexed by batch, channel, depth, row and column.
struct Volume {
    Reads start;
    Type element;
    i64 sizes[5], steps[5];
};

template <typename Real>
__device__ Real element_of(const Volume &volume, i64 batch, i64 channel, i64 depth, i64 row, i64 column) {
    const i64 *steps = volume.steps;
    const i64 offset = batch * steps[0] + channel * steps[1] + depth * steps[2] + row * steps[3] + column * steps[4];
    return load_real<Real>(volume.element, volume.start + offset);
}
