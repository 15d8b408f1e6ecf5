"""Declaring and checking options. One declaration serves SQL, Python keywords, completion, help and the manual.

A set of options is a frozen dataclass whose fields are made by `option`.
"""

import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import MISSING, Field, dataclass, field, fields
from decimal import Decimal
from fractions import Fraction
from functools import cache
from math import isfinite
from numbers import Integral, Real
from typing import Any, NamedTuple, TypeVar

import numpy as np

from arraydb_storage import QueryError
from arraydb_storage.errors import suggest

T = TypeVar("T")
_LARGEST = int(sys.float_info.max)
_LONGEST_RANGE = 1 << 16


class Expected(Exception):
    """Raised by an option's converter. Its message says what would have been accepted."""


@dataclass(frozen=True)
class NoOptions:
    pass


def option(convert: Callable[[Any], Any], meaning: str, default: Any = MISSING) -> Any:
    """Declare a dataclass field as an option. `convert` checks a given value, and `meaning` is its help text."""
    return field(default=default, metadata={"convert": convert, "meaning": meaning})


class Option(NamedTuple):
    meaning: str
    default: Any
    """`MISSING` if the option is required."""
    choices: tuple[str | bool, ...]
    """All the allowed values, if there are only a few."""


def declarations(*declared: type) -> dict[str, Option]:
    """Return the description of each option of some dataclasses, for help and completion."""
    found = {}
    for each in (each for options in declared for each in fields(options)):
        convert = each.metadata["convert"]
        choices = convert.choices if isinstance(convert, _OneOf) else (True, False) if convert is flag else ()
        found[each.name] = Option(each.metadata["meaning"], each.default, choices)
    return found


def read_options(declared: type[T], given: Mapping[str, Any], noun: str = "option", also: Iterable[str] = ()) -> T:
    """Check and convert the given options.

    A value of `None` asks for the default. For an unknown name, the error suggests a declared name or one from `also`.
    """
    known, values = _fields_by_name(declared), {}  # type: ignore[arg-type]
    for name, value in given.items():
        if name not in known:
            raise QueryError(f"there is no {noun} '{name}'{suggest(name, [*known, *also])}")
        try:
            if value is not None:
                values[name] = known[name].metadata["convert"](value)
        except Expected as expected:
            raise QueryError(f"{name} must be {expected}, not {shown(value)}") from None
    for name, each in known.items():
        if each.default is MISSING and name not in values:
            raise QueryError(f"the {noun} {name} is required: {each.metadata['meaning']}")
    return declared(**values)


@cache
def _fields_by_name(declared: type) -> dict[str, Field[Any]]:
    return {each.name: each for each in fields(declared)}


def shown(value: Any) -> str:
    """Return a value as an error message quotes it, cut to 60 characters."""
    try:
        text = "NULL" if value is None else repr(value[:60]) if isinstance(value, str | list | tuple) else str(value)
    except ValueError:  # Python refuses to write such a number out.
        return "a value with thousands of digits"
    return text if len(text) <= 60 else text[:57] + "..."


def flag(value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise Expected("true or false")
    return bool(value)


def text(value: Any) -> str:
    if not isinstance(value, str):
        raise Expected("text in single quotes")
    return value


def is_vast(value: Any) -> bool:
    """Whether the value is a finite number beyond the range of a float."""
    is_exact = isinstance(value, int | Fraction) or (isinstance(value, Decimal) and value.is_finite())
    return is_exact and not -_LARGEST <= value <= _LARGEST


def is_number(value: Any) -> bool:
    """Whether the value is a real number. Booleans and `timedelta64`, which NumPy counts as integers, are not."""
    return isinstance(value, Real) and not isinstance(value, bool | np.timedelta64) and not is_vast(value)


def is_whole(value: Any) -> bool:
    return isinstance(value, Integral) and is_number(value)


def whole_number(low: int, high: int = (1 << 63) - 1) -> Callable[[Any], int]:
    def convert(value: Any) -> int:
        if not is_whole(value) or value < low:
            raise Expected(f"a whole number of at least {low}")
        if value > high:
            raise Expected(f"at most {high:,}")
        return int(value)

    return convert


positive = whole_number(1)


def number(accept: Callable[[float], bool], wording: str) -> Callable[[Any], float]:
    def convert(value: Any) -> float:
        if not is_number(value) or not isfinite(value) or not accept(float(value)):
            raise Expected(f"a number {wording}")
        return float(value)

    return convert


@dataclass(frozen=True)
class _OneOf:
    choices: tuple[str, ...]

    def __call__(self, value: Any) -> str:
        if not isinstance(value, str) or value.lower() not in self.choices:
            raise Expected(", ".join(map(repr, self.choices[:-1])) + f" or {self.choices[-1]!r}")
        return value.lower()


def one_of(*choices: str) -> Callable[[Any], str]:
    return _OneOf(choices)


def one_or_list(convert: Callable[[Any], T]) -> Callable[[Any], T | tuple[T, ...]]:
    def convert_each(value: Any) -> T | tuple[T, ...]:
        if isinstance(value, range) and value[_LONGEST_RANGE:]:
            raise Expected(f"a list of at most {_LONGEST_RANGE:,} values")
        listed = isinstance(value, list | tuple | range) or (isinstance(value, np.ndarray) and value.ndim == 1)
        return tuple(map(convert, value)) if listed else convert(value)

    return convert_each


def list_of(convert: Callable[[Any], T]) -> Callable[[Any], tuple[T, ...]]:
    """Return a converter for a list of values. A single value counts as a list of one."""

    def convert_each(value: Any) -> tuple[T, ...]:
        converted = one_or_list(convert)(value)
        return converted if isinstance(converted, tuple) else (converted,)

    return convert_each
