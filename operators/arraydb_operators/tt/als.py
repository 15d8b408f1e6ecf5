"""Alternating least squares for a tensor train (Holtz, Rohwedder and Schneider, 2012), in two passes per sweep.

One bond splits the modes in two. A pass multiplies the array by the cores of one side, and leaves a small tensor in
memory from which all the cores of the other side are updated. No update makes the fit worse.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod

from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values

from ..fitting.convergence import FLOAT64, Fit, Fitted, Stage, Stopping, Sweeps, converge
from ..kernels.subspaces.orthonormal import orthonormal
from ..runtime.run import Run
from ..tensors.tensor import Tensor
from .cores import core_of, left_orthogonal, right_interface, right_orthogonal
from .model import TtModel
from .projections import times_left, times_right
from .svd import estimate_of


@dataclass(frozen=True)
class TtAls:
    start: Fit[TtModel]
    """If it says that it has converged, there are no sweeps."""
    split: int
    """The number of modes before the bond that splits them."""
    held_bytes: int
    stopping: Stopping

    def __call__(self, tensor: Tensor, squares: float, run: Run) -> Fitted[TtModel]:
        start = None if run.restore("sweeps") else self.start(tensor, squares, run)
        if start and start.converged:
            return start
        stage = Stage("TT-ALS", partial(self._sweeps, tensor, squares, run), FLOAT64)
        with run.reservation.hold(self.held_bytes, "the array's products with the cores"):
            return converge(lambda: start or self.start(tensor, squares, run), TtModel, [stage], self.stopping, run)

    def _sweeps(self, tensor: Tensor, squares: float, run: Run, fitted: Fitted[TtModel], _: object) -> Sweeps[TtModel]:
        cores, split = fitted.model.cores, self.split
        while True:
            cores = with_left_updated(tensor, with_right_updated(tensor, cores, split, run), split, run)
            yield TtModel(cores), estimate_of(cores[split - 1], squares)


def unconverged(start: Fit[TtModel]) -> Fit[TtModel]:
    """The same method, as a start that sweeps may improve."""
    return lambda tensor, squares, run: replace(start(tensor, squares, run), converged=False)


def with_right_updated(tensor: Tensor, cores: Sequence[Values], split: int, run: Run) -> list[Values]:
    """The first half of a sweep. Afterwards the last core is the only one that is not orthonormal."""
    left = left_orthogonal(cores[: split + 1])[:split]
    return [*left, *updated(times_left(tensor.array, left, run), right_orthogonal(cores[split:]))]


def with_left_updated(tensor: Tensor, cores: Sequence[Values], split: int, run: Run) -> list[Values]:
    """The second half of a sweep. Afterwards the core before the split is the only one that is not orthonormal."""
    cores = right_orthogonal(cores)
    product = times_right(tensor.array, cores[split:], run)
    left = updated(product, cores[:split])
    if split > 1:  # This side's product is the smaller one, so a second sweep over it costs little.
        left = updated(product, right_orthogonal(left))
    return [*left, *cores[split:]]


def updated(values: Values, cores: Sequence[Values]) -> list[Values]:
    """Fit each core in turn to a tensor in memory. All but the first must have orthonormal rows."""
    found = []
    for at, core in enumerate(cores[:-1]):
        matrix = values.reshape(len(core) * core.shape[1], -1)
        basis = orthonormal(right_interface(cores[at + 1 :]) @ matrix.T)
        found.append(core_of(basis, len(core)))
        values = basis @ matrix
    return [*found, values.reshape(cores[-1].shape).copy()]


def product_cells(shape: Shape, ranks: Shape, split: int) -> int:
    """The size of the two passes' results."""
    return ranks[split - 1] * (prod(shape[:split]) + prod(shape[split:]))
