"""The structs of devbound.h that the package uses through ctypes, and the parameters of its functions."""

from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_char_p,
    c_double,
    c_int32,
    c_int64,
    c_size_t,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
)
from typing import Any

API_VERSION = 2
CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13
ALLOW_SIZES_BELOW_2, NO_TIMING, LIBTORCH, CHECK_CAPTURED_CALLS = 2, 16, 64, 256
STATE_FLAGS = {None: 0, "shared": 512, "separate": 1024}
# By devbound_change.
IS_CHANGED = False, None, True
VALUE_KINDS = "none", "tensor", "int", "float", "bool", "text", "dtype", "device", "list"
PRECISIONS = {"strict": 1, "pytorch": 2, "tf32": 3}
FOREVER = 2**64 - 1


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Dtype(Structure):
    _fields_ = (("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16))


class Tensor(Structure):
    _fields_ = (
        ("data", c_void_p),
        *_fields(c_int32, "device_type device_id ndim"),
        ("dtype", Dtype),
        *_fields(POINTER(c_int64), "shape strides"),
        ("byte_offset", c_uint64),
    )


class LoadOptions(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("flags", c_uint64),
        *_fields(c_char_p, "method weights_path"),
        ("share_with", c_uint64),
        ("shared_dims", c_void_p),
        *_fields(c_size_t, "shared_dim_count max_plans max_scratch_bytes max_concurrency"),
        *_fields(c_void_p, "progress progress_user"),
        ("precision", c_uint64),
        *_fields(c_char_p, "declarations model_sha256 weights_sha256"),
    )


class ProgramInfo(Structure):
    _fields_ = (
        *_fields(c_size_t, "size input_count output_count"),
        ("why_not_replayed", c_char_p),
        *_fields(c_size_t, "weight_bytes state_bytes scratch_bytes plans"),
        *_fields(c_uint64, "calls replays evictions failures precision"),
        *_fields(c_uint32, "has_float32_convolutions has_float32_products"),
        ("runs_on_cpu", c_uint64),
        ("metadata_count", c_size_t),
        *_fields(c_char_p, "why_unguarded fingerprint"),
    )


class TensorInfo(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("name", c_char_p),
        *_fields(POINTER(c_int64), "min_shape max_shape"),
        ("ndim", c_int32),
        ("dtype", Dtype),
        ("is_none", c_uint64),
        ("path", c_char_p),
        ("change", c_uint64),
    )


class WeightInfo(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("name", c_char_p),
        ("shape", POINTER(c_int64)),
        ("ndim", c_int32),
        ("dtype", Dtype),
        ("is_state", c_uint64),
        ("why_fixed", c_char_p),
    )


class MemoryStats(Structure):
    _fields_ = (
        *_fields(c_size_t, "size in_use_bytes peak_in_use_bytes reserved_bytes peak_reserved_bytes"),
        *_fields(c_size_t, "largest_free_block_bytes limit_bytes blocks_in_use"),
        *_fields(c_uint64, "driver_allocations driver_frees"),
    )


class Value(Structure):
    pass


Value._fields_ = (
    ("size", c_size_t),
    ("name", c_char_p),
    ("kind", c_uint64),
    ("tensor", Tensor),
    ("integer", c_int64),
    ("real", c_double),
    ("text", c_char_p),
    ("items", POINTER(POINTER(Value))),
    ("item_count", c_size_t),
)


class OperatorCall(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("name", c_char_p),
        ("device", c_int32),
        ("stream", c_void_p),
        ("arguments", POINTER(POINTER(Value))),
        ("argument_count", c_size_t),
        ("results", POINTER(Tensor)),
        ("result_count", c_size_t),
        ("message", c_char_p),
    )


OperatorFunction = CFUNCTYPE(c_int32, c_void_p, POINTER(OperatorCall))


class Operator(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("name", c_char_p),
        ("flags", c_uint64),
        ("writes", c_char_p),
        *_fields(OperatorFunction, "describe run"),
        ("user", c_void_p),
    )


WeightCallback = CFUNCTYPE(None, c_void_p, POINTER(WeightInfo))

_GPU, _HANDLE, _POINTER, _SIZE = c_int32, c_uint64, c_void_p, c_size_t
PARAMETERS: dict[str, tuple[Any, ...]] = {
    "set_log_callback": (_POINTER, _POINTER, c_int32),
    "device_count": (_POINTER,),
    "init": (_GPU, _POINTER),
    "shutdown": (_GPU,),
    "memory_peek_stats": (_GPU, _POINTER),
    "alloc": (_GPU, _SIZE, _POINTER, _POINTER),
    "free": (_GPU, _POINTER, _POINTER),
    "free_unordered": (_GPU, _POINTER),
    "copy": (_GPU, _POINTER, _POINTER, _SIZE, _POINTER),
    "stream_create": (_GPU, _POINTER),
    "stream_destroy": (_GPU, _POINTER),
    "event_create": (_GPU, _POINTER),
    "event_destroy": (_GPU, _HANDLE),
    "program_seed": (_GPU, _HANDLE, c_uint64),
    "program_check": (_GPU, _HANDLE, _POINTER),
    "program_peek_info": (_GPU, _HANDLE, _POINTER),
    "program_get_input": (_GPU, _HANDLE, _SIZE, _POINTER),
    "program_get_output": (_GPU, _HANDLE, _SIZE, _POINTER),
    "program_get_metadata": (_GPU, _HANDLE, _SIZE, _POINTER, _POINTER),
    "model_load": (_GPU, c_char_p, _POINTER, _POINTER),
    "model_destroy": (_GPU, _HANDLE),
    "model_list_methods": (_GPU, _HANDLE, _POINTER, _POINTER),
    "model_get_method": (_GPU, _HANDLE, c_char_p, _POINTER),
    "model_clone": (_GPU, _HANDLE, _POINTER),
    "model_fork": (_GPU, _HANDLE, _POINTER, _POINTER),
    "model_reset": (_GPU, _HANDLE, _POINTER),
    "model_replace": (_GPU, _HANDLE, _HANDLE),
    "state_save": (_GPU, _HANDLE, c_char_p, _POINTER),
    "state_restore": (_GPU, _HANDLE, c_char_p, _POINTER),
    "state_save_bytes": (_GPU, _HANDLE, _POINTER, _SIZE, _POINTER, _POINTER),
    "state_restore_bytes": (_GPU, _HANDLE, _POINTER, _SIZE, _POINTER),
    "weights_list": (_GPU, _HANDLE, WeightCallback, _POINTER),
    "weights_update_file": (_GPU, _HANDLE, c_char_p),
    "operator_register": (_POINTER,),
    "operator_unregister": (c_char_p,),
    "operator_make_result": (_POINTER, _SIZE, _POINTER),
}
