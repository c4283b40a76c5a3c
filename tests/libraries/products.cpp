// Matrix products and convolutions against their definitions. The values are small integers, so every type is exact.

#include "checks.hpp"

extern "C" {
int aoti_torch_cuda_mm_out(Tensor, Tensor, Tensor);
int aoti_torch_cuda_addmm_out(Tensor, Tensor, Tensor, Tensor, double, double);
int aoti_torch_cuda_baddbmm_out(Tensor, Tensor, Tensor, Tensor, double, double);
int aoti_torch_cuda_convolution(Tensor, Tensor, const Tensor *, const int64_t *, int64_t, const int64_t *, int64_t,
                                const int64_t *, int64_t, int32_t, const int64_t *, int64_t, int64_t, Tensor *);
}

static Tensor sample(Type type, const Sizes &shape, const Sizes &strides = {}) {
    return make(type, shape, {1, -2, 0, 2, -1, 1, 0, -1, 2, 1, -1}, strides);
}

static void check_product(Type type, Tensor out, Tensor addend, Tensor left, Tensor right, double beta, double alpha) {
    const Sizes shape = shape_of(out);
    const int64_t rows = shape.end()[-2], columns = shape.back(), inner = shape_of(left).back();
    const Values a = read(left), b = read(right);
    Values expected = read(copied(empty(type, shape), addend));
    for (int64_t at = 0; at < count_of(out); ++at) {
        expected[at] = beta == 0 ? 0 : beta * expected[at];
        for (int64_t k = 0; k < inner; ++k) {
            expected[at] += alpha * a[at / columns * inner + k] * b[(at / columns / rows * inner + k) * columns + at % columns];
        }
    }
    ok((shape.size() == 2 ? aoti_torch_cuda_addmm_out : aoti_torch_cuda_baddbmm_out)(out, addend, left, right, beta, alpha));
    expect(out, shape, expected);
}

static void check_products(Type type) {
    const Tensor pool = sample(type, {200}), bias = sample(type, {8});
    for (const Sizes &strides : {Sizes{5, 1}, {1, 3}, {14, 2}, {0, 1}}) {
        const Tensor left = view(pool, {3, 5}, strides, 1), right = view(pool, {5, 8}, {1, 8});
        check_product(type, empty(type, {3, 8}), bias, left, right, 1, 1);
        check_product(type, empty(type, {3, 8}, {1, 3}), view(pool, {3, 1}, {1, 1}), left, right, 2, -3);
    }
    check_product(type, empty(type, {1, 8}), bias, sample(type, {1, 5}), sample(type, {5, 8}), 1, 2);
    check_product(type, empty(type, {3, 1}), make(type, {}, {NAN}), sample(type, {3, 5}), sample(type, {5, 1}), 0, 1);
    check_product(type, empty(type, {3, 8}), bias, empty(type, {3, 0}), empty(type, {0, 8}), 2, 1);
    check_product(type, empty(type, {0, 8}), bias, empty(type, {0, 5}), sample(type, {5, 8}), 1, 1);
    check_product(type, empty(type, {2, 3, 8}), bias, sample(type, {2, 3, 5}), view(pool, {2, 5, 8}, {0, 8, 1}), 1, 1);
}

CHECK(float32_products_take_any_strides_and_scales) { check_products(F32); }
CHECK(float64_products_take_any_strides_and_scales) { check_products(F64); }
CHECK(float16_products_take_any_strides_and_scales) { check_products(F16); }
CHECK(bfloat16_products_take_any_strides_and_scales) { check_products(BF16); }

struct Window {
    int64_t stride, padding, dilation, groups;
    bool transposed = false;
    int64_t output_padding = 0;
};

static Tensor convolve(Tensor input, Tensor weight, const Tensor *bias, Window w) {
    return get(aoti_torch_cuda_convolution, input, weight, bias, &w.stride, 1, &w.padding, 1, &w.dilation, 1,
               w.transposed, &w.output_padding, 1, w.groups);
}

static Sizes coordinates(int64_t at, Sizes shape) {
    for (auto size = shape.rbegin(); size != shape.rend(); ++size) {
        const auto [outer, inner] = std::div(at, *size);
        at = outer, *size = inner;
    }
    return shape;
}

// A weight ties an element of the image to one of the features. Transposing only swaps which of the two is the output.
static void check_convolution(Type type, Tensor input, const Sizes &filter, Window w, const Sizes &shape, const Sizes &strides) {
    const Tensor weight = sample(type, filter), bias = sample(type, {shape[1]}), output = convolve(input, weight, &bias, w);
    const Sizes image = w.transposed ? shape : shape_of(input), features = w.transposed ? shape_of(input) : shape;
    const Values x = read(input), weights = read(weight), biases = read(bias);
    Values expected(count_of(output));
    for (size_t at = 0; at < expected.size(); ++at) expected[at] = biases[coordinates(at, shape)[1]];
    for (size_t feature = 0; feature < (w.transposed ? x : expected).size(); ++feature) {
        for (size_t tap = 0; tap < weights.size(); ++tap) {
            const Sizes f = coordinates(feature, features), t = coordinates(tap, filter);
            int64_t pixel = f[0] * image[1] + t[0] / (filter[0] / w.groups) * filter[1] + t[1];
            bool is_tied = f[1] == t[0];
            for (size_t dim = 2; dim < image.size(); ++dim) {
                const int64_t place = f[dim] * w.stride - w.padding + t[dim] * w.dilation;
                is_tied &= place >= 0 && place < image[dim];
                pixel = pixel * image[dim] + place;
            }
            if (is_tied) expected[w.transposed ? pixel : feature] += weights[tap] * x[w.transposed ? feature : pixel];
        }
    }
    expect(output, shape, expected);
    require(strides_of(output) == strides);
}

static void check_convolutions(Type type) {
    const Tensor planes = sample(type, {2, 4, 5, 6}), pixels = sample(type, {2, 4, 5, 6}, {120, 1, 24, 4});
    const bool is_wide = type == F64;
    check_convolution(type, planes, {6, 2, 3, 2}, {2, 1, 1, 2}, {2, 6, 3, 4}, {72, 12, 4, 1});
    check_convolution(type, pixels, {4, 1, 3, 3}, {1, 2, 2, 4}, {2, 4, 5, 6}, strides_of(is_wide ? planes : pixels));
    check_convolution(type, pixels, {4, 1, 2, 2}, {2, 1, 1, 2, true, 1}, {2, 2, 9, 11},
                      is_wide ? Sizes{198, 99, 11, 1} : Sizes{198, 1, 22, 2});
    check_convolution(type, pixels, {4, 2, 2, 2}, {1, 0, 2, 1, true, 1}, {2, 2, 8, 9}, {144, 72, 9, 1});
    check_convolution(type, view(planes, {2, 4, 7}, {28, 1, 4}, 1), {3, 4, 3}, {2, 0, 1, 1}, {2, 3, 3}, {9, 3, 1});
    check_convolution(type, empty(type, {0, 4, 7}), {3, 4, 3}, {2, 0, 1, 1}, {0, 3, 3}, {9, 3, 1});
}

CHECK(float32_convolutions_have_atens_values_and_strides) { check_convolutions(F32); }
CHECK(float64_convolutions_have_atens_values_and_strides) { check_convolutions(F64); }
CHECK(float16_convolutions_have_atens_values_and_strides) { check_convolutions(F16); }
CHECK(bfloat16_convolutions_have_atens_values_and_strides) { check_convolutions(BF16); }

CHECK(volumes_are_convolved_in_both_directions) {
    for (Type type : {F32, F16}) {
        const Tensor planes = sample(type, {1, 2, 3, 4, 3}), voxels = sample(type, {1, 2, 3, 4, 3}, {72, 1, 24, 6, 2});
        check_convolution(type, planes, {3, 2, 2, 2, 2}, {1, 0, 1, 1}, {1, 3, 2, 3, 2}, {36, 12, 6, 2, 1});
        check_convolution(type, voxels, {2, 3, 2, 2, 2}, {1, 1, 1, 1, true}, {1, 3, 2, 3, 2}, {36, 1, 18, 6, 3});
    }
}

CHECK(sizes_need_not_be_whole_tiles) {
    for (Type type : {F32, F64}) {
        const Tensor left = sample(type, {2, 37, 70}, {2590, 1, 37}), right = sample(type, {2, 70, 45});
        check_product(type, empty(type, {2, 37, 45}), sample(type, {37, 1}), left, right, 2, -1);
    }
    check_convolution(F32, sample(F32, {2, 10, 4, 6}), {68, 5, 3, 3}, {1, 1, 1, 2}, {2, 68, 4, 6}, {1632, 24, 6, 1});
    check_convolution(F32, sample(F32, {2, 10, 2, 3}), {10, 34, 3, 3}, {2, 0, 1, 2, true}, {2, 68, 5, 7}, {2380, 35, 7, 1});
}

// TF32 has ten binary digits, so it rounds each factor to 1.
static void expect_rounding(bool in_product, bool in_convolution) {
    const double factor = 1 + std::ldexp(1, -12);
    const Tensor square = make(F32, {64, 64}, {factor}), ones = make(F32, {64, 64}, {1}), out = empty(F32, {64, 64});
    ok(aoti_torch_cuda_mm_out(out, square, ones));
    expect(out, {64, 64}, Values(4096, in_product ? 64 : 64 * factor));
    const Tensor pixels = view(square, {1, 64, 8, 8}, {4096, 1, 512, 64}), filter = view(ones, {64, 64, 1, 1}, {64, 1, 1, 1});
    expect(convolve(pixels, filter, nullptr, {1, 0, 1, 1}), {1, 64, 8, 8}, Values(4096, in_convolution ? 64 : 64 * factor));
}

CHECK(float32_is_never_rounded_to_tf32) { expect_rounding(false, false); }
CHECK(only_convolutions_are_rounded_to_tf32) { expect_rounding(false, true); }
CHECK(both_are_rounded_to_tf32) { expect_rounding(true, true); }

extern "C" int aoti_torch_cuda__scaled_mm(Tensor, Tensor, Tensor, Tensor, const Tensor *, const Tensor *, const Type *, int32_t, Tensor *);

// Each factor has one value in each segment of a line, so the sums are exact.
CHECK(large_products_of_float8_take_each_kind_of_scale) {
    const int64_t rows = 20, inner = 256, columns = 256;
    const auto made = [](Type type, int64_t lines, int64_t places, bool is_transposed, auto value) {
        Values values;
        for (int64_t at = 0; at < lines * places; ++at) values.push_back(is_transposed ? value(at % lines, at / lines) : value(at / places, at % places));
        return make(type, is_transposed ? Sizes{places, lines} : Sizes{lines, places}, values);
    };
    const auto factor = [](int64_t line, int64_t place) { return (line + place / 128) % 3 - 1.0; };
    const auto scale = [](int64_t line, int64_t segment) { return (line + 2 * segment) % 4 + 1.0; };
    const Tensor left = made(E4M3, rows, inner, false, factor), right = made(E5M2, columns, inner, true, factor);
    const Tensor bias = make(BF16, {columns}, Values(columns, 128));
    for (const int64_t segments : {1, 2}) {
        const int64_t shared_columns = segments == 1 ? 1 : 128;
        Values expected(rows * columns, 128);
        for (int64_t at = 0; at < 2 * rows * columns; ++at) {
            const int64_t row = at / 2 / columns, column = at / 2 % columns, place = at % 2 * 128, segment = at % segments;
            expected[at / 2] += 128 * factor(row, place) * factor(column, place) * scale(row, segment) * scale(column / shared_columns, segment);
        }
        const Tensor scales[] = {made(F32, rows, segments, false, scale), made(F32, columns / shared_columns, segments, true, scale)};
        for (const Type type : {BF16, F32}) {
            require(read(get(aoti_torch_cuda__scaled_mm, left, right, scales[0], scales[1], &bias, nullptr, &type, 0)) == expected);
        }
    }
}
