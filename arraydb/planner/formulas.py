"""`build(schema, formula)`: turning a formula of the coordinates into NumPy calls, with DuckDB's meanings.

Whole numbers are int64 and everything else float64. NULL is NaN, also as the result of a comparison with one.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from arraydb_operators.array.build import Formula, uniform
from arraydb_storage import DataError, QueryError, Schema
from arraydb_storage.errors import suggest
from arraydb_storage.values import Values

from ..language import syntax
from ..options import shown
from .operands import matching


def _real(values: Values) -> Values:
    return np.asarray(values, np.float64)


def _exact(function: np.ufunc) -> Callable[..., Values]:
    """Integer arithmetic that refuses to wrap. Bounds come first, since they nearly always settle it."""

    def apply(*operands: Values) -> Values:
        operands = tuple(each.astype(np.int64) if each.dtype == bool else each for each in operands)
        if all(each.dtype.kind == "i" for each in operands):
            bounds = np.ix_(*(_real(np.array([each.min(), each.max()])) for each in operands))
            if all(np.abs(function(*each)).max() >= 2.0**63 for each in (bounds, map(_real, operands))):
                raise DataError("whole-number arithmetic overflows int64; write a factor as a float, such as 2.0")
        result: Values = function(*operands)
        return result

    return apply


def _unless_null(result: Values, null: Values) -> Values:
    return np.where(null, np.nan, result) if null.any() else result


def _comparison(function: np.ufunc) -> Callable[..., Values]:
    return lambda left, right: _unless_null(function(left, right), np.isnan(left) | np.isnan(right))


def _is_true(values: Values) -> Values:
    truth: Values = (values != 0) & ~np.isnan(values)
    return truth


def _not(operand: Values) -> Values:
    return _unless_null(operand == 0, np.isnan(operand))


def _and(left: Values, right: Values) -> Values:
    unrefuted = (left != 0) & (right != 0)
    return _unless_null(unrefuted, unrefuted & (np.isnan(left) | np.isnan(right)))


def _remainder(left: Values, right: Values) -> Values:
    return _unless_null(np.fmod(left, right), right == 0)


def _quotient(left: Values, right: Values) -> Values:
    """`//` truncates whole numbers towards zero, and is plain division on floats."""
    whole = left.dtype.kind != "f" and right.dtype.kind != "f"
    return _unless_null((left - np.fmod(left, right)) // right if whole else left / right, right == 0)


def _case(*branches: Values) -> Values:
    result = branches[-1]
    for condition, value in zip(branches[-3::-2], branches[-2::-2], strict=True):
        result = np.where(_is_true(condition), value, result)
    return result


def _round(values: Values) -> Values:
    """Halves go away from zero."""
    whole = np.trunc(values)
    return (
        values if values.dtype.kind != "f" else np.where(np.abs(values - whole) >= 0.5, whole + np.sign(values), whole)
    )


def _on_reals(function: np.ufunc) -> Callable[..., Values]:
    return lambda *operands: function(*map(_real, operands))


_COMPARISONS: dict[str, np.ufunc] = {
    "=": np.equal, "<>": np.not_equal, "<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal,
}  # fmt: skip
_REAL: dict[str, np.ufunc] = {
    "/": np.divide, "pow": np.power, "power": np.power, "sqrt": np.sqrt, "exp": np.exp, "ln": np.log,
    "log": np.log10, "log10": np.log10, "log2": np.log2, "sin": np.sin, "cos": np.cos, "tan": np.tan,
    "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan, "atan2": np.arctan2, "sinh": np.sinh, "cosh": np.cosh,
    "tanh": np.tanh, "floor": np.floor, "ceil": np.ceil, "sign": np.sign,
}  # fmt: skip
_EXACT: dict[str, np.ufunc] = {"+": np.add, "-": np.subtract, "*": np.multiply, "neg": np.negative, "abs": np.abs}

FUNCTIONS: dict[str, tuple[int | None, Callable[..., Values]]] = {
    **{name: (function.nin, _on_reals(function)) for name, function in _REAL.items()},
    **{name: (function.nin, _exact(function)) for name, function in _EXACT.items()},
    **{name: (2, _comparison(function)) for name, function in _COMPARISONS.items()},
    "//": (2, _quotient),
    "%": (2, _remainder),
    "not": (1, _not),
    "and": (2, _and),
    "or": (2, lambda left, right: _not(_and(_not(left), _not(right)))),
    "between": (3, lambda value, low, high: _and(*map(_comparison(np.less_equal), (low, value), (value, high)))),
    "case": (None, _case),
    "round": (1, _round),
    "least": (None, lambda *operands: reduce(np.fmin, operands)),
    "greatest": (None, lambda *operands: reduce(np.fmax, operands)),
    "pi": (0, lambda: np.asarray(np.pi)),
}
"""Each function's number of arguments (`None` for one or more), and its code."""


def compile_formula(
    expression: syntax.Expression,
    schema: Schema,
    constant: Callable[[syntax.Expression], Any],
    draw_seed: Callable[[], int],
) -> Formula:
    """`constant` gives the value of a literal or a parameter, and `draw_seed` a seed for each `random()`."""
    match expression:
        case syntax.Reference(name, None, None):
            found = [name.text] if name.quoted else matching(name.text, schema.dims)
            if not found or found[0] not in schema.dims:
                raise QueryError(f"there is no dimension '{name.text}'{suggest(name.text, schema.dims)}")
            mode = schema.dims.index(found[0])
            return lambda positions: positions[mode] + schema.dimensions[mode].start
        case syntax.Call("random", (), options) if not options:
            seed = draw_seed()
            return lambda positions: uniform(seed, schema.shape, positions)
        case syntax.Call(name, arguments, options):
            if name not in FUNCTIONS and name != "random":
                raise QueryError(f"there is no function '{name}'{suggest(name, [*FUNCTIONS, 'random'])}")
            count, function = FUNCTIONS.get(name, (0, _real))
            if options or (not arguments if count is None else len(arguments) != count):
                raise QueryError(f"{name} takes {'one or more' if count is None else count} argument(s) and no options")
            operands = [compile_formula(argument, schema, constant, draw_seed) for argument in arguments]

            def call(positions: Sequence[Values]) -> Values:
                return np.asarray(function(*[operand(positions) for operand in operands]))

            return call
    value = constant(expression)
    number = np.asarray(np.nan if value is None else value) if value is None or np.isscalar(value) else np.empty(0)
    if number.ndim or number.dtype.kind not in "biuf":
        raise QueryError(f"a formula is made of numbers and dimensions; {shown(value)} is neither")
    number = number.astype(bool if number.dtype == bool else np.int64 if np.can_cast(number.dtype, np.int64) else float)
    return lambda positions: number
