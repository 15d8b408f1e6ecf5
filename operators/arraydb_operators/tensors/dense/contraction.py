"""Contracting modes of a chunked array against CP factors: MTTKRP, and the edges of a CP dimension tree."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import Any

import numpy as np

from arraydb_storage import Box, Page
from arraydb_storage.grid import ceil_div, slices
from arraydb_storage.schema.values import Values

from ...arrays.chunked import ChunkedArray, Modes, other_modes
from ...kernels.products import contract_chunk, contract_node, contraction_scratch
from ...runtime.run import Run

_TASKS = 16
"""A sum is cut into about this many tasks at least. It is fixed, so the result does not depend on the threads."""


class Contraction:
    """One pass that sums every mode but `kept` against its factor. It is planned once and run in every sweep.

    Each task adds up chunks that contribute to the same block of the result, while their sum is still in the cache.
    """

    def __init__(self, array: ChunkedArray, kept: Modes, rank: int, dtype: np.dtype[Any], run: Run) -> None:
        self._array, self._kept, self._run = array, kept, run
        self._summed = summed = other_modes(array.order, kept)
        self.shape = (rank, *(array.shape[mode] for mode in kept))
        grid = array.grid(run, summed)
        while summed and (cells := prod(grid.largest)) > 1:
            if contraction_scratch(grid.largest, summed, rank) <= min(run.chunk_cells, 4 * run.block_cells) * 2:
                break
            grid = grid.refine(cells // 2, (*kept, *summed))
        cells = prod(grid.largest)
        scratch = contraction_scratch(grid.largest, summed, rank) * 3 // 2 if summed else 0
        converted = cells if array.dtype != dtype else 0
        self._task_bytes = array.footprint(cells, run) + (scratch + converted) * dtype.itemsize

        blocks = list(product(*(grid.spans[mode] for mode in kept)))
        terms = list(product(*(grid.spans[mode] for mode in summed)))
        size = ceil_div(len(terms), ceil_div(_TASKS, len(blocks) or 1)) or 1
        place = np.argsort([*kept, *summed]).tolist()
        self._tasks: list[tuple[bool, list[Box]]] = [
            (start == 0, [tuple([(*block, *term)[at] for at in place]) for term in terms[start : start + size]])
            for block in blocks
            for start in range(0, len(terms), size)
        ]

    def pages(self) -> Iterator[Page]:
        return self._array.pages_of((box for _, boxes in self._tasks for box in boxes), self._run)

    def into(self, out: Values, factors: Sequence[Values], *, add: bool = False) -> Values:
        """Fill, or `add` to, `out`, which has `self.shape`. `factors` has an R x I matrix for every mode."""
        array, summed, run = self._array, self._summed, self._run

        def term(box: Box) -> Values:
            with array.lend(box, run) as values:
                if not summed:
                    return values[None].copy()
                return contract_chunk(values, summed, [factors[m][:, box[m].start : box[m].stop] for m in summed])

        def add_up(task: tuple[bool, list[Box]]) -> Values:
            total = term(task[1][0])
            for box in task[1][1:]:
                run.check()
                total += term(box)
            return total

        def place(task: tuple[bool, list[Box]], total: Values) -> None:
            first, boxes = task
            block = out[(slice(None), *slices(tuple([boxes[0][mode] for mode in self._kept])))]
            if first and not add:
                block[...] = total
            else:
                block += total

        if not self._tasks:
            out[...] = 0
        with run.reservation.declare(self.pages()):
            run.map(add_up, self._tasks, place, task_bytes=self._task_bytes)
        return out


def contract_held(node: Values, summed: Modes, factors: Sequence[Values], out: Values, run: Run) -> Values:
    """Contract an inner node of a dimension tree. The components are independent, so each thread takes a few."""
    cells = prod(node.shape[1:])
    size = max(1, run.block_cells // cells)
    if size >= len(node):
        out[...] = contract_node(node, summed, factors)
        return out

    def contract(rows: slice) -> None:
        out[rows] = contract_node(node[rows], summed, [factor[rows] for factor in factors])

    size = min(size, ceil_div(len(node), 8))
    batches = [slice(start, start + size) for start in range(0, len(node), size)]
    run.map(contract, batches, task_bytes=min(size * cells, run.chunk_cells) * node.itemsize)
    return out
