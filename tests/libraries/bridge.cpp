// A model library that hands its imports to the function whose address is in BRIDGE_CALLBACK, so that a test in another
// language can call them. Only with WITH_LIBRARIES does it have those that need cuBLASLt and cuDNN.

#include <cstdlib>
#include <map>
#include <string>

#include "no_model.hpp"

static std::map<std::string, void (*)()> imports;

#define IMPORT(name)                     \
    extern "C" void aoti_torch_##name(); \
    static auto name##_entry = imports["aoti_torch_" #name] = aoti_torch_##name;

IMPORT(_alloc_from_pool)
IMPORT(copy_)
IMPORT(delete_tensor_object)
IMPORT(empty_strided)
IMPORT(get_data_ptr)
IMPORT(get_dim)
IMPORT(get_dtype)
IMPORT(get_sizes)
IMPORT(get_strides)
IMPORT(new_uninitialized_tensor)
IMPORT(scalar_to_tensor_float64)
IMPORT(scalar_to_tensor_int64)

IMPORT(cuda__adaptive_avg_pool2d)
IMPORT(cuda__adaptive_avg_pool3d)
IMPORT(cuda__cdist_forward)
IMPORT(cuda__efficient_attention_forward)
IMPORT(cuda__embedding_bag)
IMPORT(cuda__embedding_bag_forward_only)
IMPORT(cuda__fft_c2c)
IMPORT(cuda__fft_r2c)
IMPORT(cuda__flash_attention_forward)
IMPORT(cuda__int_mm_out)
IMPORT(cuda__scaled_dot_product_cudnn_attention)
IMPORT(cuda__scaled_dot_product_efficient_attention)
IMPORT(cuda__scaled_dot_product_flash_attention)
IMPORT(cuda__scaled_mm)
IMPORT(cuda__scaled_mm_out)
IMPORT(cuda__weight_int4pack_mm)
IMPORT(cuda__weight_int8pack_mm)
IMPORT(cuda_abs)
IMPORT(cuda_adaptive_max_pool2d)
IMPORT(cuda_adaptive_max_pool3d)
IMPORT(cuda_add_Scalar)
IMPORT(cuda_add_Tensor)
IMPORT(cuda_angle)
IMPORT(cuda_avg_pool2d)
IMPORT(cuda_avg_pool3d)
IMPORT(cuda_cat)
IMPORT(cuda_exponential)
IMPORT(cuda_fill__Scalar)
IMPORT(cuda_hann_window)
IMPORT(cuda_histc)
IMPORT(cuda_index_reduce)
IMPORT(cuda_kthvalue)
IMPORT(cuda_masked_select)
IMPORT(cuda_median)
IMPORT(cuda_mul_Scalar)
IMPORT(cuda_mul_Tensor)
IMPORT(cuda_nanmedian)
IMPORT(cuda_narrow)
IMPORT(cuda_nonzero)
IMPORT(cuda_nonzero_static)
IMPORT(cuda_permute)
IMPORT(cuda_polar)
IMPORT(cuda_pow_Scalar)
IMPORT(cuda_pow_Tensor_Scalar)
IMPORT(cuda_pow_Tensor_Tensor)
IMPORT(cuda_randperm)
IMPORT(cuda_repeat_interleave_Tensor)
IMPORT(cuda_reshape)
IMPORT(cuda_slice_Tensor)
IMPORT(cuda_sort)
IMPORT(cuda_sort_stable)
IMPORT(cuda_squeeze_dim)
IMPORT(cuda_topk)
IMPORT(cuda_uniform)
IMPORT(cuda_view_as_complex)
IMPORT(cuda_view_as_real)
IMPORT(cuda_view_dtype)

#ifdef WITH_LIBRARIES
IMPORT(cuda__grouped_mm)
IMPORT(cuda_addmm_out)
IMPORT(cuda_baddbmm_out)
IMPORT(cuda_bmm_dtype_out)
IMPORT(cuda_bmm_out)
IMPORT(cuda_convolution)
IMPORT(cuda_mm_out)
#endif

extern "C" int aoti_torch_proxy_executor_call_function(void *, int, int, const void *, int, const void *);

// Makes the package's first call. A failure is thrown, which must not reach the other language.
static int call_proxy(int tensor_count, const void *tensors) try {
    return aoti_torch_proxy_executor_call_function(nullptr, 0, 0, nullptr, tensor_count, tensors);
} catch (...) {
    return 1;
}

static auto proxy_entry = imports["aoti_torch_call_proxy"] = reinterpret_cast<void (*)()>(call_proxy);

using Find = void (*(*)(const char *))();

extern "C" int AOTInductorModelContainerRunSingleThreaded() {
    const auto callback = reinterpret_cast<int (*)(Find)>(std::strtoull(std::getenv("BRIDGE_CALLBACK"), nullptr, 10));
    return callback([](const char *name) { return imports[name]; });
}
