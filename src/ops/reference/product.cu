// out = alpha * left * right + beta * out + bias, for batches of matrices.
//
// Builds reference_product.ptx with -arch=compute_70

#include "ops/reference/tiles.cuh"

// In bytes, to the next matrix, row and column.
struct Steps {
    i64 matrix, row, column;
};

struct Product {
    Writes out;
    Reads left, right, bias;  // The bias may be null.
    Type out_type, factor_type, bias_type;
    Steps out_steps, left_steps, right_steps, bias_steps;
    Sizes sizes;
    f64 alpha, beta;
};

__device__ inline i64 offset(const Steps &steps, i64 matrix, i64 row, i64 column) {
    return matrix * steps.matrix + row * steps.row + column * steps.column;
}

template <typename Sum> __device__ inline void multiply(const Product &job) {
    for_each_tile(job.sizes, [&](const Position &at) {
        const auto left = [&](i64 row, i64 place) {
            return load_number<Sum>(job.factor_type, job.left + offset(job.left_steps, at.product, row, place));
        };
        const auto right = [&](i64 place) {
            return load_number<Sum>(job.factor_type, job.right + offset(job.right_steps, at.product, place, at.column));
        };
        const auto finish = [&](i64 row, Sum sum) {
            char *out = job.out + offset(job.out_steps, at.product, row, at.column);
            sum *= Sum(job.alpha);
            // With a factor of 0, the result's memory may hold anything.
            if (job.beta != 0) sum += Sum(job.beta) * load_number<Sum>(job.out_type, out);
            if (job.bias) sum += load_number<Sum>(job.bias_type, job.bias + offset(job.bias_steps, at.product, row, at.column));
            store_number(job.out_type, out, sum);
        };
        multiply_tile<Sum>(job.sizes, at, left, right, finish);
    });
}

extern "C" __global__ void devbound_reference_product(const __grid_constant__ Product job) { multiply<float>(job); }
extern "C" __global__ void devbound_reference_product_float64(const __grid_constant__ Product job) { multiply<double>(job); }
