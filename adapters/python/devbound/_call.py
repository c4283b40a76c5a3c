"""One call of a method. No result is handed out before the call is known to be good."""

from collections.abc import Callable, Generator, Mapping, Sequence
from functools import partial
from typing import Any

from . import _dtypes, _native, _nesting, _results
from ._dlpack import DeviceArray
from ._dtypes import Dtype, Shape
from ._lending import Loan, on_cpu, stream_for
from ._library import public
from ._results import NUMPY, PYTORCH
from .errors import Error, TensorMismatchError, TimedOutError

Maker = Callable[[Dtype, Shape], Any]
# The shape is None where the model returns None.
OutputShapes = list[tuple[Dtype, Shape | None]]


class PendingCall:
    """A call that was submitted. Dropping it waits for the call, whose inputs it keeps alive."""

    def __init__(self, finish: Callable[[int], Any]) -> None:
        # The extension keeps the verdict, so threads need no lock here, and a wait can be repeated after Ctrl-C.
        self._finish: Callable[[int], Any] | None = finish
        self._results: list[Any] = []

    @public
    def result(self, timeout: float | None = None) -> Any:
        """Waits for the results, or raises the call's own failure. After a `TimedOutError`, ask again."""
        microseconds = _native.FOREVER if timeout is None else int(min(max(timeout, 0) * 1e6, _native.FOREVER))
        if (finish := self._finish) is not None:
            self._results.append(finish(microseconds))
            self._finish = None
        return self._results[0]

    def done(self) -> bool:
        """Whether `result` would return or raise at once."""
        try:
            self.result(0)
        except Error as error:
            return not isinstance(error, TimedOutError)
        return True

    def __await__(self) -> Generator[Any, None, Any]:
        """Gives the `result`, while asyncio's loop goes on. Cancelling the task leaves the call running."""
        # It takes longer to import than this whole package.
        import asyncio

        if not self.done():
            yield from asyncio.to_thread(self.result).__await__()
        return self.result()


def _fill(given: Sequence[Any], shapes: OutputShapes, make: Maker) -> list[Any]:
    """Makes the results that the caller has not given."""
    results = list(given)
    for index, (dtype, shape) in enumerate(shapes):
        if shape is not None and results[index] is None:
            results[index] = make(dtype, shape)
    return results


def _stand_in_for_cpu_arrays(given: Sequence[Any], results: list[Any], make: Maker) -> dict[int, Any]:
    """A submitted call cannot fill pageable memory. This returns the arrays to copy those results to afterwards."""
    views = {index: on_cpu(array) for index, array in enumerate(given) if array is not None}
    replaced = {}
    for index, view in views.items():
        if view is not None and view.size and view.flags.writeable and (dtype := _dtypes.from_numpy(view.dtype)):
            results[index] = make(dtype, view.shape)
            replaced[index] = view
    return replaced


class Caller:
    """Calls one program. `inputs` says, for each input's path, whether calls change it."""

    def __init__(
        self, program: _native.Program, inputs: Mapping[str, bool | None], outputs: list[str], outline: _nesting.Outline
    ) -> None:
        self._program = program
        self._device = program.gpu.device
        self._indices = {path: index for index, path in enumerate(inputs)}
        self._is_changed = list(inputs.values())
        self._output_paths = outputs
        self._outline = outline
        self._takes_out = "out" not in [path.partition(".")[0] for path in inputs]
        self._empty_pytorch = partial(_results.empty_pytorch, self._device)
        # The last inputs' shapes, with the library's answer for them.
        self._last_shapes: tuple[bytes, OutputShapes | None] | None = None

    def call(self, positional: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        given = [None] * len(self._output_paths)
        out = keywords.pop("out", None) if self._takes_out else None
        if out is None:
            return self._with_retry(self._run, positional, keywords, given)
        _nesting.unnest(self._outline, out, given)
        is_flat = not keywords and len(positional) == len(self._indices)
        if is_flat and self._program.execute_on_pytorch(positional, given):
            return _nesting.nest(self._outline, given)
        arrays = _nesting.match(self._indices, positional, keywords)
        if self._program.execute_on_pytorch(arrays, given):
            return _nesting.nest(self._outline, given)
        # There is no retry, since only a run may show that `out` does not fit.
        return self._run(tuple(arrays), {}, given)

    def submit(self, positional: tuple[Any, ...], keywords: dict[str, Any]) -> PendingCall:
        given = [None] * len(self._output_paths)
        if self._takes_out and (out := keywords.pop("out", None)) is not None:
            _nesting.unnest(self._outline, out, given)
        arrays = _nesting.match(self._indices, positional, keywords)
        return PendingCall(self._with_retry(self._start, arrays, given, False))

    def prepare(self, positional: tuple[Any, ...], keywords: dict[str, Any], concurrency: int) -> None:
        arrays = _nesting.match(self._indices, positional, keywords)
        lease = _native.Lease(self._program.gpu)
        self._program.prepare(Loan(lease, stream_for(lease, arrays), arrays, list(self._indices)).tensors, concurrency)

    def _output_shapes(self, inputs: _native.Tensors) -> OutputShapes | None:
        """None if only a run tells them."""
        key = inputs.shapes_key()
        last = self._last_shapes
        if last is None or last[0] != key:
            last = self._last_shapes = key, self._program.output_shapes(inputs, len(self._output_paths))
        return last[1]

    def _with_retry(self, attempt: Callable[..., Any], *arguments: Any) -> Any:
        """Another thread may have replaced the model with one of other output shapes. A refusal changes nothing."""
        try:
            return attempt(*arguments)
        except _native.Failure as failure:
            if failure.args[0] != TensorMismatchError.status:
                raise
        self._last_shapes = None
        return attempt(*arguments)

    def _run(self, positional: tuple[Any, ...], keywords: dict[str, Any], given: list[Any]) -> Any:
        """On PyTorch's GPU tensors, only the index checks are awaited. Its allocator keeps their memory for the work
        that stays queued on its stream."""
        device = self._device
        arrays: Sequence[Any] = positional
        is_flat = not keywords and len(positional) == len(self._indices)
        inputs = _native.if_all_pytorch_on(device, arrays, False) if is_flat else None
        if inputs is None:
            arrays = _nesting.match(self._indices, positional, keywords)
            inputs = _native.if_all_pytorch_on(device, arrays, False)
        if inputs is not None and (shapes := self._output_shapes(inputs)) is not None:
            results = _fill(given, shapes, self._empty_pytorch)
            if (outputs := _native.if_all_pytorch_on(device, results, True)) is not None:
                self._program.execute(inputs, outputs, _native.pytorch_stream(device))
                return _nesting.nest(self._outline, results)
        return self._start(arrays, given, waits=True)(_native.FOREVER)

    def _start(self, arrays: Sequence[Any], given: list[Any], waits: bool) -> Callable[[int], Any]:
        """Starts a call on any arrays. The function that it returns waits that many microseconds for the results."""
        lease = _native.Lease(self._program.gpu, not waits)
        convert = _results.converter_for([*arrays, *given], self._device)
        stream = stream_for(lease, [*arrays, *given], convert is PYTORCH)
        inputs = Loan(lease, stream, arrays, list(self._indices))
        inputs.before_run(self._is_changed)
        shapes = self._output_shapes(inputs.tensors)

        make: Maker = partial(DeviceArray, lease.gpu, stream, convert is NUMPY)
        if convert is PYTORCH:
            make = self._empty_pytorch
        elif convert is NUMPY and waits and shapes is not None:
            make = _results.empty_numpy
        results = _fill(given, shapes or [], make)
        executes = convert is NUMPY and waits and _results.fill_cpu_memory(results, shapes is not None)
        on_gpu = partial(DeviceArray, lease.gpu, stream, True)
        to_copy = {} if executes else _stand_in_for_cpu_arrays(given, results, on_gpu)
        outputs = Loan(lease, stream, results, self._output_paths)
        outputs.refuse_copies()

        def allocate(index: int, dtype: Dtype, shape: Shape) -> int:
            results[index] = make(dtype, shape)
            return _results.address_of(results[index])

        submission = _native.Submission(lease, (inputs, outputs))
        if executes:
            self._program.execute(inputs.tensors, outputs.tensors, stream)
        else:
            allocator = allocate if shapes is None else None
            submission.start(self._program, inputs.tensors, outputs.tensors, stream, allocator)
        inputs.after_run()

        def finish(microseconds: int) -> Any:
            submission.wait(microseconds)
            handed = list(results)
            for index, result in enumerate(results):
                if index in to_copy:
                    to_copy[index][...] = result.numpy()
                    handed[index] = given[index]
                elif convert and given[index] is None and isinstance(result, DeviceArray):
                    handed[index] = convert(result)
            return _nesting.nest(self._outline, handed)

        return finish
