// CUDA's mathematical functions, for emitted kernels to call. `math.rs` lists the same names.

#define UNARY(name) \
    extern "C" __device__ float devbound_##name##_f32(float x) { return name##f(x); } \
    extern "C" __device__ double devbound_##name##_f64(double x) { return name(x); }

#define BINARY(name) \
    extern "C" __device__ float devbound_##name##_f32(float x, float y) { return name##f(x, y); } \
    extern "C" __device__ double devbound_##name##_f64(double x, double y) { return name(x, y); }

// Builds math.ptx with -arch=compute_70 --relocatable-device-code=true
UNARY(acos)
UNARY(acosh)
UNARY(asin)
UNARY(asinh)
UNARY(atan)
UNARY(atanh)
UNARY(cos)
UNARY(cosh)
UNARY(erf)
UNARY(erfc)
UNARY(erfinv)
UNARY(exp)
UNARY(exp2)
UNARY(expm1)
UNARY(lgamma)
UNARY(log)
UNARY(log10)
UNARY(log1p)
UNARY(log2)
UNARY(rsqrt)
UNARY(sin)
UNARY(sinh)
UNARY(tan)
UNARY(tanh)
BINARY(atan2)
BINARY(copysign)
BINARY(fmod)
BINARY(hypot)
BINARY(nextafter)
BINARY(pow)

// The sum needs no digits of a small erf, so one polynomial serves: that of log2(erfc(x)) / x, from a weighted fit.
// Its absolute error is below 2e-7, which is that of adding 1 to erff.
extern "C" __device__ float devbound_one_plus_erf_f32(float x) {
    const float terms[] = {3.3128093e-4f, -1.1578855e-3f, -1.2548193e-3f, 2.8620692e-2f, -0.14862524f, -0.918391f, -1.62791f};
    float sum = -2.9978195e-5f, tail;
    for (const float term : terms) sum = fmaf(sum, fabsf(x), term);
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(tail) : "f"(sum * fabsf(x)));
    return x < 0 ? tail : 2 - tail;
}
