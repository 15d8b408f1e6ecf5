"""The table of scalar functions: the fewest and the most arguments of each, and how to build its expression."""

from collections.abc import Sequence

from arraydb_storage import QueryError
from arraydb_storage.schema.types import DURATIONS, TIMES

from . import logic, numbers, texts, time_arithmetic, times
from .nodes import Expression

FUNCTIONS = numbers.FUNCTIONS | logic.FUNCTIONS | times.FUNCTIONS | time_arithmetic.FUNCTIONS | texts.FUNCTIONS
"""A name with a space in it stands for a piece of syntax, and cannot be typed."""


def call(name: str, operands: Sequence[Expression]) -> Expression:
    fewest, most, build = FUNCTIONS[name]
    if not fewest <= len(operands) <= most:
        count = fewest if fewest == most else f"{fewest} or more" if most == logic.MANY else f"{fewest} or {most}"
        raise QueryError(f"{name} takes {count} argument(s), not {len(operands)}")
    if name in time_arithmetic.OPERATORS and any(each.type in TIMES or each.type in DURATIONS for each in operands):
        return time_arithmetic.arithmetic(name, *operands)
    return build(*operands)
