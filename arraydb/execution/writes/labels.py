"""SET LABELS and DROP LABELS, which rewrite no chunk."""

import logging
from dataclasses import replace

import numpy as np

from arraydb_operators.arrays.chunked import replaced
from arraydb_storage import DataError, Dimension, Labels, QueryError, Schema
from arraydb_storage.errors import suggest
from arraydb_storage.schema.types import NUMBERS
from arraydb_storage.schema.values import Values

from ...labels.matching import as_type, distinct, is_comparable, matched, value_text
from ...labels.reshaping import named_labels, without_labels
from ...labels.user_labels import GivenLabels
from ...modes import matching
from ...planner.binder.operands import find_mode
from ...planner.logical.scans import Scan
from .change import Change


def set_labels(target: Scan, dimension: str | int, name: str, given: GivenLabels | None) -> Change:
    """Plan new labels, or drop them if `None` is given.

    An empty `name` means the dimension's own labels or, for a table, all its columns.
    """
    mode, schema = find_mode(target, dimension), target.schema
    old = schema.dimensions[mode]
    name = "" if matching(name, [old.name]) else name
    known = _names_along(schema, mode)
    if given is None:
        if name.casefold() not in map(str.casefold, known):
            hint = name and f" '{name}'{suggest(name, list(filter(None, known)))}"
            raise QueryError(f"'{old.name}' has no labels{hint}")
        return Change(without_labels(schema, [name or old.name]))
    columns, keys = _chosen(given, old, name)
    if keys is not None:
        rows = _rows_by_key(old, keys)
        columns = [each.take(rows) for each in columns]
    for each in columns:
        if not each.name:
            _check_own_labels(each, old.name)
    length = max(old.length, len(columns[0].values)) if old.unbounded else old.length
    schema = without_labels(schema, [each.name or old.name for each in columns if matching(each.name, known)])
    rest = schema.dimensions[mode]
    labels = sorted([*rest.labels, *(each.frozen() for each in columns)], key=lambda each: bool(each.name))
    new = replace(rest, length=length, labels=tuple(labels))
    return Change(replace(schema, dimensions=replaced(schema.dimensions, mode, new)))


def _names_along(schema: Schema, mode: int) -> list[str]:
    """Return the names of a dimension's labels, with "" for its own.

    Labels of no dimension count as every dimension's.
    """
    placed = named_labels(schema.dimensions, schema.attributes)
    return [each.labels.name for each in placed if mode in each.modes or not each.modes]


def _chosen(given: GivenLabels, dimension: Dimension, name: str) -> tuple[list[Labels], Labels | None]:
    """Return the new labels by name, and the keys of their rows unless they are matched by position."""
    columns, keys = list(given.columns), given.keys
    if keys and given.may_be_positional and not _are_keys(keys, dimension):
        keys = None
    if not given.is_table:
        return [replace(columns[0], name=name)], keys
    names = [each.name for each in columns]
    if not (found := matching(dimension.name, names)):
        raise QueryError(
            f"a table of labels needs a column '{dimension.name}' to match its rows by, and this has {', '.join(names)}"
        )
    keys = columns.pop(names.index(found[0]))
    if name and len(columns) > 1:
        columns = [each for each in columns if matching(name, [each.name])]
    if not columns:
        raise QueryError(f"the table has no column {repr(name) if name else 'besides its key'}{suggest(name, names)}")
    return [replace(each, name=name or each.name) for each in columns], keys


def _are_keys(index: Labels, dimension: Dimension) -> bool:
    """Whether an index holds keys.

    Whole numbers that name none of the dimension's texts or times only number the rows.
    """
    if (own := dimension.own_labels) is None:
        return False
    if index.values.dtype.kind not in "iu" or own.type in NUMBERS:
        return True
    return own.type == "text" and not set(_like(index, own).values).isdisjoint(own.values)


def _like(keys: Labels, ours: Labels) -> Labels:
    """Keys and labels are compared as text if either is text, since a file's name may be a number, as in 17.csv.

    Whole numbers take the labels' leading zeros, so that the key 7 finds 007.csv.
    """
    if ours.type == "text" and keys.values.dtype.kind in "iu":
        spellings = _digit_spellings(ours)
        texts = as_type(keys, "text")
        return replace(texts, values=np.array([spellings.get(x, x) for x in texts.values], texts.values.dtype))
    if ours.type == "text" and keys.type in (*NUMBERS, "date"):
        return as_type(keys, "text")
    return as_type(keys, "float64" if ours.type in NUMBERS else ours.type) if keys.type == "text" else keys


def _digit_spellings(labels: Labels) -> dict[str, str]:
    """The labels that are digits, by their text without leading zeros. It is empty if two are the same number."""
    digits = [each for each in labels.values.tolist() if each.isascii() and each.isdigit()]
    spellings = {each.lstrip("0") or "0": each for each in digits}
    return spellings if len(spellings) == len(digits) else {}


def _rows_by_key(dimension: Dimension, keys: Labels) -> Values:
    """Return the row for each position of the dimension, or -1. Rows for other positions are ignored."""
    ours, name = dimension.meaning, dimension.name
    null = keys.vector.nulls()
    usable = np.arange(len(keys.values)) if null is None else np.flatnonzero(~null)
    keys = keys.take(usable)
    keys = _like(keys, ours)
    if not is_comparable(ours, keys):
        raise DataError(f"the keys are {keys.type}, but '{name}' is {ours.type}; label '{name}' with the keys first")
    unique, first, counts = np.unique(keys.values, return_index=True, return_counts=True)
    places = matched(ours, replace(keys, values=unique), name)
    if len(twice := np.flatnonzero(np.append(counts, 0)[places] > 1)):
        raise DataError(f"several rows have the key {value_text(ours.values[twice], ours.type)}; keep one of them")
    if len(absent := ours.values[places < 0]):
        if len(absent) == dimension.length:
            raise DataError(f"no key is a label of '{name}', such as {value_text(absent, ours.type)}")
        logging.getLogger("arraydb").warning(
            "%s of the %s positions of '%s' have no row, such as %s, so their new labels are NULL.",
            *(f"{len(absent):,}", f"{dimension.length:,}", name, value_text(absent, ours.type)),
        )
    return np.append(usable[first], -1)[places]


def _check_own_labels(labels: Labels, dimension: str) -> None:
    if (null := labels.vector.nulls()) is not None and null.any():
        raise DataError(f"the labels of '{dimension}' cannot be NULL")
    if len(distinct(labels.values)) < len(labels.values):
        raise DataError(f"the labels of '{dimension}' repeat; give them a name of their own, as further labels")
