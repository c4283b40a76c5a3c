"""A method of a model: what it takes and gives, and calling it."""

from ctypes import byref, c_char_p, c_uint64, sizeof
from typing import Any, NamedTuple

from . import _abi, _call, _dtypes, _native, _nesting
from ._device import Gpu
from ._finalizer import Finalizer
from ._library import call, clean_up, in_range, text
from .errors import InvalidHandleError


def _destroy(gpu: Gpu, model: c_uint64) -> None:
    if model.value:
        clean_up("model_destroy", gpu.ordinal, model)


class Ownership:
    """A `devbound_model`. It ends at `close`, or with the last of the model and its methods."""

    def __init__(self, gpu: Gpu) -> None:
        # The library writes here.
        self.slot = c_uint64()
        self.open_gpu: Gpu | None = gpu
        self._destroy = Finalizer(_destroy, gpu, self.slot)

    @property
    def handle(self) -> int:
        return self.slot.value

    @property
    def gpu(self) -> Gpu:
        if (gpu := self.open_gpu) is None:
            raise InvalidHandleError("the model is closed")
        return gpu

    def close(self) -> None:
        self.open_gpu = None
        self._destroy()


class TensorInfo(NamedTuple):
    """The type and sizes are None for an output that is None, or that only running the model reveals."""

    path: str
    dtype: str | None
    min_shape: tuple[int, ...] | None
    max_shape: tuple[int, ...] | None
    # Whether calls change this input in place, or None if only a run can tell.
    is_changed: bool | None = False


class Statistics(NamedTuple):
    calls: int
    replays: int
    failures: int
    plans: int
    evictions: int
    weight_bytes: int
    state_bytes: int
    scratch_bytes: int
    precision: str
    why_not_replayed: str | None
    why_unguarded: str | None


class Method:
    """Any thread may call it at any time."""

    def __init__(self, owner: Ownership, program: int) -> None:
        self._owner, self._program = owner, program
        self._describe()

    def _describe(self) -> None:
        info = self._info()
        self.inputs = tuple(self._tensor("program_get_input", index) for index in range(info.input_count))
        self.outputs = tuple(self._tensor("program_get_output", index) for index in range(info.output_count))
        self.metadata = dict(map(self._metadata_entry, range(info.metadata_count)))
        # ExecuTorch returns the inputs that a method changes before the model's own outputs.
        most_extra = 0 if "AOTI_DEVICE_KEY" in self.metadata else info.input_count
        outline = _nesting.outline(self.metadata.get("out_spec"), info.output_count, most_extra)
        paths = [one.path for one in self.inputs]
        is_changed = [one.is_changed for one in self.inputs]
        self._signature = _native.signature(
            self._program, self._owner.gpu, paths, is_changed, len(self.outputs), outline
        )

    def __call__(self, /, *positional: Any, **keywords: Any) -> Any:
        """Runs the method. On PyTorch's GPU tensors it may return once the indices have passed, with work queued."""
        return _native.run(self._signature, self._owner.gpu, positional, keywords)

    def submit(self, /, *positional: Any, **keywords: Any) -> _call.PendingCall:
        """Queues a call. Leave inputs in device or pinned memory alone until its `result` has returned."""
        return _call.PendingCall(_native.submit(self._signature, self._owner.gpu, positional, keywords))

    def prepare(self, /, *positional: Any, concurrency: int = 1, **keywords: Any) -> None:
        """Allocates and tunes now for that many calls at once with arrays like these. It touches no state."""
        _native.prepare(
            self._signature, self._owner.gpu, positional, keywords, in_range("concurrency", concurrency, 64)
        )

    def check(self) -> None:
        """Raises the next failure among the finished replays of graphs that have captured a call."""
        self._ask("program_check", None)

    def statistics(self) -> Statistics:
        """It does not wait, and also answers after a fatal fault."""
        info = self._info()
        values = {name: getattr(info, name) for name in Statistics._fields}
        values["precision"] = next(name for name, code in _abi.PRECISIONS.items() if code == info.precision)
        values |= {name: text(values[name]) or None for name in ("why_not_replayed", "why_unguarded")}
        return Statistics(**values)

    def __reduce__(self) -> Any:
        raise TypeError("a method cannot be pickled; send its model")

    def _ask(self, function: str, *arguments: Any) -> None:
        gpu = self._owner.gpu
        call(function, gpu.ordinal, self._program, *arguments)

    def _info(self) -> _abi.ProgramInfo:
        info = _abi.ProgramInfo(size=sizeof(_abi.ProgramInfo))
        self._ask("program_peek_info", byref(info))
        return info

    def _tensor(self, function: str, index: int) -> TensorInfo:
        info = _abi.TensorInfo(size=sizeof(_abi.TensorInfo))
        self._ask(function, index, byref(info))
        if info.ndim < 0:
            return TensorInfo(text(info.path), None, None, None)
        least, most = tuple(info.min_shape[: info.ndim]), tuple(info.max_shape[: info.ndim])
        return TensorInfo(text(info.path), _dtypes.name_of(info.dtype), least, most, _abi.IS_CHANGED[info.change])

    def _metadata_entry(self, index: int) -> tuple[str, str]:
        key, value = c_char_p(), c_char_p()
        self._ask("program_get_metadata", index, byref(key), byref(value))
        return text(key.value), text(value.value)
