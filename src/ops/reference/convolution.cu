// A convolution as one product for each group. A row is an output channel, and a column is a pixel of an output image.
// The inner dimension goes over the group's input channels and the filter's taps.
//
// Builds reference_convolution.ptx with -arch=compute_70

#include "ops/reference/tiles.cuh"

// Steps are in bytes. The lists go by depth, height and width.
struct Images {
    i64 image_step, group_step, channel_step, steps[3], sizes[3];
};

struct Filters {
    i64 group_step, output_step, input_step, steps[3], sizes[3];
};

struct Convolution {
    Writes out;
    Reads input, weight;
    Type element;
    Images outputs, inputs;
    Filters filters;
    Sizes sizes;
    i64 stride[3], padding[3], dilation[3];
    u64 is_transposed;
};

// A pixel of an image, or a tap of an input channel.
struct Point {
    i64 outer, coordinates[3];
};

__device__ inline Point point_at(u64 index, const i64 (&sizes)[3]) {
    Point point;
    for (int dim = 2; dim >= 0; --dim) {
        point.coordinates[dim] = index % sizes[dim];
        index /= sizes[dim];
    }
    point.outer = index;
    return point;
}

__device__ inline i64 offset(const Point &point, i64 outer_step, const i64 (&steps)[3]) {
    i64 bytes = point.outer * outer_step;
    for (int dim = 0; dim < 3; ++dim) bytes += point.coordinates[dim] * steps[dim];
    return bytes;
}

// The input's coordinate that a tap ties to the output's. It lies outside the input if there is none.
__device__ inline i64 source_of(const Convolution &job, int dim, i64 output, i64 tap) {
    const i64 shift = tap * job.dilation[dim] - job.padding[dim];
    if (!job.is_transposed) return output * job.stride[dim] + shift;
    const i64 spread = output - shift;
    return spread % job.stride[dim] == 0 ? spread / job.stride[dim] : -1;
}

template <typename Sum> __device__ inline void convolve(const Convolution &job) {
    const Images &outputs = job.outputs, &inputs = job.inputs;
    const Filters &filters = job.filters;
    for_each_tile(job.sizes, [&](const Position &at) {
        const Point pixel = point_at(at.column, outputs.sizes);
        const auto weight = [&](i64 channel, i64 place) {
            const char *filter = job.weight + at.product * filters.group_step + channel * filters.output_step;
            return load_number<Sum>(job.element, filter + offset(point_at(place, filters.sizes), filters.input_step, filters.steps));
        };
        const auto input = [&](i64 place) {
            const Point tap = point_at(place, filters.sizes);
            const char *from = job.input + pixel.outer * inputs.image_step + at.product * inputs.group_step;
            from += tap.outer * inputs.channel_step;
            for (int dim = 0; dim < 3; ++dim) {
                const i64 source = source_of(job, dim, pixel.coordinates[dim], tap.coordinates[dim]);
                if (source < 0 || source >= inputs.sizes[dim]) return Sum(0);
                from += source * inputs.steps[dim];
            }
            return load_number<Sum>(job.element, from);
        };
        const auto finish = [&](i64 channel, Sum sum) {
            char *plane = job.out + at.product * outputs.group_step + channel * outputs.channel_step;
            store_number(job.element, plane + offset(pixel, outputs.image_step, outputs.steps), sum);
        };
        multiply_tile<Sum>(job.sizes, at, weight, input, finish);
    });
}

extern "C" __global__ void devbound_reference_convolution(const __grid_constant__ Convolution job) { convolve<float>(job); }
extern "C" __global__ void devbound_reference_convolution_float64(const __grid_constant__ Convolution job) { convolve<double>(job); }
