// Products in which each group of rows has its own right factor, as each expert of a mixture has. A block has a tile of
// one group, and each of its warps has all the rows and some of the columns.
//
// Builds grouped_f16.ptx with -arch=compute_80 -DKIND=REAL -DSIZE=2
// Builds grouped_bf16.ptx with -arch=compute_80 -DKIND=BFLOAT -DSIZE=2
// Builds grouped_f32.ptx with -arch=compute_80 -DKIND=REAL -DSIZE=4

#include "kernel/builtin/guard.cuh"
#include "ops/tensor_cores.cuh"

// grouped.rs has these too. A stage has 128 bytes of the inner dimension.
constexpr int ROWS = 64, COLUMNS = 128, WARP_COLUMNS = 32, DEPTH = 128 / SIZE, PITCH = 128 + 16, WIDE_PITCH = COLUMNS * SIZE + 16;
constexpr int STAGE_BYTES = (ROWS + COLUMNS) * PITCH;

struct Groups {
    Reads left, right;  // Each is made of contiguous lines, which are aligned to 16 bytes.
    Reads ends;         // Of each group's rows.
    Writes out;
    i64 left_step, right_steps[2], out_steps[2];  // The right factor's are between groups, and between its lines.
    i32 groups, rows, inner, columns;
    u64 has_columns_in_lines;  // Otherwise the right factor's lines go along the inner dimension.
    Guard guard;
};

extern "C" __global__ __launch_bounds__(128) void devbound_grouped_product(const __grid_constant__ Groups job) {
    extern __shared__ __align__(16) char shared[];
    // The rows that are left over count as one more group, whose result is zero.
    int group = 0, first_row = 0, end = 0;
    for (int tile = blockIdx.x; group <= job.groups; ++group, first_row = end) {
        end = group < job.groups ? reinterpret_cast<const int *>(job.ends)[group] : job.rows;
        const bool offset_is_in_order = end >= first_row && end <= job.rows;
        if (!HOLDS(job.guard, 1, offset_is_in_order)) end = first_row;
        const int tiles = (end - first_row + ROWS - 1) / ROWS;
        if (tile < tiles) {
            first_row += tile * ROWS;
            break;
        }
        tile -= tiles;
    }
    if (group > job.groups) return;

    const int rows = min(end - first_row, ROWS), first_column = blockIdx.y * COLUMNS, inner = group < job.groups ? job.inner : 0;
    const char *left = job.left + first_row * job.left_step, *right = job.right + group * job.right_steps[0];
    const bool is_transposed = SIZE == 2 && job.has_columns_in_lines;
    const auto fetch_stage = [&](int start) {
        char *stage = shared + start / DEPTH % 2 * STAGE_BYTES;
        const u32 bytes = (inner - start) * SIZE, columns = job.columns - first_column;
        fetch(stage, PITCH, (rows + 15) / 16 * 16, rows, bytes, [&](u32 row) { return left + row * job.left_step + start * SIZE; });
        if (is_transposed) {
            const auto line = [&](u32 place) { return right + (start + place) * job.right_steps[1] + first_column * SIZE; };
            fetch(stage + ROWS * PITCH, WIDE_PITCH, DEPTH, inner - start, columns * SIZE, line);
        } else {
            const auto line = [&](u32 column) { return right + (first_column + column) * job.right_steps[1] + start * SIZE; };
            fetch(stage + ROWS * PITCH, PITCH, COLUMNS, columns, bytes, line);
        }
    };

    const u32 lane = threadIdx.x % 32, own_column = threadIdx.x / 32 * WARP_COLUMNS;
    Tile sums[ROWS / 16][WARP_COLUMNS / 8] = {};
    if (inner > 0) fetch_stage(0);
#pragma unroll 1
    for (int start = 0; start < inner; start += DEPTH) {
        await<0>();
        if (start + DEPTH < inner) fetch_stage(start + DEPTH);
        const u32 lefts = __cvta_generic_to_shared(shared) + start / DEPTH % 2 * STAGE_BYTES, rights = lefts + ROWS * PITCH;
#pragma unroll(SIZE == 2 ? 4 : 1)
        for (u32 offset = 0; offset < 128; offset += 32) {
            u32 a[4], b[WARP_COLUMNS / 16][4];
#pragma unroll
            for (int pair = 0; pair < WARP_COLUMNS / 16; ++pair) {
                const u32 column = own_column + 16 * pair + lane / 16 * 8;
                if (is_transposed) load_matrices<true>(b[pair], rights + (offset / 2 + lane % 16) * WIDE_PITCH + column * SIZE);
                else load_matrices(b[pair], rights + (column + lane % 8) * PITCH + offset + lane / 8 % 2 * 16);
            }
#pragma unroll
            for (int band = 0; band < ROWS / 16; ++band) {
                if (16 * band >= rows) break;
                load_matrices(a, lefts + (16 * band + lane % 16) * PITCH + offset + lane / 16 * 16);
#pragma unroll
                for (int tile = 0; tile < WARP_COLUMNS / 8; ++tile) {
                    // Tensor cores round sums towards zero, which float32 would show.
                    Tile part = {};
                    multiply_add(SIZE == 2 ? sums[band][tile] : part, a, b[tile / 2][tile % 2 * 2], b[tile / 2][tile % 2 * 2 + 1]);
                    for (int at = 0; at < 4 && SIZE == 4; ++at) sums[band][tile][at] += part[at];
                }
            }
        }
    }

#pragma unroll
    for (int at = 0; at < ROWS * WARP_COLUMNS / 32; ++at) {
        const int band = at / 16, tile = at / 4 % 4;
        const int row = 16 * band + at / 2 % 2 * 8 + lane / 4, column = first_column + own_column + 8 * tile + lane % 4 * 2 + at % 2;
        char *to = job.out + (first_row + row) * job.out_steps[0] + column * job.out_steps[1];
        const float sum = sums[band][tile][at % 4];
        if (row < rows && column < job.columns) store(to, SIZE, SIZE == 4 ? __float_as_uint(sum) : rounded_pair(sum, 0));
    }
}
