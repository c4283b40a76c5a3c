// The Fourier transform by its definition, along one dimension, and the Hann window.

#include "ops/numbers.cuh"

struct Transform {
    Type to, from;
    i64 length, to_step, from_step;
    f64 sign;   // Of the exponent.
    Walk walk;  // Over the first element of each signal.
};

// A block row has one frequency of every signal.
extern "C" __global__ void devbound_direct_transform(const __grid_constant__ Transform job) {
    const i64 frequency = blockIdx.y;
    double sine, cosine;
    sincospi(2 * job.sign * frequency / job.length, &sine, &cosine);
    for_each(job.walk, [&](char *to, const char *from, const char *) {
        Complex sum{};
#pragma unroll 1
        for (i64 place = job.length - 1; place >= 0; --place) {
            const Complex value = as_complex(job.from, load_any(from + place * job.from_step, job.from.size));
            sum = {sum.re * cosine - sum.im * sine + value.re, sum.re * sine + sum.im * cosine + value.im};
        }
        store_any(to + frequency * job.to_step, job.to.size, from_complex(job.to, sum));
    });
}

struct Hann {
    Writes to;
    Type element;
    u64 length;
};

extern "C" __global__ void devbound_hann_window(const __grid_constant__ Hann job) {
    for (u64 item = first_item(); item < job.length; item += item_stride()) {
        const double value = job.length == 1 ? 1 : 0.5 - 0.5 * cospi(2.0 * item / job.length);
        store(job.to + item * job.element.size, job.element.size, from_real(job.element, value));
    }
}
