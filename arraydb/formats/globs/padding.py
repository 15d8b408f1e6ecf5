"""Putting arrays of different lengths on one grid, with NULL wherever an array lacks a position."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from arraydb_operators.relational.cell_array import CellArray, Visit, Wanted
from arraydb_operators.relational.cells.dense import pieces
from arraydb_operators.runtime.run import Run
from arraydb_storage import Block, Box, DataError, Dimension, Labels, Vector
from arraydb_storage.grid import Shape, shape_of
from arraydb_storage.schema.types import DTYPES
from arraydb_storage.schema.values import Values

from ...labels.concatenation import concatenated
from ...labels.matching import differences, has_repeats, is_comparable, matched
from ...labels.units import check_units
from ..contents import Gridded
from ..schema_json import automatic_schema

Placement = int | Values
"""Where an array lies along a mode: its offset, or else its own position for each position of the whole, or -1."""
_NOTICED_GROWTH, _MOST_GROWTH = 2, 32
"""How many times longer than in any one array a dimension may become."""


def padded(files: Mapping[str, Gridded]) -> dict[str, Gridded]:
    """The arrays must have the same dimensions' names."""
    order = len(next(iter(files.values())).schema.dimensions)
    along = [_common_axis({path: each.schema.dimensions[n] for path, each in files.items()}) for n in range(order)]
    shape = tuple(whole.length for whole, _ in along)
    return {
        path: _on_grid(each, [(whole, placements[path]) for whole, placements in along], shape)
        for path, each in files.items()
    }


def _on_grid(file: Gridded, axes: list[tuple[Dimension, Placement]], shape: Shape) -> Gridded:
    dimensions, placements = [], [placement for _, placement in axes]
    for own, (whole, placement) in zip(file.schema.dimensions, axes, strict=True):
        further = replace(own, labels=tuple(each for each in own.labels if each.name))
        if (further.labels or further.spans) and not _is_in_place(placement, own.length, whole.length):
            further = further.take(_rows(placement, range(whole.length), own.length))
        dimensions.append(replace(whole, labels=(*whole.labels, *further.labels), spans=further.spans))
    stays = all(map(_is_in_place, placements, file.schema.shape, shape))
    array = file.array if stays else _Padded(file.array, placements, shape)
    return Gridded(automatic_schema(dimensions, file.schema.attributes), array, file.metadata)


def _is_in_place(placement: Placement, length: int, whole_length: int) -> bool:
    return isinstance(placement, int) and length == whole_length


def _common_axis(parts: Mapping[str, Dimension]) -> tuple[Dimension, dict[str, Placement]]:
    """The dimension that holds the positions of all the parts, with only its own labels, and where each part lies."""
    first, filled = next(iter(parts.values())), {path: each for path, each in parts.items() if each.length}
    labelled = {path: each.own_labels for path, each in filled.items() if each.own_labels}
    if not labelled:
        start = min((each.start for each in filled.values()), default=0)
        end = max((each.start + each.length for each in filled.values()), default=0)
        offsets = {path: each.start - start if each.length else 0 for path, each in parts.items()}
        return Dimension(first.name, end - start, start, first.unbounded), {**offsets}
    by_position = f"to pad by position instead, give drop_labels ['{first.name}']"
    longest = max(labelled, key=lambda path: filled[path].length)
    for path in filled:
        if path not in labelled:
            raise DataError(f"'{first.name}' has labels in '{longest}', but none in '{path}'; {by_position}")
        if not is_comparable(labelled[path], labelled[longest]):
            types = f"{labelled[path].type} in '{path}', but with {labelled[longest].type} in '{longest}'"
            raise DataError(f"'{first.name}' is labelled with {types}; {by_position}")
    check_units({f"'{first.name}' of '{path}'": each for path, each in labelled.items()}, "read them apart")
    labels = labelled[longest]
    placements: dict[str, Placement] = dict.fromkeys(parts, 0)
    if not all(_begins_with(labels, each) for each in labelled.values()):
        labels = _union(labelled, longest, first.name, by_position)
        placements |= {path: _placement(each, labels, first.name) for path, each in labelled.items()}
    return Dimension(first.name, len(labels.values), unbounded=first.unbounded, labels=(labels,)), placements


def _begins_with(whole: Labels, part: Labels) -> bool:
    return not differences(whole.take(np.arange(len(part.values))), part).any()


def _union(labelled: Mapping[str, Labels], longest: str, name: str, by_position: str) -> Labels:
    """In rising or falling order if every array's labels are, and otherwise the longest's, followed by the new ones."""
    for path, each in labelled.items():
        if ((null := each.vector.nulls()) is not None and null.any()) or has_repeats(each.values):
            raise DataError(f"the labels of '{name}' in '{path}' repeat or are NULL, so they match none; {by_position}")
    union, most = labelled[longest], len(labelled[longest].values)
    for each in labelled.values():
        if len(new := np.flatnonzero(matched(each, union, name) < 0)):
            union = concatenated([union, each.take(new)])
        if len(union.values) > _MOST_GROWTH * most:
            raise DataError(
                f"the arrays share almost no labels of '{name}', so most cells would be NULL; {by_position}"
            )
    if len(union.values) >= _NOTICED_GROWTH * most:
        logging.getLogger("arraydb").warning(
            "The arrays share few labels of '%s', so it has %s positions, and no array more than %s; %s.",
            name,
            f"{len(union.values):,}",
            f"{most:,}",
            by_position,
        )
    if len(union.values) > most:
        for step in (1, -1):
            if all((each.values[::step][1:] > each.values[::step][:-1]).all() for each in labelled.values()):
                return union.take(np.argsort(union.values)[::step])
    return union


def _placement(own: Labels, whole: Labels, name: str) -> Placement:
    places = matched(own, whole, name)
    if (places < 0).any() or has_repeats(places):
        raise DataError(f"some labels of '{name}' are too close to tell apart; round them, or give drop_labels")
    if np.array_equal(places, places[0] + np.arange(len(places))):
        return int(places[0])
    rows = np.full(len(whole.values), -1)
    rows[places] = np.arange(len(places))
    return rows


def _rows(placement: Placement, span: range, length: int) -> Values:
    """An array's own position for each of some positions of the whole, or -1."""
    if not isinstance(placement, int):
        return placement[span.start : span.stop : span.step]
    rows = np.arange(span.start, span.stop, span.step) - placement
    return np.where((rows >= 0) & (rows < length), rows, -1)


class _Padded(CellArray):
    """An array of dense blocks inside a larger one, whose other cells are NULL."""

    def __init__(self, source: CellArray, placements: list[Placement], shape: Shape) -> None:
        self._source, self._placements, self.shape, self.types = source, placements, shape, source.types
        self.nullable = tuple(DTYPES[type].kind != "f" for type in source.types)
        self.population, self.full = prod(shape), source.full

    def read(self, box: Box, wanted: Wanted, run: Run, visit: Visit) -> None:
        for piece in pieces(box, run.block_cells // (2 * len(self.types))) if all(box) else ():
            visit(self._block(piece, wanted, run))

    def _block(self, box: Box, wanted: Wanted, run: Run) -> Block:
        shape, rows = shape_of(box), list(map(_rows, self._placements, box, self._source.shape))
        vectors = {number: nulls(shape, DTYPES[self.types[number]]) for number in wanted}
        present = None if self.full else np.ones(shape, bool)

        def paint(block: Block) -> None:
            assert block.box is not None
            pairs = zip(rows, block.box, strict=True)
            inside = [np.flatnonzero((own >= span.start) & (own < span.stop)) for own, span in pairs]
            target = _index(inside)
            source = _index([own[at] - span.start for own, at, span in zip(rows, inside, block.box, strict=True)])
            for number, (values, null) in vectors.items():
                found = block.vectors[number].pick(block.shape, source)
                values[target] = found.values
                if null is not None:
                    null[target] = False if found.null is None else found.null
            if present is not None and block.present is not None:
                present[target] = np.broadcast_to(block.present, block.shape)[source]

        if all((own >= 0).any() for own in rows):
            self._source.read(tuple(range(own[own >= 0].min(), own.max() + 1) for own in rows), wanted, run, paint)
        return Block.dense(box, vectors, present)


def nulls(shape: Shape, dtype: np.dtype[Any]) -> Vector:
    if dtype.kind == "f":
        return Vector(np.full(shape, np.nan, dtype))
    return Vector(np.full(shape, "", object) if dtype.hasobject else np.zeros(shape, dtype), np.ones(shape, bool))


def _index(positions: list[Values]) -> tuple[Any, ...]:
    """Slices if the positions are consecutive, which NumPy copies several times as fast."""
    if all(len(each) and (np.diff(each) == 1).all() for each in positions):
        return tuple(slice(each[0], each[-1] + 1) for each in positions)
    return np.ix_(*positions)
