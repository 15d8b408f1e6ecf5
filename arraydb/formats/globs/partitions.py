"""Reading partition folders such as `year=2023/`, which Hive, Spark, Arrow and DuckDB write, as extra columns."""

import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import takewhile
from pathlib import PurePath
from urllib.parse import unquote

import numpy as np

from arraydb_operators.expressions import calendars
from arraydb_operators.relational.cell_array import Wanted
from arraydb_operators.relational.tables.table import Table
from arraydb_operators.runtime.run import Run
from arraydb_storage import Block, DataError, Vector
from arraydb_storage.schema.types import Type, timestamp_type
from arraydb_storage.schema.values import Values

from ..contents import LongForm

_FOLDER = re.compile(r"([^=]+)=(.*)", re.DOTALL)
_NULL = "__HIVE_DEFAULT_PARTITION__"
_OTHER_NULLS = ("NULL", "")
"""Some programs write these for NULL. They mean it only among values that are not text."""
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,19}")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+|\.[0-9]+[eE][-+]?[0-9]{1,3}|e[-+][0-9]{1,3})?")
_TIME = re.compile(r"\d{4}-\d\d-\d\d(?P<clock>[T ]\d\d:\d\d(:\d\d(\.(?P<fraction>\d+))?)?(?P<zone>Z|[-+][\d:]+)?)?")


def with_partitions(pattern: str, paths: Sequence[str], parts: Sequence[LongForm]) -> list[LongForm]:
    """Each file's rows, with a last column for each partition name that the file does not hold itself.

    `pattern` is the glob or the folder that gave the paths. A file that is under no folder of a name has NULL there.
    """
    folders = [_folders(path, pattern) for path in paths]
    names = {name.casefold(): name for each in folders for name in each}
    folded = [{name.casefold(): text for name, text in each.items()} for each in folders]
    columns = {name: _typed([each.get(key, _NULL) for each in folded]) for key, name in names.items()}
    extended = []
    for at, part in enumerate(parts):
        own = set(map(str.casefold, part.names))
        added = {name: column for name, column in columns.items() if name.casefold() not in own}
        values = [(vector.pick((len(paths),), [at]), type) for vector, type in added.values()]
        table = _WithConstants(part.table, values)
        extended.append(replace(part, names=(*part.names, *added), table=table, schema=None) if added else part)
    return extended


def _folders(path: str, pattern: str) -> Mapping[str, str]:
    """The partitions from the first wildcard or the named folder down, and those directly above that place."""
    fixed = len(list(takewhile(lambda part: glob.escape(part) == part, PurePath(pattern).parts)))
    parts = PurePath(os.path.dirname(path)).parts
    above = list(takewhile(_FOLDER.fullmatch, reversed(parts[:fixed])))
    found: dict[str, str] = {}
    for folder in filter(None, map(_FOLDER.fullmatch, [*reversed(above), *parts[fixed:]])):
        name, text = map(_unescaped, folder.groups())
        if found.setdefault(name, text) != text:
            raise DataError(f"the folders of '{path}' give two values for '{name}'; rename one of them")
    return found


def _unescaped(text: str) -> str:
    try:
        return unquote(text, errors="strict")
    except UnicodeDecodeError:  # Such a percent sign is part of the text.
        return text


def _typed(texts: Sequence[str]) -> tuple[Vector, Type]:
    """Convert one text for each file to a vector, in the narrowest type that fits them all."""
    null = np.array([text in (_NULL, *_OTHER_NULLS) for text in texts])
    known = [text for text, missing in zip(texts, null, strict=True) if not missing]
    found = _parsed(known) if known else None
    if found is None:
        null = np.array([text == _NULL for text in texts])
        return Vector(np.where(null, "", np.array(texts, object)), null if null.any() else None), "text"
    parsed, type = found
    values = np.full(len(texts), np.nan) if type == "float64" else np.zeros(len(texts), parsed.dtype)
    values[~null] = parsed
    return Vector(values, null if null.any() and type != "float64" else None), type


def _parsed(texts: Sequence[str]) -> tuple[Values, Type] | None:
    """Parse the texts as values of one type. Return `None` if they must stay text, as 007 must, or 1.1 beside 1.10."""
    if all(text.lower() in ("true", "false") for text in texts):
        return np.array([text.lower() == "true" for text in texts]), "bool"
    if all(map(_INTEGER.fullmatch, texts)):
        integers = list(map(int, texts))
        for type in "int64", "uint64":
            if np.iinfo(type).min <= min(integers) and max(integers) <= np.iinfo(type).max:
                return np.array(integers, type), type
        return None
    if all(map(_NUMBER.fullmatch, texts)):
        numbers = list(map(float, texts))
        exact = all(Decimal(repr(number)) == Decimal(text) for number, text in zip(numbers, texts, strict=True))
        return (np.array(numbers), "float64") if exact and len(set(numbers)) == len(set(texts)) else None
    spellings = list(filter(None, map(_TIME.fullmatch, texts)))
    if len(spellings) < len(texts) or len({each["zone"] is None for each in spellings}) > 1:
        return None
    has_nanoseconds = any(len((each["fraction"] or "").rstrip("0")) > 6 for each in spellings)
    type = timestamp_type("UTC" if spellings[0]["zone"] else None, has_nanoseconds)
    type = type if any(each["clock"] for each in spellings) else "date"
    times = {text: calendars.parse(text, type) for text in set(texts)}
    return None if any(time is None for time in times.values()) else (np.array([times[text] for text in texts]), type)


class _WithConstants(Table):
    """The source's columns, and then some that have the same value in every row."""

    def __init__(self, source: Table, constants: Sequence[tuple[Vector, Type]]) -> None:
        self._source, self.types = source, (*source.types, *(type for _, type in constants))
        self._constants = {number: vector for number, (vector, _) in enumerate(constants, len(source.types))}

    def batches(self, wanted: Wanted, run: Run) -> Iterator[Block]:
        for rows in self._source.batches([number for number in wanted if number not in self._constants], run):
            first = np.zeros(rows.shape, np.intp)
            added = {number: each.pick((1,), first) for number, each in self._constants.items() if number in wanted}
            yield Block(rows.shape, {**rows.vectors, **added})
