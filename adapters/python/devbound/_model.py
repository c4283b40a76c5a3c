"""A model, and the calls that act on all its methods."""

import os
import pickle
import threading
from collections.abc import Mapping
from contextlib import suppress
from ctypes import byref
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from . import _abi, _dtypes, _native
from ._call import PendingCall
from ._library import c_string, call, call_noting, in_range, text
from ._loaded import Loaded, Source, load_from, making, methods_of
from ._method import Method, Statistics
from .errors import Error, InvalidArgumentError, InvalidHandleError, NotFoundError

StrPath = str | os.PathLike[str]


class Weight(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    is_state: bool
    why_fixed: str | None


class Model(_native.CallsMain):
    """The methods of a file, over one set of weights and one state. `load` makes one."""

    def __init__(self, source: Source, device: int, loaded: Loaded | None = None, state: bytes | None = None) -> None:
        self.device = in_range("device", device, 31)
        self._source = source
        self._loaded = loaded
        # Of an unpickled model, until it loads.
        self._saved_state = state
        # Whether its state may differ from the file's although it has had no call.
        self._was_given_state = state is not None
        self._lock = threading.Lock()
        self._is_closed = False
        self._was_changed_at_close = False

    def _live(self) -> Loaded:
        # An unpickled model loads only now, so that a worker which names another GPU gets no context on this one.
        with self._lock:
            if self._is_closed:
                raise InvalidHandleError("the model is closed")
            self._loaded = self._loaded or load_from(self._source, self.device, self._saved_state)
            self._saved_state = None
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

    def check(self) -> None:
        """As `Method.check`, for every method."""
        for method in self.methods.values():
            method.check()

    def clone(self) -> "Model":
        """Another model over the same weights, with the state as it was at the load."""
        return self._relative("model_clone")

    def fork(self) -> "Model":
        """As `clone`, with a copy of the present state."""
        with self._live().owner.gpu.stream() as stream:
            fork = self._relative("model_fork", stream)
        fork._was_given_state = True
        return fork

    def __copy__(self) -> "Model":
        if self._loaded is None and not self._is_closed:
            return Model(self._source, self.device, state=self._saved_state)
        return self.fork()

    def __deepcopy__(self, _memo: object) -> "Model":
        return self.__copy__()

    def _relative(self, function: str, *arguments: Any) -> "Model":
        original = self._live().owner
        with making(original.gpu) as owner:
            call(function, self.device, original.handle, *arguments, byref(owner.slot))
            return Model(self._source, self.device, Loaded(owner, methods_of(owner)))

    def reset(self) -> None:
        """Puts the state back as it was at the load."""
        self._live().on_a_stream("model_reset")

    def seed(self, seed: int) -> None:
        """Makes the random numbers of later calls repeatable."""
        next(iter(self.methods.values()))._ask("program_seed", in_range("seed", seed, 64))

    def save_state(self, path: StrPath) -> None:
        self._live().on_a_stream("state_save", c_string(path))

    def restore_state(self, path: StrPath) -> None:
        self._was_given_state = True
        self._live().on_a_stream("state_restore", c_string(path))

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
        """Changes all of these or none, while calls go on. A path is that of a safetensors checkpoint or a .ptd."""
        owner = self._live().owner
        if isinstance(weights, Mapping):
            names = [c_string(name).decode() for name in weights]
            _native.update_weights(owner.handle, owner.gpu, names, tuple(weights.values()))
        else:
            call("weights_update_file", self.device, owner.handle, c_string(weights))

    def replace(self, replacement: "Model") -> None:
        """Runs the replacement from now on, while calls go on, and closes that object."""
        handles = self._live().owner.handle, replacement._live().owner.handle
        statuses: list[int] = []
        try:
            call_noting(statuses, "model_replace", self.device, *handles)
        finally:
            if statuses == [0]:
                self._take_over(replacement)

    def _take_over(self, replacement: "Model") -> None:
        self._was_given_state = True
        self._source = replacement._source
        for method in self.methods.values():
            method._describe()
        with self._lock:
            _native.set_main(self, None, None)
        replacement.close()

    def _differs_from_its_file(self) -> bool:
        loaded = self._loaded
        return loaded.fingerprint() != self._source.fingerprint if loaded else self._was_changed_at_close

    def load_on(self, device: int) -> "Model":
        """A new load of the same model, with the same options and the state that its file has."""
        if self._differs_from_its_file():
            raise InvalidArgumentError("the model's weights were updated, so its file no longer has them")
        return Model(self._source, device, load_from(self._source, device))

    def __reduce__(self) -> tuple[Any, ...]:
        if self._differs_from_its_file():
            raise pickle.PicklingError("the model's weights were updated, so its file no longer has them")
        loaded, state = self._loaded, self._saved_state
        if loaded and loaded.may_have_state() and (self._was_given_state or loaded.was_called()):
            state = loaded.save_state()
        return Model, (self._source, self.device, None, state)

    def close(self) -> None:
        """Frees the model once its queued work is done. Its results stay valid."""
        with suppress(Error):
            self._was_changed_at_close = self._differs_from_its_file()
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
    method: str | None = None,
    state: Literal["shared", "separate"] | None = None,
    weights: StrPath | None = None,
    precision: Literal["strict", "pytorch", "tf32"] = "pytorch",
    allow_sizes_below_2: bool = False,
    repeatable: bool = False,
    libtorch: bool = False,
    check_captured_calls: bool = False,
    declarations: str | None = None,
    sha256: str | None = None,
    weights_sha256: str | None = None,
) -> Model:
    """Loads a .pte or a .pt2 onto the GPU with that ordinal. A model holds native code, so loading one is running it.

    `method` loads only that one. `state` says whether the methods' written buffers of one name are one buffer.
    `weights` is the .ptd of a .pte, if it is not the one in the same folder. `repeatable` chooses no kernel by timing.
    `libtorch` has PyTorch run the operators that devbound lacks, with those that `torch.library` has defined by now.
    `check_captured_calls` promises to call `check` after a graph's replays; otherwise a bad index there is fatal.
    `declarations` states what the file does not show of its inputs, as in `input1[0] = input0[0]`, or `input0[0] >= 1`
    for a model that is right on a batch of one. `allow_sizes_below_2` vouches for 0 and 1 in every dynamic size.
    """
    if precision not in _abi.PRECISIONS:
        raise InvalidArgumentError(f"precision is {precision!r}, but must be one of {', '.join(_abi.PRECISIONS)}")
    if state not in _abi.STATE_FLAGS:
        raise InvalidArgumentError(f"state is {state!r}, but must be shared or separate")
    strings: dict[str, StrPath | None] = {
        "method": method,
        "weights_path": None if weights is None else Path(weights).absolute(),
        "declarations": declarations,
        "model_sha256": sha256,
        "weights_sha256": weights_sha256,
    }
    options: dict[str, Any] = {name: c_string(value) for name, value in strings.items() if value is not None}
    options["precision"] = _abi.PRECISIONS[precision]
    flags = {
        _abi.ALLOW_SIZES_BELOW_2: allow_sizes_below_2,
        _abi.NO_TIMING: repeatable,
        _abi.LIBTORCH: libtorch,
        _abi.CHECK_CAPTURED_CALLS: check_captured_calls,
    }
    options["flags"] = sum(flag for flag, is_set in flags.items() if is_set) | _abi.STATE_FLAGS[state]
    source = Source(c_string(Path(path).absolute()), options)
    loaded = load_from(source, device)
    return Model(source._replace(fingerprint=loaded.fingerprint()), device, loaded)
