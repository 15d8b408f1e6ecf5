"""Joining texts. Any value can be joined as text, also a time in a model calendar. DuckDB has the other functions."""

from functools import reduce

import numpy as np

from arraydb_storage import LimitError, QueryError
from arraydb_storage.schema.values import Values

from .casts import cast, strict
from .logic import MANY, coalesce
from .nodes import Constant, Expression
from .numbers import Builder

MAX_TEXT = 1 << 20


def constant_text(name: str, operand: Expression) -> str:
    if not isinstance(operand, Constant) or not isinstance(operand.value, str):
        raise QueryError(f"{name} needs text in single quotes here")
    return operand.value


def check_length(length: int) -> None:
    """Text can double at each step of a formula."""
    if length > MAX_TEXT:
        raise LimitError(f"a computed text passes the limit of {MAX_TEXT:,} characters")


def _joined(left: Values, right: Values) -> Values:
    texts = np.asarray(np.add(left, right, dtype=object), object)
    check_length(max(map(len, texts.flat), default=0))
    return texts


def _chained(*operands: Expression) -> Expression:
    texts = (cast(each, "text") for each in operands)
    return strict("||", "text", lambda *parts: reduce(_joined, parts), *texts)


FUNCTIONS: dict[str, tuple[int, int, Builder]] = {
    "||": (2, 2, _chained),
    "concat": (
        1,
        MANY,
        lambda *parts: _chained(*(coalesce(cast(each, "text"), Constant("text", "")) for each in parts)),
    ),
}
