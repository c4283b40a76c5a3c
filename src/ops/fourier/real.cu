// Turns half of a real signal's spectrum into a whole one, whose inverse transform gives the signal.
//
// For an even length that has half as many frequencies, and its transform has the even samples as real parts and the odd ones
// as imaginary parts.

#include "ops/numbers.cuh"

struct Unfold {
    u64 size;  // Of a real number.
    i64 length, frequencies, from_step;
    f64 factor;
    Walk walk;  // Over the first element of each spectrum. Those of the result are contiguous.
};

__device__ void turn(float halves, float &sine, float &cosine) { sincospif(halves, &sine, &cosine); }
__device__ void turn(double halves, double &sine, double &cosine) { sincospi(halves, &sine, &cosine); }

template <typename Real, typename Pair>
__device__ void unfold(const Unfold &job) {
    for (u64 item = first_item(); item < job.walk.items * job.frequencies; item += item_stride()) {
        const Places places = places_of(job.walk, item / job.frequencies);
        const i64 own = item % job.frequencies;
        // The first frequency and the middle one are real, whatever is given.
        const auto given = [&](i64 frequency) {
            const Pair value = *reinterpret_cast<const Pair *>(places.others[0] + frequency * job.from_step);
            return Pair{value.x * Real(job.factor), frequency == 0 || 2 * frequency == job.length ? 0 : value.y * Real(job.factor)};
        };
        Pair result = given(min(own, job.length - own));
        if (job.frequencies == job.length) {
            if (2 * own > job.length) result.y = -result.y;
        } else {
            const Pair mirror = given(job.frequencies - own), gap{result.x - mirror.x, result.y + mirror.y};
            Real sine, cosine;
            turn(Real(own) / job.frequencies, sine, cosine);
            result = {result.x + mirror.x - gap.x * sine - gap.y * cosine, result.y - mirror.y + gap.x * cosine - gap.y * sine};
        }
        reinterpret_cast<Pair *>(places.target)[own] = result;
    }
}

extern "C" __global__ void devbound_unfold_spectrum(const __grid_constant__ Unfold job) {
    job.size == 8 ? unfold<double, double2>(job) : unfold<float, float2>(job);
}
