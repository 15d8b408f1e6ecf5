"""Functions of text, for labels."""

import re
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from arraydb_storage import LimitError, QueryError
from arraydb_storage.schema.types import Type
from arraydb_storage.schema.values import Values

from .casts import cast, each_distinct, strict
from .logic import MANY, coalesce
from .nodes import Constant, Expression
from .numbers import Builder

MAX_TEXT = 1 << 20


def constant_text(name: str, operand: Expression) -> str:
    if not isinstance(operand, Constant) or not isinstance(operand.value, str):
        raise QueryError(f"{name} needs text in single quotes here")
    return operand.value


def _text(name: str, operand: Expression) -> Expression:
    if operand.type not in ("text", "null"):
        raise QueryError(f"{name} takes text, not {operand.type}")
    return cast(operand, "text")


def _function(name: str, type: Type, function: Callable[..., Any], *others: Type) -> tuple[int, int, Builder]:
    def build(operand: Expression, *rest: Expression) -> Expression:
        applied = np.frompyfunc(function, 1 + len(rest), 1) if rest else each_distinct(function, type)
        return strict(name, type, applied, _text(name, operand), *map(cast, rest, others))

    return 1 + len(others) - (name == "substr"), 1 + len(others), build


def _substr(text: str, start: int, length: int = 1 << 62) -> str:
    """Counted from 1, or from the end if negative."""
    first = start - 1 if start >= 0 else len(text) + start
    return text[max(0, min(first, first + length)) : max(0, first, first + length)]


def _split_part(text: str, separator: str, number: int) -> str:
    parts = text.split(separator) if separator else list(text)
    return parts[number - (number > 0)] if 0 < abs(number) <= len(parts) else ""


def _check_length(length: int) -> None:
    """Text can double at each step of a formula."""
    if length > MAX_TEXT:
        raise LimitError(f"a computed text passes the limit of {MAX_TEXT:,} characters")


def _replace(text: str, old: str, new: str) -> str:
    if old and len(new) > len(old):
        _check_length(len(text) + text.count(old) * (len(new) - len(old)))
    return text.replace(old, new) if old else text


def _joined(left: Values, right: Values) -> Values:
    texts = np.asarray(np.add(left, right, dtype=object), object)
    _check_length(max(map(len, texts.flat), default=0))
    return texts


def _chained(*operands: Expression) -> Expression:
    texts = (cast(each, "text") for each in operands)
    return strict("||", "text", lambda *parts: reduce(_joined, parts), *texts)


def _like(name: str, flags: int) -> tuple[int, int, Builder]:
    def build(operand: Expression, given: Expression) -> Expression:
        pattern = constant_text(name, given)
        *parts, last = (".".join(map(re.escape, part.split("_"))) for part in pattern.split("%"))
        # The first match of each part is as good as any, which rules out backtracking.
        middle = "".join(f"(?>.*?{part})" for part in parts[1:])
        compiled = re.compile(f"{parts[0]}{middle}.*{last}" if parts else last, flags | re.DOTALL)
        matches = each_distinct(lambda text: compiled.fullmatch(text) is not None, "bool")
        return strict(f"{name} {pattern}", "bool", matches, _text(name, operand))

    return 2, 2, build


FUNCTIONS: dict[str, tuple[int, int, Builder]] = {
    "lower": _function("lower", "text", str.lower),
    "upper": _function("upper", "text", str.upper),
    "trim": _function("trim", "text", lambda text: text.strip(" ")),
    "ltrim": _function("ltrim", "text", lambda text: text.lstrip(" ")),
    "rtrim": _function("rtrim", "text", lambda text: text.rstrip(" ")),
    **dict.fromkeys(("length", "len"), _function("length", "int64", len)),
    "left": _function("left", "text", lambda text, count: text[:count], "int64"),
    "right": _function("right", "text", lambda text, count: text[-count:] if count else "", "int64"),
    "split_part": _function("split_part", "text", _split_part, "text", "int64"),
    "ends_with": _function("ends_with", "bool", str.endswith, "text"),
    "replace": _function("replace", "text", _replace, "text", "text"),
    "contains": _function("contains", "bool", str.__contains__, "text"),
    "starts_with": _function("starts_with", "bool", str.startswith, "text"),
    **dict.fromkeys(("substr", "substring"), _function("substr", "text", _substr, "int64", "int64")),
    "||": (2, 2, _chained),
    "concat": (
        1,
        MANY,
        lambda *parts: _chained(*(coalesce(cast(each, "text"), Constant("text", "")) for each in parts)),
    ),
    "is like": _like("LIKE", 0),
    "is ilike": _like("ILIKE", re.IGNORECASE),
}
