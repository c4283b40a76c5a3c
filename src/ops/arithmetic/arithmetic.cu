// Arithmetic that Inductor does not generate, above all on complex numbers. The general kernel computes all but integers
// in double precision, and rounds once.

#include "ops/numbers.cuh"

enum Function : u64 { ADD, MULTIPLY, POWER, ABSOLUTE, ANGLE, POLAR, DIVIDE, NEGATE, CONJUGATE, EXPONENTIAL, FROM_PARTS };

struct Calculation {
    u64 function;
    Type result, types[2];
    Literal literals[2];  // For operands that the walk lacks.
    f64 factor;           // Of a sum's second operand.
    Walk walk;
};

__device__ Complex operator*(Complex a, Complex b) { return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re}; }

template <typename Number>
__device__ Number raised(Number base, u64 exponent, Number result) {
    for (; exponent; exponent /= 2, base = base * base) {
        if (exponent & 1) result = result * base;
    }
    return result;
}

__device__ __noinline__ Complex polar(double radius, double angle) {
    double sine, cosine;
    sincos(angle, &sine, &cosine);
    return {radius * cosine, radius * sine};
}

__device__ __noinline__ double angle(Complex a) { return atan2(a.im, a.re); }

__device__ Complex power(Complex base, Complex exponent) {
    // Multiplying is exact where the logarithm is not, as at 0.
    if (exponent.im == 0 && exponent.re >= 0 && exponent.re <= 64 && exponent.re == u32(exponent.re)) {
        return raised(base, u32(exponent.re), Complex{1, 0});
    }
    const double radius = hypot(base.re, base.im);
    if (radius == 0 && exponent.re > 0) return {};
    const Complex logarithm = exponent * Complex{log(radius), angle(base)};
    return polar(exp(logarithm.re), logarithm.im);
}

// Scaled by the divisor's larger part, so that no square overflows.
__device__ Complex quotient(Complex a, Complex b) {
    if (b.im == 0) return {a.re / b.re, a.im / b.re};
    const double scale = fmax(fabs(b.re), fabs(b.im)), re = b.re / scale, im = b.im / scale, divisor = re * b.re + im * b.im;
    const Complex product = a * Complex{re, -im};
    return {product.re / divisor, product.im / divisor};
}

__device__ Complex calculate(const Calculation &job, Complex a, Complex b) {
    const bool is_complex = job.types[0].kind == COMPLEX || job.types[1].kind == COMPLEX;
    switch (job.function) {
        case ADD: return {a.re + job.factor * b.re, a.im + job.factor * b.im};
        case MULTIPLY: return a * b;
        case POWER: return is_complex ? power(a, b) : Complex{pow(a.re, b.re)};
        case ABSOLUTE: return {hypot(a.re, a.im)};
        case ANGLE: return {angle({is_complex || a.re != 0 ? a.re : 0, a.im})};
        case POLAR: return polar(a.re, b.re);
        case DIVIDE: return quotient(a, b);
        case NEGATE: return {-a.re, -a.im};
        case CONJUGATE: return {a.re, -a.im};
        case EXPONENTIAL: return a.im == 0 ? Complex{exp(a.re), a.im} : polar(exp(a.re), a.im);
        default: return {a.re, b.re};
    }
}

__device__ u64 calculate(const Calculation &job, i64 a, i64 b) {
    switch (job.function) {
        case ADD: return u64(a) + u64(i64(job.factor)) * b;
        case MULTIPLY: return u64(a) * b;
        // Only 1 and -1 have an integer for an inverse.
        case POWER: return b >= 0 || a == 1 || a == -1 ? raised(u64(a), b, 1ull) : 0;
        case NEGATE: return -u64(a);
        case CONJUGATE: return a;
        default: return a < 0 && job.types[0].kind == SIGNED ? -u64(a) : a;
    }
}

extern "C" __global__ void devbound_calculate(const __grid_constant__ Calculation job) {
    for_each(job.walk, [&](char *to, const char *first, const char *second) {
        const Literal a = job.walk.others[0] ? load_any(first, job.types[0].size) : job.literals[0];
        const Literal b = job.walk.others[1] ? load_any(second, job.types[1].size) : job.literals[1];
        if (is_integer(job.result)) {
            const u64 result = calculate(job, as_integer(job.types[0], a.words[0]), as_integer(job.types[1], b.words[0]));
            return store(to, job.result.size, job.result.kind == BOOL ? result != 0 : result);
        }
        const Complex result = calculate(job, as_complex(job.types[0], a), as_complex(job.types[1], b));
        store_any(to, job.result.size, from_complex(job.result, result));
    });
}

// Rotary embeddings do this in every layer, and the general kernel takes four times as long.
extern "C" __global__ void devbound_multiply_complex64(const __grid_constant__ Calculation job) {
    for_each(job.walk, [](char *to, const char *first, const char *second) {
        const float2 a = *reinterpret_cast<const float2 *>(first), b = *reinterpret_cast<const float2 *>(second);
        *reinterpret_cast<float2 *>(to) = {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x};
    });
}
