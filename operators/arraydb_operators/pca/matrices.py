"""A dense or a sparse array as a matrix of samples by features, with the passes that PCA makes over it.

Vectors are the rows of a float64 matrix. Holes count as 0 in every product.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import cached_property, partial
from math import prod
from typing import Any

import numpy as np

from arraydb_storage import Box, Grid
from arraydb_storage.grid import shape_of, whole
from arraydb_storage.schema.values import Values

from ..arrays.chunked import check_chunk_count
from ..arrays.in_memory import MemoryArray
from ..kernels.cell_numbers import ravel, unravel
from ..kernels.centring import centred, column_moments
from ..kernels.dense.products import contract
from ..kernels.subspaces.gram import MOST_ROWS, gram_of_middle_mode
from ..runtime.run import Run
from ..tensors.dense.tensor import DenseTensor
from ..tensors.sparse.batches import Batch
from ..tensors.sparse.nonzeros import zeros
from ..tensors.sparse.tensor import SparseTensor
from .sides import FEATURES, SAMPLES, Sides, SideWeights

Middle = Callable[[Values, Callable[[Values], Values]], Values]
"""Changes some columns of the first of two products before the second. Its second argument cuts a vector to those."""
_LEAST_PANEL_WIDTH = 128
_LEAST_THINNING, _MOST_THINNING = 5, 16
"""A thinned matrix keeps one in so many panels."""


class Matrix(ABC):
    def __init__(self, sides: Sides, run: Run) -> None:
        self.sides, self.run = sides, run

    @abstractmethod
    def times(self, vectors: Values, side: int) -> Values:
        """Sum `side` against each of the vectors, which gives vectors over the other side."""

    def there_and_back(self, vectors: Values, side: int, middle: Middle) -> tuple[Values, Values]:
        """Multiply, apply `middle`, and multiply that by the transpose. Returns both of the last two results."""
        there = middle(self.times(vectors, side), lambda vector: vector)
        return there, self.times(there, 1 - side)

    def thinned(self, side: int) -> "Matrix | None":
        """The matrix with most of the other side set to 0, if `there_and_back` is much quicker on that."""
        return None

    def in_float32(self, shift: Values) -> "Matrix | None":
        """The matrix less `shift` in each feature, if its data are float32. Its products are then in float32 too."""
        return None

    def has_gram(self, side: int) -> bool:
        """Whether `gram` can be had from one read."""
        return False

    def gram(self, side: int, mean: Values, scales: SideWeights) -> Values:
        """The Gram matrix of one side, after each feature's mean is subtracted and both sides are scaled."""
        raise NotImplementedError


class DenseMatrix(Matrix):
    def __init__(self, tensor: DenseTensor, sides: Sides, run: Run, has_holes: bool = False) -> None:
        super().__init__(sides, run)
        self._array, self._is_local, self._has_holes = tensor.array, tensor.is_local, has_holes
        self._shift: Values | None = None
        self._thinning = 1

    @cached_property
    def _block(self) -> Values | None:
        """The whole matrix, if it is so small that tasks would cost more than they save."""
        array, run = self._array, self.run
        if not isinstance(array, MemoryArray) or array.cells > min(run.block_cells, run.chunk_cells) // 2:
            return None
        return self.sides.matrix(array.values.astype(array.dtype, copy=False))

    @cached_property
    def _filled_block(self) -> Values | None:
        return None if self._block is None else _prepared(self._block, self._has_holes, None)

    def _scan(
        self,
        function: Callable[[Box, Values], Any],
        consume: Callable[[Box, Any], object],
        width: int,
        panels: Sequence[Box] | None = None,
        stage: str | None = None,
    ) -> None:
        """`function` gets a block as a matrix, and yields `width` numbers for each of its rows and columns.

        Unless it needs `panels`, it may be sent to the workers of a cluster.
        """
        array, sides, run = self._array, self.sides, self.run
        if self._block is not None:
            consume(box := whole(sides.shape), function(box, self._block))
            return
        grid = array.grid(run, sides.modes[sides.shorter])
        largest = max(map(shape_of, panels), key=prod) if panels else grid.largest
        scratch = 8 * (prod(largest) + 3 * width * sum(prod(largest[mode] for mode in modes) for modes in sides.modes))

        def on_matrix(box: Box, values: Values) -> Any:
            return function(box, sides.matrix(values))

        def visit(box: Box) -> Any:
            with array.lend(box, run) as values:
                return on_matrix(box, values)

        if panels is None:
            array.scan(run, on_matrix, consume, grid=grid, scratch_bytes=scratch, stage=stage, pure=True)
            return
        with run.reservation.declare(array.pages_of(panels, run)):
            run.map(visit, panels, consume, task_bytes=array.footprint(prod(largest), run) + scratch, stage=stage)

    def moments(self, weights: Values | None = None, shift: Values | None = None) -> tuple[Values, Values]:
        """`column_moments` for the whole matrix."""
        if self._block is not None:
            return column_moments(self._block, weights, shift)
        sides = self.sides
        counts, moments = np.zeros(sides.lengths[SAMPLES]), np.zeros((3, sides.lengths[FEATURES]))

        def measure(box: Box, block: Values) -> tuple[Values, Values]:
            own = sides.optional_part(weights, SAMPLES, box), sides.optional_part(shift, FEATURES, box)
            return column_moments(block, *own)

        def add(box: Box, parts: tuple[Values, Values]) -> None:
            sides.add(counts, SAMPLES, box, parts[0])
            sides.add(moments, FEATURES, box, parts[1])

        with np.errstate(all="ignore"):  # The caller looks for infinite sums.
            self._scan(measure, add, 3, stage="Averaging")
        return counts, moments

    def times(self, vectors: Values, side: int) -> Values:
        if self._filled_block is not None:
            return _product(vectors, self._filled_block, side, False)
        sides, has_holes, shift = self.sides, self._has_holes, self._shift
        total = np.zeros((len(vectors), sides.lengths[1 - side]))

        def multiply(box: Box, block: Values) -> Values:
            block = _prepared(block, has_holes, sides.optional_part(shift, FEATURES, box))
            return _product(sides.part(vectors, side, box), block, side, shift is not None)

        self._scan(multiply, partial(sides.add, total, 1 - side), len(vectors))
        return total

    def there_and_back(self, vectors: Values, side: int, middle: Middle) -> tuple[Values, Values]:
        """A panel that spans `side` gives both products from one read."""
        if self._block is not None or not self._gains_from_panels(side) or (panels := self._panels(side)) is None:
            return super().there_and_back(vectors, side, middle)
        sides, is_single = self.sides, self._shift is not None
        there, back = np.zeros((len(vectors), sides.lengths[1 - side])), np.zeros(vectors.shape)

        def multiply(box: Box, block: Values) -> Values:
            block = _prepared(block, self._has_holes, sides.optional_part(self._shift, FEATURES, box))
            own = middle(_product(vectors, block, side, is_single), lambda vector: sides.part(vector, 1 - side, box))
            sides.put(there, 1 - side, box, own)
            return _product(own, block, 1 - side, is_single)

        self._scan(multiply, lambda _, part: np.add(back, part, out=back), len(vectors), panels)
        return there, back

    def thinned(self, side: int) -> Matrix | None:
        """Even a few panels would meet most of the chunks, so those must be in memory."""
        panels = None if self._block is not None or self._exceeds_memory else self._panels(side)
        if panels is None or len(panels) < 2 * _LEAST_THINNING:
            return None
        thinned = copy(self)
        thinned._thinning = min(_MOST_THINNING, len(panels) // 2)
        return thinned

    def in_float32(self, shift: Values) -> Matrix | None:
        if self._array.dtype != np.float32 or self._block is not None:
            return None
        single = copy(self)
        single._shift = shift
        return single

    @property
    def _exceeds_memory(self) -> bool:
        return not self._array.in_memory and self._array.nbytes > self.run.reservation.pool.capacity // 2

    def _gains_from_panels(self, side: int) -> bool:
        """Copying a panel together from several chunks pays only if it saves reading those from the disk."""
        array, modes = self._array, self.sides.modes[side]
        if array.in_memory or self._exceeds_memory or self._thinning > 1:
            return True
        return all(array.grid(self.run, modes).largest[mode] == array.shape[mode] for mode in modes)

    def _panels(self, side: int) -> list[Box] | None:
        """Blocks that span a side, or `None` if they would be too narrow, or their chunks would not stay in memory.

        Those that share chunks follow each other.
        """
        array, run, modes = self._array, self.run, self.sides.modes
        grid = Grid.single(array.shape) if array.in_memory else array.grid(run, modes[side])
        for mode in modes[side]:
            grid = grid.with_edges(mode, (0, array.shape[mode]))
        least = _LEAST_PANEL_WIDTH * self.sides.lengths[side]
        chunks_stay = array.in_memory or prod(grid.largest) * array.dtype.itemsize <= run.reservation.pool.capacity // 3
        if not self._is_local or not chunks_stay or least > run.chunk_cells:
            return None
        fine = grid.refine(max(least, min(run.chunk_cells // 2, run.block_cells)), modes[1 - side])
        check_chunk_count(fine.count)
        boxes = [fine.box(overlap.key) for box in grid.boxes() for overlap in fine.overlaps(box)]
        return boxes[self._thinning // 2 :: self._thinning]

    def has_gram(self, side: int) -> bool:
        return self._block is not None or self._panels(side) is not None

    def gram(self, side: int, mean: Values, scales: SideWeights) -> Values:
        sides, length = self.sides, self.sides.lengths[side]
        total = np.zeros((length, length))

        def square(box: Box, block: Values) -> Values:
            own = sides.optional_part(scales[SAMPLES], SAMPLES, box), sides.optional_part(scales[1], FEATURES, box)
            panel = centred(block, sides.optional_part(mean, FEATURES, box), own, np.float64)
            panel = panel if side == SAMPLES else panel.T
            return gram_of_middle_mode(panel[None]) if length <= MOST_ROWS else panel @ panel.T

        panels = self._panels(side) if self._block is None else None
        width = length * length // (length + _LEAST_PANEL_WIDTH) // 3
        self._scan(square, lambda _, part: np.add(total, part, out=total), width, panels, "Covariances")
        return total


def _prepared(block: Values, has_holes: bool, shift: Values | None) -> Values:
    return centred(block, shift, (None, None), block.dtype) if has_holes or shift is not None else block


def _product(vectors: Values, block: Values, side: int, is_single: bool) -> Values:
    out = np.empty((len(vectors), block.shape[1 - side]), np.float32 if is_single else np.float64)
    contract(block, (side,), (vectors,), out)
    return out


class SparseMatrix(Matrix):
    def __init__(self, tensor: SparseTensor, sides: Sides, run: Run) -> None:
        """`tensor` has two modes, the samples and the features."""
        super().__init__(sides, run)
        self._tensor = tensor

    def times(self, vectors: Values, side: int) -> Values:
        out = np.zeros((len(vectors), self.sides.lengths[1 - side]))
        if self._tensor.array.count:
            self._tensor.contract((1 - side,), [vectors, vectors], out, self.run)
        return out


@contextmanager
def sparse_matrix(batches: Iterable[Batch], sides: Sides, run: Run) -> Iterator[SparseMatrix]:
    """From the non-zeros of an array of any order."""
    with zeros(tuple(sides.lengths), np.dtype(np.float64), run) as matrix:
        for numbers, values in batches:
            positions = unravel(numbers, sides.shape)
            places = [sides.numbers(positions, side) for side in (SAMPLES, FEATURES)]
            matrix.add((ravel(places, matrix.shape), values), run)
        yield SparseMatrix(SparseTensor(matrix), sides, run)
