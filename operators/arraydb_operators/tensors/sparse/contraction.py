"""Contracting modes of a sparse tensor against matrices, which gives its MTTKRPs and TTM chains."""

from collections.abc import Generator, Iterator, Sequence
from itertools import cycle

import numpy as np

from arraydb_storage import Page
from arraydb_storage.schema.values import Values

from ...arrays.chunked import Modes
from ...runtime.run import Run
from .batches import Packed
from .fibres import Combine, Fibres, hadamard
from .nonzeros import Nonzeros

_TILE_LEAVES = 1 << 15
"""Enough non-zeros to outweigh the cost of SciPy's calls, and few enough to fit in the cache."""


def tile_leaves(width: int, run: Run) -> int:
    """How many non-zeros to multiply at once, if each gives up to `width` numbers."""
    return max(1, min(_TILE_LEAVES, min(1 << 21, run.chunk_cells // 4) // width))


def tiles(leaves: range, size: int) -> list[range]:
    return [leaves[start : start + size] for start in range(0, len(leaves), size)]


class Sums:
    """A pass that computes `width` sums for each cell of the modes `kept`, or for some `rows` of those cells."""

    def __init__(self, tensor: Nonzeros, kept: Modes, width: int, run: Run, rows: range | None = None) -> None:
        self._run, self._first_row, size = run, rows.start if rows else 0, tile_leaves(width, run)
        self._tasks: list[tuple[Packed, range]] = []
        for each, count in tensor.forest(kept, run):
            leaves = range(count)
            if rows is not None:
                with each.pin(run) as vectors:
                    leaves = Fibres.unpacked(vectors).leaves_of(rows)
            self._tasks += [(each, tile) for tile in tiles(leaves, size)]
        largest = max((page.nbytes for page in self.pages()), default=0)
        self._task_bytes = max(largest, 4 * 8 * (width + 1) * min(size, tensor.count))

    def pages(self) -> Iterator[Page]:
        return (each.page for each, _ in self._tasks)

    def into(self, out: Values, matrices: Sequence[Values], combine: Combine) -> Values:
        """Fill `out`, which has a row for each cell. There is an I x R matrix for each of the tensor's `levels`."""
        run = self._run

        def multiply(task: tuple[Packed, range]) -> tuple[Values, Values]:
            with task[0].pin(run) as vectors:
                fibres = Fibres.unpacked(vectors).cut(task[1])
                return fibres.rows - self._first_row, fibres.times(matrices, combine)

        def add(_: object, result: tuple[Values, Values]) -> None:
            rows, sums = result
            if rows[-1] - rows[0] + 1 == len(rows):
                out[rows[0] : rows[-1] + 1] += sums
            else:
                out[rows] = out.take(rows, 0) + sums

        out[...] = 0
        with run.reservation.declare(self.pages()):
            run.map(multiply, self._tasks, add, task_bytes=self._task_bytes)
        return out


def sparse_mttkrps(
    tensor: Nonzeros, modes: Modes, factors: Sequence[Values], run: Run
) -> Generator[tuple[int, Values], None, None]:
    """Yield the MTTKRP of each of `modes`, round and round. The caller may replace any R x I factor in between."""
    rank, turned = len(factors[0]), dict[int, tuple[Values, Values]]()
    passes = [Sums(tensor, (mode,), rank, run) for mode in modes]

    def by_rows(mode: int) -> Values:
        if mode not in turned or turned[mode][0] is not factors[mode]:
            turned[mode] = factors[mode], np.ascontiguousarray(factors[mode].T, np.float64)
        return turned[mode][1]

    longest = max(tensor.shape[mode] for mode in modes)
    with (
        run.allocate((longest, rank), np.dtype(np.float64), "an MTTKRP") as buffer,
        run.reservation.declare((page for each in passes for page in each.pages()), cyclic=True),
    ):
        for mode, each in cycle(zip(modes, passes, strict=True)):
            yield mode, each.into(buffer[: tensor.shape[mode]], list(map(by_rows, tensor.levels((mode,)))), hadamard).T


def contract(tensor: Nonzeros, kept: Modes, factors: Sequence[Values], out: Values, run: Run) -> None:
    """`Tensor.contract`. A NULL in a factor also multiplies the zeros, so its whole component is NULL."""
    rank, summed = len(out), [factors[mode] for mode in tensor.levels(kept)]
    with (
        run.reservation.hold(8 * sum(factor.size for factor in summed), "the factors"),
        run.allocate((out.size // rank, rank), np.dtype(np.float64), "an MTTKRP") as sums,
    ):
        matrices = [np.ascontiguousarray(factor.T, np.float64) for factor in summed]
        out[...] = Sums(tensor, kept, rank, run).into(sums, matrices, hadamard).T.reshape(out.shape)
    for factor in summed:
        out[~np.isfinite(factor).all(axis=1)] = np.nan
