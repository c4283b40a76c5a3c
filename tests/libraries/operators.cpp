// Indexing, scattering, sorting, random numbers and conversion, in the cases that no exported fixture reaches.

#include <algorithm>
#include <numeric>

#include "checks.hpp"

extern "C" {
int aoti_torch_cuda_index_Tensor(Tensor, const Tensor **, int64_t, Tensor *);
int aoti_torch_cuda_index_put(Tensor, const Tensor **, int64_t, Tensor, int32_t, Tensor *);
int aoti_torch_index_put_out(Tensor, Tensor, const Tensor *, uint32_t, Tensor, bool);
int aoti_torch_cuda_scatter_src_out(Tensor, Tensor, int64_t, Tensor, Tensor);
int aoti_torch_cuda_scatter_value_out(Tensor, Tensor, int64_t, Tensor, double);
int aoti_torch_cuda_scatter_reduce_two_out(Tensor, Tensor, int64_t, Tensor, Tensor, const char *, int32_t);
int aoti_torch_cuda_sort(Tensor, int64_t, int32_t, Tensor *, Tensor *);
int aoti_torch_cuda_topk(Tensor, int64_t, int64_t, int32_t, int32_t, Tensor *, Tensor *);
int aoti_torch_cuda_rand(const int64_t *, int64_t, const Type *, void *, void *, int32_t, void *, Tensor *);
int aoti_torch_cuda_randn(const int64_t *, int64_t, const Type *, void *, void *, int32_t, void *, Tensor *);
int aoti_torch_cuda_randint_low_out(Tensor, int64_t, int64_t, const int64_t *, int64_t);
}

constexpr Type NUMBERS[] = {U8, I8, I16, I32, I64, F16, BF16, F32, F64};

static Tensor counting(Type type, const Sizes &shape, const Sizes &strides = {}) {
    Values values(100);
    std::iota(values.begin(), values.end(), 0);
    return make(type, shape, values, strides);
}

static Tensor indices(const Values &values) { return make(I64, {int64_t(values.size())}, values); }

static Tensor select(Tensor source, const std::vector<Tensor> &list) {
    std::vector<const Tensor *> optional;
    for (const Tensor &index : list) optional.push_back(index ? &index : nullptr);
    return get(aoti_torch_cuda_index_Tensor, source, optional.data(), optional.size());
}

static Tensor put(Tensor target, const std::vector<Tensor> &list, Tensor values, bool accumulates = false) {
    return ok(aoti_torch_index_put_out(target, target, list.data(), list.size(), values, accumulates)), target;
}

static std::pair<Tensor, Tensor> sorted(Tensor source, int64_t dim, bool descends) {
    Tensor values, positions;
    return ok(aoti_torch_cuda_sort(source, dim, descends, &values, &positions)), std::pair(values, positions);
}

CHECK(a_copy_converts_as_pytorch_does) {
    const Tensor source = make(F64, {6}, {1.00390625, 1.01171875, -2.75, 0.25, 0, 300});
    expect(copied(empty(BF16, {6}), source), {6}, {1, 1.015625, -2.75, 0.25, 0, 300});
    expect(copied(empty(I16, {6}), source), {6}, {1, 1, -2, 0, 0, 300});
    expect(copied(empty(BOOL, {6}), source), {6}, {1, 1, 1, 1, 0, 1});
    expect(copied(empty(U8, {2, 2}, {1, 2}), make(I32, {2}, {-1, 258})), {2, 2}, {255, 2, 255, 2});
    require(read<uint16_t>(make(F16, {3}, {1, -2, 1e6}), F16) == std::vector<uint16_t>{0x3c00, 0xc000, 0x7c00});
    require(read<uint16_t>(make(BF16, {2}, {1, NAN}), BF16) == std::vector<uint16_t>{0x3f80, 0x7fc0});
}

CHECK(indices_broadcast_and_count_from_the_end) {
    for (Type type : NUMBERS) {
        const Tensor cube = counting(type, {2, 3, 4}), rows = make(I32, {2, 1}, {-1, 0});
        expect(select(cube, {nullptr, rows, indices({3, -4})}), {2, 2, 2}, {11, 8, 3, 0, 23, 20, 15, 12});
        expect(select(cube, {indices({1, 0}), nullptr, indices({-1})}), {2, 3}, {15, 19, 23, 3, 7, 11});
        expect(select(cube, {make(I64, {}, {1}), indices({})}), {0, 4}, {});
    }
}

CHECK(a_selection_keeps_the_order_of_its_source) {
    const Tensor result = select(counting(F32, {2, 2, 3}, {6, 1, 2}), {indices({1})});
    expect(result, {1, 2, 3}, {6, 7, 8, 9, 10, 11});
    require(strides_of(result) == Sizes{6, 1, 2});
}

CHECK(a_mask_selects_in_row_major_order) {
    const Tensor cube = counting(F16, {2, 3, 2});
    expect(select(cube, {make(BOOL, {2, 3}, {0, 1, 1, 1, 0, 0}, {1, 2})}), {3, 2}, {2, 3, 4, 5, 6, 7});
    expect(select(cube, {nullptr, make(BOOL, {3}, {1, 0, 1}), indices({1, 0})}), {2, 2}, {1, 4, 7, 10});
    expect(select(cube, {make(BOOL, {2}, {0})}), {0, 3, 2}, {});
}

CHECK(index_put_writes_and_accumulates_in_every_type) {
    for (Type type : NUMBERS) {
        const auto grid = [&] { return counting(type, {2, 3}, {1, 2}); };
        const Tensor pair = make(type, {2}, {10, 20}), mask = make(BOOL, {2, 3}, {0, 1, 0, 0, 0, 1});
        expect(put(grid(), {nullptr, indices({-1, 0})}, pair), {2, 3}, {20, 1, 10, 20, 4, 10});
        expect(put(grid(), {indices({1, 1}), indices({2, -1})}, pair, true), {2, 3}, {0, 1, 2, 3, 4, 35});
        expect(put(grid(), {mask}, pair), {2, 3}, {0, 10, 2, 3, 4, 20});
        expect(put(grid(), {mask}, make(type, {1, 1}, {7}), true), {2, 3}, {0, 8, 2, 3, 4, 12});
        expect(put(grid(), {nullptr, make(BOOL, {3}, {1, 0, 1})}, view(pair, {2, 1}, {1, 1})), {2, 3}, {10, 1, 10, 20, 4, 20});
    }
    expect(put(make(BOOL, {3}, {0}), {make(I64, {256}, {1})}, make(BOOL, {}, {1}), true), {3}, {0, 1, 0});
    expect(put(make(BF16, {1}, {0}), {make(I64, {512}, {0})}, make(BF16, {}, {1}), true), {1}, {512});
}

CHECK(a_functional_index_put_leaves_its_source_alone) {
    const Tensor source = counting(F32, {3}), index = indices({1}), *list[] = {&index};
    expect(get(aoti_torch_cuda_index_put, source, list, 1, make(F32, {}, {9}), 0), {3}, {0, 9, 2});
    expect(source, {3}, {0, 1, 2});
}

CHECK(scatter_uses_as_much_of_its_source_as_there_are_indices) {
    for (Type type : NUMBERS) {
        const Tensor out = empty(type, {2, 3}, {1, 2}), start = make(type, {2, 3}, {9}), index = make(I64, {2, 2}, {2, 0, 1, 2});
        ok(aoti_torch_cuda_scatter_src_out(out, start, -1, index, counting(type, {3, 4})));
        expect(out, {2, 3}, {1, 9, 0, 9, 4, 5});
        ok(aoti_torch_cuda_scatter_value_out(out, start, 0, make(I64, {1, 2}, {1, 0}), 7));
        expect(out, {2, 3}, {9, 7, 9, 7, 9, 9});
    }
}

static Tensor reduced(Type type, const char *how, bool includes_self, const Values &source) {
    const Tensor out = make(type, {3}, {4, 5, 6});
    ok(aoti_torch_cuda_scatter_reduce_two_out(out, out, 0, indices({0, 0, 2}), make(type, {3}, source), how, includes_self));
    return out;
}

CHECK(scatter_reduces_in_every_way_with_and_without_the_target) {
    const std::map<std::string, std::pair<Values, Values>> answers = {
        {"sum", {{12, 5, 14}, {8, 5, 8}}}, {"prod", {{28, 5, 48}, {7, 5, 8}}}, {"mean", {{4, 5, 7}, {4, 5, 8}}},
        {"amin", {{1, 5, 6}, {1, 5, 8}}},  {"amax", {{7, 5, 8}, {7, 5, 8}}},
    };
    for (Type type : NUMBERS) {
        for (const auto &[how, answer] : answers) {
            expect(reduced(type, how.c_str(), true, {1, 7, 8}), {3}, answer.first);
            expect(reduced(type, how.c_str(), false, {1, 7, 8}), {3}, answer.second);
        }
    }
    expect(reduced(I32, "mean", false, {-1, -2, -8}), {3}, {-2, 5, -8});
    expect(reduced(I8, "amax", false, {-1, -2, -8}), {3}, {-1, 5, -8});
    expect(reduced(F32, "amin", true, {NAN, 1, -8}), {3}, {NAN, 5, -8});
    expect(reduced(F16, "amax", true, {NAN, 9, -8}), {3}, {NAN, 5, 6});
}

CHECK(a_sort_puts_nan_last_and_keeps_ties_in_order) {
    for (Type type : {F16, BF16, F32, F64}) {
        const Tensor source = make(type, {7}, {0.0, -NAN, -1, INFINITY, -0.0, NAN, -2});
        expect(sorted(source, 0, false).second, {7}, {6, 2, 0, 4, 3, 1, 5});
        expect(sorted(source, 0, true).second, {7}, {1, 5, 3, 0, 4, 2, 6});
        expect(sorted(source, 0, true).first, {7}, {NAN, NAN, INFINITY, 0, 0, -1, -2});
    }
    expect(sorted(make(I8, {3}, {5, -128, 127}), 0, false).first, {3}, {-128, 5, 127});
    expect(sorted(make(U8, {3}, {200, 0, 127}), 0, false).first, {3}, {0, 127, 200});
}

CHECK(a_sort_takes_any_dimension_strides_and_size) {
    const auto [values, positions] = sorted(make(I64, {3, 2}, {3, -1, 1, 7, 2, 0}, {1, 3}), -2, false);
    expect(values, {3, 2}, {1, -1, 2, 0, 3, 7});
    expect(positions, {3, 2}, {1, 0, 2, 2, 0, 1});
    require(strides_of(values) == Sizes{1, 3} && strides_of(positions) == Sizes{1, 3});
    expect(sorted(make(F32, {}, {4}), 0, false).first, {}, {4});
    expect(sorted(make(F32, {2, 1}, {4}), 1, false).second, {2, 1}, {0, 0});
    expect(sorted(empty(F32, {2, 0}), 1, false).first, {2, 0}, {});
}

CHECK(a_row_as_long_as_a_vocabulary_is_sorted) {
    const int64_t length = 32003;
    Values values(length), order(length);
    for (int64_t at = 0; at < length; ++at) values[at] = at * 7919 % 1009, order[at] = at;
    std::stable_sort(order.begin(), order.end(), [&](size_t a, size_t b) { return values[a] > values[b]; });
    expect(sorted(make(F32, {1, length}, values), 1, true).second, {1, length}, order);
}

CHECK(topk_gives_the_first_few_of_a_sort) {
    Tensor values, positions;
    ok(aoti_torch_cuda_topk(make(F32, {2, 4}, {1, 9, 3, 7, 8, 2, 6, 4}), 2, -1, true, true, &values, &positions));
    expect(values, {2, 2}, {9, 7, 8, 6});
    expect(positions, {2, 2}, {1, 3, 0, 2});
}

CHECK(topk_of_long_rows_keeps_ties_in_order_for_any_count) {
    const int64_t length = 9001;
    Values values(length), order(length);
    for (int64_t at = 0; at < length; ++at) values[at] = at * 7919 % 1009 - 500, order[at] = at;
    std::stable_sort(order.begin(), order.end(), [&](size_t a, size_t b) { return values[a] < values[b]; });
    for (Type type : {F16, I64}) {
        const Tensor source = make(type, {length}, values);
        for (int64_t count : {1, 50, 1024, 2049, 5000}) {
            Tensor best, positions;
            ok(aoti_torch_cuda_topk(source, count, 0, false, true, &best, &positions));
            Values first(order.begin(), order.begin() + count);
            expect(positions, {count}, first);
            for (double &it : first) it = values[it];
            expect(best, {count}, first);
        }
    }
}

CHECK(a_sort_keeps_the_bits_of_each_zero_and_nan) {
    const Tensor source = make(F32, {5}, {-NAN, 0.0, NAN, -0.0, -1});
    const std::vector<uint32_t> bits = read<uint32_t>(source, F32);
    require(read<uint32_t>(sorted(source, 0, false).first, F32) == std::vector{bits[4], bits[1], bits[3], bits[0], bits[2]});
}

// The bounds are seven or more standard errors wide.
static void expect_moments(const Values &values, double mean, double deviation) {
    double sum = 0, squares = 0;
    for (double value : values) sum += (value - mean) / deviation, squares += std::pow((value - mean) / deviation, 2);
    require(std::abs(sum / values.size()) < 0.1 && std::abs(squares / values.size() - 1) < 0.11);
}

CHECK(random_numbers_have_their_range_mean_and_spread) {
    const int64_t count = 8192;
    for (Type type : {F16, BF16, F32, F64}) {
        const Values uniform = read(get(aoti_torch_cuda_rand, &count, 1, &type, nullptr, nullptr, 0, nullptr));
        require(std::all_of(uniform.begin(), uniform.end(), [](double value) { return value >= 0 && value < 1; }));
        expect_moments(uniform, 0.5, std::sqrt(1.0 / 12));
        expect_moments(read(get(aoti_torch_cuda_randn, &count, 1, &type, nullptr, nullptr, 0, nullptr)), 0, 1);
    }
    const Tensor narrow = empty(I8, {count}, {2}), wide = empty(I64, {count});
    ok(aoti_torch_cuda_randint_low_out(narrow, -3, 2, &count, 1));
    expect_moments(read(narrow), -1, std::sqrt(2));
    ok(aoti_torch_cuda_randint_low_out(wide, INT64_MIN, INT64_MAX, &count, 1));
    expect_moments(read(wide), 0, std::ldexp(1, 64) / std::sqrt(12));
}

extern "C" {
int aoti_torch_cuda_uniform(Tensor, double, double, void *, Tensor *);
int aoti_torch_cuda_exponential(Tensor, double, void *, Tensor *);
int aoti_torch_cuda_randperm(int64_t, const Type *, const int32_t *, const Device *, int32_t, const int32_t *, Tensor *);
int aoti_torch_cuda__grouped_mm(Tensor, Tensor, const Tensor *, const Tensor *, const Type *, Tensor *);
int aoti_torch_cuda_repeat_interleave_Tensor(Tensor, const int64_t *, Tensor *);
int aoti_torch_cuda_histc(Tensor, int64_t, double, double, Tensor *);
}

CHECK(uniform_and_exponential_numbers_and_permutations_are_as_asked) {
    const Values uniform = read(get(aoti_torch_cuda_uniform, empty(BF16, {8192}), 2.0, 4.0, nullptr));
    require(std::all_of(uniform.begin(), uniform.end(), [](double value) { return value >= 2 && value < 4; }));
    expect_moments(uniform, 3, std::sqrt(4.0 / 12));
    expect_moments(read(get(aoti_torch_cuda_exponential, empty(F32, {8192}), 4.0, nullptr)), 0.25, 0.25);
    Values order = read(get(aoti_torch_cuda_randperm, 100, nullptr, nullptr, nullptr, 0, nullptr));
    require(!std::is_sorted(order.begin(), order.end()));
    std::sort(order.begin(), order.end());
    for (int place = 0; place < 100; ++place) require(order[place] == place);
}

CHECK(a_float8_overflow_saturates_where_there_is_no_infinity) {
    require(read(make(E4M3, {3}, {1000, -INFINITY, 448})) == Values{448, -448, 448});
    require(read(make(E5M2, {1}, {1e6})) == Values{INFINITY});
}

CHECK(each_group_of_rows_has_its_own_factor_in_either_order) {
    const int64_t rows = 70, inner = 72, columns = 136;
    const Tensor ends = make(I32, {3}, {3, 3, rows});
    Values left(rows * inner), right(3 * inner * columns), expected(rows * columns);
    for (size_t at = 0; at < left.size(); ++at) left[at] = at * at % 7 % 3 - 1.0;
    for (size_t at = 0; at < right.size(); ++at) right[at] = at * at % 11 % 3 - 1.0;
    for (int64_t at = 0; at < rows * columns * inner; ++at) {
        const int64_t row = at / inner / columns, column = at / inner % columns, place = at % inner, group = row < 3 ? 0 : 2;
        expected[at / inner] += left[row * inner + place] * right[(group * inner + place) * columns + column];
    }
    for (Type type : {F16, BF16, F32}) {
        const Tensor tokens = make(type, {rows, inner}, left), experts = make(type, {3, inner, columns}, right);
        const Tensor transposed = empty(type, {3, inner, columns}, {inner * columns, 1, inner});
        ok(aoti_torch_copy_(transposed, experts, 0));
        for (Tensor factors : {experts, transposed}) {
            require(read(get(aoti_torch_cuda__grouped_mm, tokens, factors, &ends, nullptr, nullptr)) == expected);
        }
    }
}

static Values in_groups(const Values &ends) {
    const Tensor offsets = make(I32, {2}, ends), factors = make(F16, {2, 1, 1}, {10, 100});
    return read(get(aoti_torch_cuda__grouped_mm, make(F16, {3, 1}, {1, 2, 3}), factors, &offsets, nullptr, nullptr));
}

CHECK(rows_that_no_group_has_give_zeros) { require(in_groups({1, 2}) == Values{10, 200, 0}); }

CHECK(offsets_of_groups_that_descend_fail_the_call) { in_groups({3, 1}); }

CHECK(a_negative_number_of_repeats_fails_the_call) {
    read(get(aoti_torch_cuda_repeat_interleave_Tensor, indices({1, -5}), nullptr));
}

CHECK(repeats_that_miss_their_stated_total_fail_the_call) {
    const int64_t total = 4;
    read(get(aoti_torch_cuda_repeat_interleave_Tensor, indices({1, 2}), &total));
}

CHECK(a_histogram_over_an_infinite_range_fails_the_call) {
    read(get(aoti_torch_cuda_histc, make(F32, {2}, {1, INFINITY}), 4, 0.0, 0.0));
}

CHECK(an_index_past_the_end_fails_the_call) { read(put(counting(F32, {3}), {indices({3})}, make(F32, {}, {1}))); }

CHECK(an_index_before_the_start_fails_the_call) { read(select(counting(F32, {3}), {indices({-4})})); }

CHECK(an_index_into_nothing_fails_the_call) { read(select(empty(F32, {0}), {indices({0})})); }

CHECK(a_negative_scatter_index_fails_the_call) {
    const Tensor out = counting(F32, {3});
    ok(aoti_torch_cuda_scatter_value_out(out, out, 0, indices({-1}), 1));
    read(out);
}

CHECK(a_mask_of_another_shape_is_refused) { select(counting(F32, {3}), {make(BOOL, {4}, {1})}); }

CHECK(more_scatter_indices_than_values_are_refused) {
    const Tensor out = counting(F32, {3});
    ok(aoti_torch_cuda_scatter_src_out(out, out, 0, indices({0, 1}), counting(F32, {1})));
}

CHECK(sorting_complex_numbers_is_refused) { sorted(empty(C128, {3}), 0, false); }
