"""Serves the calls of a package's proxy executor with the operators that PyTorch has, `torch.library`'s among them."""

import importlib
import json
import threading
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any

from . import _dtypes, _native
from ._library import error_of, public
from .errors import InvalidArgumentError

# Operators are registered for the whole process, so they are there for one load at a time.
_loading = threading.Lock()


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


@public
def _register(name: str) -> _native.Registration:
    writes = ",".join([argument.name for argument in _find(name)._schema.arguments if _is_written(argument)])
    return _native.Registration(name, writes, _run)


@contextmanager
def offered(path: bytes) -> Iterator[None]:
    """For the load of that file. Importing PyTorch also brings in the libtorch that serves its imports."""
    importlib.import_module("torch")
    with _loading, ExitStack() as registered:
        for name in _names_in(path):
            # The load names one that PyTorch lacks, and one that a C host has registered stays.
            with suppress(AttributeError, InvalidArgumentError):
                registered.callback(_register(name).end)
        yield


def _to_pytorch(torch: Any, value: tuple[str, Any], type_name: str) -> Any:
    kind, held = value
    match kind:
        case "tensor":
            return torch.from_dlpack(held)
        case "list":
            return [_to_pytorch(torch, item, type_name) for item in held]
        case "text" if "Layout" in type_name or "MemoryFormat" in type_name:
            return getattr(torch, held)
        case "dtype":
            return getattr(torch, _dtypes.name_of(held))
        case "device":
            return torch.device(held)
    return held


def _new_tensors(torch: Any, schema: Any, returned: Any) -> list[Any]:
    """Without numbers, and without arguments that are changed and returned."""
    each = zip(schema.returns, [returned] if len(schema.returns) == 1 else returned or (), strict=True)
    lists = [value if isinstance(value, list | tuple) else [value] for kind, value in each if not _is_written(kind)]
    return [item for items in lists for item in items if isinstance(item, torch.Tensor)]


def _run(request: _native.OperatorCall) -> None:
    torch = importlib.import_module("torch")
    operator = _find(request.name)
    types = {argument.name: str(argument.real_type) for argument in operator._schema.arguments}
    with ExitStack() as scope:
        scope.enter_context(torch.no_grad())
        scope.enter_context(torch._C._DisableAutocast())
        if torch.cuda.is_available():
            scope.enter_context(torch.cuda.device(request.device))
            # PyTorch would take the legacy stream's odd handle for one of its own.
            is_default = request.stream in (0, 1)
            stream = torch.cuda.default_stream() if is_default else torch.cuda.ExternalStream(request.stream)
            scope.enter_context(torch.cuda.stream(stream))
        arguments = {name: _to_pytorch(torch, value, types[name]) for name, value in request.arguments().items()}
        try:
            for index, result in enumerate(_new_tensors(torch, operator._schema, operator(**arguments))):
                request.give_result(index, result.resolve_conj().resolve_neg())
        except _native.Failure as failure:
            raise error_of("its result", failure) from None
        except torch.OutOfMemoryError as error:
            raise MemoryError(str(error)) from None
