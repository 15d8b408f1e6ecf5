"""Arithmetic and mathematical functions. Whole numbers are computed as int64, and never wrap."""

from collections.abc import Callable
from typing import Any

import numpy as np

from arraydb_storage import QueryError
from arraydb_storage.schema.types import DTYPES, NUMBERS
from arraydb_storage.schema.values import Values

from .casts import cast, common_type, strict
from .nodes import Constant, Expression, Mask

Builder = Callable[..., Expression]


def as_numbers(name: str, *operands: Expression, real: bool = False) -> list[Expression]:
    """All as int64, float32 or float64; if `real`, whole numbers as float64."""
    if wrong := [each.type for each in operands if each.type not in (*NUMBERS, "null")]:
        raise QueryError(f"{name} takes numbers, not {wrong[0]}")
    type = common_type(name, operands)
    return [cast(each, type if DTYPES[type].kind == "f" else "float64" if real else "int64") for each in operands]


def _exact(name: str, function: np.ufunc) -> Builder:
    def wrapped(result: Values, *values: Values) -> Mask:
        """Where the result overflowed. The operands' extremes nearly always rule that out, so they come first."""
        bounds = np.ix_(*(np.array([each.min(), each.max()], float) for each in values if each.size))
        if not result.size or np.abs(function(*bounds)).max() < 2.0**62:
            return None
        return np.asarray(np.abs(result - function(*(each.astype(float) for each in values))) > 2.0**62)

    def build(*operands: Expression) -> Expression:
        numbers = as_numbers(name, *operands)
        if numbers[0].is_float:
            return strict(name, numbers[0].type, function, *numbers)
        shown = f"{{}} {name} {{}}" if function.nin == 2 else f"{name}({{}})"
        fault = f"{shown} overflows int64; cast an operand to double"
        return strict(name, "int64", function, *numbers, undefined=wrapped, fault=fault)

    return build


def _dividing(name: str, function: Callable[[Values, Values], Any]) -> Builder:
    def build(left: Expression, right: Expression) -> Expression:
        left, right = as_numbers(name, left, right)
        if name == "//" and not left.is_float and not (isinstance(right, Constant) and right.value != -1):
            # The one quotient that does not fit.
            left = strict(
                "dividend",
                "int64",
                lambda value, _: value,
                left,
                right,
                undefined=_overflows,
                fault="{} // {} overflows int64",
            )
        safe = isinstance(right, Constant) and right.value
        return strict(name, left.type, function, left, right, undefined=None if safe else lambda _, __, by: by == 0)

    return build


def _overflows(_: Values, left: Values, right: Values) -> Mask:
    return np.asarray((left == np.iinfo(np.int64).min) & (right == -1))


def _quotient(left: Values, right: Values) -> Any:
    """`//` truncates whole numbers towards zero, and is plain division on floats."""
    return left / right if left.dtype.kind == "f" else (left - np.fmod(left, right)) // right


def _divide(left: Expression, right: Expression) -> Expression:
    left, right = as_numbers("/", left, right, real=True)
    return strict("/", left.type, np.divide, left, right)


def _real(name: str, function: Callable[..., Any], type: str = "float64") -> Builder:
    def build(*operands: Expression) -> Expression:
        doubles = [cast(as_numbers(name, each, real=True)[0], "float64") for each in operands]
        # NaN to the power of 0, and 1 to the power of NaN, are 1 unless NULL is looked for.
        masks = name == "pow" and not (isinstance(doubles[1], Constant) and doubles[1].value)
        return strict(name, type, function, *doubles, undefined=(lambda *_: None) if masks else None)

    return build


def _power(base: Values, exponent: Values) -> Any:
    return np.square(base) if exponent.size == 1 and exponent == 2 else np.power(base, exponent)


def _to_whole(name: str, function: Callable[[Values], Any]) -> Builder:
    def build(operand: Expression) -> Expression:
        (operand,) = as_numbers(name, operand)
        return strict(name, operand.type, function, operand) if operand.is_float else operand

    return build


def _half_away(values: Values) -> Values:
    whole = np.trunc(values)
    return np.where(np.abs(values - whole) >= 0.5, whole + np.sign(values), whole)


def _rounded_product(values: Values, scale: Values) -> Values:
    """The exact product decides: 2.675 is held as a little less, although its product with 100 rounds to 267.5."""

    def halves(number: Values) -> tuple[Values, Values]:
        spread = number * np.float64(2**27 + 1)
        return (high := spread - (spread - number)), number - high

    product, ((a, b), (c, d)) = values * scale, map(halves, (values, scale))
    error = a * c - product + a * d + b * c + b * d  # By Dekker's method, this is exact.
    is_false_tie = (np.abs(product - np.trunc(product)) == 0.5) & (error * product < 0)
    return np.where(is_false_tie, np.trunc(product), _half_away(product))


def _to_digits(values: Values, digits: Values) -> Any:
    digits = np.maximum(digits, -309)
    if values.dtype.kind != "f":
        unit = 10 ** np.clip(-digits, 0, 18)
        return np.sign(values) * ((np.abs(values) + unit // 2) // unit * unit) * (digits >= -18)
    scale = 10.0 ** np.abs(digits)
    rounded = np.where(digits < 0, _half_away(values / scale) * scale, _rounded_product(values, scale) / scale)
    return np.where(np.isfinite(rounded), rounded, np.where(np.isfinite(values) & (digits < -308), 0, values))


def _round(operand: Expression, digits: Expression | None = None) -> Expression:
    if digits is None:
        return _to_whole("round", _half_away)(operand)
    (operand,) = as_numbers("round", operand)
    wraps, fault = None if operand.is_float else _rounding_overflows, "round({}, {}) overflows int64"
    return strict("round", operand.type, _to_digits, operand, cast(digits, "int64"), undefined=wraps, fault=fault)


def _rounding_overflows(_: Values, values: Values, digits: Values) -> Mask:
    return np.asarray((digits < 0) & (np.abs(_to_digits(values.astype(float), digits)) >= 2.0**63))


def _log(*operands: Expression) -> Expression:
    function = np.log10 if len(operands) == 1 else lambda base, value: np.log10(value) / np.log10(base)
    return _real("log", function)(*operands)


_REAL: dict[str, np.ufunc] = {
    "sqrt": np.sqrt, "cbrt": np.cbrt, "exp": np.exp, "ln": np.log, "log10": np.log10, "log2": np.log2,
    "sin": np.sin, "cos": np.cos, "tan": np.tan, "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan,
    "atan2": np.arctan2, "sinh": np.sinh, "cosh": np.cosh, "tanh": np.tanh, "degrees": np.degrees,
    "radians": np.radians, "sign": np.sign,
}  # fmt: skip
_EXACT: dict[str, np.ufunc] = {"+": np.add, "-": np.subtract, "*": np.multiply, "neg": np.negative, "abs": np.abs}
_WHOLE: dict[str, np.ufunc] = {"floor": np.floor, "ceil": np.ceil, "ceiling": np.ceil, "trunc": np.trunc}

FUNCTIONS: dict[str, tuple[int, int, Builder]] = {
    **{name: (each.nin, each.nin, _real(name, each)) for name, each in _REAL.items()},
    **{name: (each.nin, each.nin, _exact(name, each)) for name, each in _EXACT.items()},
    **{name: (1, 1, _to_whole(name, each)) for name, each in _WHOLE.items()},
    **dict.fromkeys(("pow", "power"), (2, 2, _real("pow", _power))),
    **dict.fromkeys(("%", "mod"), (2, 2, _dividing("%", np.fmod))),
    "//": (2, 2, _dividing("//", _quotient)),
    "/": (2, 2, _divide),
    "round": (1, 2, _round),
    "log": (1, 2, _log),
    "isinf": (1, 1, _real("isinf", np.isinf, "bool")),
    "isfinite": (1, 1, _real("isfinite", np.isfinite, "bool")),
    "pi": (0, 0, lambda: Constant("float64", np.pi)),
}
