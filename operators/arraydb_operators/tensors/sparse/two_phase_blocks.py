"""Cutting a sparse tensor into blocks for two-phase CP (2PCP), by sorting its non-zeros once."""

from collections.abc import Generator, Iterator
from itertools import groupby, pairwise

import numpy as np

from arraydb_storage import Grid
from arraydb_storage.grid import shape_of
from arraydb_storage.schema.values import Values

from ...kernels.cell_numbers import ravel, unravel
from ...runtime.run import Run
from .batches import Batch, merged
from .nonzeros import Nonzeros, zeros


def sparse_blocks(tensor: Nonzeros, grid: Grid, first: int, run: Run) -> Generator[Nonzeros, None, None]:
    """The grid's blocks in row-major order, from the one numbered `first`. Each is valid until the next."""
    edges, counts = list(map(np.array, grid.edges)), list(map(len, grid.spans))

    def placed(batch: Batch) -> list[Values]:
        """Each cell's block, its number, and its value."""
        positions = unravel(batch[0], tensor.shape)
        keys = [np.searchsorted(each, at, "right") - 1 for each, at in zip(edges, positions, strict=True)]
        return [ravel(keys, counts), *batch]

    def runs() -> Iterator[tuple[int, Batch]]:
        for keys, numbers, values in merged(map(placed, tensor.batches(run)), run):
            for start, stop in pairwise([0, *(np.flatnonzero(np.diff(keys)) + 1), len(keys)]):
                if keys[start] >= first:
                    yield int(keys[start]), (numbers[start:stop], values[start:stop])

    groups = groupby(runs(), lambda pair: pair[0])
    group = next(groups, None)
    for number, box in list(enumerate(grid.boxes()))[first:]:
        with zeros(shape_of(box), tensor.dtype, run) as block:
            if group is not None and group[0] == number:
                for _, (numbers, values) in group[1]:
                    inside = [at - span.start for at, span in zip(unravel(numbers, tensor.shape), box, strict=True)]
                    block.add((ravel(inside, block.shape), values), run)
                group = next(groups, None)
            yield block
