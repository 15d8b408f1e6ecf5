"""Finding a dimension, or another named thing, from the name or the position that a user gave."""

from collections.abc import Iterable, Sequence
from typing import Any

from arraydb_storage import QueryError
from arraydb_storage.errors import suggest

from .options import Expected, is_whole


def matching(name: str, known: Iterable[str]) -> list[str]:
    """The exact name if there is one, and otherwise those that differ only in letter case."""
    known = list(known)
    return [name] if name in known else [each for each in known if each.casefold() == name.casefold()]


def mode_name(value: Any) -> str | int:
    if not (isinstance(value, str) or is_whole(value)):
        raise Expected("a dimension's name or position")
    return value if isinstance(value, str) else int(value)


def mode_number(owner: str, dims: Sequence[str], mode: str | int) -> int:
    """The position of `mode` among `dims`. `owner` is the name that an error gives to the array or model."""
    if isinstance(mode, int):
        if not -len(dims) <= mode < len(dims):
            raise QueryError(f"{owner} has {len(dims)} dimensions, so there is no mode {mode}; modes count from 0")
        return mode % len(dims)
    if not (found := matching(mode, dims)):
        raise QueryError(f"{owner} has no dimension '{mode}'{suggest(mode, dims)}")
    return dims.index(found[0])
