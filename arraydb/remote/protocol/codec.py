"""Encoding values as JSON and raw buffers for the network.

Only the types named here can be sent, and nothing is unpickled.

`None`, booleans, numbers and text are themselves. Anything else is a list of a tag and its parts.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import date, datetime, timedelta
from typing import Any

import numpy as np

from arraydb_operators.expressions.python_values import NanosecondValue
from arraydb_operators.expressions.zones import tzinfo_of, zone_name
from arraydb_storage import Attribute, Block, DataError, Dimension, Grid, Labels, Schema, Span, Vector
from arraydb_storage.schema.values import Values

from ...execution.outcome import Outcome
from ...labels.user_labels import GivenLabels
from ...language.syntax import Unnamed
from ...options import shown


@dataclass(frozen=True)
class CalendarTime:
    """Stands in for a cftime datetime on the way to a server."""

    calendar: str
    text: str

    def __str__(self) -> str:
        return self.text


_PLAIN = frozenset([type(None), bool, int, float, str])
_RECORDS: dict[type, list[str]] = {
    kind: [each.name for each in fields(kind)]
    for kind in (
        Attribute,
        Block,
        CalendarTime,
        Dimension,
        GivenLabels,
        Grid,
        Labels,
        NanosecondValue,
        Outcome,
        Schema,
        Span,
    )
} | {Vector: list(Vector._fields), range: ["start", "stop", "step"], slice: ["start", "stop", "step"]}
_MAKERS: dict[str, Callable[..., Any]] = {kind.__name__: kind for kind in _RECORDS} | {
    "list": lambda *items: list(items),
    "tuple": lambda *items: items,
    "dict": lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
    "...": lambda: ...,
    "unnamed": Unnamed,
    "bytes": bytes.fromhex,
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
    "zoned": lambda text, zone: datetime.fromisoformat(text).astimezone(tzinfo_of(zone)),
    "timedelta": timedelta,
    "scalar": lambda values: values[()],
    "objects": lambda shape, items: np.fromiter(items, object, len(items)).reshape(shape),
}


def encode(value: Any, buffers: list[Values], other: Callable[[Any], Sequence[Any] | None]) -> Any:
    """Return `value` as JSON data, and append its arrays' bytes to `buffers`.

    `other` returns the parts of a value of any other type.
    """

    def tagged(tag: str, parts: Any) -> list[Any]:
        return [tag, *[part if type(part) in _PLAIN else tree(part) for part in parts]]

    def tree(value: Any) -> Any:
        kind = type(value)
        if kind in _PLAIN:
            return value
        if kind in _RECORDS:
            return tagged(kind.__name__, [getattr(value, name) for name in _RECORDS[kind]])
        if isinstance(value, list | tuple | set):
            return tagged("tuple" if isinstance(value, tuple) else "list", value)
        if isinstance(value, np.ndarray) and value.dtype.kind in "OT":
            return tagged("objects", [value.shape, value.ravel().tolist()])
        if isinstance(value, np.ndarray):
            buffers.append(np.ascontiguousarray(value).reshape(-1).view(np.uint8))
            return ["array", value.dtype.str, value.shape, len(buffers) - 1]
        if isinstance(value, np.generic):
            return tagged("scalar", [np.asarray(value)])
        if isinstance(value, Mapping):
            return tagged("dict", [part for item in value.items() for part in item])
        if isinstance(value, str):
            return ["unnamed", str.__str__(value)] if isinstance(value, Unnamed) else str.__str__(value)
        if isinstance(value, int | float):
            return int(value) if isinstance(value, int) else float(value)
        if isinstance(value, date):
            if value != value:  # pandas' NaT, whose text is no date.
                return None
            if isinstance(value, datetime) and value.tzinfo:
                return ["zoned", value.isoformat(), zone_name(value.tzinfo)]
            return ["datetime" if isinstance(value, datetime) else "date", value.isoformat()]
        if isinstance(value, timedelta):
            return ["timedelta", value.days, value.seconds, value.microseconds]
        if isinstance(value, bytes):
            return ["bytes", value.hex()]
        if value is ...:
            return ["..."]
        if (parts := other(value)) is None:
            raise DataError(f"{shown(value)} cannot be sent to a server; use numbers, text, times or arrays")
        return tagged("other", parts)

    return tree(value)


def decode(tree: Any, buffers: Sequence[Any], other: Callable[..., Any], *, views: bool = False) -> Any:
    """Reverse `encode`.

    With `views`, arrays are not copied out of their buffers, so they are read-only and may be misaligned.
    """

    def value(node: Any) -> Any:
        if type(node) is not list:
            return node
        if node[0] == "array":
            values = np.frombuffer(buffers[node[3]], node[1]).reshape(node[2])  # It refuses to make objects.
            return values if views else values.copy()
        parts = [value(part) if type(part) is list else part for part in node[1:]]
        return other(*parts) if node[0] == "other" else _MAKERS[node[0]](*parts)

    return value(tree)
