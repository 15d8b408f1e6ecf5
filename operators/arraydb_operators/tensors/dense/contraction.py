"""Contracting modes of a chunked array against CP factors: MTTKRP, and the edges of a CP dimension tree."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from math import prod
from typing import Any

import numpy as np

from arraydb_storage import Box, Grid, Page
from arraydb_storage.grid import Shape, ceil_div, slices
from arraydb_storage.schema.values import Values

from ...arrays.chunked import ChunkedArray, Modes, other_modes
from ...kernels.dense.costs import contraction_scratch
from ...kernels.dense.products import contract
from ...runtime.device import CPU
from ...runtime.run import Run
from .partial_sums import add_up, grid_for_threads, partial_sums


def grid_within_limit(grid: Grid, scratch_cells: Callable[[Shape], int], modes: Modes, run: Run) -> Grid:
    """Cut `modes`, in that order, until the work on one box needs little enough scratch memory."""
    most = 2 * min(run.chunk_cells, 4 * run.block_cells)
    while (cells := prod(grid.largest)) > 1 and scratch_cells(grid.largest) > most:
        grid = grid.refine(cells // 2, modes)
    return grid


class Contraction:
    """One pass that sums every mode but `kept` against its factor. It is planned once and run in every sweep."""

    def __init__(self, array: ChunkedArray, kept: Modes, rank: int, dtype: np.dtype[Any], run: Run) -> None:
        self._array, self._kept, self._run = array, kept, run
        self._summed = summed = other_modes(array.order, kept)
        self.shape = (rank, *(array.shape[mode] for mode in kept))
        grid = array.grid(run, summed)
        if run.device is CPU:
            grid = grid_for_threads(grid, rank, kept)
        if summed:
            grid = grid_within_limit(
                grid, lambda shape: contraction_scratch(shape, summed, rank), (*kept, *summed), run
            )
        cells = prod(grid.largest)
        scratch = contraction_scratch(grid.largest, summed, rank) * 3 // 2 if summed else 0
        converted = cells if array.dtype != dtype and run.device is not CPU else 0
        self._task_bytes = array.footprint(cells, run) + (scratch + converted) * dtype.itemsize

        blocks = list(product(*(grid.spans[mode] for mode in kept)))
        terms = list(product(*(grid.spans[mode] for mode in summed)))
        axes = np.argsort([*kept, *summed]).tolist()
        self._tasks = [
            task
            for block in blocks
            for task in partial_sums(
                [tuple([(*block, *term)[at] for at in axes]) for term in terms],
                (slice(None), *slices(block)),
                len(blocks),
                max(1, prod(grid.largest[mode] for mode in summed)) / max(1, rank),
            )
        ]

    def pages(self) -> Iterator[Page]:
        return self._array.pages_of((box for task in self._tasks for box in task.boxes), self._run)

    def into(self, out: Values, factors: Sequence[Values], *, add: bool = False) -> Values:
        """Fill, or `add` to, `out`, which has `self.shape`. `factors` has an R x I matrix for every mode."""
        summed, device = self._summed, self._run.device

        def multiply(box: Box, values: Values, total: Values, adds: bool) -> None:
            parts = [factors[mode][:, box[mode].start : box[mode].stop] for mode in summed]
            if not summed:  # An extra mode of length 1 is summed instead.
                values, parts = values[None], [device.arrays.ones((len(out), 1), out.dtype)]
            contract(values, summed or (0,), parts, total, add=adds, device=device)

        with self._run.reservation.declare(self.pages()):
            add_up(self._array, self._tasks, multiply, out, self._run, self._task_bytes, add=add)
        return out


def contract_held(node: Values, summed: Modes, factors: Sequence[Values], out: Values, run: Run) -> Values:
    """Contract an inner node of a dimension tree. The components are independent, so each thread takes a few."""
    cells = prod(node.shape[1:])
    size = max(ceil_div(len(node), run.threads), run.block_cells // 8 // cells)
    size = min(size, max(1, 16 * run.block_cells // cells))  # It must stop soon when it is cancelled.

    def contract_some(rows: slice) -> None:
        parts = [factor[rows] for factor in factors]
        contract(node[rows], summed, parts, out[rows], per_component=True, device=run.device)

    if size >= len(node):
        contract_some(slice(None))
        return out
    batches = [slice(start, start + size) for start in range(0, len(node), size)]
    run.map(contract_some, batches, task_bytes=min(size * cells, run.chunk_cells) * node.itemsize)
    return out
