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
