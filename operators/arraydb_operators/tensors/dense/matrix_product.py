"""The product of two matrices, neither of which fits in memory."""

from contextlib import AbstractContextManager, nullcontext

import numpy as np

from arraydb_storage import Block, Box, Grid
from arraydb_storage.grid import automatic_chunks, shape_of, whole
from arraydb_storage.schema.values import Values

from ...arrays.chunked import ChunkedArray, Modes
from ...expressions.casts import cast
from ...expressions.chunk_skipping import regular
from ...relational.cell_array import CellArray
from ...relational.cells.dense import tiles
from ...relational.cells.filter_and_project import Computed
from ...relational.cells.rows import attributes_of
from ...relational.cells.tensor_adapters import AttributeArray
from ...relational.reshaping.selected import Taken
from ...runtime.run import Run


def _tile_cells(run: Run) -> int:
    return max(1, min(1 << 20, run.chunk_cells))


class MatrixProduct(ChunkedArray):
    dtype = np.dtype(np.float64)

    def __init__(self, left: ChunkedArray, right: ChunkedArray) -> None:
        self._left, self._right, self.shape = left, right, (left.shape[0], right.shape[1])

    def lend(self, box: Box, run: Run) -> AbstractContextManager[Values]:
        out, inner = np.zeros(shape_of(box)), range(self._left.shape[1] if all(box) else 0)
        step = max(1, _tile_cells(run) // max(1, *out.shape))

        def multiply(span: range) -> Values:
            with self._left.lend((box[0], span), run) as left, self._right.lend((span, box[1]), run) as right:
                return np.asarray(np.matmul(left, right, dtype=self.dtype))

        spans = [inner[start : start + step] for start in inner[::step]]
        run.map(multiply, spans, lambda _, part: np.add(out, part, out=out), task_bytes=self.footprint(out.size, run))
        return nullcontext(out)

    def grid(self, run: Run, summed: Modes = ()) -> Grid:
        """Square tiles need the fewest reads for each cell of the result."""
        return Grid.regular(self.shape, automatic_chunks(self.shape, _tile_cells(run)))

    def footprint(self, cells: int, run: Run) -> int:
        return 16 * (cells + _tile_cells(run))


class SparseProduct(MatrixProduct):
    """The left matrix's empty cells are 0, so only the rows of the right that its cells meet are read."""

    def __init__(self, left: CellArray, right: CellArray, default: float | None) -> None:
        """`default` is that of the right matrix."""
        self._cells = Computed(left, [cast(attributes_of(left)[0], "float64")])
        self._rows, self._default, self.shape = right, default, (left.shape[0], right.shape[1])

    def lend(self, box: Box, run: Run) -> AbstractContextManager[Values]:
        out = np.zeros(shape_of(box))

        def add(block: Block) -> None:
            for cells in tiles(block.to_listed(), max(1, _tile_cells(run) // len(box[1]))) if block.count else ():
                met, numbers = np.unique(cells.listed[1], return_inverse=True)
                right = AttributeArray(Taken(self._rows, [regular(met), box[1]]), self._default)
                with right.lend(whole(right.shape), run) as rows:
                    terms = cells.vectors[0].values.reshape(-1, 1) * rows[numbers]
                np.add.at(out, (cells.listed[0] - box[0].start) // box[0].step, terms)

        if out.size and self._cells.cells:
            self._cells.read((box[0], range(self._cells.shape[1])), [0], run, add)
        return nullcontext(out)
