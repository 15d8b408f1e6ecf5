"""Concatenating the rows of several files into one table."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from arraydb_operators.relational.cell_array import Wanted
from arraydb_operators.relational.tables.table import Table
from arraydb_operators.runtime.run import Run
from arraydb_storage import Attribute, Block, DataError, Dimension, Labels, Schema, Vector
from arraydb_storage.schema.types import Type

from ...labels.units import check_units, same_units
from ..contents import LongForm
from ..names import listing
from ..schema_json import automatic_schema
from .common_types import common_type, file_dimension, widened


def chained(files: Mapping[str, LongForm], stack: str | None, labels: Sequence[str]) -> LongForm:
    """Concatenate tables, matching columns by name.

    `stack` names a new first column that says which file a row is from, by that file's entry in `labels`.
    """
    (first, head), *_ = files.items()
    folded, numbers = [name.casefold() for name in head.names], {}
    for path, each in files.items():
        own = {name.casefold(): number for number, name in enumerate(each.names)}
        if own.keys() != set(folded):
            raise DataError(f"'{path}' has the columns {listing(each.names)}, but '{first}' has {listing(head.names)}")
        numbers[path] = [own[name] for name in folded]
    types = {
        name: common_type(name, {path: each.table.types[numbers[path][at]] for path, each in files.items()})
        for at, name in enumerate(head.names)
    }
    added = [file_dimension(stack, labels, head.names)] if stack else []
    table = _Chained([(each.table, numbers[path]) for path, each in files.items()], list(types.values()), added)
    for name in head.names:
        check_units(
            {f"'{name}' of '{path}'": x for path, each in files.items() for x in _named(each, name)}, "read them apart"
        )
    schema = _common_schema([each.schema for each in files.values()], types, added)
    return LongForm((*(each.name for each in added), *head.names), table, schema, _common_metadata(files))


def _named(file: LongForm, name: str) -> list[Attribute | Labels]:
    """The attribute or the labels that a column of our own export stands for."""
    labels = [each.own_labels for each in file.schema.dimensions if each.name == name] if file.schema else []
    return [
        *filter(None, labels),
        *(each for each in (file.schema.attributes if file.schema else ()) if each.name == name),
    ]


def _common_metadata(files: Mapping[str, LongForm]) -> dict[str, Any]:
    """The entries on which no two files disagree. A notice names the others, but differing units are an error."""
    left_out: list[str] = []

    def merged(by_path: Mapping[str, Mapping[str, Any]], owner: str) -> dict[str, Any]:
        common = {}
        for key in dict.fromkeys(key for entries in by_path.values() for key in entries):
            values = {path: entries[key] for path, entries in by_path.items() if key in entries}
            first, expected = next(iter(values.items()))
            other = next((path for path, value in values.items() if value != expected), None)
            if other is None:
                common[key] = expected
            elif all(isinstance(value, Mapping) for value in values.values()):
                common[key] = merged(values, f" of '{key}'")
            elif key == "units" and same_units(values[other], expected):
                common[key] = expected
            elif key == "units":
                raise DataError(
                    f"the units{owner} are '{values[other]}' in '{other}', but '{expected}' in '{first}'; "
                    "read the files apart, and convert one in a SELECT"
                )
            else:
                left_out.append(f"'{key}'{owner}")
        return common

    metadata = merged({path: each.metadata for path, each in files.items()}, "")
    if left_out:
        logging.getLogger("arraydb").warning(
            "Metadata that differs between the files is left out: %s.", listing(left_out)
        )
    return metadata


def _common_schema(
    schemas: Sequence[Schema | None], types: Mapping[str, Type], added: list[Dimension]
) -> Schema | None:
    """Return the files' common schema, if they agree in everything but their lengths, which a list of non-zeros does
    not record.
    """
    known = [each for each in schemas if each]
    outlines = {
        (tuple(replace(d, length=0) for d in each.dimensions), tuple((a.name, a.default) for a in each.attributes))
        for each in known
    }
    if len(known) < len(schemas) or len(outlines) > 1:
        return None
    lengths = np.max([each.shape for each in known], axis=0).tolist()
    dimensions = [replace(each, length=length) for each, length in zip(known[0].dimensions, lengths, strict=True)]
    return automatic_schema(added + dimensions, [replace(each, type=types[each.name]) for each in known[0].attributes])


class _Chained(Table):
    def __init__(self, parts: Sequence[tuple[Table, list[int]]], types: list[Type], added: list[Dimension]) -> None:
        self._parts, self._stems = parts, [each.meaning.values for each in added]
        self.types = (*("text" for _ in added), *types)

    def batches(self, wanted: Wanted, run: Run) -> Iterator[Block]:
        shift = len(self._stems)
        for at, (table, numbers) in enumerate(self._parts):
            own = {number: numbers[number - shift] for number in wanted if number >= shift}
            for batch in table.batches(list(own.values()), run):
                vectors = {number: widened(batch.vectors[own[number]], self.types[number]) for number in own}
                if shift and 0 in wanted:
                    vectors[0] = Vector(np.repeat(self._stems[0][at : at + 1], batch.shape[0]))
                yield Block(batch.shape, vectors)
