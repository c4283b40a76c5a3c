// Fused attention against its definition, in each way that its work can be divided.

#include <algorithm>

#include "checks.hpp"

using Count = const int64_t *;
using Maybe = const Tensor *;

extern "C" {
int aoti_torch_cuda__scaled_dot_product_cudnn_attention(Tensor, Tensor, Tensor, Maybe, int32_t, double, int32_t, int32_t, const double *,
                                                        Tensor *, Tensor *, Tensor *, Tensor *, int64_t *, int64_t *, Tensor *, Tensor *, Tensor *);
int aoti_torch_cuda__scaled_dot_product_flash_attention(Tensor, Tensor, Tensor, double, int32_t, int32_t, const double *, Tensor *,
                                                        Tensor *, Tensor *, Tensor *, int64_t *, int64_t *, Tensor *, Tensor *, Tensor *);
int aoti_torch_cuda__efficient_attention_forward(Tensor, Tensor, Tensor, Maybe, Maybe, Maybe, Count, Count, double, int64_t, int32_t,
                                                 const double *, Maybe, Count, Tensor *, Tensor *, Tensor *, Tensor *, int64_t *, int64_t *);
int aoti_torch_cuda__flash_attention_forward_v2(Tensor, Tensor, Tensor, Maybe, Maybe, int64_t, int64_t, double, int32_t, int32_t, const double *,
                                                Count, Count, Maybe, Maybe, Maybe, Count, Tensor *, Tensor *, Tensor *, Tensor *, Tensor *);
int aoti_torch_cuda_permute(Tensor, Count, int64_t, Tensor *);
}

constexpr int64_t ANY = 1 << 20;

static Tensor swapped(Tensor tensor) { return get(aoti_torch_cuda_permute, tensor, Sizes{0, 2, 1, 3}.data(), 4); }

// Multiples of 1/32, which every type holds.
static Tensor sample(Type type, const Sizes &shape) {
    static uint32_t state = 1;
    Values values(1009);
    for (double &value : values) value = int((state = state * 1664525 + 1013904223) >> 25) / 32.0 - 2;
    return make(type, shape, values);
}

struct Problem {
    Type type;
    int64_t heads, key_heads, queries, keys, width, value_width = width, batch = 1;
    Tensor query = swapped(sample(type, {batch, queries, heads, width}));
    Tensor key = sample(type, {batch, key_heads, keys, width}), value = sample(type, {batch, key_heads, keys, value_width});

    // A query sees the keys from `earliest` to `latest` places after its own. The bias repeats until each query has a row.
    void expect(Tensor out, int64_t earliest, int64_t latest, const Values &bias = {}, Tensor log_sums = nullptr) const {
        const Values q = read(query), k = read(key), v = read(value), actual = read(out), logs = log_sums ? read(log_sums) : Values{};
        const double tolerance = type == F32 ? 3e-6 : type == F16 ? 2e-3 : 2e-2;
        require(shape_of(out) == Sizes{batch, heads, queries, value_width}, " for the shape");
        for (int64_t row = 0; row < batch * heads * queries; ++row) {
            const int64_t place = row % queries, first_key = row / queries / (heads / key_heads) * keys;
            Values sums(value_width);
            const double *biases = bias.empty() ? nullptr : &bias[row * keys % bias.size()];
            // A bias near the end of float32's range masks its key, even if no other is left.
            const double best = biases ? std::max(*std::max_element(biases, biases + keys), -1e30) : 0;
            double total = 0;
            for (int64_t at = std::max<int64_t>(place + earliest, 0); at < std::min(place + latest + 1, keys); ++at) {
                double score = 0;
                for (int64_t i = 0; i < width; ++i) score += q[row * width + i] * k[(first_key + at) * width + i];
                const double weight = std::exp(score / std::sqrt(width) + (biases ? biases[at] - best : 0));
                for (int64_t i = 0; i < value_width; ++i) sums[i] += weight * v[(first_key + at) * value_width + i];
                total += weight;
            }
            for (int64_t i = 0; i < value_width; ++i) {
                const double wanted = total == 0 ? 0 : sums[i] / total;
                const double found = actual[row * value_width + i];
                // A score is rounded to float32 along with its bias.
                const double slack = total == 0 ? 0 : std::abs(best) * 1e-7;
                require(std::isnan(wanted) ? std::isnan(found) : std::abs(found - wanted) <= tolerance + slack, " in row " + std::to_string(row));
            }
            require(!log_sums || total == 0 || std::abs(logs[row] - std::log(total) - best) < 1e-4, " for a log sum");
        }
    }

    void check_cudnn(bool is_causal, double dropout = 0) const {
        Tensor out, log_sums;
        ok(aoti_torch_cuda__scaled_dot_product_cudnn_attention(query, key, value, {}, 1, dropout, is_causal, 0, {}, &out, &log_sums, {}, {}, {}, {}, {}, {}, {}));
        require(strides_of(swapped(out)) == strides_of(empty(type, shape_of(swapped(out)))) || heads == 1, " for the strides");
        expect(out, -ANY, is_causal ? 0 : ANY, {}, log_sums);
    }

    // `bias_of` takes a key, and the number of a row of the bias. Those are for each of `rows` and `bias_heads`.
    template <class Function> void check_mask(int64_t rows, int64_t bias_heads, Function bias_of) const {
        Values values;
        for (int64_t at = 0; at < rows * bias_heads * keys; ++at) values.push_back(bias_of(at % keys, at / keys));
        const Tensor bias = make(type, {rows, bias_heads, 1, keys}, values);
        Tensor out;
        ok(aoti_torch_cuda__scaled_dot_product_cudnn_attention(query, key, value, &bias, 0, 0, 0, 0, {}, &out, {}, {}, {}, {}, {}, {}, {}, {}));
        expect(out, -ANY, ANY, read(view(bias, {batch, heads, 1, keys}, {rows > 1 ? bias_heads * keys : 0, bias_heads > 1 ? keys : 0, 0, 1})));
    }

    void check_flash(bool is_causal) const {
        Tensor out, log_sums;
        ok(aoti_torch_cuda__scaled_dot_product_flash_attention(query, key, value, 0, is_causal, 0, {}, &out, &log_sums, {}, {}, {}, {}, {}, {}, {}));
        expect(out, -ANY, is_causal ? keys - queries : ANY, {}, log_sums);
    }

    Tensor efficient(int64_t mask_kind, Maybe bias, Count window = {}, Maybe starts = {}) const {
        Tensor out;
        ok(aoti_torch_cuda__efficient_attention_forward(swapped(query), swapped(key), swapped(value), bias, starts, starts, {}, {}, 0,
                                                        mask_kind, 0, {}, {}, window, &out, {}, {}, {}, {}, {}));
        return swapped(out);
    }

    Tensor flash_window(int64_t before, int64_t after, Maybe alibi = {}, Maybe pages = {}) const {
        Tensor out;
        ok(aoti_torch_cuda__flash_attention_forward_v2(swapped(query), swapped(key), swapped(value), {}, {}, queries, keys, 0, 0, 0, {},
                                                       &before, &after, {}, alibi, pages, {}, &out, {}, {}, {}, {}));
        return swapped(out);
    }
};

CHECK(attention_takes_every_type_and_head_size) {
    for (Type type : {F16, BF16, F32}) {
        Problem{type, 2, 2, 19, 70, 40, 24, 2}.check_cudnn(false);
        Problem{type, 1, 1, 17, 33, 256, 200}.check_cudnn(false);
    }
}

CHECK(heads_that_are_too_wide_for_shared_memory_go_in_pieces) {
    for (Type type : {F16, BF16, F32}) Problem{type, 1, 1, 17, 70, 1560, 24}.check_cudnn(false);
}

CHECK(bfloat16_heads_of_some_size_are_attended) { Problem{BF16, 1, 1, 200, 400, 128, 8}.check_cudnn(false); }

CHECK(a_causal_mask_starts_at_the_corner_that_its_import_defines) {
    for (auto [queries, keys] : {std::pair{5, 90}, {90, 5}, {70, 70}}) {
        const Problem problem{F16, 2, 2, queries, keys, 16};
        problem.check_cudnn(true);
        problem.check_flash(true);
        problem.expect(problem.efficient(1, {}), -ANY, 0);
        problem.expect(problem.efficient(2, {}), -ANY, keys - queries);
    }
}

CHECK(heads_share_keys_and_long_keys_are_split) {
    Problem{BF16, 6, 2, 9, 40, 32}.check_flash(true);
    Problem{BF16, 4, 1, 1, 2500, 32}.check_flash(false);
    Problem{F32, 1, 1, 3, 1100, 8}.check_flash(true);
}

CHECK(one_query_takes_every_type_head_size_and_mask) {
    const int64_t window = 7;
    for (Type type : {F16, BF16, F32}) {
        for (auto [keys, width] : {std::pair{1, 8}, {300, 64}, {131, 40}, {70, 128}}) {
            const Problem problem{type, 4, 2, 1, keys, width, width, 2};
            problem.check_cudnn(true);
            problem.check_flash(true);
            problem.expect(problem.flash_window(window, 0), keys - 1 - window, ANY);
        }
        const Problem problem{type, 2, 2, 1, 300, 64};
        Values values = read(sample(type, {300}));
        for (int masked : {0, 270, 300}) {
            std::fill_n(values.begin(), masked, -INFINITY);
            const Tensor bias = make(type, {1, 1, 1, 300}, values);
            problem.expect(problem.efficient(0, &bias), -ANY, ANY, values);
        }
    }
}

// Each has keys enough to be split, and for the masked ones to be skipped.
static std::vector<Problem> long_caches() { return {{BF16, 6, 2, 1, 600, 64}, {F16, 3, 1, 1, 300, 128, 128, 2}, {F32, 2, 2, 1, 420, 40, 40, 2}}; }

static double lowest(Type type) { return type == F16 ? -65504 : type == BF16 ? -0x1.fep127 : -0x1.fffffep127; }

CHECK(one_query_skips_masked_keys_whatever_value_masks_them) {
    for (const Problem &problem : long_caches()) {
        const int64_t keys = problem.keys;
        const auto keeping = [&](int64_t first, int64_t end, double masked) {
            problem.check_mask(1, 1, [=](int64_t key, int64_t) { return key >= first && key < end ? key % 5 / 2.0 : masked; });
        };
        keeping(0, 1, -INFINITY);
        keeping(keys - 1, keys, lowest(problem.type));
        keeping(7, keys - 9, -65536);
        keeping(keys / 2, keys / 2 + 33, -1e4);
        // These still have a weight.
        keeping(40, 50, -3);
        // With no key left, what matters is whether the mask counts as a number.
        for (double masked : {-double(INFINITY), lowest(problem.type), -1e4}) keeping(0, 0, masked);
    }
}

CHECK(each_row_and_head_of_one_query_may_have_its_own_mask) {
    for (const Problem &problem : long_caches()) {
        const int64_t keys = problem.keys;
        // Windows that lie apart, of which the second is empty, and then left padding with holes.
        const auto window = [=](int64_t key, int64_t row) { return row != 1 && key / 45 == row * 5 % 6 ? 0 : -INFINITY; };
        const auto padded = [=](int64_t key, int64_t row) { return key >= keys - 290 + 50 * row && key % 7 ? 0 : -1e4; };
        problem.check_mask(problem.batch, problem.heads, window);
        problem.check_mask(1, problem.heads, padded);
        problem.check_mask(problem.batch, 1, padded);
    }
}

CHECK(a_nan_among_masked_keys_spoils_only_its_head) {
    for (const Problem &problem : long_caches()) {
        const auto bias_of = [&](int64_t key, int64_t row) { return key < 20 ? 0 : row == 1 && key == problem.keys - 2 ? NAN : -INFINITY; };
        problem.check_mask(problem.batch, problem.heads, bias_of);
    }
}

CHECK(one_query_takes_any_group_of_heads) {
    for (int64_t group : {1, 2, 3, 5, 8, 11})
        Problem{BF16, group, 1, 1, 200, group % 2 ? 256 : 96}.check_mask(1, 1, [](int64_t key, int64_t) { return key < 3 ? -INFINITY : 0; });
}

CHECK(many_rows_share_a_block) { Problem{F16, 40, 40, 120, 20, 8, 8, 2}.check_flash(true); }

CHECK(a_query_whose_keys_are_all_masked_gives_zeros) {
    for (int64_t width : {16, 5}) {
        const Problem problem{F32, 2, 2, 6, 45, width};
        Values values = read(sample(F32, {6, 45}));
        std::fill(values.begin() + 45, values.begin() + 130, -INFINITY);
        const Tensor bias = make(F32, {1, 1, 6, 45}, values);
        problem.expect(problem.efficient(0, &bias), -ANY, ANY, values);
    }
}

CHECK(a_window_limits_both_sides) {
    const Problem problem{F16, 2, 1, 100, 150, 16};
    const int64_t window = 7;
    problem.expect(problem.flash_window(30, 4), 50 - 30, 50 + 4);
    problem.expect(problem.flash_window(-1, 0), -ANY, 50);
    problem.expect(problem.efficient(1, {}, &window), 1 - window, 0);
}

CHECK(heads_of_odd_sizes_are_attended_without_tensor_cores) {
    for (Type type : {F16, BF16, F32}) Problem{type, 4, 2, 7, 37, 5, 131}.check_cudnn(true);
}

CHECK(no_keys_give_zeros_and_no_queries_nothing) {
    Problem{F16, 2, 2, 3, 0, 16}.check_flash(false);
    Problem{F16, 2, 2, 0, 3, 16}.check_flash(false);
}

static Problem tiny() { return {F16, 1, 1, 2, 2, 8}; }

CHECK(dropout_is_refused_by_name) { tiny().check_cudnn(false, 0.1); }

CHECK(alibi_is_refused_by_name) {
    const Tensor slopes = sample(F32, {1});
    tiny().flash_window(-1, -1, &slopes);
}

CHECK(a_paged_cache_is_refused_by_name) {
    const Tensor pages = make(I32, {1, 1}, {0});
    tiny().flash_window(-1, -1, {}, &pages);
}

CHECK(packed_sequences_are_refused_by_name) {
    const Tensor starts = make(I32, {2}, {0, 2});
    tiny().efficient(0, {}, {}, &starts);
}

CHECK(heads_that_do_not_divide_are_refused) { Problem{F16, 3, 2, 2, 2, 8}.check_flash(false); }
