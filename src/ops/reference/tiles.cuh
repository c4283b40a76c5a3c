// The sums of a matrix product, whose factors are functions of their indices. A block makes a square tile of the result.
#pragma once

#include "ops/numbers.cuh"

// A lane has one column of the tile, and each of the block's warps has ROWS_EACH rows.
constexpr u32 TILE = 32, WARPS = 8, ROWS_EACH = TILE / WARPS;

template <typename Sum> __device__ inline Sum load_number(Type type, const char *from) {
    if constexpr (sizeof(Sum) == 8) return *reinterpret_cast<const double *>(from);
    return load_float(type, from);
}

__device__ inline void store_number(Type type, char *to, float value) { store_float(type, to, value); }
__device__ inline void store_number(Type, char *to, double value) { *reinterpret_cast<double *>(to) = value; }

// Of `count` products that are alike.
struct Sizes {
    i64 count, rows, columns, inner;
};

// Where a thread works: in which of the products, from which row on, and in which column.
struct Position {
    i64 product, top, column;
};

// Calls `visit` with the thread's position in each tile that its block has.
template <typename Visit> __device__ inline void for_each_tile(const Sizes &sizes, Visit visit) {
    const u64 down = (sizes.rows + TILE - 1) / TILE, across = (sizes.columns + TILE - 1) / TILE;
    for (u64 tile = blockIdx.x; tile < sizes.count * down * across; tile += gridDim.x) {
        const i64 top = tile % down * TILE + threadIdx.x / TILE * ROWS_EACH;
        const i64 column = tile / down % across * TILE + threadIdx.x % TILE;
        visit(Position{i64(tile / down / across), top, column});
    }
}

// Calls `finish(row, sum)` for the thread's rows, with the sum of `left(row, place) * right(place)` over the inner dimension.
// `right` is for the thread's column. None of the three is called for what lies outside the sizes.
template <typename Sum, typename Left, typename Right, typename Finish>
__device__ inline void multiply_tile(const Sizes &sizes, const Position &at, Left left, Right right, Finish finish) {
    __shared__ Sum lefts[TILE][TILE], rights[TILE][TILE];
    const u32 lane = threadIdx.x % TILE, first = threadIdx.x / TILE * ROWS_EACH;
    const bool has_column = at.column < sizes.columns;
    Sum totals[ROWS_EACH] = {};
    for (i64 start = 0; start < sizes.inner; start += TILE) {
        const u32 depth = min(sizes.inner - start, i64(TILE));
#pragma unroll 1
        for (u32 own = 0; own < ROWS_EACH; ++own) {
            lefts[first + own][lane] = at.top + own < sizes.rows && lane < depth ? left(at.top + own, start + lane) : 0;
            rights[first + own][lane] = has_column && first + own < depth ? right(start + first + own) : 0;
        }
        __syncthreads();
        if (has_column && at.top < sizes.rows) {
            // A long sum loses fewer digits if it is made of short ones.
            Sum sums[ROWS_EACH] = {};
#pragma unroll 4
            for (u32 place = 0; place < depth; ++place) {
                for (u32 own = 0; own < ROWS_EACH; ++own) sums[own] += lefts[first + own][place] * rights[place][lane];
            }
            for (u32 own = 0; own < ROWS_EACH; ++own) totals[own] += sums[own];
        }
        __syncthreads();
    }
    for (u32 own = 0; own < ROWS_EACH; ++own) {
        if (has_column && at.top + own < sizes.rows) finish(at.top + own, totals[own]);
    }
}
