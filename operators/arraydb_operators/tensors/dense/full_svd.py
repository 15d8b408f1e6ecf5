"""The whole singular value decomposition of a tall matrix, from a QR factorisation that takes in rows as they come.

The left vectors are built from the reflections themselves, not as A V / S, so they are orthonormal at any rank. The
blocks depend on the shape alone, so that separate calls pick the same vectors even where singular values are equal.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np

from arraydb_storage import Box, DataError, Grid, SpillFile
from arraydb_storage.schema.values import Values

from ...arrays.chunked import ChunkedArray, check_chunk_count
from ...arrays.in_memory import MemoryArray
from ...arrays.materialise import SpilledArray
from ...runtime.run import Run
from ...runtime.threads import interruptibly

_BLOCK_CELLS = 1 << 12
_SQUARES = 8
"""How many matrices of the short side's size LAPACK and the factors take at once."""
_FLOAT64 = np.dtype(np.float64)


def _height(width: int) -> int:
    return max(width, _BLOCK_CELLS // max(1, width))


def svd_bytes(width: int) -> int:
    return _SQUARES * 8 * width * _height(width)


def _blocks(matrix: ChunkedArray, run: Run) -> Iterator[tuple[Box, Values]]:
    (length, width), height = matrix.shape, _height(matrix.shape[1])
    step = height * max(1, run.block_cells // (2 * height * width))
    for start in range(0, length, step):
        rows = range(length)[start : start + step]
        with matrix.lend((rows, range(width)), run) as lent:
            values = np.array(lent, _FLOAT64, order="C")
        if not np.isfinite(values).all():
            raise DataError("gesvd needs a finite value in every cell; fill in NULLs, and give empty cells a default")
        run.report("Factorising", start, length)
        yield from (
            ((rows[at : at + height], range(width)), values[at : at + height]) for at in range(0, len(rows), height)
        )


@contextmanager
def singular_factor(matrix: ChunkedArray, factor: str, run: Run) -> Iterator[ChunkedArray]:
    """`factor` is "left", "values" or "right". The largest entry of each right vector is positive."""
    length, width = matrix.shape
    if not width:
        yield MemoryArray(np.empty({"left": (length, 0), "values": (0,), "right": (0, 0)}[factor]))
        return
    grid = Grid.regular(matrix.shape, (_height(width), width))
    check_chunk_count(grid.count)
    with ExitStack() as held:
        with run.reservation.hold(svd_bytes(width), f"the singular vectors of {width:,} columns"):
            reflections = _Reflections(grid, held, run) if factor == "left" else None
            triangle: Any = np.empty((0, width))
            for box, block in _blocks(matrix, run):
                stacked = np.vstack([triangle, block])
                triangle = reflections.add(box, stacked) if reflections else np.linalg.qr(stacked, "r")
            left, values, right = interruptibly(partial(np.linalg.svd, triangle))
            signs = np.sign(right[np.arange(width), np.abs(right).argmax(axis=1)])
            small = values if factor == "values" else right * signs[:, None]
            result = reflections.times(left * signs) if reflections else MemoryArray(small)
            del stacked, triangle, left, right
        with run.reservation.hold(small.nbytes, "the singular vectors"):
            yield result


class _Reflections:
    """Each step's Q, in pages: its rows for the block, and its square for the triangle that was carried in."""

    def __init__(self, grid: Grid, held: ExitStack, run: Run) -> None:
        self._grid, self._run, self._width = grid, run, grid.edges[1][-1]
        spill = held.enter_context(SpillFile(run.reservation, run.spill_folder))
        self._rows = SpilledArray((grid.edges[0][-1], self._width), _FLOAT64, grid, spill)
        shape = (grid.count, self._width, self._width)
        self._squares = SpilledArray(shape, _FLOAT64, Grid.regular(shape, (1, *shape[1:])), spill)

    def add(self, box: Box, stacked: Values) -> Values:
        """Returns the new triangle."""
        orthogonal, triangle = np.linalg.qr(stacked)
        self._rows.write(box, orthogonal[-len(box[0]) :], self._run)
        if box[0].start:
            self._squares.write(self._square(box), orthogonal[None, : self._width], self._run)
        return np.asarray(triangle)

    def times(self, small: Values) -> ChunkedArray:
        """The product of all the steps' Q with a square matrix, which takes the place of their rows."""
        for box in reversed(list(self._grid.boxes())):
            with self._rows.lend(box, self._run) as rows:
                vectors = rows @ small
            self._rows.write(box, vectors, self._run)
            if box[0].start:
                with self._squares.lend(self._square(box), self._run) as square:
                    small = square[0] @ small
        return self._rows

    def _square(self, box: Box) -> Box:
        step = box[0].start // _height(self._width)
        return range(step, step + 1), box[1], box[1]
