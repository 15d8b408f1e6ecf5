"""Joining the arrays of several files, by stacking them or by concatenating them along a dimension."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from arraydb_operators.arrays.chunked import replaced
from arraydb_operators.expressions.casts import to_text
from arraydb_operators.relational.cell_array import CellArray, Visit, Wanted
from arraydb_operators.relational.reshaping.concatenated import Concatenated
from arraydb_operators.runtime.run import Run
from arraydb_storage import Attribute, Block, Box, DataError, Dimension, Grid, Labels, NotFoundError, Page, Schema
from arraydb_storage.errors import suggest

from ...labels.concatenation import Part, concatenated, with_joined_labels
from ...labels.matching import counts_from, differences, is_comparable
from ...labels.reshaping import scalar_label, with_dimension
from ...labels.rounding import paired_by_rounding
from ...labels.units import check_units, same_units
from ...metadata import combined, report_other_metadata
from ..contents import Gridded
from ..decoded import Decoded, Decoder
from ..schema_json import automatic_schema
from .common_types import common_type, file_dimension, widened
from .padding import padded

Files = Mapping[str, Gridded]
"""Each file's array, by path."""


def stacked(files: Files, name: str, labels: Sequence[str], pad: bool) -> Gridded:
    _check_dimension_names(files)
    files = padded(files) if pad else files
    _check_grids(files, None)
    first = next(iter(files.values())).schema
    dimension = file_dimension(name, labels, [*first.dims, *(each.name for each in first.attributes)])
    parts = {
        path: ((Dimension(name, 1), *each.schema.dimensions), each.schema.attributes) for path, each in files.items()
    }
    attributes, arrays = _unified(files)
    schema = _joined_schema([dimension, *first.dimensions], attributes, 0, parts)
    return _whole(schema, Concatenated([_Layer(each) for each in arrays], 0), files)


def along(files: Files, name: str, dims: Sequence[str]) -> Gridded:
    """Concatenate the files along `name`, a dimension or extra labels by which to order one.

    `dims` are the names that the dimensions will be stored under.

    `name` may also be a coordinate with one value in each file, which then becomes the first dimension.
    """
    (path, first), *_ = files.items()
    known = {each.name: (mode, each.name) for mode, d in enumerate(first.schema.dimensions) for each in d.labels}
    known = {key: value for key, value in known.items() if key} | {d: (m, "") for m, d in enumerate(first.schema.dims)}
    if name.casefold() not in map(str.casefold, known) and scalar_label(first.schema, name):
        return along({path: _with_dimension(path, each, name) for path, each in files.items()}, name, dims)
    known |= {d: (m, "") for m, d in enumerate(dims[: len(first.schema.dims)]) if d not in known}
    if not (found := [value for key, value in known.items() if key.casefold() == name.casefold()]):
        raise NotFoundError(f"'{path}' has no dimension '{name}'{suggest(name, known)}")
    mode, key = found[0]
    _check_dimension_names(files)
    _check_grids(files, mode)
    order, dimension = _joined_dimension({path: each.schema.dimensions[mode] for path, each in files.items()}, key)
    attributes, arrays = _unified({path: files[path] for path in order})
    parts = {path: (files[path].schema.dimensions, files[path].schema.attributes) for path in order}
    schema = _joined_schema(replaced(first.schema.dimensions, mode, dimension), attributes, mode, parts)
    return _whole(schema, Concatenated(arrays, mode), {path: files[path] for path in order})


def _whole(schema: Schema, array: CellArray, files: Files) -> Gridded:
    """With the metadata of the first file."""
    metadata = next(iter(files.values())).metadata
    offered = {f"'{path}'": combined(each.schema, each.metadata) for path, each in files.items()}
    report_other_metadata(combined(schema, metadata), offered)
    return Gridded(schema, array, metadata)


def _with_dimension(path: str, file: Gridded, name: str) -> Gridded:
    if scalar_label(file.schema, name) is None:
        raise DataError(f"'{path}' has no coordinate '{name}' with a single value")
    return Gridded(automatic_schema(*with_dimension(file.schema, 0, name)), _Layer(file.array), file.metadata)


def _joined_schema(
    dimensions: Sequence[Dimension], attributes: Sequence[Attribute], mode: int, parts: Mapping[str, Part]
) -> Schema:
    quoted = {f"'{path}'": part for path, part in parts.items()}
    return automatic_schema(*with_joined_labels(dimensions, attributes, mode, quoted))


def _check_dimension_names(files: Files) -> None:
    (first, head), *others = files.items()
    for path, other in others:
        if [dim.casefold() for dim in other.schema.dims] != [dim.casefold() for dim in head.schema.dims]:
            raise DataError(
                f"'{path}' is on another grid than '{first}': "
                f"its dimensions are {list(other.schema.dims)}, not {list(head.schema.dims)}"
            )


def _check_grids(files: Files, joined: int | None) -> None:
    (first, head), *others = files.items()
    way_out = "; to stack them with NULL at the positions that an array lacks, give pad true" * (joined is None)
    for path, other in others:
        for mode, (ours, theirs) in enumerate(zip(head.schema.dimensions, other.schema.dimensions, strict=True)):
            if mode != joined and (difference := _difference(ours, theirs)):
                raise DataError(f"'{path}' is on another grid than '{first}': '{ours.name}' {difference}{way_out}")
    for mode, name in enumerate(head.schema.dims):
        labelled = {f"'{name}' of '{path}'": each.schema.dimensions[mode].own_labels for path, each in files.items()}
        check_units({where: labels for where, labels in labelled.items() if labels}, "read them apart")


def _difference(ours: Dimension, theirs: Dimension) -> str | None:
    if ours.length != theirs.length:
        return f"has {theirs.length:,} positions, not {ours.length:,}"
    if ours.own_labels == theirs.own_labels and (ours.own_labels or ours.start == theirs.start):
        return None
    expected, found = ours.meaning, theirs.meaning
    if not is_comparable(expected, found):
        return f"is labelled with {found.type}, not {expected.type}"
    if expected.units and found.units and not same_units(expected.units, found.units):
        return f"is in units of '{found.units}', not '{expected.units}'"
    if not (differs := differences(expected, found)).any():
        return None
    at = int(differs.argmax())
    reordered = np.array_equal(np.sort(expected.values), np.sort(found.values))
    lead = "has the same labels in another order, with" if reordered else "has"
    return f"{lead} {_shown(found, at)} in place of {_shown(expected, at)}"


def _shown(labels: Labels, at: int) -> str:
    value = labels.values[at : at + 1]
    return str(to_text(value, labels.type)[0]) if value.dtype.kind in "Mm" else repr(value.tolist()[0])


def _joined_dimension(parts: Mapping[str, Dimension], key: str) -> tuple[list[str], Dimension]:
    """Return the paths in the order of the labels `key`, and the concatenated dimension, with only its own labels."""
    first = next(iter(parts.values()))
    counted = all(not each.own_labels for each in parts.values())
    positional = counted and len({each.start for each in parts.values()}) == 1
    own = {} if positional else {path: each.meaning for path, each in parts.items()}
    keys = {path: labels for path, each in parts.items() for labels in each.labels if key and labels.name == key}
    if key and (lacking := [path for path in parts if path not in keys]):
        raise DataError(f"'{lacking[0]}' has no labels '{key}'")
    order = _ordered(keys or own, first) if key or own else list(parts)
    length = sum(each.length for each in parts.values())
    plain = Dimension(first.name, length, parts[order[0]].start if counted else 0, first.unbounded)
    if not own:
        return order, plain
    labels = concatenated(list(_in_one_type(first.name, {path: own[path] for path in order}).values()))
    if key and len(np.unique(labels.values)) < length:
        logging.getLogger("arraydb").warning(
            "The labels of '%s' repeat in the files, so they are left out.", first.name
        )
        return order, plain
    return order, plain if counted and counts_from(labels.values, plain.start) else replace(plain, labels=(labels,))


def _in_one_type(name: str, labels: Mapping[str, Labels]) -> dict[str, Labels]:
    type = common_type(name, {path: each.type for path, each in labels.items()})
    return {path: each.with_values(widened(each.vector, type), type) for path, each in labels.items()}


def _ordered(given: Mapping[str, Labels], dimension: Dimension) -> list[str]:
    """Sort the paths by their labels, and refuse files that overlap. Files with text labels keep their given order."""
    labels = _in_one_type(next(iter(given.values())).name or dimension.name, given)
    filled = {path: each.values for path, each in labels.items() if len(each.values)}
    if not filled or next(iter(labels.values())).type == "text":
        owners: dict[Any, str] = {}
        for path, values in filled.items():
            for at, label in enumerate(values):
                if owners.setdefault(label, path) != path:
                    raise _overlap(owners[label], path, labels[path], at, dimension)
        return list(labels)
    filled = {path: known for path, values in filled.items() if len(known := values[values == values])}
    order = sorted(filled, key=lambda path: filled[path].min())
    for earlier, later in pairwise(order):
        touches = (
            labels[later].type.startswith("float")
            and (paired_by_rounding(given[later].values, given[earlier].values) >= 0).any()
        )
        if touches or filled[later].min() <= filled[earlier].max():
            raise _overlap(earlier, later, labels[later], int(filled[later].argmin()), dimension)
    falling = [values[0] > values[-1] for values in filled.values() if len(values) > 1]
    return order[:: -1 if falling and all(falling) else 1] + [path for path in labels if path not in filled]


def _overlap(first: str, second: str, labels: Labels, at: int, dimension: Dimension) -> DataError:
    others = "".join(
        f", or order them with along '{e.name}'" for e in dimension.labels if e.name not in ("", labels.name)
    )
    if counts_from(labels.values, 0):
        others += f", or drop_labels ['{labels.name or dimension.name}'] if each file counts from 0"
    return DataError(
        f"'{first}' and '{second}' overlap in '{labels.name or dimension.name}', at {_shown(labels, at)}; "
        f"leave one out, or use stack{others}"
    )


def _unified(files: Files) -> tuple[list[Attribute], list[CellArray]]:
    (first, head), *others = files.items()
    names = [each.name for each in head.schema.attributes]
    for path, other in others:
        found = [each.name for each in other.schema.attributes]
        if list(map(str.casefold, found)) != list(map(str.casefold, names)):
            raise DataError(f"'{path}' holds {', '.join(found)}, but '{first}' holds {', '.join(names)}")
    attributes = []
    for number, name in enumerate(names):
        type = common_type(name, {path: each.array.types[number] for path, each in files.items()})
        defaults = {each.schema.attributes[number].default for each in files.values()}
        check_units({f"'{path}'": each.schema.attributes[number] for path, each in files.items()}, "read them apart")
        default = defaults.pop() if len(defaults) == 1 else None
        attributes.append(replace(head.schema.attributes[number], type=type, default=default))
    return attributes, [_as_types(each.array, attributes) for each in files.values()]


def _as_types(array: CellArray, attributes: Sequence[Attribute]) -> CellArray:
    if array.types == tuple(each.type for each in attributes):
        return array
    decoders = [
        Decoder(each.type, nullable and each.dtype.kind != "f", partial(widened, type=each.type))
        for each, nullable in zip(attributes, array.nullable, strict=True)
    ]
    return Decoded(array, decoders)


class _Layer(CellArray):
    """Adds a first dimension of length 1 to an array of dense blocks."""

    def __init__(self, source: CellArray) -> None:
        self._source, self.shape = source, (1, *source.shape)
        self.types, self.nullable = source.types, source.nullable
        self.population, self.full = source.population, source.full

    def read(self, box: Box, wanted: Wanted, run: Run, visit: Visit) -> None:
        def lift(block: Block) -> None:
            vectors = {number: vector.pick(block.shape, None) for number, vector in block.vectors.items()}
            visit(Block.dense((box[0], *(block.box or ())), vectors, block.present))

        if box[0]:
            self._source.read(box[1:], wanted, run, lift)

    def pages(self, box: Box, wanted: Wanted, run: Run) -> Iterable[Page]:
        return self._source.pages(box[1:], wanted, run) if box[0] else ()

    def grid(self, run: Run) -> Grid:
        return Grid(((0, 1), *self._source.grid(run).edges))

    def task_bytes(self, wanted: Wanted, run: Run) -> int:
        return self._source.task_bytes(wanted, run)
