// The element types that both devbound and Triton have.
#pragma once

#include "failure.hpp"

namespace devbound::triton {

inline TRITONSERVER_DataType triton_type(devbound_dtype dtype, const std::string &tensor) {
    static constexpr std::pair<devbound_dtype, TRITONSERVER_DataType> types[] = {
        {dtype_of<float>(), TRITONSERVER_TYPE_FP32},      {float16, TRITONSERVER_TYPE_FP16},
        {dtype_of<double>(), TRITONSERVER_TYPE_FP64},     {bfloat16, TRITONSERVER_TYPE_BF16},
        {dtype_of<int8_t>(), TRITONSERVER_TYPE_INT8},     {dtype_of<uint8_t>(), TRITONSERVER_TYPE_UINT8},
        {dtype_of<int16_t>(), TRITONSERVER_TYPE_INT16},   {dtype_of<uint16_t>(), TRITONSERVER_TYPE_UINT16},
        {dtype_of<int32_t>(), TRITONSERVER_TYPE_INT32},   {dtype_of<uint32_t>(), TRITONSERVER_TYPE_UINT32},
        {dtype_of<int64_t>(), TRITONSERVER_TYPE_INT64},   {dtype_of<uint64_t>(), TRITONSERVER_TYPE_UINT64},
        {dtype_of<bool>(), TRITONSERVER_TYPE_BOOL},
    };
    for (const auto &[ours, theirs] : types) {
        if (ours.code == dtype.code && ours.bits == dtype.bits) return theirs;
    }
    refuse(tensor + " is complex or an 8-bit float, which Triton has no type for; export it as a view of another type");
}

}  // namespace devbound::triton
