// Attention on any GPU, strides and head size, without tensor cores; and the joining of results for split keys.

#include "ops/attention/job.cuh"

constexpr int COLUMNS_PER_LANE = 4, COLUMNS = 32 * COLUMNS_PER_LANE;

// A warp has one query and some columns of its result. Its lanes take a key each, and then columns.
extern "C" __global__ void devbound_attend_rows(const __grid_constant__ Job job) {
    const u64 lane = threadIdx.x % 32, parts = max((job.value_width + COLUMNS - 1) / COLUMNS, 1);
    for (u64 item = first_item() / 32; item < parts * job.queries * job.heads * job.batch; item += item_stride() / 32) {
        const i64 first_column = item % parts * COLUMNS + lane, query = item / parts % job.queries;
        const i64 head = item / parts / job.queries % job.heads, batch = item / parts / job.queries / job.heads;
        const char *own = row_of(job.query, batch, head, query);
        const i64 end = min(query + job.latest + 1, i64(job.keys));
        float most = minus_infinity(), sum = 0, results[COLUMNS_PER_LANE] = {};
        for (i64 first = max(query + job.earliest, 0ll); first < end; first += 32) {
            float score = minus_infinity();
            if (first + lane < end) {
                const char *key = row_of(job.key, batch, head / job.heads_per_key, first + lane);
                score = 0;
#pragma unroll 2
                for (i64 at = 0; at < job.key_width; ++at) {
                    score += load_float(job.element, own + at * job.query.steps[3]) * load_float(job.element, key + at * job.key.steps[3]);
                }
                score *= job.scale;
                if (job.bias.start) score += load_float(job.bias_element, row_of(job.bias, batch, head, query) + (first + lane) * job.bias.steps[3]);
                if (score < job.lowest) score = minus_infinity();
            }
            float new_most = fmaxf(most, score);
            for (int gap = 16; gap > 0; gap /= 2) new_most = fmaxf(new_most, __shfl_xor_sync(WHOLE_WARP, new_most, gap));
            const float fading = weight(most, new_most), own_weight = weight(score, new_most);
            float added = 0, additions[COLUMNS_PER_LANE] = {};
#pragma unroll 1
            for (int key = 0; key < min(end - first, 32ll); ++key) {
                const float share = __shfl_sync(WHOLE_WARP, own_weight, key);
                const char *value = row_of(job.value, batch, head / job.heads_per_value, first + key);
                added += share;
                for (int at = 0; at < COLUMNS_PER_LANE; ++at) {
                    const i64 column = first_column + 32 * at;
                    if (column < job.value_width) additions[at] += share * load_float(job.element, value + column * job.value.steps[3]);
                }
            }
            most = new_most, sum = sum * fading + added;
            for (int at = 0; at < COLUMNS_PER_LANE; ++at) results[at] = results[at] * fading + additions[at];
        }
        for (int at = 0; at < COLUMNS_PER_LANE; ++at) {
            const i64 column = first_column + 32 * at;
            if (column < job.value_width) store_float(job.element, result_of(job, batch, head, query, column), results[at] * inverse(sum));
        }
        if (job.log_sums && first_column == 0) store_log_sum(job, batch, head, query, most, sum);
    }
}

// A thread has one element of the result.
extern "C" __global__ void devbound_join_splits(const __grid_constant__ Job job) {
    for (u32 item = first_item(); item < job.value_width * job.queries * job.heads * job.batch; item += item_stride()) {
        const u32 column = item % job.value_width, row = item / job.value_width, query = row % job.queries;
        const u32 head = row / job.queries % job.heads, batch = row / job.queries / job.heads;
        float most = minus_infinity(), sum = 0, result = 0;
#pragma unroll 4
        for (int split = 0; split < job.splits; ++split) {
            const float *partial = partial_of(job, split, batch, head, query);
            const float own_most = partial[job.value_width], new_most = fmaxf(most, own_most);
            const float fading = weight(most, new_most), share = weight(own_most, new_most);
            most = new_most, sum = sum * fading + share * partial[job.value_width + 1];
            result = result * fading + share * partial[column];
        }
        store_float(job.element, result_of(job, batch, head, query, column), result * inverse(sum));
        if (job.log_sums && column == 0) store_log_sum(job, batch, head, query, most, sum);
    }
}
