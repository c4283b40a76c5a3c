"""One call of a program. No result is handed out before the call is known to be good."""

import threading
import weakref
from collections.abc import Callable, Mapping
from ctypes import byref
from typing import Any

import numpy as np

from . import _abi, _dtypes
from ._device import Gpu, Lane
from ._dlpack import DeviceArray, download
from ._inputs import Inputs, describe
from ._library import call, clean_up
from .errors import Error, TimedOutError, UnsupportedError


class Call:
    def __init__(self, gpu: Gpu, lane: Lane, program: int, arrays: Mapping[str, Any], output_count: int) -> None:
        self.gpu, self.lane = gpu, lane
        self.inputs = Inputs(arrays, gpu.ordinal, lane.stream)
        self.outputs = (_abi.Tensor * output_count)()
        # Where one stays None, devbound allocates that output, unless the model returns None there.
        self.results: list[Any] = [None] * output_count
        self.is_in_flight = False
        self._leading = gpu.ordinal, program, self.inputs.tensors, len(arrays)

    def start(self, may_wait: bool) -> None:
        shapes = self._output_shapes()
        on_host = may_wait and self.inputs.convert is None
        for index, shape in enumerate(shapes):
            if shape.ndim < 0:
                continue
            if on_host:
                result = np.empty(shape.shape[: shape.ndim], _dtypes.to_numpy(_dtypes.name_of(shape.dtype)))
                self.results[index], self.outputs[index] = result, describe(result, "an output")
            elif self.inputs.convert:
                self.results[index] = self._allocate(shape)
                self.outputs[index] = self.results[index]._tensor

        arguments = *self._leading, self.outputs, len(self.outputs), self.lane.stream
        if on_host and any(result is not None and result.size for result in self.results):
            call("execute", *arguments)
        else:
            self.is_in_flight = True
            call("submit", *arguments, self.lane.event, None, None)
        self.inputs.write_back()

    def _output_shapes(self) -> list[_abi.Shape]:
        shapes = (_abi.Shape * len(self.outputs))()
        try:
            call("program_output_shapes", *self._leading, shapes, len(shapes))
        except UnsupportedError:
            # Only running the model tells.
            return []
        return list(shapes)

    def _allocate(self, like: _abi.Shape | _abi.Tensor) -> DeviceArray:
        return DeviceArray(self.gpu, like.shape[: like.ndim], like.dtype, self.lane.stream)

    def finish(self, microseconds: int = _abi.FOREVER) -> list[Any]:
        if self.is_in_flight:
            call("event_wait", self.gpu.ordinal, self.lane.event, microseconds)
            self.is_in_flight = False
        results = [
            self._collect(output) if result is None and output.dtype.bits else result
            for result, output in zip(self.results, self.outputs, strict=True)
        ]
        convert = self.inputs.convert
        return [convert(result) if convert and result is not None else result for result in results]

    def _collect(self, output: _abi.Tensor) -> Any:
        if self.inputs.convert is None:
            return download(self.gpu, output, self.lane.stream)
        # devbound's own output can only be freed in one stream's order, and a consumer may use any.
        result = self._allocate(output)
        if result.nbytes:
            call("copy", self.gpu.ordinal, result._tensor.data, output.data, result.nbytes, self.lane.stream)
        call("synchronize", self.gpu.ordinal, self.lane.stream)
        return result

    def release(self) -> None:
        if self.is_in_flight:
            # The inputs must outlive the work, and the lane's next call must not hear of this one's failure.
            clean_up("synchronize", self.gpu.ordinal, self.lane.stream)
        for result, output in zip(self.results, self.outputs, strict=True):
            if result is None:
                clean_up("tensor_release", self.gpu.ordinal, byref(output), self.lane.stream)
        self.gpu.idle_lanes.append(self.lane)
        # An exception's traceback may keep this object for long.
        self.results.clear()
        del self.inputs, self.gpu


def start(gpu: Gpu, program: int, arrays: Mapping[str, Any], output_count: int, may_wait: bool) -> Call:
    """The caller must release what this returns."""
    lane = gpu.take_lane()
    try:
        started = Call(gpu, lane, program, arrays, output_count)
    except BaseException:
        gpu.idle_lanes.append(lane)
        raise
    try:
        started.start(may_wait)
    except BaseException:
        started.release()
        raise
    return started


class PendingCall:
    """A call that was submitted. Dropping it waits for the call, whose inputs it keeps alive."""

    def __init__(self, started: Call, nest: Callable[[list[Any]], Any]) -> None:
        self._call, self._nest, self._lock = started, nest, threading.Lock()
        self._result: Any = None
        self._error: Error | None = None
        self._release = weakref.finalize(self, started.release)
        self._release.atexit = False

    def result(self, timeout: float | None = None) -> Any:
        """Waits for the results, or raises the call's own failure. After a `TimedOutError`, ask again."""
        microseconds = _abi.FOREVER if timeout is None else int(min(max(timeout, 0) * 1e6, _abi.FOREVER))
        if not self._lock.acquire(timeout=-1 if timeout is None else min(max(timeout, 0), threading.TIMEOUT_MAX)):
            raise TimedOutError("the work is still running")
        try:
            if self._release.alive:
                self._settle(microseconds)
        finally:
            self._lock.release()
        if self._error:
            raise self._error
        return self._result

    def _settle(self, microseconds: int) -> None:
        try:
            self._result = self._nest(self._call.finish(microseconds))
        except TimedOutError:
            raise
        except Error as error:
            self._error = error
        self._release()
