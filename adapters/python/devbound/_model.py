"""A model, and the calls that act on all its methods."""

import os
import pickle
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from . import _dtypes, _native
from ._call import PendingCall
from ._device import ordinal_of
from ._lending import Loan, stream_for
from ._library import FAILURES, c_string, error_of, in_range, public
from ._loaded import Loaded, Progress, Source, load_from
from ._method import PRECISIONS, KernelProofs, Method, Statistics
from .errors import InvalidArgumentError, InvalidHandleError, NotFoundError

StrPath = str | os.PathLike[str]

_STATE_FLAGS = {None: 0, "shared": _native.LOAD_SHARED_STATE, "separate": _native.LOAD_SEPARATE_STATE}


class Weight(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    is_state: bool
    why_fixed: str | None


class Model:
    """The methods of a file, over one set of weights and one state. `load` makes one."""

    def __init__(self, source: Source, device: int, loaded: Loaded | None = None, state: bytes | None = None) -> None:
        self.device = device
        self._source = source
        self._loaded = loaded
        # Of an unpickled model, until it loads.
        self._saved_state = state
        # Whether its state may differ from the file's although it has had no call.
        self._was_given_state = state is not None
        self._lock = threading.Lock()
        self._is_closed = False
        self._was_changed_at_close = False
        # `forward`, once a call has looked it up.
        self._main: Method | None = None

    def _live(self) -> Loaded:
        # An unpickled model loads only now, so that a worker which names another GPU gets no context on this one.
        with self._lock:
            if self._is_closed:
                raise InvalidHandleError("the model is closed")
            self._loaded = self._loaded or load_from(self._source, self.device, self._saved_state)
            self._saved_state = None
            return self._loaded

    @property
    @public
    def methods(self) -> Mapping[str, Method]:
        return self._live().methods

    @property
    @public
    def forward(self) -> Method:
        """The method that calling the model runs: the only one, or else `forward` or `model`."""
        methods = self.methods
        for name in methods if len(methods) == 1 else ("forward", "model"):
            if name in methods:
                return methods[name]
        raise NotFoundError(f"the model has no main method; take one of {', '.join(methods)} from its `methods`")

    def __call__(self, /, *positional: Any, **keywords: Any) -> Any:
        """Calls `forward`."""
        # As `public` does, without the time of another call.
        try:
            method = self._main = self._main or self.forward
            return method._caller.call(positional, keywords)
        except FAILURES as failure:
            raise error_of("Model.__call__", failure) from failure.__cause__

    @public
    def submit(self, /, *positional: Any, **keywords: Any) -> PendingCall:
        return self.forward.submit(*positional, **keywords)

    @public
    def prepare(self, /, *positional: Any, concurrency: int = 1, **keywords: Any) -> None:
        self.forward.prepare(*positional, concurrency=concurrency, **keywords)

    @public
    def prepare_range(self, ranges: str = "", *, concurrency: int = 1) -> None:
        self.forward.prepare_range(ranges, concurrency=concurrency)

    @public
    def statistics(self) -> Statistics:
        return self.forward.statistics()

    def kernel_proofs(self) -> KernelProofs:
        return self.forward.kernel_proofs()

    @public
    def check(self) -> None:
        """As `Method.check`, for every method."""
        for method in self.methods.values():
            method.check()

    @public
    def clone(self) -> "Model":
        """Another model over the same weights, with the state as it was at the load."""
        return Model(self._source, self.device, Loaded(self._live().native.clone()))

    @public
    def fork(self) -> "Model":
        """As `clone`, with a copy of the present state."""
        fork = Model(self._source, self.device, Loaded(self._live().native.fork()))
        fork._was_given_state = True
        return fork

    def __copy__(self) -> "Model":
        if self._loaded is None and not self._is_closed:
            return Model(self._source, self.device, state=self._saved_state)
        return self.fork()

    def __deepcopy__(self, _memo: object) -> "Model":
        return self.__copy__()

    @public
    def reset(self) -> None:
        """Puts the state back as it was at the load."""
        self._live().native.reset()

    @public
    def seed(self, seed: int) -> None:
        """Makes the random numbers of later calls repeatable."""
        next(iter(self.methods.values()))._program.seed(in_range("seed", seed, 64))

    @public
    def save_state(self, path: StrPath) -> None:
        self._live().native.save_state(c_string(path))

    @public
    def restore_state(self, path: StrPath) -> None:
        self._was_given_state = True
        self._live().native.restore_state(c_string(path))

    @public
    def save_state_bytes(self) -> bytes:
        """What `save_state` would write."""
        return self._live().native.state_bytes()

    @public
    def restore_state_bytes(self, saved: bytes | bytearray | memoryview) -> None:
        self._was_given_state = True
        self._live().native.restore_bytes(saved if isinstance(saved, bytes) else bytes(memoryview(saved)))

    @public
    def weights(self) -> dict[str, Weight]:
        """Each weight and buffer, by its name in the module's `state_dict`."""
        listed = self._live().native.weights()
        return {name: Weight(_dtypes.name_of(dtype), *others) for name, dtype, *others in listed}

    @public
    def update_weights(self, weights: Mapping[str, Any] | StrPath) -> None:
        """Changes all of these or none, while calls go on. A path is that of a safetensors checkpoint or a .ptd."""
        native = self._live().native
        if not isinstance(weights, Mapping):
            return native.update_from_file(c_string(weights))
        lease = _native.Lease(native.gpu)
        arrays = list(weights.values())
        stream = stream_for(lease, arrays)
        loan = Loan(lease, stream, arrays, list(weights))
        native.update_weights([c_string(name) for name in weights], loan.tensors, stream)

    @public
    def replace(self, replacement: "Model") -> None:
        """Runs the replacement from now on, while calls go on, and closes that object."""
        theirs = replacement._live().native
        try:
            self._live().native.replace(theirs)
        finally:
            # Ctrl-C may have come after it succeeded.
            if not theirs.handle:
                self._take_over(replacement)

    def _take_over(self, replacement: "Model") -> None:
        self._was_given_state = True
        self._source = replacement._source
        for method in self.methods.values():
            method._describe()
        replacement.close()

    def _differs_from_its_file(self) -> bool:
        loaded = self._loaded
        return loaded.fingerprint() != self._source.fingerprint if loaded else self._was_changed_at_close

    @public
    def load_on(self, device: int | str) -> "Model":
        """A new load of the same model, with the same options and the state that its file has."""
        if self._differs_from_its_file():
            raise InvalidArgumentError("the model's weights were updated, so its file no longer has them")
        ordinal = ordinal_of(device)
        return Model(self._source, ordinal, load_from(self._source, ordinal))

    @public
    def __reduce__(self) -> tuple[Any, ...]:
        if self._differs_from_its_file():
            raise pickle.PicklingError("the model's weights were updated, so its file no longer has them")
        loaded = self._loaded
        state = self._saved_state
        if loaded and loaded.may_have_state() and (self._was_given_state or loaded.was_called()):
            state = loaded.native.state_bytes()
        return Model, (self._source, self.device, None, state)

    def close(self) -> None:
        """Frees the model once its queued work is done. Its results stay valid."""
        with suppress(_native.Failure):
            self._was_changed_at_close = self._differs_from_its_file()
        with self._lock:
            loaded, self._loaded = self._loaded, None
            self._is_closed = True
        if loaded:
            loaded.native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Model({os.fsdecode(self._source.path)!r}, device={self.device})"


@public
def load(
    path: StrPath,
    device: int | str,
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
    check_weights: bool = True,
    replay: bool = True,
    optimize: bool = True,
    guard_indices: bool = True,
    allow_capture: bool = True,
    max_plans: int | None = None,
    max_scratch_bytes: int | None = None,
    max_concurrency: int | None = None,
    progress: Progress | None = None,
) -> Model:
    """Loads a .pte or a .pt2 onto a GPU. A model holds native code, so loading one is running it.

    `device` is an ordinal, a name such as `"cuda:1"`, or a UUID.
    `method` loads only that one. `state` says whether the methods' written buffers of one name are one buffer.
    `weights` is the .ptd of a .pte, if it is not the one in the same folder. `repeatable` chooses no kernel by timing.
    `libtorch` has PyTorch run the operators that devbound lacks, with those that `torch.library` has defined by now.
    `check_captured_calls` promises to call `check` after a graph's replays; otherwise a bad index there is fatal.
    `declarations` states what the file does not show of its inputs, as in `input1[0] = input0[0]`, or `input0[0] >= 1`
    for a model that is right on a batch of one. `allow_sizes_below_2` vouches for 0 and 1 in every dynamic size.
    `progress` gets the bytes of weights that are uploaded and their total, and must not call devbound.
    The other options are the C interface's, and docs/python.md lists them.
    """
    if precision not in PRECISIONS:
        raise InvalidArgumentError(f"precision is {precision!r}, but must be one of {', '.join(PRECISIONS)}")
    if state not in _STATE_FLAGS:
        raise InvalidArgumentError(f"state is {state!r}, but must be shared or separate")
    strings: dict[str, StrPath | None] = {
        "method": method,
        "weights_path": None if weights is None else Path(weights).absolute(),
        "declarations": declarations,
        "model_sha256": sha256,
        "weights_sha256": weights_sha256,
    }
    options: dict[str, Any] = {name: c_string(value) for name, value in strings.items() if value is not None}
    options["precision"] = PRECISIONS[precision]
    flags = {
        _native.LOAD_ALLOW_SIZES_BELOW_2: allow_sizes_below_2,
        _native.LOAD_NO_TIMING: repeatable,
        _native.LOAD_LIBTORCH: libtorch,
        _native.LOAD_CHECK_CAPTURED_CALLS: check_captured_calls,
        _native.LOAD_SKIP_WEIGHT_CHECK: not check_weights,
        _native.LOAD_NO_REPLAY: not replay,
        _native.LOAD_NO_OPTIMIZER: not optimize,
        _native.LOAD_NO_INDEX_GUARDS: not guard_indices,
        _native.LOAD_AWAIT_INDEX_CHECKS: not allow_capture,
    }
    limits = {"max_plans": max_plans, "max_scratch_bytes": max_scratch_bytes, "max_concurrency": max_concurrency}
    for name, limit in limits.items():
        if limit == 0:
            raise InvalidArgumentError(f"{name} is 0, but must be 1 or more")
        if limit is not None:
            options[name] = in_range(name, limit, 64)
    options["flags"] = sum(flag for flag, is_set in flags.items() if is_set) | _STATE_FLAGS[state]
    source = Source(c_string(Path(path).absolute()), options)
    ordinal = ordinal_of(device)
    loaded = load_from(source, ordinal, progress=progress)
    return Model(source._replace(fingerprint=loaded.fingerprint()), ordinal, loaded)
