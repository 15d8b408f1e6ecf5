"""Rows with positions, sorted into the chunks of a grid: how a table becomes an array."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from arraydb_storage import Block, DataError, Vector
from arraydb_storage.grid import Key, Shape

from ..run import Run
from ..tables.keys import SortKey
from ..tables.sort import Sorter
from ..tables.table import Table

Describe = Callable[[Sequence[int]], str]
"""Says what is wrong when two rows have these positions."""


def by_chunk(rows: Table, shape: Shape, chunks: Shape, describe: Describe, run: Run) -> Iterator[tuple[Key, Block]]:
    """`rows` has a position for each mode, and then the attributes. Chunks and their cells come row-major."""
    order, types = len(shape), rows.types[len(shape) :]
    shape, chunks = shape or (1,), chunks or (1,)  # NumPy cannot number the cell of a 0-d array.
    counts = [-(-length // side) for length, side in zip(shape, chunks, strict=True)]
    with Sorter(["int64", "int64", *types], [SortKey(0), SortKey(1)], run) as sorter:
        for batch in rows.batches(range(len(rows.types)), run):
            positions = [batch.vectors[mode].values for mode in range(order)] or [np.zeros(batch.shape, np.int64)]
            chunk = np.ravel_multi_index([at // side for at, side in zip(positions, chunks, strict=True)], counts)
            values = (batch.vectors[number] for number in range(order, len(rows.types)))
            vectors = [Vector(np.asarray(chunk)), Vector(np.asarray(np.ravel_multi_index(positions, shape))), *values]
            sorter.add(Block(batch.shape, dict(enumerate(vectors))))
        last = -1
        for batch in sorter.batches():
            chunk, cells = batch.vectors[0].values, batch.vectors[1].values
            if len(twice := cells[np.diff(cells, prepend=last) == 0]):
                raise DataError(describe([int(at) for at in np.unravel_index(twice[0], shape)[:order]]))
            last, attributes = cells[-1], {number: batch.vectors[2 + number] for number in range(len(types))}
            block = Block(batch.shape, attributes, None, np.unravel_index(cells, shape)[:order])
            for start, stop in pairwise([0, *(np.flatnonzero(np.diff(chunk)) + 1), len(cells)]):
                yield tuple(map(int, np.unravel_index(chunk[start], counts)))[:order], block.pick(slice(start, stop))
