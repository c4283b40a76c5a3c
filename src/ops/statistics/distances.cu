// The distance between each point of one set and each of another. A block has a square of pairs, and a thread one pair.

#include "ops/numbers.cuh"

constexpr int SIDE = 16;

struct Pairs {
    Type element;
    f64 power;
    i64 counts[2], width;
    Walk walk;  // Over the batch. The result's matrices and both sets are row-major.
};

template <typename Real>
__device__ __noinline__ Real raised(Real base, Real power) { return pow(base, power); }

template <typename Real>
__device__ void measure(const Pairs &job, Real (&staged)[2][SIDE][SIDE + 1]) {
    const u32 size = job.element.size, down = threadIdx.x / SIDE, across = threadIdx.x % SIDE;
    const u64 columns = (job.counts[1] + SIDE - 1) / SIDE, squares = (job.counts[0] + SIDE - 1) / SIDE * columns;
    const Real power = job.power;
    const bool takes_maximum = power - power != 0;
    for (u64 item = blockIdx.x; item < job.walk.items * squares; item += gridDim.x) {
        const Places places = places_of(job.walk, item / squares);
        const i64 first[2] = {i64(item % squares / columns * SIDE), i64(item % columns * SIDE)};
        Real total = 0;
        for (i64 start = 0; start < job.width; start += SIDE) {
            for (int set = 0; set < 2; ++set) {
                const i64 point = first[set] + down, place = start + across;
                const bool is_there = point < job.counts[set] && place < job.width;
                staged[set][down][across] = is_there ? load_real<Real>(job.element, places.others[set] + (point * job.width + place) * size) : 0;
            }
            __syncthreads();
#pragma unroll 4
            for (int place = 0; place < SIDE; ++place) {
                const Real gap = fabs(staged[0][down][place] - staged[1][across][place]);
                if (power == 2) total += gap * gap;
                else if (power == 1) total += gap;
                else if (power == 0) total += gap != gap ? gap : gap != 0;
                else if (takes_maximum) total = fmax(total, gap);
                else total += raised(gap, power);
            }
            __syncthreads();
        }
        if (power == 2) total = sqrt(total);
        else if (power != 0 && power != 1 && !takes_maximum) total = raised(total, 1 / power);
        const i64 row = first[0] + down, column = first[1] + across;
        if (row < job.counts[0] && column < job.counts[1]) store_real(job.element, places.target + (row * job.counts[1] + column) * size, total);
    }
}

extern "C" __global__ void devbound_distances(const __grid_constant__ Pairs job) {
    __shared__ double wide[2][SIDE][SIDE + 1];
    __shared__ float narrow[2][SIDE][SIDE + 1];
    job.element.size == 8 ? measure(job, wide) : measure(job, narrow);
}
