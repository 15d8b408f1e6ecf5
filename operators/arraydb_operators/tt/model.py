"""A tensor train: each cell is the product of one matrix from each mode's core."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import reduce
from math import prod
from operator import add
from typing import Any, Self

import numpy as np

from arraydb_storage import Box
from arraydb_storage.grid import Shape, shape_of
from arraydb_storage.schema.values import Values

from ..arrays.chunked import ChunkedArray
from ..fitting.constraints import FREE, Constraints
from ..fitting.model import FittedModel
from ..runtime import scratch
from ..runtime.run import Run
from ..tensors.approximation import Lift
from .cores import as_columns, as_rows, in_box, left_interface, left_orthogonal, right_interface


@dataclass(frozen=True)
class TtModel(FittedModel):
    cores: list[Values]
    """Each has the axes (left bond, mode, right bond). The bonds at the two ends have length 1."""

    @property
    def shape(self) -> Shape:
        return tuple(core.shape[1] for core in self.cores)

    @property
    def ranks(self) -> Shape:
        return tuple(map(len, self.cores[1:]))

    @property
    def arrays(self) -> list[Values]:
        return self.cores

    @classmethod
    def from_arrays(cls, arrays: Sequence[Values]) -> Self:
        return cls(list(arrays))

    @property
    def norm(self) -> float:
        gram = np.ones((1, 1))
        for core in self.cores:
            gram = as_columns(core).T @ (gram @ as_rows(core)).reshape(-1, core.shape[2])
        return float(np.sqrt(max(0.0, gram.item())))

    @property
    def scratch_per_value(self) -> int:
        return 4 * max(self.ranks)

    def values_at(self, positions: Sequence[Values]) -> Values:
        return np.asarray(self.lifted_values_at(positions, 1.0, np.asarray))

    def lifted_values_at(self, positions: Sequence[Values], scale: float, lift: Lift) -> Any:
        cores = self._scaled(scale)
        rows = lift(cores[0][0].take(positions[0], 0))
        for core, at in zip(cores[1:], positions[1:], strict=True):
            rows = reduce(add, (rows[:, bond, None] * lift(matrix.take(at, 0)) for bond, matrix in enumerate(core)))
        return rows[:, 0]

    def lifted_squared_norm(self, scale: float, lift: Lift, gram: Callable[[Values], Any]) -> Any:
        square = lift(np.ones((1, 1)))
        for values in self._scaled(scale):
            core, bonds = lift(values), range(len(values))
            images = (reduce(add, (core[other] * square[bond, other] for other in bonds)) for bond in bonds)
            terms = ((core[bond][:, :, None] * image[:, None]).sum(0) for bond, image in enumerate(images))
            square = reduce(add, terms)
        return square[0, 0]

    def _scaled(self, scale: float) -> list[Values]:
        return [*(np.asarray(core, float) for core in self.cores[:-1]), np.asarray(self.cores[-1], float) / scale]

    def canonical(self, constraints: Constraints = FREE) -> "TtModel":
        """The same model, with orthonormal columns in all cores but the last.

        The positions of each bond are its singular vectors, strongest first, and each column's largest entry is
        positive.
        """
        cores, gram = left_orthogonal(self.cores), np.ones((1, 1))
        turns = [gram]
        for core in cores[:0:-1]:
            gram = (as_columns(core) @ gram).reshape(len(core), -1) @ as_rows(core).T
            turns.append(np.linalg.eigh(gram)[1][:, ::-1])
        before = np.ones((1, 1))
        for at, turn in enumerate(turns[::-1]):
            columns = (before.T @ as_rows(cores[at])).reshape(-1, len(turn)) @ turn
            signs = np.sign(columns[abs(columns).argmax(0), np.arange(len(turn))]) if at < len(cores) - 1 else 1
            cores[at], before = (columns * signs).reshape(cores[at].shape), turn * signs
        return TtModel(cores)

    def singular_values(self) -> list[Values]:
        """For each bond, the singular values of the model as a matrix whose rows are the modes before that bond."""
        found, triangle = [], np.ones((1, 1))
        for core in left_orthogonal(self.cores)[:0:-1]:
            triangle = np.asarray(np.linalg.qr((as_columns(core) @ triangle.T).reshape(len(core), -1).T, "r"))
            found.append(np.linalg.svdvals(triangle))
        return found[::-1]

    def reconstruction(self) -> ChunkedArray:
        return _Reconstruction(self)


class _Reconstruction(ChunkedArray):
    """A box is one product of two matrices: the cores before a bond, and the cores after it."""

    def __init__(self, model: TtModel) -> None:
        self._cores, self._ranks = model.cores, model.ranks
        self.shape, self.dtype = model.shape, model.cores[0].dtype

    def lend(self, box: Box, run: Run) -> AbstractContextManager[Values]:
        sides = shape_of(box)
        out = scratch.empty(sides, self.dtype)
        if out.size:
            cores, split = in_box(self._cores, box), self._cheapest_split(sides)[1]
            left, right = left_interface(cores[:split]), right_interface(cores[split:])
            np.matmul(left, right, out=out.reshape(len(left), -1))
        return nullcontext(out)

    def _cheapest_split(self, sides: Shape) -> tuple[int, int]:
        """The cells of the intermediate products, and the number of modes before the bond that makes them fewest."""
        left = [rank * prod(sides[:at]) for at, rank in enumerate(self._ranks, 1)]
        right = [rank * prod(sides[at:]) for at, rank in enumerate(self._ranks, 1)]
        return min((sum(left[:at]) + sum(right[at - 1 :]), at) for at in range(1, len(sides)))

    def footprint(self, cells: int, run: Run) -> int:
        sides = self.grid(run).refine(max(1, cells)).largest
        copied = max(len(core) * side * core.shape[2] for core, side in zip(self._cores, sides, strict=True))
        return int(cells + self._cheapest_split(sides)[0] + copied) * self.dtype.itemsize
