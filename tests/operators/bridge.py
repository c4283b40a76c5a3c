"""Calls devbound's imports on PyTorch's tensors, through the model library of tests/libraries/bridge.cpp."""

import ctypes
import json
import os
import re
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_double, c_int, c_int32, c_int64, c_void_p
from pathlib import Path
from typing import Any

import devbound
import proxy
import torch
from torch import Tensor

CPU, CUDA = 0, 1
# In the order of their numbers in PyTorch.
TYPE_NAMES = "uint8 int8 int16 int32 int64 float16 float32 float64 complex32 complex64 complex128 bool"
CODES = {getattr(torch, name): code for code, name in enumerate(TYPE_NAMES.split())}
CODES |= {torch.bfloat16: 15, torch.float8_e5m2: 23, torch.float8_e4m3fn: 24, torch.uint64: 29}
TYPES = {code: dtype for dtype, code in CODES.items()}
HEADER = Path(torch.__file__).parent / "include/torch/csrc/inductor/aoti_torch/generated/c_shim_cuda.h"
# The header of PyTorch 2.11 lacks these.
LATER = """
aoti_torch_cuda_bmm_dtype_out(AtenTensorHandle out, AtenTensorHandle self, AtenTensorHandle mat2, int32_t out_dtype);
aoti_torch_cuda__grouped_mm(AtenTensorHandle self, AtenTensorHandle mat2, AtenTensorHandle* offs, \
AtenTensorHandle* bias, int32_t* out_dtype, AtenTensorHandle* ret0);
"""
DECLARED = {
    name: [tuple(parameter.removeprefix("const ").rsplit(" ", 1)) for parameter in parameters.split(", ")]
    for name, parameters in re.findall(r"aoti_torch_(cuda_\w+)\((.*)\);", HEADER.read_text() + LATER)
}
SCALARS: dict[str, Any] = {"int64_t": c_int64, "int32_t": c_int32, "double": c_double}
FIND = CFUNCTYPE(c_void_p, c_char_p)


class Refused(Exception):
    pass


def integers(values: Sequence[int]) -> Any:
    return (c_int64 * len(values))(*values)


class Imports:
    """The imports, during one run of the library."""

    def __init__(self, find: Callable[[bytes], int]) -> None:
        self.find = find
        self.handles: list[c_void_p] = []

    def call(self, name: str, *arguments: object) -> None:
        function = CFUNCTYPE(c_int, *[type(argument) for argument in arguments])  # type: ignore[arg-type]
        if function(self.find(f"aoti_torch_{name}".encode()))(*arguments) != 0:
            raise Refused

    def get(self, kind: Any, name: str, *arguments: object) -> Any:
        result = kind()
        self.call(name, *arguments, ctypes.pointer(result))
        return result

    def new(self, name: str, *arguments: object) -> c_void_p:
        self.handles.append(self.get(c_void_p, name, *arguments))
        return self.handles[-1]

    def empty(self, shape: Sequence[int], dtype: torch.dtype, device: int) -> c_void_p:
        where = c_int32(CODES[dtype]), c_int32(device), c_int32(0)
        return self.new("empty_strided", c_int64(len(shape)), integers(shape), c_void_p(), *where)

    def upload(self, tensor: Tensor | float) -> c_void_p:
        """With its whole storage, so that its strides and its offset stay."""
        if isinstance(tensor, int):
            return self.new("scalar_to_tensor_int64", c_int64(tensor))
        if isinstance(tensor, float):
            return self.new("scalar_to_tensor_float64", c_double(tensor))
        storage = tensor.untyped_storage().cpu()
        host, device = (self.empty([storage.nbytes()], torch.uint8, place) for place in (CPU, CUDA))
        ctypes.memmove(self.get(c_void_p, "get_data_ptr", host), storage.data_ptr(), storage.nbytes())
        self.call("copy_", device, host, c_int32(0))
        offset, code = c_int64(int(tensor.storage_offset()) * tensor.itemsize), c_int32(CODES[tensor.dtype])
        layout = c_int64(tensor.ndim), integers(tensor.shape), integers(tensor.stride())
        return self.new("_alloc_from_pool", device, offset, code, *layout)

    def download(self, handle: c_void_p) -> tuple[Tensor, list[int]]:
        """The values, and the strides that they had."""
        rank, dtype = self.get(c_int64, "get_dim", handle).value, TYPES[self.get(c_int32, "get_dtype", handle).value]
        shape, strides = (self.get(POINTER(c_int64), name, handle)[:rank] for name in ("get_sizes", "get_strides"))
        host, values = self.empty(shape, dtype, CPU), torch.empty(shape, dtype=dtype)
        self.call("copy_", host, handle, c_int32(0))
        ctypes.memmove(values.data_ptr(), self.get(c_void_p, "get_data_ptr", host), values.nbytes)
        return values, strides

    def convert(self, c_type: str, value: Any) -> object:
        if c_type == "char*":
            return c_char_p(value.encode())
        if c_type.endswith("*"):
            return c_void_p() if value is None else ctypes.pointer(self.convert(c_type[:-1], value))  # type: ignore[type-var]
        if c_type == "AtenTensorHandle":
            return self.upload(value)
        return SCALARS[c_type](CODES[value] if isinstance(value, torch.dtype) else value)

    def prepare(self, name: str, values: Iterator[Any]) -> Callable[[], list[c_void_p]]:
        """A call of an operator as PyTorch's header declares it, which gives the tensors that it returns or fills."""
        arguments: list[object] = []
        results: list[c_void_p] = []
        names = [parameter for _, parameter in DECLARED[name]]
        for c_type, parameter in DECLARED[name]:
            if re.fullmatch(r"ret\d", parameter) and c_type == "AtenTensorHandle*":
                results.append(c_void_p())
                arguments.append(ctypes.pointer(results[-1]))
            elif re.fullmatch(r"ret\d", parameter):
                arguments.append(ctypes.pointer(c_int64()))
            elif f"{parameter}_len_" in names:
                value = next(values)
                is_tensors = c_type == "AtenTensorHandle*"
                items = (c_void_p * len(value))(*map(self.upload, value)) if is_tensors else integers(value)
                arguments += items, c_int64(len(value))
            elif parameter in ("device", "device_index_"):
                arguments.append(self.convert(c_type, 0 if parameter.endswith("_") else next(values) and CUDA))
            elif not parameter.endswith("_len_"):
                arguments.append(self.convert(c_type, next(values)))

        def run() -> list[c_void_p]:
            self.call(name, *arguments)
            self.handles += [c_void_p(result.value) for result in results if result]
            return results or arguments[:1]  # type: ignore[return-value]

        return run

    def call_proxy(self, values: list[Any], result_count: int) -> list[c_void_p]:
        """The package's one call of its proxy executor."""
        results = [self.new("new_uninitialized_tensor") for _ in range(result_count)]
        handles = [self.upload(value) for value in values if torch.is_tensor(value)] + results
        self.call("call_proxy", c_int(len(handles)), (c_void_p * len(handles))(*handles))
        return results


class Bridge:
    current: Callable[[Imports], object]
    outcome: object

    def __init__(self, library: Path, proxy_call: dict[str, Any] | None = None) -> None:
        """The environment's settings for a load apply, but for the precision."""
        # A library that imports the proxy executor has some call for it.
        proxy_call = proxy_call or proxy.node(torch.ops.aten.neg.default, [torch.empty(0)])
        # Making a tensor on the CPU tells the load that runs cannot be recorded.
        Bridge.current = lambda imports: imports.empty([1], torch.uint8, CPU)
        os.environ["BRIDGE_CALLBACK"] = str(ctypes.cast(callback, c_void_p).value)
        with tempfile.NamedTemporaryFile(suffix=".pt2") as package:
            with zipfile.ZipFile(package.name, "w") as archive:
                archive.write(library, "model/data/aotinductor/model/bridge.so")
                archive.writestr(
                    "model/data/aotinductor/model/bridge.wrapper.json", json.dumps({"nodes": [proxy_call]})
                )
            self.model = devbound.load(package.name, 0, precision="strict")

    def run(self, work: Callable[[Imports], Any]) -> Any:
        Bridge.current = work
        try:
            self.model()
        except devbound.Error:
            if isinstance(Bridge.outcome, Exception) and not isinstance(Bridge.outcome, Refused):
                raise Bridge.outcome from None
            raise
        return Bridge.outcome


@CFUNCTYPE(c_int, FIND)
def callback(find: Callable[[bytes], int]) -> int:
    imports = Imports(find)
    try:
        Bridge.outcome = Bridge.current(imports)
    except Exception as error:
        Bridge.outcome = error
    for handle in imports.handles:
        imports.call("delete_tensor_object", handle)
    return isinstance(Bridge.outcome, Exception)
