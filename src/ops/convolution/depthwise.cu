// Convolutions in which each output channel has one input channel, on row-major tensors. A thread has one output.

#include "ops/numbers.cuh"

// The lists go by depth, height and width.
struct Depthwise {
    Writes output;
    Reads input, weight, bias;  // The bias may be null.
    Type element;
    u32 items, channels, multiplier;
    i32 inputs[3], outputs[3], filter[3], stride[3], padding[3], dilation[3];
    u32 unused;
};

// A SIDE above 0 is that of a square filter on an image, and unrolls its loops.
template <u32 KIND, u32 SIZE, int SIDE>
__device__ void convolve(const Depthwise &job) {
    constexpr Type element{KIND, SIZE};
    const int depth = SIDE ? 1 : job.filter[0], height = SIDE ? SIDE : job.filter[1], width = SIDE ? SIDE : job.filter[2];
    for (u32 item = first_item(); item < job.items; item += item_stride()) {
        u32 plane = item;
        int start[3] = {};
        for (int dim = 2; dim >= (SIDE ? 1 : 0); --dim) {
            start[dim] = plane % job.outputs[dim] * job.stride[dim] - job.padding[dim];
            plane /= job.outputs[dim];
        }
        const u32 channel = plane % job.channels, first = plane / job.multiplier * job.inputs[0];
        const char *weight = job.weight + u64(channel * depth * height * width) * SIZE;
        float sum = job.bias ? load_float(element, job.bias + u64(channel) * SIZE) : 0;
#pragma unroll 1
        for (int k = 0; k < depth; ++k) {
            const u32 z = start[0] + k * job.dilation[0];
#pragma unroll(SIDE ? SIDE : 1)
            for (int j = 0; j < height; ++j) {
                const u32 y = start[1] + j * job.dilation[1], row = ((first + z) * job.inputs[1] + y) * job.inputs[2];
#pragma unroll(SIDE ? SIDE : 4)
                for (int i = 0; i < width; ++i, weight += SIZE) {
                    const u32 x = start[2] + i * job.dilation[2];
                    const bool is_inside = z < job.inputs[0] && y < job.inputs[1] && x < job.inputs[2];
                    const u32 bits = is_inside ? load(job.input + u64(row + x) * SIZE, SIZE) : 0;
                    sum += as_float(element, bits) * load_float(element, weight);
                }
            }
        }
        store_float(element, job.output + u64(item) * SIZE, sum);
    }
}

template <int SIDE>
__device__ void convolve_any(const Depthwise &job) {
    if (job.element.size == 4) return convolve<REAL, 4, SIDE>(job);
    job.element.kind == REAL ? convolve<REAL, 2, SIDE>(job) : convolve<BFLOAT, 2, SIDE>(job);
}

extern "C" __global__ void devbound_depthwise(const __grid_constant__ Depthwise job) { convolve_any<0>(job); }
extern "C" __global__ void devbound_depthwise_3x3(const __grid_constant__ Depthwise job) { convolve_any<3>(job); }
extern "C" __global__ void devbound_depthwise_5x5(const __grid_constant__ Depthwise job) { convolve_any<5>(job); }
extern "C" __global__ void devbound_depthwise_7x7(const __grid_constant__ Depthwise job) { convolve<REAL, 4, 7>(job); }
