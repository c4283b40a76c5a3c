// Elements whose type is known only at run time, which keeps a kernel small.
#pragma once

#include "kernel/builtin/parameters.cuh"

// DLPack's type codes.
enum Kind : u32 { SIGNED = 0, UNSIGNED = 1, REAL = 2, BFLOAT = 4, COMPLEX = 5, BOOL = 6, E4M3 = 10, E5M2 = 12 };

struct Type {
    u32 kind, size;
};

// Tensors of one shape and any strides: a target and two others.
struct Dimension {
    u64 count;
    i64 steps[3];
};

struct Walk {
    Writes target;
    Reads others[2];
    u64 items, rank;
    Dimension dims[16];  // From the innermost out.
};

// An operand that is the same for every element. The second word is that of a complex128.
struct Literal {
    u64 words[2];
};

// Where an item of a walk is in each of its tensors.
struct Places {
    char *target;
    const char *others[2];
};

__device__ inline Places places_of(const Walk &walk, u64 item) {
    i64 offsets[3] = {};
#pragma unroll 1
    for (u32 dim = 0; dim < walk.rank; ++dim) {
        const u64 outer = dim + 1 < walk.rank ? item / walk.dims[dim].count : 0;
        const i64 index = item - outer * walk.dims[dim].count;
        for (int operand = 0; operand < 3; ++operand) offsets[operand] += index * walk.dims[dim].steps[operand];
        item = outer;
    }
    return {walk.target + offsets[0], {walk.others[0] + offsets[1], walk.others[1] + offsets[2]}};
}

template <typename Visit>
__device__ void for_each(const Walk &walk, Visit visit) {
    for (u64 item = first_item(); item < walk.items; item += item_stride()) {
        const Places places = places_of(walk, item);
        visit(places.target, places.others[0], places.others[1]);
    }
}

// For how many of the numbers below `count` a condition holds, if those all come first.
template <typename Condition>
__device__ u64 count_leading(u64 count, Condition holds) {
    u64 low = 0;
#pragma unroll 1
    while (low < count) {
        const u64 middle = low + (count - low) / 2;
        if (holds(middle)) low = middle + 1;
        else count = middle;
    }
    return low;
}

__device__ inline u64 load(const void *from, u32 size) {
    if (size == 1) return *static_cast<const unsigned char *>(from);
    if (size == 2) return *static_cast<const unsigned short *>(from);
    return size == 4 ? *static_cast<const u32 *>(from) : *static_cast<const u64 *>(from);
}

__device__ inline void store(void *to, u32 size, u64 bits) {
    if (size == 1) *static_cast<unsigned char *>(to) = bits;
    if (size == 2) *static_cast<unsigned short *>(to) = bits;
    if (size == 4) *static_cast<u32 *>(to) = bits;
    if (size >= 8) *static_cast<u64 *>(to) = bits;
}

__device__ inline Literal load_any(const char *from, u32 size) {
    return {load(from, size), size == 16 ? load(from + 8, 8) : 0};
}

__device__ inline void store_any(char *to, u32 size, Literal value) {
    store(to, size, value.words[0]);
    if (size == 16) store(to + 8, 8, value.words[1]);
}

__device__ inline bool is_integer(Type type) { return type.kind <= UNSIGNED || type.kind == BOOL; }

__device__ inline i64 as_integer(Type type, u64 bits) {
    const u32 spare = type.kind == SIGNED ? 64 - 8 * type.size : 0;
    return i64(bits << spare) >> spare;
}

__device__ inline float half_to_float(u32 bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((unsigned short)bits));
    return value;
}

__device__ inline u32 float_to_half(float value) {
    unsigned short half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
    return half;
}

// Both 8-bit types are a float16 cut short. e4m3 has another bias, no infinity, and one NaN of each sign.
__device__ inline float float8_to_float(u32 kind, u32 bits) {
    if (kind == E5M2) return half_to_float(bits << 8);
    return 256 * half_to_float((bits & 0x7f) == 0x7f ? 0x7fff : (bits & 0x80) << 8 | (bits & 0x7f) << 7);
}

// As in PyTorch's casts, what is too large becomes infinite, or the largest number where there is no infinity.
__device__ inline u32 float_to_float8(u32 kind, float value) {
    const int digits = kind == E5M2 ? 2 : 3, bias = kind == E5M2 ? 15 : 7;
    const u32 sign = __float_as_uint(value) >> 24 & 0x80, beyond = kind == E5M2 ? 0x7c : 0x7e;
    if (value != value) return sign | 0x7f;
    const float magnitude = fminf(fabsf(value), 0x1p20f);
    const int exponent = max(int(__float_as_uint(magnitude) >> 23) - 127, 1 - bias);
    const u32 steps = __float2int_rn(magnitude * __uint_as_float((127 + digits - exponent) << 23));
    return sign | min(((exponent + bias - 1) << digits) + steps, beyond);
}

// For real types of up to 4 bytes.
__device__ inline float as_float(Type type, u32 bits) {
    if (type.size == 1) return float8_to_float(type.kind, bits);
    return type.size == 4 ? __uint_as_float(bits) : type.kind == BFLOAT ? __uint_as_float(bits << 16) : half_to_float(bits);
}

__device__ inline u32 from_float(Type type, float value) {
    const u32 bits = __float_as_uint(value);
    if (type.size == 4) return bits;
    if (type.size == 1) return float_to_float8(type.kind, value);
    if (type.kind != BFLOAT) return float_to_half(value);
    return value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

__device__ inline float load_float(Type type, const char *from) { return as_float(type, load(from, type.size)); }
__device__ inline void store_float(Type type, char *to, float value) { store(to, type.size, from_float(type, value)); }

__device__ inline double as_real(Type type, u64 bits) {
    return type.size == 8 ? __longlong_as_double(bits) : as_float(type, bits);
}

// As in PyTorch, a narrower value is rounded from a float.
__device__ inline u64 from_real(Type type, double value) {
    return type.size == 8 ? __double_as_longlong(value) : from_float(type, value);
}

// `Real` is double for a float64, and float for the others.
template <typename Real>
__device__ Real load_real(Type type, const char *from) {
    if (sizeof(Real) == 8) return *reinterpret_cast<const double *>(from);
    return type.size == 4 ? *reinterpret_cast<const float *>(from) : load_float({type.kind, 2}, from);
}

__device__ inline void store_real(Type, char *to, double value) { *reinterpret_cast<double *>(to) = value; }
__device__ inline void store_real(Type type, char *to, float value) { store_float({type.kind, type.size == 4 ? 4u : 2u}, to, value); }

__device__ inline bool is_nan(Type type, u64 bits) { return !is_integer(type) && as_real(type, bits) != as_real(type, bits); }

struct Complex {
    double re, im;
};

// Takes every type.
__device__ inline Complex as_complex(Type type, Literal value) {
    const u64 bits = value.words[0];
    if (is_integer(type)) return {type.kind == SIGNED ? double(as_integer(type, bits)) : double(bits), 0};
    if (type.kind != COMPLEX) return {as_real(type, bits), 0};
    if (type.size == 8) return {__uint_as_float(bits), __uint_as_float(bits >> 32)};
    return {__longlong_as_double(bits), __longlong_as_double(value.words[1])};
}

__device__ inline Literal from_complex(Type type, Complex value) {
    if (type.kind == BOOL) return {value.re != 0 || value.im != 0};
    if (is_integer(type)) return {type.kind == UNSIGNED && value.re > 0 ? u64(value.re) : u64(i64(value.re))};
    if (type.kind != COMPLEX) return {from_real(type, value.re)};
    if (type.size == 8) return {u64(__float_as_uint(value.im)) << 32 | __float_as_uint(value.re)};
    return {u64(__double_as_longlong(value.re)), u64(__double_as_longlong(value.im))};
}

// Unsigned order on keys is PyTorch's order on values: the zeros are equal, and NaN is the largest.
__device__ inline u64 sort_key(Type type, u64 bits) {
    const u64 sign = 1ull << 63;
    if (is_integer(type)) return type.kind == SIGNED ? as_integer(type, bits) ^ sign : bits;
    const double value = as_real(type, bits);
    const u64 wide = value == 0 ? 0 : __double_as_longlong(value);
    return value != value ? ~0ull : wide & sign ? ~wide : wide | sign;
}
