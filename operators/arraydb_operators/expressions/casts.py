"""Type conversions: those that CAST asks for, and those that bring an operator's operands to a common type."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import ROUND_HALF_UP, Decimal
from typing import Any

import numpy as np

from arraydb_storage import Block, DataError, QueryError
from arraydb_storage.schema.types import (
    CALENDARS,
    DTYPES,
    DURATIONS,
    NUMBERS,
    TIMES,
    Type,
    has_nanoseconds,
    timestamp_type,
    zone_of,
)
from arraydb_storage.schema.values import Values

from ..kernels.fillers import filler
from ..runtime import scratch
from . import calendars, durations, zones
from .nodes import Constant, Expression, Mask, Strict, may_be_null, null_of

_SAME_SINCE_1582 = ({"timestamp_standard", "timestamp"}, {"timestamp_standard", "date"})
_TRUTHS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


def is_gregorian(type: Type) -> bool:
    """Whether it is a date or a timestamp, with or without a zone, and not a time of another calendar."""
    return type in TIMES and type not in CALENDARS


def folded(expression: Expression) -> Expression:
    """The expression as a constant, if its operands are constants. An error is put off until a cell evaluates it."""
    if expression.operands and all(isinstance(each, Constant) for each in expression.operands):
        with suppress(DataError), np.errstate(all="ignore"):
            return Constant.of(expression.evaluate(Block((), {}), None), expression.type)
    return expression


def strict(
    name: str,
    type: Type,
    function: Callable[..., Any],
    *operands: Expression,
    undefined: Callable[..., Mask] | None = None,
    fault: str | None = None,
) -> Expression:
    nullable = may_be_null(*operands) or (undefined is not None and fault is None)
    return folded(Strict(type, name, function, undefined, fault, operands=operands, may_be_null=nullable))


def each_distinct(function: Callable[[Any], Any], type: Type) -> Callable[[Values], Values]:
    """A Python function on an array of text, called once for each distinct value."""

    def apply(texts: Values) -> Values:
        flat = texts.ravel().tolist()
        results = {text: function(text) for text in set(flat)}
        return np.fromiter(map(results.__getitem__, flat), DTYPES[type], len(flat)).reshape(texts.shape)

    return apply


def to_text(values: Values, type: Type) -> Values:
    if type in TIMES:
        return calendars.to_text(values, type)
    if type in DURATIONS:
        return durations.to_text(values, type)
    return np.asarray(np.where(values, "true", "false") if type == "bool" else values.astype(str), object)


def _parse(text: str, type: Type) -> Any:
    """`None` if the text is no value of the type."""
    if type in TIMES or type in DURATIONS:
        value = calendars.parse(text, type) if type in TIMES else durations.parse(text, type)
        return None if value is None else value[()]
    if type == "bool":
        return _TRUTHS.get(text.strip().lower())
    for read in (
        (float,) if DTYPES[type].kind == "f" else (int, lambda text: int(Decimal(text).quantize(1, ROUND_HALF_UP)))
    ):
        with suppress(ValueError, ArithmeticError):
            return DTYPES[type].type(read(text))
    return None


def _beyond_nanoseconds(values: Values) -> Values:
    """Where a time or a duration is too large for a count of nanoseconds."""
    counts = values.view(np.int64) if values.dtype.kind == "m" else calendars.microseconds(values)
    return np.asarray(np.abs(counts) > np.iinfo(np.int64).max // 1000)


def _convert_times(times: Values, source: Type, type: Type) -> Values:
    """Change the unit of times or durations. Two zones share the instant; a zone and no zone share the clock's time."""
    if has_nanoseconds(type) and not has_nanoseconds(source):  # NumPy may raise on an overflow.
        times = np.where(_beyond_nanoseconds(times), np.zeros((), times.dtype), times)
    if zone_of(source) and zone_of(type):
        return times.astype(DTYPES[type])
    return zones.from_local(zones.to_local(times, source).astype(DTYPES[type]), type)


def cast(operand: Expression, type: Type, *, lenient: bool = False) -> Expression:
    """What does not fit the type is an error or, if `lenient`, NULL. Floats are rounded to whole numbers."""
    source, dtype = operand.type, DTYPES[type]
    if source == type:
        return operand
    if zone := zone_of(type):
        zones.tzinfo_of(zone)  # Refuses an unknown zone, also in TRY_CAST.
    if source == "null":
        return null_of(type)

    def conversion(function: Callable[[Values], Any], undefined: Callable[..., Mask] | None = None) -> Expression:
        fault = None if lenient else f"{'{!r}' if source == 'text' else '{}'} cannot be cast to {type}"
        return strict("try_cast" if lenient else "cast", type, function, operand, undefined=undefined, fault=fault)

    if type == "text":
        return conversion(lambda values: to_text(values, source))
    if source == "text":
        blank, unreadable = filler((), type)[()], each_distinct(lambda text: _parse(text, type) is None, "bool")
        read = each_distinct(lambda text: blank if (value := _parse(text, type)) is None else value, type)
        return conversion(read, lambda _, texts: unreadable(texts))
    if (is_gregorian(source) and is_gregorian(type)) or (source in DURATIONS and type in DURATIONS):
        widens = has_nanoseconds(type) and not has_nanoseconds(source)
        too_far = (lambda _, times: _beyond_nanoseconds(times)) if widens else None
        return conversion(lambda times: _convert_times(times, source, type), too_far)
    if {source, type} in _SAME_SINCE_1582:
        return conversion(lambda times: times.astype(dtype), lambda _, times: times < calendars.GREGORIAN_START)
    if source in CALENDARS and type == "date":
        raise QueryError(f"a {source} is not a real date; use date_trunc('day', ...), or its year, month and day")
    if source not in NUMBERS or type not in NUMBERS:
        raise QueryError(f"{source} cannot be cast to {type}")
    if dtype.kind in "bf" or np.can_cast(DTYPES[source], dtype):
        overflows = (
            (lambda result, values: np.isinf(result) & ~np.isinf(values))
            if source == "float64" and type == "float32"
            else None
        )
        return conversion(lambda values: scratch.astype(values, dtype), overflows)
    rounded, limits = np.rint if operand.is_float else np.asarray, np.iinfo(dtype)

    def outside(_: Values, values: Values) -> Mask:
        whole = rounded(values)
        return (whole < limits.min) | (whole >= float(limits.max + 1) if operand.is_float else whole > limits.max)

    return conversion(lambda values: rounded(values).astype(dtype), outside)


def typed(operand: Expression) -> Expression:
    """Give a NULL that has no type the type int32, as DuckDB does."""
    return cast(operand, "int32") if operand.type == "null" else operand


def refusing(operand: Expression, changes: Callable[[Values], Any], type: Type, purpose: str) -> Expression:
    """The operand, with an error wherever a cast to `type` `changes` its value."""
    fault = "{} cannot be held as " + f"{type}{purpose}".replace("{", "{{").replace("}", "}}")
    return strict(
        "exactly",
        operand.type,
        np.asarray,
        operand,
        undefined=lambda values, _: np.asarray(changes(values)),
        fault=fault,
    )


def exactly(operand: Expression, type: Type, purpose: str = "") -> Expression:
    """As `cast`, but a number that would be rounded to a whole one, or to true, is an error."""
    if operand.type in NUMBERS and operand.type != type and (type == "bool" or (operand.is_float and "int" in type)):

        def changes(values: Values) -> Any:
            return (values != 0) & (values != 1) if type == "bool" else values != np.rint(values)

        operand = refusing(operand, changes, type, purpose)
    if operand.type == "interval_ns" and type == "interval":
        operand = refusing(operand, lambda values: values.view(np.int64) % 1000 != 0, type, purpose)
    return cast(operand, type)


def common_type(name: str, operands: Sequence[Expression]) -> Type:
    """The common type of operands. A constant adapts to the others: text to a time, and a number to float32."""
    types = {each.type for each in operands} - {"null"}
    firm = {each.type for each in operands if not isinstance(each, Constant) or _beyond_float32(each)} - {"null"}
    if len(types) > 1 and "text" not in firm:
        types -= {"text"}
        words = [each.value for each in operands if isinstance(each, Constant) and isinstance(each.value, str)]
        if (
            types <= {*NUMBERS[1:]}
            and (word := next((w for w in words if _parse(w, "float64") is None), None)) is not None
        ):
            raise QueryError(f"{name} cannot mix numbers and the text {word[:40]!r}")
        if types <= {*NUMBERS} - {"bool"} and any(each.type == "text" for each in operands):
            types |= {"int64" if all(re.fullmatch(r"-?[0-9]{1,18}", each) for each in words) else "float64"}
    if len(types) <= 1:
        return types.pop() if types else "int32"
    if all(map(is_gregorian, types)):
        # The zone is that of the first operand that has one, and a column's comes before a constant's.
        in_order = sorted(operands, key=lambda each: isinstance(each, Constant))
        zone = next(filter(None, (zone_of(each.type) for each in in_order)), None)
        return timestamp_type(zone, any(map(has_nanoseconds, types)))
    if types <= {*DURATIONS}:
        return "interval_ns"
    if types in _SAME_SINCE_1582:
        return "timestamp_standard"
    if not types <= {*NUMBERS}:
        raise QueryError(f"{name} cannot mix {' and '.join(sorted(types))}; cast one of them")
    if "float32" in types and "float64" not in firm and ("float32" in firm or "float64" not in types):
        return "float32"
    if types & {"float32", "float64"}:
        return "float64"
    return "uint64" if "uint64" in types and not any(map(_may_be_negative, operands)) else "int64"


def _beyond_float32(constant: Constant) -> bool:
    size = abs(constant.value or 0) if constant.type == "float64" else 0
    return bool(0 < size < 1.2e-38 or 3.4028235e38 < size < np.inf)


def _may_be_negative(operand: Expression) -> bool:
    if isinstance(operand, Constant):
        return str(operand.value).startswith("-")
    return operand.type.startswith("int")


def unified(name: str, operands: Sequence[Expression]) -> list[Expression]:
    type = common_type(name, operands)
    return [cast(each, type) for each in operands]


def unified_exactly(name: str, operands: Sequence[Expression]) -> list[Expression]:
    """As `unified`, but an integer constant that a float would round is an error."""
    same = unified(name, operands)
    for before, after in zip(operands, same, strict=True):
        if not (isinstance(before, Constant) and isinstance(after, Constant) and after.is_float):
            continue
        if isinstance(before.value, int | np.integer) and int(after.value) != (integer := int(before.value)):
            raise QueryError(f"{name} has {integer} beside a float, which would round it; cast the numbers to one type")
    return same
