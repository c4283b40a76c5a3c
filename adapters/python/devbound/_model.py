"""Loading a model, and the calls that act on all its methods."""

import os
import pickle
import threading
from collections.abc import Mapping
from contextlib import nullcontext
from ctypes import POINTER, byref, c_char_p, c_size_t, c_uint64, sizeof
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, Self

from . import _abi, _dtypes, _native, _operators
from ._call import PendingCall
from ._device import Gpu
from ._library import c_string, call, in_range, text
from ._method import Method, Ownership, Statistics
from ._nvidia import open_pip_libraries
from ._pools import ready_shared_pool
from .errors import InvalidArgumentError, InvalidHandleError, NotFoundError

StrPath = str | os.PathLike[str]


class Source(NamedTuple):
    """All that another process needs for the same load."""

    path: bytes
    options: dict[str, Any]


class Weight(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    is_state: bool
    why_fixed: str | None


class Loaded(NamedTuple):
    owner: Ownership
    methods: Mapping[str, Method]


def _adopt(gpu: Gpu, handle: int) -> Loaded:
    owner, names, count, methods = Ownership(gpu, handle), POINTER(c_char_p)(), c_size_t(), {}
    call("model_list_methods", gpu.ordinal, handle, byref(names), byref(count))
    for name in names[: count.value]:
        program = c_uint64()
        call("model_get_method", gpu.ordinal, handle, name, byref(program))
        methods[text(name)] = Method(owner, program.value)
    return Loaded(owner, MappingProxyType(methods))


def _load(source: Source, device: int) -> Loaded:
    gpu, handle = Gpu(in_range("device", device, 31)), c_uint64()
    open_pip_libraries()
    options = _abi.LoadOptions(size=sizeof(_abi.LoadOptions), **source.options)
    if uses_pytorch := options.flags & _abi.LIBTORCH:
        ready_shared_pool(gpu)
    with _operators.offered(source.path) if uses_pytorch else nullcontext():
        call("model_load", gpu.ordinal, source.path, byref(options), byref(handle))
    return _adopt(gpu, handle.value)


class Model(_native.CallsMain):
    """All the methods of a file, over one set of weights and one state. `load` makes one."""

    def __init__(self, source: Source, device: int, loaded: Loaded | None = None) -> None:
        self.device, self._source, self._loaded = in_range("device", device, 31), source, loaded
        self._lock, self._is_closed, self._was_updated = threading.Lock(), False, False

    def _live(self) -> Loaded:
        # An unpickled model loads only now, so that a worker which names another GPU gets no context on this one.
        with self._lock:
            if self._is_closed:
                raise InvalidHandleError("the model is closed")
            self._loaded = self._loaded or _load(self._source, self.device)
            return self._loaded

    @property
    def methods(self) -> Mapping[str, Method]:
        return self._live().methods

    @property
    def forward(self) -> Method:
        """The method that calling the model runs: the only one, or else `forward` or `model`."""
        methods = self.methods
        for name in methods if len(methods) == 1 else ("forward", "model"):
            if name in methods:
                return methods[name]
        raise NotFoundError(f"the model has no main method; take one of {', '.join(methods)} from its `methods`")

    def _find_main(self) -> None:
        """Gives the extension what a call needs."""
        method = self.forward
        with self._lock:
            if not self._is_closed:
                _native.set_main(self, method._signature, method._owner.gpu)

    def submit(self, /, *positional: Any, **keywords: Any) -> PendingCall:
        return self.forward.submit(*positional, **keywords)

    def prepare(self, /, *positional: Any, concurrency: int = 1, **keywords: Any) -> None:
        self.forward.prepare(*positional, concurrency=concurrency, **keywords)

    def statistics(self) -> Statistics:
        return self.forward.statistics()

    def clone(self) -> "Model":
        """Another model over the same weights, with the state as it was at the load."""
        owner, handle = self._live().owner, c_uint64()
        gpu = owner.gpu
        call("model_clone", self.device, owner.handle, byref(handle))
        return self._relative(_adopt(gpu, handle.value))

    def fork(self) -> "Model":
        """As `clone`, with a copy of the present state."""
        gpu, handle = self._live().owner.gpu, c_uint64()
        with gpu.stream() as stream:
            call("model_fork", self.device, self._live().owner.handle, stream, byref(handle))
        return self._relative(_adopt(gpu, handle.value))

    def _relative(self, loaded: Loaded) -> "Model":
        relative = Model(self._source, self.device, loaded)
        relative._was_updated = self._was_updated
        return relative

    def reset(self) -> None:
        """Puts the state back as it was at the load."""
        self._on_a_stream("model_reset")

    def seed(self, seed: int) -> None:
        """Makes the random numbers of later calls repeatable."""
        next(iter(self.methods.values()))._ask("program_seed", in_range("seed", seed, 64))

    def save_state(self, path: StrPath) -> None:
        self._on_a_stream("state_save", c_string(path))

    def restore_state(self, path: StrPath) -> None:
        self._on_a_stream("state_restore", c_string(path))

    def _on_a_stream(self, function: str, *arguments: Any) -> None:
        owner = self._live().owner
        with owner.gpu.stream() as stream:
            call(function, self.device, owner.handle, *arguments, stream)

    def weights(self) -> dict[str, Weight]:
        """Each weight and buffer, by its name in the module's `state_dict`."""
        weights = {}

        def note(_user: object, pointer: Any) -> None:
            info = pointer.contents
            dtype, shape = _dtypes.name_of(info.dtype), tuple(info.shape[: info.ndim])
            weights[text(info.name)] = Weight(dtype, shape, bool(info.is_state), text(info.why_fixed) or None)

        call("weights_list", self.device, self._live().owner.handle, _abi.WeightCallback(note), None)
        return weights

    def update_weights(self, weights: Mapping[str, Any] | StrPath) -> None:
        """Changes all of these or none, while calls go on. A path is that of a safetensors file or a .ptd."""
        owner = self._live().owner
        if isinstance(weights, Mapping):
            names = [c_string(name).decode() for name in weights]
            _native.update_weights(owner.handle, owner.gpu, names, tuple(weights.values()))
        else:
            call("weights_update_file", self.device, owner.handle, c_string(weights))
        self._was_updated = True

    def replace(self, replacement: "Model") -> None:
        """Runs the replacement from now on, while calls go on, and closes that object."""
        call("model_replace", self.device, self._live().owner.handle, replacement._live().owner.handle)
        self._source, self._was_updated = replacement._source, replacement._was_updated
        replacement.close()
        for method in self.methods.values():
            method._describe()
        with self._lock:
            _native.set_main(self, None, None)

    def load_on(self, device: int) -> "Model":
        """A new load of the same file, with the same options."""
        if self._was_updated:
            raise InvalidArgumentError("the model's weights were updated, so its file no longer has them")
        return Model(self._source, device, _load(self._source, device))

    def __reduce__(self) -> tuple[Any, ...]:
        if self._was_updated:
            raise pickle.PicklingError("the model's weights were updated, so its file no longer has them")
        return Model, (self._source, self.device)

    def close(self) -> None:
        """Frees the model once its queued work is done. Its results stay valid."""
        with self._lock:
            loaded, self._loaded, self._is_closed = self._loaded, None, True
            _native.set_main(self, None, None)
        if loaded:
            loaded.owner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Model({os.fsdecode(self._source.path)!r}, device={self.device})"


def load(
    path: StrPath,
    device: int,
    *,
    weights: StrPath | None = None,
    precision: Literal["strict", "pytorch", "tf32"] = "pytorch",
    allow_sizes_below_2: bool = True,
    repeatable: bool = False,
    libtorch: bool = False,
    declarations: str | None = None,
    sha256: str | None = None,
    weights_sha256: str | None = None,
) -> Model:
    """Loads a .pte or a .pt2 onto the GPU with that ordinal. A model holds native code, so loading one is running it.

    `weights` is the .ptd of a .pte, if it is not the one in the same folder. `repeatable` chooses no kernel by timing.
    `libtorch` has PyTorch run the operators that devbound lacks, with those that `torch.library` has defined by now.
    `declarations` states what the file does not show of its inputs, as in `input1[0] = input0[0]`.
    """
    if precision not in _abi.PRECISIONS:
        raise InvalidArgumentError(f"precision is {precision!r}, but must be one of {', '.join(_abi.PRECISIONS)}")
    strings: dict[str, StrPath | None] = {
        "weights_path": None if weights is None else Path(weights).absolute(),
        "declarations": declarations,
        "model_sha256": sha256,
        "weights_sha256": weights_sha256,
    }
    options: dict[str, Any] = {name: c_string(value) for name, value in strings.items() if value is not None}
    options["precision"] = _abi.PRECISIONS[precision]
    options["flags"] = (_abi.ALLOW_SIZES_BELOW_2 if allow_sizes_below_2 else 0) | (_abi.NO_TIMING if repeatable else 0)
    options["flags"] |= _abi.AWAIT_INDEX_CHECKS | (_abi.LIBTORCH if libtorch else 0)
    source = Source(c_string(Path(path).absolute()), options)
    return Model(source, device, _load(source, device))
