"""Contracting modes of a sparse tensor against matrices, which gives its MTTKRPs and TTM chains."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from math import prod

import numpy as np

from arraydb_storage import Page
from arraydb_storage.schema.values import Values

from ...arrays.chunked import Modes
from ...kernels.sparse.fibre_products import Product, Span, add_hadamard
from ...runtime.run import Run
from .batches import Packed
from .fibres import Fibres
from .nonzeros import Nonzeros

_CALL_PRODUCTS = 1 << 28
"""The most multiplications in one call of a kernel, between which a pass can be cancelled."""
_TASK_PRODUCTS, _TASKS_PER_THREAD = 1 << 19, 4
"""The fewest multiplications that are worth handing to a thread, and the most tasks that a thread gets."""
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
        self._pages = [each.fibres for each in forest]
        count = min(_TASKS_PER_THREAD * run.threads, tensor.count * max(width, 8) // _TASK_PRODUCTS)
        largest = max((each.page.nbytes for each in self._pages), default=1)
        together = max(1, run.spare_bytes // 2 // largest)
        self._groups = [
            (self._pages[at : at + together], _edges([each.marks for each in forest[at : at + together]], rows, count))
            for at in range(0, len(forest), together)
        ]

    def pages(self) -> Iterator[Page]:
        return (each.page for each in self._pages)

    def into(self, out: Values, matrices: Sequence[Values], product: Product) -> Values:
        """Fill `out`, which has a row for each cell. There is an I x R matrix for each of the tensor's `levels`."""
        if [len(matrix) for matrix in matrices] != self.sides:
            raise ValueError("the matrices do not have a row for each position of their modes")
        if not self._groups:
            out[...] = 0
        with self._run.reservation.declare(self.pages()):
            for number, (pages, edges) in enumerate(self._groups):
                self._add(pages, edges, out, lambda span: product(span, matrices, out), clears=not number)
        return out

    def _add(
        self, pages: list[Packed], edges: Values, out: Values, add: Callable[[Span], None], *, clears: bool
    ) -> None:
        run, first_row, size = self._run, self.rows.start, max(1, _CALL_PRODUCTS // self._width)

        def add_rows(task: int) -> None:
            if clears:
                out[edges[task] - first_row : edges[task + 1] - first_row] = 0
            for fibres, cuts in pinned:
                first, stop = cuts[task : task + 2]
                while first < stop:  # A root is cut only at multiples of `size`, which no number of threads changes.
                    run.check()
                    add(fibres.span(range(first, first := min(stop, first - first % size + size)), first_row))

        with ExitStack() as held:
            forest = [Fibres.unpacked(held.enter_context(each.pin(run))) for each in pages]
            pinned = [(each, each.starts[each.rows.searchsorted(edges)].tolist()) for each in forest]
            run.map(add_rows, range(len(edges) - 1), task_bytes=_TASK_BYTES * (len(edges) > 2) + 32 * self._width)


def _edges(marks: Sequence[Values], rows: range, count: int) -> Values:
    """Cut `rows` into at most `count` ranges, with about as many non-zeros in each."""
    inside = np.sort(np.concatenate(marks))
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
