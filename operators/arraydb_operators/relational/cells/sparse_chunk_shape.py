"""Choosing the chunks of a mostly empty array from where its cells lie."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from math import prod

import numpy as np

from arraydb_storage import Block, Box, Schema, Vector
from arraydb_storage.grid import CHUNK_CELLS, MAX_CELLS_IN_CHUNK, Shape, automatic_chunks, bounded_chunks
from arraydb_storage.schema.values import Values

from ...runtime.run import Run
from ..tables.keys import group_numbers
from ..tables.table import Table
from .dense import pieces

Occupied = Callable[[Shape], Iterable[Sequence[Values]]]
"""Given the sides of a chunk, yields the keys of the chunks that hold cells: a vector for each mode, with repeats."""

FEW_CELLS = 1 << 8
"""So few cells say nothing about how densely an array will be filled, and a chunk for each of them costs little."""
_FEW_CHUNKS, _CELLS_PER_CHUNK = 64, 1 << 13


def most_chunks(population: int) -> int:
    """How many chunks some cells may be spread over, before the cost of each chunk outweighs that of the cells."""
    return FEW_CELLS if population <= FEW_CELLS else max(_FEW_CHUNKS, population // _CELLS_PER_CHUNK)


def is_vast(chunks: Shape) -> bool:
    """Whether a chunk of this shape would be too large if it were dense."""
    return prod(chunks) > 2 * CHUNK_CELLS


def dense_chunks(schema: Schema) -> Shape:
    return bounded_chunks([None if each.unbounded else each.length for each in schema.dimensions])


def fitted_chunks(schema: Schema, population: int, occupied: Occupied) -> Shape:
    """The chunks of a dense array, doubled in length until the cells lie in few enough of them.

    A cluster of cells therefore gets small chunks however far away an outlier is. Cells that turn out to be spread over
    the whole array get the chunks that `automatic_chunks` gives for their density.
    """
    smallest, most = dense_chunks(schema), most_chunks(population)
    if population <= FEW_CELLS or population * 16 >= schema.cells:
        return smallest
    even = automatic_chunks(schema.shape, population=population)
    sides, known = list(smallest), [np.empty(0, np.int64)] * len(smallest)
    for keys in _in_growing_parts(occupied(smallest)):
        scaled = (at // (side // first) for at, side, first in zip(keys, sides, smallest, strict=True))
        known = _distinct([np.concatenate(pair) for pair in zip(known, scaled, strict=True)])
        while len(known[0]) > most:
            mode = min((m for m, side in enumerate(sides) if side < schema.shape[m]), key=sides.__getitem__)
            sides[mode], known[mode] = 2 * sides[mode], known[mode] // 2
            if is_vast(tuple(sides)) and 64 * prod(sides) >= min(prod(even), MAX_CELLS_IN_CHUNK):
                return even
            known = _distinct(known)
    return tuple(sides)


def _in_growing_parts(batches: Iterable[Sequence[Values]]) -> Iterator[Sequence[Values]]:
    """Scattered cells make the chunks double many times, which the first few can settle at little cost."""
    size = 1 << 10
    for keys in batches:
        done = 0
        while done < len(keys[0]):
            yield [at[done : done + size] for at in keys]
            done, size = done + size, min(4 * size, 1 << 20)


def _distinct(keys: list[Values]) -> list[Values]:
    examples = group_numbers(Block(keys[0].shape, dict(enumerate(map(Vector, keys)))), range(len(keys)))[1]
    return [at[examples] for at in keys]


def occupied_by_rows(rows: Table, run: Run) -> Occupied:
    """The table's first columns are positions."""

    def keys(sides: Shape) -> Iterator[Sequence[Values]]:
        for batch in rows.batches(range(len(sides)), run):
            yield [batch.vectors[mode].values // side for mode, side in enumerate(sides)]

    return keys


def occupied_by_box(box: Box) -> Occupied:
    def keys(sides: Shape) -> Iterator[Sequence[Values]]:
        # A step that is longer than a chunk leaps over some. Otherwise every chunk between the two ends is met.
        pairs = list(zip(box, sides, strict=True))
        met = [span if span.step > side else range(span[0] // side * side, span[-1] + 1, side) for span, side in pairs]
        for piece in pieces(tuple(met), 1 << 16):
            yield [at // side for at, side in zip(Block.dense(piece, {}).to_listed().listed, sides, strict=True)]

    return keys
