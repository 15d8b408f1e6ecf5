"""The values that a caller passes with a statement."""

from collections.abc import Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any

from arraydb_operators.expressions.python_values import EXACT_IN_A_DOUBLE
from arraydb_storage import QueryError
from arraydb_storage.errors import suggest

from ...modes import matching
from ...options import is_vast, shown
from .names import Parameters


def parameter(given: Parameters, key: str | int) -> Any:
    """The value of `$key`, or of a `?` by its position."""
    if isinstance(key, int):
        if isinstance(given, Mapping) or not 0 <= key < len(given):
            raise QueryError(f"parameter {key + 1} has no value; pass a list with one value for each ?")
        return plain_number(given[key])
    names = [name for name in given if isinstance(name, str)] if isinstance(given, Mapping) else []
    if not isinstance(given, Mapping) or not (found := matching(key, names)):
        raise QueryError(f"the parameter ${key} has no value{suggest(key, names)}")
    return plain_number(given[found[0]])


def plain_number(value: Any) -> Any:
    """A decimal or a fraction as an integer or the nearest float. Any other value stays as it is."""
    if is_vast(value):
        raise QueryError(f"{shown(value)} is too large for any type of number")
    if isinstance(value, Decimal):
        if not value.is_finite():
            return float("nan" if value.is_nan() else value)
        is_large_integer = value == value.to_integral_value() and EXACT_IN_A_DOUBLE < value.copy_abs() < 1 << 64
        return int(value) if value.same_quantum(1) or is_large_integer else float(value)
    if isinstance(value, Fraction):
        return int(value) if value.denominator == 1 else float(value)
    return value
