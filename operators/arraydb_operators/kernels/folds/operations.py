"""The NumPy functions that a kernel can compute, each with the same result as NumPy's to the last bit."""

import operator
from collections.abc import Callable
from functools import partial
from math import inf
from typing import NamedTuple

from ...compiler import Value, intrinsic, select


class Operation(NamedTuple):
    kinds: str
    """The kinds of type that its operands may have, as in `dtype.kind`."""
    compute: Callable[..., Value]


def _is_nan(value: Value) -> Value:
    return value != value


def _sign(value: Value) -> Value:
    return select(_is_nan(value), value, (value > 0).astype(value.dtype) - (value < 0).astype(value.dtype))


OPERATIONS = {
    "add": Operation("iuf", operator.add),
    "subtract": Operation("iuf", operator.sub),
    "multiply": Operation("iuf", operator.mul),
    "divide": Operation("f", operator.truediv),
    "negative": Operation("iuf", operator.neg),
    "absolute": Operation("iuf", abs),
    "square": Operation("iuf", lambda value: value * value),
    "sign": Operation("f", _sign),
    **{name: Operation("f", partial(intrinsic, name)) for name in ("sqrt", "floor", "ceil", "trunc", "rint")},
    "minimum": Operation("iuf", lambda left, right: select((left < right) | _is_nan(left), left, right)),
    "maximum": Operation("iuf", lambda left, right: select((left > right) | _is_nan(left), left, right)),
    "fmin": Operation("f", lambda left, right: select((right < left) | _is_nan(left), right, left)),
    "fmax": Operation("f", lambda left, right: select((right > left) | _is_nan(left), right, left)),
    "isnan": Operation("f", _is_nan),
    "isinf": Operation("f", lambda value: abs(value) == inf),
    "isfinite": Operation("f", lambda value: abs(value) < inf),
    "equal": Operation("biuf", operator.eq),
    "not_equal": Operation("biuf", operator.ne),
    "less": Operation("biuf", operator.lt),
    "less_equal": Operation("biuf", operator.le),
    "greater": Operation("biuf", operator.gt),
    "greater_equal": Operation("biuf", operator.ge),
    **dict.fromkeys(("logical_and", "bitwise_and"), Operation("b", operator.and_)),
    **dict.fromkeys(("logical_or", "bitwise_or"), Operation("b", operator.or_)),
    **dict.fromkeys(("logical_not", "invert"), Operation("b", operator.invert)),
    "where": Operation("biuf", select),
}
"""By their names in NumPy."""
