"""Runs a package beside the eager module: at several shapes, over several steps, and at sizes 0 and 1."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from .._model import Model
from ..errors import BadIndexError, Error, ExportError
from .comparing import assert_close, assert_outputs_close, tolerance_for
from .compiling import Compiled
from .rounding import noise_of
from .sizes import Point
from .state import State

# Of the combinations of small sizes that are tried for one more of them.
_MOST_COMBINATIONS = 64
# The package's rounding is independent of eager's, and may be some times as large.
_NOISE_FACTOR = 4

Steps = Sequence[tuple[Compiled, Sequence[Tensor]]]


class NotComparable(Exception):
    """Inputs that were made up may mean nothing to the model."""


def resized(example: Tensor, shape: Sequence[int]) -> Tensor:
    """The example's values, cut off or repeated, so that ids and masks stay valid."""
    for dim, size in enumerate(shape):
        if size != example.shape[dim]:
            example = example.index_select(dim, torch.arange(size, device=example.device) % example.shape[dim])
    return example


def _describe(method: Compiled, inputs: Sequence[Tensor]) -> str:
    return f"{method.traced.name} at the shapes {', '.join(str(list(it.shape)) for it in inputs)}"


class Checker:
    def __init__(
        self,
        module: nn.Module,
        state: State,
        methods: Sequence[Compiled],
        model: Model,
        tolerance: float | None,
        report: Callable[[str], None],
    ) -> None:
        self._state = state
        self._methods = methods
        self._model = model
        self._report = report
        self._tolerance = tolerance
        self._weights = [*module.parameters(), *module.buffers()]
        drops_out = any(it.training and isinstance(it, nn.Dropout) for it in module.modules())
        self._hint = "; its dropout is in training mode, so call its eval()" if drops_out else ""

    def _call(self, method: Compiled, inputs: Sequence[Tensor], earlier: Steps) -> None:
        ours, eagers = [it.clone() for it in inputs], [it.clone() for it in inputs]
        # The package goes first, since a bad index would end eager PyTorch's use of the GPU.
        try:
            actual = pytree.tree_leaves(self._model.methods[method.name](*ours))
        except BadIndexError as error:
            raise NotComparable(f"{_describe(method, inputs)}: {error}") from error
        try:
            expected = method.traced.run_eagerly(eagers)
        except Exception as error:
            raise NotComparable(f"{_describe(method, inputs)}: eager PyTorch raises {error!r}") from error

        def difference(tolerance: float) -> str | None:
            try:
                (method.traced.compare or assert_outputs_close)(actual, expected, tolerance)
                for index, pair in enumerate(zip(ours, eagers, strict=True)):
                    assert_close(f"input {index}, after the call", *pair, tolerance)
            except AssertionError as error:
                return str(error)
            return None

        tolerance = self._tolerance or tolerance_for([*self._weights, *inputs, *expected])
        if difference(tolerance) is None:
            return
        steps = [(it.traced, given) for it, given in [*earlier, (method, inputs)]]
        if (found := difference(tolerance + _NOISE_FACTOR * noise_of(steps, expected, self._state))) is not None:
            raise ExportError(f"{_describe(method, inputs)} differs from eager PyTorch: {found}{self._hint}")

    def run_steps(self, steps: Steps) -> None:
        """From the first state."""
        self._state.restore()
        self._model.reset()
        for index, (method, inputs) in enumerate(steps):
            self._call(method, inputs, steps[:index] if self._state else [])

    def _examples(self) -> list[tuple[Compiled, Sequence[Tensor]]]:
        return [(method, method.traced.inputs) for method in self._methods]

    def _run_at(self, method: Compiled, point: Point) -> None:
        """With state, between calls of all methods. Those show whether it reads and writes the state rightly."""
        shapes = method.sizes.shapes_at(point)
        inputs = [resized(*pair) for pair in zip(method.traced.inputs, shapes, strict=True)]
        around = self._examples() if self._state else []
        self.run_steps([*around, (method, inputs), *around])

    def check_given(self, steps: Steps) -> None:
        try:
            self.run_steps(self._examples() * 3)
            self.run_steps(steps)
        except NotComparable as error:
            raise ExportError(str(error)) from error.__cause__

    def check_other_shapes(self, method: Compiled) -> None:
        for point in _other_points(method):
            try:
                self._run_at(method, point)
            except NotComparable as error:
                self._report(f"could not check {error}")

    def least_sizes(self, method: Compiled) -> Point:
        """A size goes below 2 only if eager agrees there, together with each small size that is allowed already."""
        sizes = method.sizes
        least = dict(sizes.least)
        for small, symbol in itertools.product([1, 0], sizes.example):
            if least[symbol] != small + 1 or sizes.least_asked(symbol) > small:
                continue
            choices = {other: [usual, *range(least[other], 2)] for other, usual in sizes.example.items()}
            choices[symbol] = [small]
            combinations = itertools.islice(itertools.product(*choices.values()), _MOST_COMBINATIONS + 1)
            objection = self._objection(method, [dict(zip(choices, it, strict=True)) for it in combinations])
            if objection is None:
                least[symbol] = small
            elif small == 1:
                self._report(f"{sizes.name_of(symbol)} of {method.traced.name} may not be 1: {objection}")
        return least

    def _objection(self, method: Compiled, points: Sequence[Point]) -> str | None:
        if len(points) > _MOST_COMBINATIONS:
            return "there are too many dynamic sizes to try"
        # The guards refuse the others in any case.
        admitted = [point for point in points if method.sizes.passes_guards(point)]
        try:
            for point in admitted:
                self._run_at(method, point)
        except (NotComparable, ExportError, Error) as error:
            return str(error)
        return None if admitted else "a guard excludes it"


def _other_points(method: Compiled) -> Iterator[Point]:
    """Each free size by itself at its least and just above the example's, and then all at about twice the example's."""
    sizes = method.sizes
    larger = dict(sizes.example)
    points = []
    for symbol, usual in sizes.example.items():
        for wanted in (sizes.least[symbol], usual + 1):
            points.append({**sizes.example, symbol: sizes.near(symbol, wanted, sizes.example) or usual})
        twice = min(2 * usual + 3, sizes.most[symbol] or 2 * usual + 3)
        larger[symbol] = sizes.near(symbol, twice, larger) or usual
    seen = [sizes.example]
    for point in [*points, larger]:
        if point not in seen:
            seen.append(point)
            yield point
