"""Writes PyTorch's symbolic sizes and guards in the arithmetic that the library reads."""

from collections.abc import Mapping
from fractions import Fraction
from functools import reduce

import sympy

from ..errors import ExportError

# By the name of SymPy's or PyTorch's class.
_CHAINED = {"Add": "({} + {})", "Mul": "({} * {})", "Min": "min({}, {})", "Max": "max({}, {})"}
_FUNCTIONS = {
    **dict.fromkeys(["FloorDiv", "CleanDiv"], "({0} // {1})"),
    **dict.fromkeys(["Mod", "PythonMod"], "({0} % {1})"),
    **dict.fromkeys(["IntTrueDiv", "FloatTrueDiv"], "({0} / {1})"),
    **dict.fromkeys(["floor", "FloorToInt"], "({0} // 1)"),
    **dict.fromkeys(["ceiling", "CeilToInt"], "(0 - (0 - {0}) // 1)"),
    **dict.fromkeys(["ToFloat", "Identity"], "{0}"),
    "TruncToInt": "(max({0}, 0) // 1 - max(0 - {0}, 0) // 1)",
    "ModularIndexing": "({0} // {1} % {2})",
    "Abs": "max({0}, 0 - {0})",
}
# The library computes exactly, and the model in floats. They agree on a factor such as 1.5, but not on 0.1.
_FINEST_FLOAT = 1 << 20

Names = Mapping[sympy.Symbol, str]


def formula(size: sympy.Expr, names: Names) -> str:
    kind = type(size).__name__
    if size in names:
        return names[size]
    if size.is_Integer:
        return str(size)
    if size.is_Rational or size.is_Float:
        exact = Fraction(size.p, size.q) if size.is_Rational else Fraction(float(size))
        if size.is_Rational or exact.denominator <= _FINEST_FLOAT:
            return f"({exact.numerator} / {exact.denominator})"
    elif kind in ("Pow", "PowByNatural") and size.args[1].is_Integer:
        base, exponent = size.args
        product = " * ".join([formula(base, names)] * abs(int(exponent)))
        return f"({product})" if exponent > 0 else f"(1 / ({product}))"
    elif kind in _CHAINED:
        return reduce(_CHAINED[kind].format, [formula(part, names) for part in size.args])
    elif kind in _FUNCTIONS:
        return _FUNCTIONS[kind].format(*[formula(part, names) for part in size.args])
    raise ExportError(f"the model's sizes depend on {size}, which a package cannot state; make them static")


def _comparison(relation: sympy.Basic, names: Names) -> str:
    if not isinstance(relation, sympy.Rel):
        raise ExportError(f"the model has the guard {relation}, which a package cannot state; make its sizes static")
    return f"{formula(relation.lhs, names)} {relation.rel_op} {formula(relation.rhs, names)}"


def clauses(guard: sympy.Basic, names: Names) -> list[str]:
    """All must hold. Each is comparisons with `or` between them."""
    required = sympy.And.make_args(sympy.to_cnf(guard))
    return [" or ".join(sorted(_comparison(it, names) for it in sympy.Or.make_args(clause))) for clause in required]
