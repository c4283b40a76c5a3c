"""Serves the calls of a package's proxy executor with the operators that PyTorch has, `torch.library`'s among them."""

import ctypes
import importlib
import json
import threading
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from ctypes import addressof, byref, c_int64, sizeof
from functools import cache
from typing import Any

from . import _abi, _dtypes, _native
from ._library import call, call_noting
from .errors import InvalidArgumentError, ModelError, OutOfMemoryError

# Operators are registered for the whole process, so they are there for one load at a time.
_loading = threading.Lock()
_thread = threading.local()


def _names_in(path: bytes) -> set[str]:
    # The load says what is wrong with a file, and a .pte has no such calls.
    with suppress(Exception), open(path, "rb") as file, zipfile.ZipFile(file) as package:
        lists = [json.loads(package.read(name)) for name in package.namelist() if name.endswith(".wrapper.json")]
        return {node["node"]["target"] for listed in lists for node in listed["nodes"]}
    return set()


@cache
def _find(name: str) -> Any:
    space, _, rest = name.partition("::")
    operator, _, overload = rest.partition(".")
    return getattr(getattr(getattr(importlib.import_module("torch").ops, space), operator), overload or "default")


def _is_written(argument: Any) -> bool:
    return bool(argument.alias_info and argument.alias_info.is_write)


def _unregister(statuses: list[int], name: str) -> None:
    if statuses == [0]:
        call("operator_unregister", name.encode())


@contextmanager
def offered(path: bytes) -> Iterator[None]:
    """For the load of that file. Importing PyTorch also brings in the libtorch that serves its imports."""
    importlib.import_module("torch")
    with _loading, ExitStack() as registered:
        for name in _names_in(path):
            # The load names one that PyTorch lacks, and one that a C host has registered stays.
            with suppress(AttributeError, InvalidArgumentError):
                writes = ",".join(argument.name for argument in _find(name)._schema.arguments if _is_written(argument))
                operator = _abi.Operator(sizeof(_abi.Operator), name.encode(), writes=writes.encode(), run=_RUN)
                statuses: list[int] = []
                registered.callback(_unregister, statuses, name)
                call_noting(statuses, "operator_register", byref(operator))
        yield


def _to_pytorch(torch: Any, value: _abi.Value, type_name: str) -> Any:
    match _abi.VALUE_KINDS[value.kind]:
        case "tensor":
            return torch.from_dlpack(_native.make_capsule(addressof(value.tensor), None))
        case "list":
            return [_to_pytorch(torch, item.contents, type_name) for item in value.items[: value.item_count]]
        case "text":
            is_constant = "Layout" in type_name or "MemoryFormat" in type_name
            return getattr(torch, value.text.decode()) if is_constant else value.text.decode()
        case "dtype":
            return getattr(torch, _dtypes.name_of(value.tensor.dtype))
        case "device":
            return torch.device("cpu" if value.tensor.device_type == _abi.CPU else f"cuda:{value.tensor.device_id}")
        case kind:
            return {"none": None, "int": value.integer, "float": value.real, "bool": bool(value.integer)}[kind]


def _new_tensors(torch: Any, schema: Any, returned: Any) -> list[Any]:
    """Without numbers, and without arguments that are changed and returned."""
    each = zip(schema.returns, [returned] if len(schema.returns) == 1 else returned or (), strict=True)
    lists = [value if isinstance(value, list | tuple) else [value] for kind, value in each if not _is_written(kind)]
    return [item for items in lists for item in items if isinstance(item, torch.Tensor)]


def _give(request: _abi.OperatorCall, index: int, result: Any) -> None:
    """It keeps its strides. PyTorch frees its own memory in the order of the stream."""
    result = result.resolve_conj().resolve_neg()
    shape, strides = ((c_int64 * result.ndim)(*sizes) for sizes in (result.shape, result.stride()))
    dtype = _dtypes.by_name(str(result.dtype).removeprefix("torch."))
    like = _abi.Tensor(None, _abi.CPU if result.is_cpu else _abi.CUDA, 0, result.ndim, dtype, shape, strides)
    call("operator_make_result", byref(request), index, byref(like))
    if result.numel():
        span = (1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))) * result.itemsize
        if result.is_cpu:
            ctypes.memmove(request.results[index].data, result.data_ptr(), span)
        else:
            call("copy", request.device, request.results[index].data, result.data_ptr(), span, request.stream)


def _serve(torch: Any, request: _abi.OperatorCall) -> None:
    operator = _find(request.name.decode())
    types = {argument.name: str(argument.real_type) for argument in operator._schema.arguments}
    given = {value.contents.name.decode(): value.contents for value in request.arguments[: request.argument_count]}
    with ExitStack() as scope:
        scope.enter_context(torch.no_grad())
        scope.enter_context(torch._C._DisableAutocast())
        if torch.cuda.is_available():
            scope.enter_context(torch.cuda.device(request.device))
            # PyTorch would take the legacy stream's odd handle for one of its own.
            is_default = request.stream in (None, 1)
            stream = torch.cuda.default_stream() if is_default else torch.cuda.ExternalStream(request.stream)
            scope.enter_context(torch.cuda.stream(stream))
        returned = operator(**{name: _to_pytorch(torch, value, types[name]) for name, value in given.items()})
        for index, result in enumerate(_new_tensors(torch, operator._schema, returned)):
            _give(request, index, result)


def _run(_user: object, pointer: Any) -> int:
    torch = importlib.import_module("torch")
    try:
        _serve(torch, pointer.contents)
    # Nothing can be raised through the library, and ctypes would give it any status.
    except BaseException as error:
        _thread.message = f"{type(error).__name__}: {error}".encode(errors="replace")
        pointer.contents.message = _thread.message
        return (OutOfMemoryError if isinstance(error, MemoryError | torch.OutOfMemoryError) else ModelError).status
    return 0


_RUN = _abi.OperatorFunction(_run)
