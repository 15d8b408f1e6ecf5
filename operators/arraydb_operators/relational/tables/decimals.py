"""Arrow's decimals as integers or doubles. A decimal that neither holds is refused."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arraydb_storage import DataError
from arraydb_storage.schema.types import Type

from ...expressions.python_values import EXACT_IN_A_DOUBLE

Bounds = tuple[Decimal, Decimal]
"""The least and the greatest value of a column."""

_DOUBLE_DIGITS = 15
"""Any decimal of so many significant digits reads back from its nearest double."""
_INT64_DIGITS = 18
_EXACT_POWERS_OF_TEN = 22
_WAY_OUT = "leave the column out, or convert it to double or to text in the program that wrote it"


def type_depends_on_values(given: pa.DataType) -> bool:
    return bool(given.precision - given.scale > (_INT64_DIGITS if given.scale <= 0 else _DOUBLE_DIGITS))


def decimal_type(given: pa.DataType, bounds: Bounds | None = None) -> Type:
    """An integer type for decimals without a fraction, and for whole numbers that a double would round."""
    if bounds is None:
        return "int64" if given.scale <= 0 else "float64"
    low, high = bounds
    are_large_integers = low == int(low) and high == int(high) and max(-int(low), int(high)) > EXACT_IN_A_DOUBLE
    if given.scale <= 0 or are_large_integers:
        for type in "int64", "uint64":
            if np.iinfo(type).min <= low and high <= np.iinfo(type).max:
                return type
    return "float64"


def from_decimals(array: pa.Array, type: Type) -> pa.Array:
    """The same numbers as `type`."""
    if array.type.bit_width < 128:  # Arrow has few functions for these.
        array = array.cast(pa.decimal128(_INT64_DIGITS + 1, array.type.scale))
    if type == "float64":
        return _nearest_doubles(array)
    try:
        return array.cast(type)
    except pa.ArrowInvalid:
        limits = np.iinfo(type)
        values = array.drop_null().to_pylist()
        wrong = next(each for each in values if each != int(each) or not limits.min <= each <= limits.max)
        raise DataError(f"the decimal {wrong} cannot be held as {type}, which its column needs; {_WAY_OUT}") from None


def _nearest_doubles(array: pa.Array) -> pa.Array:
    """Arrow's own cast is not correctly rounded: it gives 0.35000000000000003 for 0.35."""
    given = array.type
    if given.bit_width == 128 and 0 <= given.scale <= _EXACT_POWERS_OF_TEN:
        unscaled = array.view(pa.decimal128(given.precision, 0))
        if all(abs(each or 0) < 10**_DOUBLE_DIGITS for each in pc.min_max(unscaled).as_py().values()):
            # Both operands are exact, so the quotient is correctly rounded.
            return pc.divide(unscaled.cast(pa.int64()).cast(pa.float64()), float(10**given.scale))
    texts = array.cast(pa.string())
    digits = pc.utf8_trim(pc.replace_substring_regex(texts, r"E.*|[-.]", ""), "0")
    for text in texts.filter(pc.greater(pc.binary_length(digits), _DOUBLE_DIGITS)).to_pylist():
        if Decimal(repr(float(text))) != Decimal(text):
            raise DataError(f"the decimal {text} has more digits than a double holds; {_WAY_OUT}")
    return texts.cast(pa.float64())
