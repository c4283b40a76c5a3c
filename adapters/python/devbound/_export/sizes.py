"""The sizes that a compiled method is right for, from all that the tracer and the compiler have assumed."""

from collections.abc import Iterable, Mapping
from typing import Any

import sympy
import torch
from torch.export import Dim
from torch.utils import _pytree as pytree
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from . import formulas
from .tracing import Traced

# A value for each free size.
Point = Mapping[sympy.Symbol, int]
# How far to look for a size that passes the guards.
_LONGEST_SEARCH = 4096


def _bound(value: Any) -> int | None:
    """None for infinity, and for the largest int64, which slices use for it."""
    return int(value) if value < 2**62 else None


class Sizes:
    """Make it after the compilation, which adds guards of its own."""

    def __init__(self, traced: Traced) -> None:
        self._traced = traced
        environment: Any = next((it.fake_mode.shape_env for it in traced.symbolic_inputs), None)  # type: ignore[attr-defined]
        self._shapes = [
            [environment.replace(it.node.expr) if isinstance(it, torch.SymInt) else sympy.Integer(it) for it in shape]
            for shape in (fake.shape for fake in traced.symbolic_inputs)
        ]
        self._names: dict[sympy.Symbol, str] = {}
        # The dimensions that the free sizes are read from.
        self._sources: dict[str, sympy.Expr] = {}
        self.example: dict[sympy.Symbol, int] = {}
        self._name_free_sizes()
        self._ranges = {symbol: environment.var_to_range[symbol] for symbol in self.example}
        self._guards = self._guards_in(environment) if environment else []
        # The bounds of the free sizes. PyTorch compiles for no size below 2.
        self.least = {symbol: max(int(bounds.lower), 2) for symbol, bounds in self._ranges.items()}
        self.most = {symbol: _bound(bounds.upper) for symbol, bounds in self._ranges.items()}
        for symbol in self.example:
            self._tighten(symbol)

    def _axes(self) -> list[tuple[str, sympy.Expr, int]]:
        """Each dimension's name, its formula and its size in the example."""
        return [
            (f"input{index}[{dim}]", size, example.shape[dim])
            for index, (shape, example) in enumerate(zip(self._shapes, self._traced.inputs, strict=True))
            for dim, size in enumerate(shape)
        ]

    def _name_free_sizes(self) -> None:
        """Each is a dimension, or else is read from one such as `2 * batch + 1`."""
        for name, size, value in sorted(self._axes(), key=lambda axis: not axis[1].is_Symbol):
            if len(size.free_symbols) != 1 or (symbol := next(iter(size.free_symbols))) in self._names:
                continue
            offset, term = size.as_coeff_Add()
            slope, rest = term.as_coeff_Mul()
            if rest == symbol:
                self._names[symbol] = (
                    name if size == symbol else f"(({name} - {offset}) // {slope})".replace(" - 0)", ")")
                )
                self._sources[name] = size
                self.example[symbol] = int((value - offset) // slope)

    def _guards_in(self, environment: Any) -> list[sympy.Basic]:
        deferred = [it for asserts in environment.deferred_runtime_asserts.values() for it in asserts]
        guards = {environment.replace(it.expr) for it in [*environment.guards, *deferred]}
        # The compiled code itself checks the sizes that depend on data.
        known = [it for it in guards if not any(map(environment.is_unbacked_symint, it.free_symbols))]
        # A refusal quotes the first one that fails.
        return sorted((it for it in known if not self._follows_from_bounds(it)), key=lambda it: (len(str(it)), str(it)))

    def _follows_from_bounds(self, guard: sympy.Basic) -> bool:
        return guard == sympy.true or bound_sympy(guard, self._ranges).lower == sympy.true

    def _tighten(self, symbol: sympy.Symbol) -> None:
        """So that the bounds are sizes which a call can have."""
        own = [guard for guard in self._guards if guard.free_symbols == {symbol}]

        def first_from(start: int, step: int) -> int:
            tried = range(start, start + step * _LONGEST_SEARCH, step)
            return next((size for size in tried if _all_hold(own, {symbol: size})), start)

        self.least[symbol] = first_from(self.least[symbol], 1)
        if (most := self.most[symbol]) is not None:
            self.most[symbol] = first_from(most, -1)

    def name_of(self, symbol: sympy.Symbol) -> str:
        return self._names[symbol]

    def least_asked(self, symbol: sympy.Symbol) -> int:
        """The minimum that the caller asked for, where the compiler has raised it to 2."""
        if self.least[symbol] > 2 or self.most[symbol] == 2:
            return self.least[symbol]
        asked = self._traced.program.range_constraints.get(symbol)
        # `Dim.AUTO` and `Dim.DYNAMIC` leave a 2 there that nobody chose.
        is_chosen = all(isinstance(it, Dim | int | None) for it in pytree.tree_leaves(self._traced.dynamic_shapes))
        return 0 if asked is None or (asked.lower == 2 and not is_chosen) else int(asked.lower)

    def passes_guards(self, point: Point) -> bool:
        return _all_hold(self._guards, point)

    def near(self, symbol: sympy.Symbol, size: int, others: Point) -> int | None:
        """The first size from there up that a call can have."""
        most = self.most[symbol]
        end = size + _LONGEST_SEARCH if most is None else min(size + _LONGEST_SEARCH, most + 1)
        return next((it for it in range(size, end) if self.passes_guards({**others, symbol: it})), None)

    def shapes_at(self, point: Point) -> list[list[int]]:
        return [[int(size.subs(point)) for size in shape] for shape in self._shapes]

    def bounds(self, least: Point) -> list[tuple[list[int], list[int | None]]]:
        """Each input's least and largest shape, if the free sizes start at `least`."""
        ranges = {it: ValueRanges(least[it], self.most[it] or self._ranges[it].upper) for it in self.example}
        bounded = [[bound_sympy(size, ranges) for size in shape] for shape in self._shapes]
        return [([max(int(it.lower), 0) for it in shape], [_bound(it.upper) for it in shape]) for shape in bounded]

    def relations(self) -> list[str]:
        derived = [(name, size) for name, size, _ in self._axes() if size.free_symbols and name not in self._sources]
        return [f"{name} = {formulas.formula(size, self._names)}" for name, size in derived]

    def guards_that_matter(self) -> list[str]:
        """Those that refuse sizes near the example's. Most others always hold, or keep counts within 32 bits."""
        left, found = [{**self.example, it: size} for it in self.example for size in self._nearby(it)], []
        for guard in self._guards:
            passing = [point for point in left if _all_hold([guard], point)]
            found += formulas.clauses(guard, self._names) if len(passing) < len(left) else []
            left = passing
        return found

    def _nearby(self, symbol: sympy.Symbol) -> range:
        usual = self.example[symbol]
        return range(max(usual - 16, self.least[symbol]), min(usual + 16, self.most[symbol] or usual + 16) + 1)

    def guards(self) -> list[str]:
        # A dimension that a free size is read from must give a whole one.
        multiples = [(name, size) for name, size in self._sources.items() if not size.is_Symbol]
        wholes = [f"{name} == {formulas.formula(size, self._names)}" for name, size in multiples]
        stated = [clause for guard in self._guards for clause in formulas.clauses(guard, self._names)]
        return list(dict.fromkeys(wholes + stated))


def _all_hold(guards: Iterable[sympy.Basic], point: Point) -> bool:
    try:
        return all(guard.subs(point) == sympy.true for guard in guards)
    except ZeroDivisionError:
        return False
