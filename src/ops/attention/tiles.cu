// Attention on tensor cores. A warp has 16 rows and takes KEYS keys at a time.
//
// A row is a query of one of the `group` heads that share their keys, so a decoder's one query still fills a tile. A
// block has `row_warps` warps for different rows, times as many as it has left for different keys, whose results it
// joins in the end. The grid goes over rows, splits of the keys, and COLUMNS columns of the result. Queries and keys
// that are too wide for shared memory go through it in pieces.
//
// Builds tiles_f16_64.ptx with -arch=compute_80 -DKIND=REAL -DSIZE=2 -DWIDTH=64
// Builds tiles_f16_128.ptx with -arch=compute_80 -DKIND=REAL -DSIZE=2 -DWIDTH=128
// Builds tiles_bf16_64.ptx with -arch=compute_80 -DKIND=BFLOAT -DSIZE=2 -DWIDTH=64
// Builds tiles_bf16_128.ptx with -arch=compute_80 -DKIND=BFLOAT -DSIZE=2 -DWIDTH=128
// Builds tiles_f32_64.ptx with -arch=compute_80 -DKIND=REAL -DSIZE=4 -DWIDTH=64
// Builds tiles_f32_128.ptx with -arch=compute_80 -DKIND=REAL -DSIZE=4 -DWIDTH=128
// Builds tiles_f16_64_turing.ptx with -arch=compute_75 -DKIND=REAL -DSIZE=2 -DWIDTH=64
// Builds tiles_f16_128_turing.ptx with -arch=compute_75 -DKIND=REAL -DSIZE=2 -DWIDTH=128
// Builds tiles_bf16_64_turing.ptx with -arch=compute_75 -DKIND=BFLOAT -DSIZE=2 -DWIDTH=64
// Builds tiles_bf16_128_turing.ptx with -arch=compute_75 -DKIND=BFLOAT -DSIZE=2 -DWIDTH=128
// Builds tiles_f32_64_turing.ptx with -arch=compute_75 -DKIND=REAL -DSIZE=4 -DWIDTH=64
// Builds tiles_f32_128_turing.ptx with -arch=compute_75 -DKIND=REAL -DSIZE=4 -DWIDTH=128

#include "ops/attention/job.cuh"
#include "ops/attention/products.cuh"

// tiles.rs has these too. The padding keeps the rows that a warp reads at once in different banks.
constexpr int COLUMNS = WIDTH, KEYS = 128 / SIZE, VALUE_PITCH = COLUMNS * SIZE + 16, RESULT_PITCH = COLUMNS + 8;

template <typename Combine>
__device__ float across_row(float value, Combine combine) {
    value = combine(value, __shfl_xor_sync(WHOLE_WARP, value, 1));
    return combine(value, __shfl_xor_sync(WHOLE_WARP, value, 2));
}

// What a block works on.
struct Share {
    u32 batch, first_head, first_row, rows, first_column;
};

// Joins the warps' results, which are in shared memory with each row's maximum and sum after its columns.
__device__ void finish(const Job &job, const Share &share, const float *results) {
    const u32 block_rows = 16 * job.row_warps, key_warps = blockDim.x / 32 / job.row_warps;
#pragma unroll 1
    for (u32 item = threadIdx.x; item < share.rows * (COLUMNS / 4); item += blockDim.x) {
        const u32 row = item / (COLUMNS / 4), own_column = item % (COLUMNS / 4) * 4, column = share.first_column + own_column;
        if (column >= job.value_width) continue;
        float most = minus_infinity(), sum = 0;
        float4 total = {};
#pragma unroll 2
        for (u32 warp = 0; warp < key_warps; ++warp) {
            const float *theirs = results + (warp * block_rows + row) * RESULT_PITCH;
            const float new_most = fmaxf(most, theirs[COLUMNS]), a = weight(most, new_most), b = weight(theirs[COLUMNS], new_most);
            const float4 part = *reinterpret_cast<const float4 *>(theirs + own_column);
            most = new_most, sum = a * sum + b * theirs[COLUMNS + 1];
            total = {a * total.x + b * part.x, a * total.y + b * part.y, a * total.z + b * part.z, a * total.w + b * part.w};
        }
        const u32 query = (share.first_row + row) / job.group, head = share.first_head + (share.first_row + row) % job.group;
        if (job.splits > 1) {
            float *partial = partial_of(job, blockIdx.y, share.batch, head, query);
            *reinterpret_cast<float4 *>(partial + column) = total;
            if (column == 0) partial[job.value_width] = most, partial[job.value_width + 1] = sum;
            continue;
        }
        const float factor = inverse(sum);
        total = {total.x * factor, total.y * factor, total.z * factor, total.w * factor};
        char *to = result_of(job, share.batch, head, query, column);
        if (SIZE == 4) *reinterpret_cast<float4 *>(to) = total;
        else *reinterpret_cast<uint2 *>(to) = {rounded_pair(total.x, total.y), rounded_pair(total.z, total.w)};
        if (job.log_sums && column == 0) store_log_sum(job, share.batch, head, query, most, sum);
    }
}

extern "C" __global__ __launch_bounds__(256) void devbound_attend_tiles(const __grid_constant__ Job job) {
    extern __shared__ __align__(16) char shared[];
    const u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32, row_warp = warp % job.row_warps, key_warp = warp / job.row_warps;
    const u32 block_rows = 16 * job.row_warps, block_keys = blockDim.x / 32 / job.row_warps * KEYS;
    const u32 all_rows = job.queries * job.group, row_blocks = (all_rows + block_rows - 1) / block_rows, groups = job.heads / job.group;
    // The last rows go first, since under a causal mask they take longest.
    const u32 first_row = (row_blocks - 1 - blockIdx.x % row_blocks) * block_rows, head_group = blockIdx.x / row_blocks;
    const Share share{head_group / groups, head_group % groups * job.group, first_row, min(block_rows, all_rows - first_row), blockIdx.z * COLUMNS};
    const int first_query = first_row / job.group, last_query = (first_row + share.rows - 1) / job.group;
    const int begin = max(first_query + job.earliest, 0) + blockIdx.y * job.keys_per_split;
    const int end = min(min(last_query + job.latest + 1, job.keys), begin + job.keys_per_split);

    const u32 key_bytes = job.key_width * SIZE, key_pitch = job.piece_bytes + 16;
    char *const queries = shared, *const keys = queries + block_rows * key_pitch, *const values = keys + block_keys * key_pitch;
    const char *all_keys = row_of(job.key, share.batch, share.first_head / job.heads_per_key, 0);
    const char *all_values = row_of(job.value, share.batch, share.first_head / job.heads_per_value, 0) + share.first_column * SIZE;
    const auto fetch_values = [&](int first) {
        const char *from = all_values + first * job.value.steps[2];
        const u32 bytes = (job.value_width - share.first_column) * SIZE;
        fetch(values, VALUE_PITCH, first < end ? block_keys : 0, end - first, bytes, [&](u32 row) { return from + row * job.value.steps[2]; });
    };
    const auto row_in = [&](const Operand &operand, u32 row) {
        const u32 query = job.group == 1 ? first_row + row : (first_row + row) / job.group;
        return row_of(operand, share.batch, share.first_head + first_row + row - query * job.group, query);
    };
    const auto fetch_piece = [&](int first, u32 offset, bool with_queries) {
        const char *from = all_keys + first * job.key.steps[2] + offset;
        fetch(keys, key_pitch, first < end ? block_keys : 0, end - first, key_bytes - offset, [&](u32 row) { return from + row * job.key.steps[2]; });
        if (with_queries) fetch(queries, key_pitch, block_rows, share.rows, key_bytes - offset, [&](u32 row) { return row_in(job.query, row) + offset; });
    };
    fetch_piece(begin, 0, true);

    // Each list has one entry for each of the lane's two rows. One beyond the last repeats it.
    int earliest[2], latest[2];
    const char *biases[2];
    float most[2], sums[2] = {};
    for (int half = 0; half < 2; ++half) {
        const u32 row = min(16 * row_warp + 8 * half + lane / 4, share.rows - 1);
        const int query = (first_row + row) / job.group;
        earliest[half] = query + job.earliest, latest[half] = min(query + job.latest, end - 1);
        biases[half] = row_in(job.bias, row), most[half] = minus_infinity();
    }
    Tile results[COLUMNS / 8] = {};

    // The values arrive while the scores are computed, and the next keys while the values are added.
#pragma unroll 1
    for (int block_first = begin; block_first < end; block_first += block_keys) {
        const int first = block_first + key_warp * KEYS, own_first = first + lane % 4 * 2;
        const bool is_busy = first < end && 16 * row_warp < share.rows;
        fetch_values(block_first);
        u32 bias_bits[KEYS / 8][4] = {};
        if (is_busy && job.bias.start) {
#pragma unroll
            for (int at = 0; at < KEYS / 2; ++at) {
                const int key = own_first + at / 4 * 8 + at % 2;
                if (key < end) bias_bits[at / 4][at % 4] = load(biases[at / 2 % 2] + i64(own_first) * SIZE + (key - own_first) * SIZE, SIZE);
            }
        }
        await<1>();
        Tile scores[KEYS / 8] = {};
#pragma unroll 1
        for (u32 offset = job.piece_bytes;; offset += job.piece_bytes) {
            if (is_busy) add_scores<KEYS>(scores, queries + 16 * row_warp * key_pitch, keys + key_warp * KEYS * key_pitch, key_pitch);
            await<0>();
            const bool is_last = offset >= key_bytes;
            fetch_piece(is_last ? block_first + block_keys : block_first, is_last ? 0 : offset, job.piece_bytes < key_bytes);
            if (is_last) break;
            await<0>();
        }
        if (is_busy) {
            if (job.bias.start) {
#pragma unroll
                for (int at = 0; at < KEYS / 2; ++at) {
                    const float score = fmaf(scores[at / 4][at % 4], job.scale, as_float({KIND, SIZE}, bias_bits[at / 4][at % 4]));
                    scores[at / 4][at % 4] = score < job.lowest ? minus_infinity() : score;
                }
            } else {
#pragma unroll
                for (int at = 0; at < KEYS / 2; ++at) scores[at / 4][at % 4] *= job.scale;
            }
            if (first < earliest[1] || first + KEYS - 1 > latest[0]) {
#pragma unroll
                for (int at = 0; at < KEYS / 2; ++at) {
                    const int key = own_first + at / 4 * 8 + at % 2;
                    if (key < earliest[at / 2 % 2] || key > latest[at / 2 % 2]) scores[at / 4][at % 4] = minus_infinity();
                }
            }
#pragma unroll
            for (int half = 0; half < 2; ++half) {
                float new_most = most[half];
                for (Tile &tile : scores) new_most = fmaxf(new_most, fmaxf(tile[2 * half], tile[2 * half + 1]));
                new_most = across_row(new_most, [](float a, float b) { return fmaxf(a, b); });
                const float fading = weight(most[half], new_most);
                most[half] = new_most, sums[half] *= fading;
                for (int at = 2 * half; at < 2 * half + 2; ++at) {
                    for (Tile &tile : scores) sums[half] += tile[at] = weight(tile[at], new_most);
                    for (Tile &tile : results) tile[at] *= fading;
                }
            }
            add_values<KEYS, COLUMNS, VALUE_PITCH>(results, scores, values + key_warp * KEYS * VALUE_PITCH);
        }
        __syncthreads();
    }

    await<0>();
    float *const joined = reinterpret_cast<float *>(shared);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
        float *row = joined + (16 * warp + 8 * half + lane / 4) * RESULT_PITCH;
#pragma unroll
        for (int tile = 0; tile < COLUMNS / 8; ++tile) {
            *reinterpret_cast<float2 *>(row + 8 * tile + lane % 4 * 2) = {results[tile][2 * half], results[tile][2 * half + 1]};
        }
        const float sum = across_row(sums[half], [](float a, float b) { return a + b; });
        if (lane % 4 == 0) row[COLUMNS] = most[half], row[COLUMNS + 1] = sum;
    }
    __syncthreads();
    finish(job, share, joined);
}
