// Reading between the elements of a volume: at the points of a grid, and over boxes.

#include "kernel/builtin/guard.cuh"
#include "ops/vision/volume.cuh"

enum Outside : u32 { ZEROS, BORDER, REFLECTION };

struct Sample {
    Volume from, grid;  // The grid is indexed by batch, depth, row, column, and then x, y or z.
    Writes to;
    u32 takes_nearest, outside;
    u64 aligns_corners;
};

// Turns a coordinate from -1 to 1 into an index with a fraction.
template <typename Real>
__device__ Real index_of(const Sample &job, Real coordinate, i64 size) {
    Real index = job.aligns_corners ? (coordinate + 1) / 2 * (size - 1) : ((coordinate + 1) * size - 1) / 2;
    if (job.outside == REFLECTION) {
        const Real lowest = job.aligns_corners ? 0 : -0.5, span = size - job.aligns_corners;
        const Real distance = fabs(index - lowest), turns = floor(distance / span), rest = distance - turns * span;
        index = span == 0 ? 0 : lowest + (turns == 2 * floor(turns / 2) ? rest : span - rest);
    }
    if (job.outside != ZEROS) index = fmin(fmax(index, Real(0)), Real(size - 1));
    // What is not a number lies outside.
    return index > -2 && index < size + 1 ? index : -2;
}

template <typename Real>
__device__ void sample(const Sample &job) {
    const i64 *sizes = job.grid.sizes, points = sizes[1] * sizes[2] * sizes[3], channels = job.from.sizes[1];
    for (u64 item = first_item(); item < sizes[0] * points; item += item_stride()) {
        const i64 batch = item / points, point = item % points, line = point / sizes[3];
        i64 below[3];
        Real fraction[3];
        for (int dim = 0; dim < 3; ++dim) {
            const Real given = element_of<Real>(job.grid, batch, line / sizes[2], line % sizes[2], point % sizes[3], 2 - dim);
            const Real exact = index_of(job, given, job.from.sizes[dim + 2]), index = job.takes_nearest ? rint(exact) : exact;
            below[dim] = floor(index), fraction[dim] = index - below[dim];
        }
#pragma unroll 1
        for (i64 channel = 0; channel < channels; ++channel) {
            Real sum = 0;
#pragma unroll
            for (int corner = 0; corner < 8; ++corner) {
                i64 at[3];
                Real weight = 1;
                bool counts = corner == 0 || !job.takes_nearest;
                for (int dim = 0; dim < 3; ++dim) {
                    const int is_above = corner >> 2 - dim & 1;
                    at[dim] = below[dim] + is_above, weight *= is_above ? fraction[dim] : 1 - fraction[dim];
                    counts = counts && u64(at[dim]) < job.from.sizes[dim + 2];
                }
                if (counts) sum += weight * element_of<Real>(job.from, batch, channel, at[0], at[1], at[2]);
            }
            store_real(job.from.element, job.to + ((batch * channels + channel) * points + point) * job.from.element.size, sum);
        }
    }
}

extern "C" __global__ void devbound_sample_grid(const __grid_constant__ Sample job) {
    job.from.element.size == 8 ? sample<double>(job) : sample<float>(job);
}

struct Align {
    Volume from;  // Of depth 1.
    Reads boxes;  // Rows of an image's number and two corners.
    Writes to;
    i64 bins[2], samples;  // How many samples a bin has on each side. Without that, they are a pixel apart or less.
    f64 scale;
    u64 is_centered, items;
    Guard guard;
};

// The samples of a bin along one axis.
template <typename Real>
struct Samples {
    Real start, spacing, count;
    i64 size;
    // Those that can lie in the image. So a huge box takes no longer than one that covers it.
    i64 first, end;

    __device__ Samples(const Align &job, Real low, Real high, i64 bin, int axis) : size(job.from.sizes[3 + axis]) {
        const Real shift = job.is_centered ? 0.5 : 0, edge = low * Real(job.scale) - shift, length = high * Real(job.scale) - shift - edge;
        const Real width = (job.is_centered ? length : fmax(length, Real(1))) / job.bins[axis];
        count = job.samples > 0 ? job.samples : ceil(width);
        start = edge + bin * width, spacing = width / count;
        first = count > 1 && job.samples <= 0 ? fmin(fmax((-1 - start) / spacing - 2, Real(0)), Real(1e18)) : 0;
        end = job.samples > 0 ? job.samples : min(i64(fmin(count, Real(1e18))), first + 2 * size + 8);
    }

    // Says whether that sample counts, and finds the two pixels that it lies between.
    __device__ bool locate(i64 sample, i64 (&pixels)[2], Real &fraction) const {
        const Real exact = start + (sample + Real(0.5)) * spacing, place = fmin(fmax(exact, Real(0)), Real(size - 1));
        pixels[0] = min(i64(place), size - 1), pixels[1] = min(pixels[0] + 1, size - 1), fraction = place - pixels[0];
        return exact >= -1 && exact <= size;
    }
};

template <typename Real>
__device__ void align(const Align &job) {
    const Type element = job.from.element;
    for (u64 item = first_item(); item < job.items; item += item_stride()) {
        const u64 line = item / job.bins[1], plane = line / job.bins[0], box = plane / job.from.sizes[1], channel = plane % job.from.sizes[1];
        const auto stated = [&](int place) { return load_real<Real>(element, job.boxes + (5 * box + place) * element.size); };
        const bool image_is_in_the_batch = stated(0) > -1 && stated(0) < job.from.sizes[0];
        const i64 image = HOLDS(job.guard, 1, image_is_in_the_batch) ? stated(0) : 0;
        const Samples<Real> down(job, stated(2), stated(4), line % job.bins[0], 0), across(job, stated(1), stated(3), item % job.bins[1], 1);
        Real sum = 0;
#pragma unroll 1
        for (i64 y = down.first; y < down.end; ++y) {
#pragma unroll 1
            for (i64 x = across.first; x < across.end; ++x) {
                i64 rows[2], columns[2];
                Real lower, right;
                if (!down.locate(y, rows, lower) || !across.locate(x, columns, right)) continue;
                for (int corner = 0; corner < 4; ++corner) {
                    const Real weight = (corner / 2 ? lower : 1 - lower) * (corner % 2 ? right : 1 - right);
                    sum += weight * element_of<Real>(job.from, image, channel, 0, rows[corner / 2], columns[corner % 2]);
                }
            }
        }
        store_real(element, job.to + item * element.size, sum / fmax(down.count * across.count, Real(1)));
    }
}

extern "C" __global__ void devbound_align_boxes(const __grid_constant__ Align job) {
    job.from.element.size == 8 ? align<double>(job) : align<float>(job);
}
