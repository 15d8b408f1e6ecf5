"""Arrays on one grid, stacked or joined along a dimension."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from arraydb_operators.cells.array import CellArray, Visit, Wanted
from arraydb_operators.cells.concatenated import Concatenated
from arraydb_operators.run import Run
from arraydb_operators.scalar.casts import to_text
from arraydb_storage import Attribute, Block, Box, DataError, Dimension, Grid, Labels, NotFoundError, Vector
from arraydb_storage.errors import suggest

from ..contents import Gridded
from ..decoded import Decoded, Decoder
from ..description import automatic_schema
from ..labelling import counts_from
from ..units import check_units
from .common import common_type, family, file_dimension, widened

Files = Mapping[str, Gridded]
"""By path."""


def stacked(files: Files, name: str) -> Gridded:
    dimensions = _shared_dimensions(files, None)
    attributes, arrays = _unified(files)
    taken = [each.name for each in dimensions] + [each.name for each in attributes]
    schema = automatic_schema([file_dimension(name, files, taken), *dimensions], attributes)
    return Gridded(schema, Concatenated([_Layer(each) for each in arrays], 0), next(iter(files.values())).metadata)


def along(files: Files, name: str, dims: Sequence[str]) -> Gridded:
    """`name` is that of a dimension, or of further labels by which to order one. `dims` are the names to come."""
    (path, first), *_ = files.items()
    known = {each.name: (mode, each.name) for mode, d in enumerate(first.schema.dimensions) for each in d.labels}
    known = {key: value for key, value in known.items() if key} | {d: (m, "") for m, d in enumerate(first.schema.dims)}
    known |= {d: (m, "") for m, d in enumerate(dims[: len(first.schema.dims)]) if d not in known}
    if not (found := [value for key, value in known.items() if key.casefold() == name.casefold()]):
        raise NotFoundError(f"'{path}' has no dimension '{name}'{suggest(name, known)}")
    mode, key = found[0]
    dimensions = _shared_dimensions(files, mode)
    parts = {path: each.schema.dimensions[mode] for path, each in files.items()}
    order, dimensions[mode] = _joined_dimension(parts, key)
    attributes, arrays = _unified({path: files[path] for path in order})
    return Gridded(automatic_schema(dimensions, attributes), Concatenated(arrays, mode), files[order[0]].metadata)


def _shared_dimensions(files: Files, joined: int | None) -> list[Dimension]:
    """Those of the first file, with the further labels on which all agree."""
    (first, head), *others = files.items()
    dimensions = list(head.schema.dimensions)
    for path, other in others:
        lead = f"'{path}' is on another grid than '{first}'"
        if [dim.casefold() for dim in other.schema.dims] != [dim.casefold() for dim in head.schema.dims]:
            raise DataError(f"{lead}: its dimensions are {list(other.schema.dims)}, not {list(head.schema.dims)}")
        for mode, (ours, theirs) in enumerate(zip(dimensions, other.schema.dimensions, strict=True)):
            if mode != joined:
                if difference := _difference(ours, theirs):
                    raise DataError(f"{lead}: '{ours.name}' {difference}")
                kept = (each for each in ours.labels if not each.name or each in theirs.labels)
                dimensions[mode] = replace(ours, labels=tuple(kept))
    return dimensions


def _difference(ours: Dimension, theirs: Dimension) -> str | None:
    if ours.length != theirs.length:
        return f"has {theirs.length:,} positions, not {ours.length:,}"
    if ours.own_labels == theirs.own_labels and (ours.own_labels or ours.start == theirs.start):
        return None
    expected, found = ours.meaning, theirs.meaning
    if family(expected.type) != family(found.type):
        return f"is labelled with {found.type}, not {expected.type}"
    differs = (expected.values != found.values) & (
        (expected.values == expected.values) | (found.values == found.values)
    )
    if not differs.any():
        return None
    at = int(differs.argmax())
    reordered = np.array_equal(np.sort(expected.values), np.sort(found.values))
    lead = "has the same labels in another order, with" if reordered else "has"
    return f"{lead} {_shown(found, at)} in place of {_shown(expected, at)}"


def _shown(labels: Labels, at: int) -> str:
    value = labels.values[at : at + 1]
    return str(to_text(value, labels.type)[0]) if value.dtype.kind in "Mm" else repr(value.tolist()[0])


def _joined_dimension(parts: Mapping[str, Dimension], key: str) -> tuple[list[str], Dimension]:
    """The files in order, and the dimension that they make."""
    first = next(iter(parts.values()))
    counted = all(not each.own_labels for each in parts.values())
    positional = counted and len({each.start for each in parts.values()}) == 1
    by_name = {
        path: {**({} if positional else {"": each.meaning}), **{labels.name: labels for labels in each.labels}}
        for path, each in parts.items()
    }
    if lacking := [path for path, labels in by_name.items() if key and key not in labels]:
        raise DataError(f"'{lacking[0]}' has no labels '{key}'")
    shared = {
        name: _in_one_type(name or first.name, {path: labels[name] for path, labels in by_name.items()})
        for name in next(iter(by_name.values()))
        if all(name in labels for labels in by_name.values())
    }
    order = _ordered(shared[key], first) if key in shared else list(parts)
    joined = {
        name: Labels(name, each[order[0]].type, np.concatenate([each[path].values for path in order]))
        for name, each in shared.items()
    }
    start = parts[order[0]].start if counted else 0
    if "" in joined:
        own = joined[""].values
        if (counted and counts_from(own, start)) or (key and len(np.unique(own)) < len(own)):
            del joined[""]
    length = sum(each.length for each in parts.values())
    return order, Dimension(first.name, length, start, first.unbounded, tuple(joined.values()))


def _in_one_type(name: str, labels: Mapping[str, Labels]) -> dict[str, Labels]:
    type = common_type(name, {path: each.type for path, each in labels.items()})
    return {path: Labels(each.name, type, widened(Vector(each.values), type).values) for path, each in labels.items()}


def _ordered(labels: Mapping[str, Labels], dimension: Dimension) -> list[str]:
    """Text has no order to follow, so its files keep theirs."""
    filled = {path: each.values for path, each in labels.items() if len(each.values)}
    if not filled or next(iter(labels.values())).type == "text":
        owners: dict[Any, str] = {}
        for path, values in filled.items():
            for at, label in enumerate(values):
                if owners.setdefault(label, path) != path:
                    raise _overlap(owners[label], path, labels[path], at, dimension)
        return list(labels)
    order = sorted(filled, key=lambda path: filled[path].min())
    for earlier, later in pairwise(order):
        if filled[later].min() <= filled[earlier].max():
            raise _overlap(earlier, later, labels[later], int(filled[later].argmin()), dimension)
    falling = [values[0] > values[-1] for values in filled.values() if len(values) > 1]
    return order[:: -1 if falling and all(falling) else 1] + [path for path in labels if path not in filled]


def _overlap(first: str, second: str, labels: Labels, at: int, dimension: Dimension) -> DataError:
    others = "".join(
        f", or order them with along '{e.name}'" for e in dimension.labels if e.name not in ("", labels.name)
    )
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
    check_units({f"'{path}'": each for path, each in files.items()}, "read them apart")
    attributes = []
    for number, name in enumerate(names):
        type = common_type(name, {path: each.array.types[number] for path, each in files.items()})
        defaults = {each.schema.attributes[number].default for each in files.values()}
        attributes.append(Attribute(name, type, defaults.pop() if len(defaults) == 1 else None))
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
    """An array of dense blocks, with a first dimension of length 1 put before its own."""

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

    def grid(self, run: Run) -> Grid:
        return Grid(((0, 1), *self._source.grid(run).edges))

    def task_bytes(self, wanted: Wanted, run: Run) -> int:
        return self._source.task_bytes(wanted, run)
