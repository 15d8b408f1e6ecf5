"""Contracting modes of a sparse tensor against matrices, which gives its MTTKRPs and TTM chains."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from arraydb_storage import Page
from arraydb_storage.schema.values import Values

from ...arrays.chunked import Modes
from ...kernels.sparse.fibre_products import Product, add_hadamard
from ...runtime.run import Run
from .batches import Packed
from .fibres import Fibres
from .nonzeros import Nonzeros, SortedPage

_CALL_PRODUCTS = 1 << 28
"""The most multiplications in one call of a kernel, between which a pass can be cancelled."""
_TASK_PRODUCTS = 1 << 19
"""The fewest multiplications that are worth handing to a thread."""
_LONG_TASK_PRODUCTS, _MOST_TASKS_PER_THREAD = 1 << 26, 4
"""Each task costs a call for every page, so a thread gets more than one only in a long pass."""
_TASK_BYTES = 1 << 18
_CACHE_LINE = 64


def tiles(leaves: range, size: int) -> list[range]:
    return [leaves[start : start + size] for start in range(0, len(leaves), size)]


def by_rows(factor: Values, out: Values | None = None) -> Values:
    """An R x I factor as I x R in float64. A new one begins at a cache line, so that few rows straddle an extra one."""
    if out is None:
        memory = np.empty(factor.size + _CACHE_LINE // 8)
        out = memory[-memory.ctypes.data % _CACHE_LINE // 8 :][: factor.size].reshape(factor.shape[::-1])
    out[...] = factor.T
    return out


class _Group(NamedTuple):
    """Pages that are pinned together, and the rows at which their tasks begin and end."""

    pages: list[Packed]
    edges: Values


class Sums:
    """A pass that computes `width` sums for each cell of the modes `kept`, or for some `rows` of those cells.

    Several pages are pinned at once, and each task adds all of them to its own rows of the result. Every row is thus
    summed in the order of the pages, however the rows are shared out.
    """

    def __init__(self, tensor: Nonzeros, kept: Modes, width: int, run: Run, rows: range | None = None) -> None:
        self._run, self._width, self.sides = run, width, [tensor.shape[mode] for mode in tensor.levels(kept)]
        self.rows = rows = range(prod(tensor.shape[mode] for mode in kept)) if rows is None else rows
        forest = [
            each for each in tensor.forest(kept, run) if each.marks[0] < rows.stop and each.marks[-1] >= rows.start
        ]
        products = tensor.count * max(width, 8)
        per_thread = min(_MOST_TASKS_PER_THREAD, 1 + products // (_LONG_TASK_PRODUCTS * run.threads))
        count = min(per_thread * run.threads, products // _TASK_PRODUCTS)
        together = max(1, run.spare_bytes // 2 // max((each.fibres.page.nbytes for each in forest), default=1))
        groups = (forest[at : at + together] for at in range(0, max(1, len(forest)), together))
        self._groups = [_Group([each.fibres for each in some], _edges(some, rows, count)) for some in groups]

    def pages(self) -> Iterator[Page]:
        return (each.page for group in self._groups for each in group.pages)

    def into(self, out: Values, matrices: Sequence[Values], product: Product, transposed: Values | None = None) -> None:
        """Fill `out`, which has a row for each cell. There is an I x R matrix for each of the tensor's `levels`.

        Each task also copies its rows to the columns of `transposed`, while they are still in the cache.
        """
        if [len(matrix) for matrix in matrices] != self.sides:
            raise ValueError("the matrices do not have a row for each position of their modes")
        run, first_row, size = self._run, self.rows.start, max(1, _CALL_PRODUCTS // max(1, self._width))

        def add_rows(group: _Group, pinned: list[tuple[Fibres, list[int]]], task: int) -> None:
            own = slice(*(group.edges[task : task + 2] - first_row))
            if group is self._groups[0]:
                out[own] = 0
            for fibres, cuts in pinned:
                first, stop = cuts[task : task + 2]
                while first < stop:  # A root is cut only at multiples of `size`, which no number of threads changes.
                    run.check()
                    leaves = range(first, first := min(stop, first - first % size + size))
                    product(fibres.span(leaves, first_row), matrices, out)
            if transposed is not None and group is self._groups[-1]:
                transposed[:, own] = out[own].T

        with run.reservation.declare(self.pages()):
            for group in self._groups:
                with ExitStack() as held:
                    forest = [Fibres.unpacked(held.enter_context(each.pin(run))) for each in group.pages]
                    pinned = [(each, each.starts[each.rows.searchsorted(group.edges)].tolist()) for each in forest]
                    tasks = range(len(group.edges) - 1)
                    task_bytes = _TASK_BYTES * (len(tasks) > 1) + 32 * self._width
                    run.map(partial(add_rows, group, pinned), tasks, task_bytes=task_bytes)


def _edges(pages: Sequence[SortedPage], rows: range, count: int) -> Values:
    """Cut `rows` into at most `count` ranges, with about as many non-zeros in each."""
    inside = np.sort(np.concatenate([[rows.start], *(each.marks for each in pages)]))
    inside = inside[(inside > rows.start) & (inside < rows.stop)]
    cuts = inside[np.arange(1, count) * len(inside) // count] if len(inside) and count else inside[:0]
    return np.array(sorted({rows.start, *cuts, rows.stop}), np.int64)


def contract(tensor: Nonzeros, kept: Modes, factors: Sequence[Values], out: Values, run: Run) -> None:
    """`Tensor.contract`. A NULL in a factor also multiplies the zeros, so its whole component is NULL."""
    rank, summed = len(out), [factors[mode] for mode in tensor.levels(kept)]
    with (
        run.reservation.hold(8 * sum(factor.size for factor in summed), "the factors"),
        run.allocate((out.size // rank, rank), np.dtype(np.float64), "an MTTKRP") as sums,
    ):
        Sums(tensor, kept, rank, run).into(sums, list(map(by_rows, summed)), add_hadamard)
        out[...] = sums.T.reshape(out.shape)
    for factor in summed:
        out[~np.isfinite(factor).all(axis=1)] = np.nan
