"""Rows with positions, sorted into the chunks of a grid: how a table becomes an array."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from arraydb_storage import Block, DataError, PositionError, Vector
from arraydb_storage.grid import Key, Shape

from ...kernels.cell_numbers import changes, divided, from_words, ravel, unravel, word_count, words_of
from ...runtime.run import Run
from ..tables.keys import SortKey
from ..tables.sort import Sorter
from ..tables.table import Table

Describe = Callable[[Sequence[int]], str]
"""Says what is wrong when two rows have these positions."""


def by_chunk(rows: Table, shape: Shape, chunks: Shape, describe: Describe, run: Run) -> Iterator[tuple[Key, Block]]:
    """`rows` has a position for each mode, and then the attributes. Chunks and their cells come row-major.

    The rows are sorted by their chunk and their place in it, which together take few more bits than a cell's number.
    """
    order, types = len(shape), rows.types[len(shape) :]
    shape, chunks = shape or (1,), chunks or (1,)  # NumPy cannot number the cell of a 0-d array.
    counts = [-(-length // side) for length, side in zip(shape, chunks, strict=True)]
    sides = tuple(map(min, chunks, shape))
    middle, words = word_count(counts), word_count(counts) + word_count(sides)
    with Sorter([*["int64"] * words, *types], list(map(SortKey, range(words))), run) as sorter:
        for batch in rows.batches(range(len(rows.types)), run):
            positions = [batch.vectors[mode].values for mode in range(order)] or [np.zeros(batch.shape, np.int64)]
            positions = [np.broadcast_to(at.astype(np.int64, copy=False), batch.shape) for at in positions]
            if len(positions[0]) and any(at.min() < 0 or at.max() >= n for at, n in zip(positions, shape, strict=True)):
                raise PositionError(f"a row lies outside the array, whose shape is {shape}")
            outer, inner = zip(*map(divided, positions, chunks), strict=True)
            keys = [*words_of(ravel(outer, counts)), *words_of(ravel(inner, sides))]
            values = (batch.vectors[number] for number in range(order, len(rows.types)))
            sorter.add(Block(batch.shape, dict(enumerate([*map(Vector, keys), *values]))))
        last = None
        for batch in sorter.batches():
            keys = [batch.vectors[number].values for number in range(words)]
            chunk, cells = from_words(keys[:middle]), from_words(keys[middle:])
            begins_chunk = changes(chunk)
            starts = np.append(0, np.flatnonzero(begins_chunk) + 1)
            places, lengths = unravel(chunk[starts], counts), np.diff(starts, append=len(cells))
            corners = (np.repeat(at * side, lengths) for at, side in zip(places, chunks, strict=True))
            listed = [np.add(corner, at, out=corner) for corner, at in zip(corners, unravel(cells, sides), strict=True)]
            is_new = np.append((chunk[0], cells[0]) != last, begins_chunk | changes(cells))
            if not is_new.all():
                raise DataError(describe([int(at[is_new.argmin()]) for at in listed[:order]]))
            last = chunk[-1], cells[-1]
            attributes = {number: batch.vectors[words + number] for number in range(len(types))}
            block = Block(batch.shape, attributes, None, tuple(listed[:order]))
            found = zip(*(at.tolist() for at in places), strict=True)
            for key, (start, stop) in zip(found, pairwise([*starts, len(cells)]), strict=True):
                yield key[:order], block.pick(slice(start, stop))
