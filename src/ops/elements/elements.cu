// Work on one element at a time, over tensors of any strides: conversion and indexing.

#include "kernel/builtin/guard.cuh"
#include "ops/numbers.cuh"

__device__ Literal convert(Type to, Type from, Literal value) {
    if (to.kind == from.kind && to.size == from.size) return value;
    if (!is_integer(from) || !is_integer(to)) return from_complex(to, as_complex(from, value));
    const u64 integer = as_integer(from, value.words[0]);
    return {to.kind == BOOL ? integer != 0 : integer};
}

enum Operation : u32 { ASSIGN, ADD, MULTIPLY, DIVIDE, MINIMUM, MAXIMUM };

__device__ u64 combine(u32 operation, Type type, u64 old, u64 bits) {
    if (operation == MINIMUM || operation == MAXIMUM) {
        const u64 a = sort_key(type, old), b = sort_key(type, bits);
        const bool has_nan = !is_integer(type) && max(a, b) == ~0ull;
        return (operation == MAXIMUM || has_nan ? b > a : b < a) ? bits : old;
    }
    if (!is_integer(type)) {
        const double a = as_real(type, old), b = as_real(type, bits);
        return from_real(type, operation == MULTIPLY ? a * b : a / b);
    }
    if (operation == MULTIPLY) return old * bits;
    if (type.kind == UNSIGNED) return old / bits;
    // The divisor is a count, and the quotient is rounded down.
    const i64 dividend = as_integer(type, old);
    return dividend < 0 ? ~(~dividend / bits) : dividend / bits;
}

// Only for types of 4 or 8 bytes.
__device__ void update(u32 operation, Type type, void *to, u64 bits) {
    if (operation == ADD) {
        if (type.kind == REAL && type.size == 4) atomicAdd(static_cast<float *>(to), __uint_as_float(bits));
        else if (type.kind == REAL) atomicAdd(static_cast<double *>(to), __longlong_as_double(bits));
        else if (type.size == 4) atomicAdd(static_cast<u32 *>(to), u32(bits));
        else atomicAdd(static_cast<u64 *>(to), bits);
        return;
    }
    for (u64 old = load(to, type.size), expected = ~old; old != expected;) {
        expected = old;
        const u64 next = combine(operation, type, old, type.size == 4 ? u32(bits) : bits);
        old = type.size == 4 ? atomicCAS(static_cast<u32 *>(to), u32(old), u32(next))
                             : atomicCAS(static_cast<u64 *>(to), old, next);
    }
}

enum Guiding : u32 { UNGUIDED, SHIFTS_SOURCE, SHIFTS_TARGET, MASKS };

struct Apply {
    u32 operation, guiding;
    Type to, from;
    Literal literal;  // Used if there is no source.
    Walk walk;        // The others are the source and the guide.
};

extern "C" __global__ void devbound_apply(const __grid_constant__ Apply job) {
    for_each(job.walk, [&](char *to, const char *from, const char *guide) {
        if (job.guiding == MASKS && !*guide) return;
        if (job.guiding == SHIFTS_SOURCE) from += load(guide, 8);
        if (job.guiding == SHIFTS_TARGET) to += load(guide, 8);
        const Literal given = job.walk.others[0] ? load_any(from, job.from.size) : job.literal;
        const Literal value = convert(job.to, job.from, given);
        if (job.operation != ASSIGN) return update(job.operation, job.to, to, value.words[0]);
        store_any(to, job.to.size, value);
    });
}

struct Locate {
    Type index;
    i64 lowest, size, step;
    u64 adds;
    Guard guard;
    Walk walk;
};

// Turns indices into a dimension into offsets in bytes.
extern "C" __global__ void devbound_locate(const __grid_constant__ Locate job) {
    for_each(job.walk, [&](char *to, const char *from, const char *) {
        i64 index = as_integer(job.index, load(from, job.index.size));
        const bool index_is_in_range = index >= job.lowest && index < job.size;
        if (!HOLDS(job.guard, 1, index_is_in_range)) index = 0;
        store(to, 8, (job.adds ? load(to, 8) : 0) + (index < 0 ? index + job.size : index) * job.step);
    });
}

struct Bounds {
    Type element;
    f64 least, greatest;
    Guard guard;
    Walk walk;  // It has no target.
};

extern "C" __global__ void devbound_check_bounds(const __grid_constant__ Bounds job) {
    for_each(job.walk, [&](char *, const char *from, const char *) {
        const double value = as_complex(job.element, {load(from, job.element.size)}).re;
        const bool value_is_in_range = value >= job.least && value <= job.greatest;
        HOLDS(job.guard, 1, value_is_in_range);
    });
}
