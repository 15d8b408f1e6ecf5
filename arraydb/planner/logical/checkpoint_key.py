"""A hash of a plan and its inputs, used as the key of a fit's checkpoint."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
from xxhash import xxh3_128_hexdigest

from .plans import Step


class _NotHashableError(Exception):
    """The plan holds something whose contents are unknown, such as a file or a function."""


def checkpoint_key(plan: Step) -> str | None:
    """Return a text that differs whenever the plan's result may differ, or `None` if there is no such text."""
    try:
        return _hashed(plan, {})
    except _NotHashableError:
        return None


def _hashed(value: Any, known: dict[int, tuple[Any, str]]) -> str:
    """`known` has the objects that are already hashed, since plans and formulas share their parts."""
    if value is None or isinstance(value, int | float | str | bytes | range | np.generic | np.dtype):
        return repr(value)
    if id(value) not in known:
        parts = [type(value).__name__, *(_hashed(each, known) for each in _parts(value))]
        known[id(value)] = value, xxh3_128_hexdigest(repr(parts).encode())
    return known[id(value)][1]


def _parts(value: Any) -> Sequence[Any]:
    if isinstance(value, Step):
        if (parts := value.defining_values()) is not None:
            return parts
    elif isinstance(value, np.ndarray):
        contents = value.ravel().tolist() if value.dtype.hasobject else xxh3_128_hexdigest(value.tobytes())
        return [value.dtype, value.shape, contents]
    elif is_dataclass(value):  # A formula's function is not compared, since its name says what it does.
        return [getattr(value, each.name) for each in fields(value) if each.compare]
    elif isinstance(value, Mapping):
        return list(value.items())
    elif isinstance(value, list | tuple):
        return value
    elif isinstance(value, frozenset):
        return sorted(value)
    raise _NotHashableError
