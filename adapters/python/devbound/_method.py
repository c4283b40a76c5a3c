"""A method of a model: what it takes and gives, and calling it."""

from typing import Any, NamedTuple

from . import _dtypes, _native, _nesting
from ._call import Caller, PendingCall
from ._library import FAILURES, error_of, in_range, public

PRECISIONS = {"strict": _native.PRECISION_STRICT, "pytorch": _native.PRECISION_PYTORCH, "tf32": _native.PRECISION_TF32}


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
    launched: int
    planned: int
    replayed_pieces: int
    why_few_replays: str | None


class KernelProofs(NamedTuple):
    """How many of the file's kernels are proved to stay inside their tensors, at each call's sizes."""

    generated: int
    proved: int
    why_unproved: tuple[str, ...]


def _tensor_info(path: str, dtype: _dtypes.Dtype, least: Any, most: Any, is_changed: bool | None) -> TensorInfo:
    return TensorInfo(path, None if least is None else _dtypes.name_of(dtype), least, most, is_changed)


class Method:
    """Any thread may call it at any time."""

    def __init__(self, program: _native.Program) -> None:
        self._program = program
        self._describe()

    def _describe(self) -> None:
        self.inputs = tuple([_tensor_info(*fields) for fields in self._program.inputs()])
        self.outputs = tuple([_tensor_info(*fields) for fields in self._program.outputs()])
        self.metadata = self._program.metadata()
        # ExecuTorch returns the inputs that a method changes before the model's own outputs.
        most_extra = 0 if "AOTI_DEVICE_KEY" in self.metadata else len(self.inputs)
        outline = _nesting.outline(self.metadata.get("out_spec"), len(self.outputs), most_extra)
        is_changed = {one.path: one.is_changed for one in self.inputs}
        self._caller = Caller(self._program, is_changed, [one.path for one in self.outputs], outline)

    def __call__(self, /, *positional: Any, **keywords: Any) -> Any:
        """Runs the method. On PyTorch's GPU tensors it may return once the indices have passed, with work queued.

        `out=` takes arrays to write the results into, nested as those are, unless the model has an input of that name.
        """
        # As `public` does, without the time of another call.
        try:
            return self._caller.call(positional, keywords)
        except FAILURES as failure:
            raise error_of("Method.__call__", failure) from failure.__cause__

    @public
    def submit(self, /, *positional: Any, **keywords: Any) -> PendingCall:
        """Queues a call. Leave `out=`, and inputs in device or pinned memory, alone until its `result` has returned."""
        return self._caller.submit(positional, keywords)

    @public
    def prepare(self, /, *positional: Any, concurrency: int = 1, **keywords: Any) -> None:
        """Allocates and tunes now for that many calls at once with arrays like these. It touches no state."""
        self._caller.prepare(positional, keywords, in_range("concurrency", concurrency, 64))

    @public
    def prepare_range(self, ranges: str = "", *, concurrency: int = 1) -> None:
        """Gets ready for calls whose shapes keep changing, as in "input0[0] = 1..8; input0[1] = 16..384 by 8"."""
        self._program.prepare_range(ranges, in_range("concurrency", concurrency, 64))

    @public
    def check(self) -> None:
        """Raises the next failure among the finished replays of graphs that have captured a call."""
        self._program.check()

    @public
    def statistics(self) -> Statistics:
        """It does not wait, and also answers after a fatal fault."""
        info = self._program.info()
        info["precision"] = next(name for name, code in PRECISIONS.items() if code == info["precision"])
        return Statistics(*[info[name] for name in Statistics._fields])

    def kernel_proofs(self) -> KernelProofs:
        info = self._program.info()
        reasons = tuple((info["why_unproved"] or "").splitlines())
        return KernelProofs(info["generated_kernels"], info["proved_kernels"], reasons)

    def __reduce__(self) -> Any:
        raise TypeError("a method cannot be pickled; send its model")
