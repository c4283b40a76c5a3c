// The types that a kernel's parameters are made of, under the names that they have in Rust.
#pragma once

using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;
using Reads = const char *;
using Writes = char *;
using Seed = u64;

// For loops over items with a stride of the whole grid.
__device__ inline u64 first_item() { return 1ull * blockIdx.x * blockDim.x + threadIdx.x; }
__device__ inline u64 item_stride() { return 1ull * gridDim.x * blockDim.x; }

constexpr u32 WHOLE_WARP = ~0u;
