"""The protocol through which a decomposition reads its data, whatever form the data has.

The classes are `DenseTensor`, `SparseTensor`, `MaskedTensor`, `GpuTensor` and, in cluster/, `ShardedTensor`. Factors
are R x I matrices throughout. Products treat holes as 0; norms and residuals cover the observed cells only.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from arraydb_storage import Grid, Page
from arraydb_storage.grid import Key, Shape
from arraydb_storage.schema.values import Values

from ..arrays.chunked import ChunkedArray, Modes, Shaped
from ..arrays.materialise import to_numpy
from ..runtime.run import Run
from .approximation import Approximation
from .cp_normal_equations import Mttkrps, NormalEquations
from .dimension_tree import Node, walk
from .loss_pass import LossPass
from .truncation import NOTHING, Discard
from .weights import Weights

Step = tuple[int, Values]
"""One step of a TTM chain: a mode, and the J x I matrix that multiplies it."""


class ResidualTerms(NamedTuple):
    """A tensor minus a model, as a sum that is never formed, since it would be dense even for a sparse tensor."""

    tensors: "Sequence[Tensor]"
    model_weight: float
    """The residual is the sum of `tensors` plus this multiple of the model."""
    sum_of_squares: float


class BlockJob(NamedTuple):
    """Work to be done on each block of a grid, in row-major order."""

    grid: Grid
    first: int
    """The number of the first block to work on."""
    function_for: "Callable[[Shape], Callable[[Tensor, Run], Any]]"
    """Given a block's shape, returns the function to apply to the block. That function may be sent to a worker."""
    consume: Callable[[Key, Any], object]
    task_bytes: int | None
    """The memory for one block, if blocks may be copied and worked on in parallel. Otherwise threads share a block."""
    stage: str


class Tensor(Shaped, ABC):
    """The methods that are not abstract hold for every tensor without holes."""

    sweeps_in_float32 = True
    """Whether passes over float32 data are faster in float32 than in float64."""
    is_masked = False
    """Whether its cells count unequally in its normal equations, because of holes or weights."""
    rounding_growth = 1.0
    """How many times larger the rounding errors of its products may be than those of BLAS."""
    weights: Weights | None = None
    """The weight of each cell's loss. Every observed cell has one above 0. Products and norms do not apply them."""

    def __init__(self, array: ChunkedArray) -> None:
        self.array, self.shape, self.dtype = array, array.shape, array.dtype
        self.observed = array.cells
        """The number of cells that are not holes."""

    @abstractmethod
    def squared_norm(self, run: Run, known: float | None = None, *, strict: bool = True) -> float:
        """Raises an error that names the cell if one is infinite, or is NULL without being masked.

        A copy's norm may be `known` from its original. Unless `strict`, values too small to square count as zeros.
        """

    @abstractmethod
    def distance(self, model: Approximation, run: Run) -> float:
        """The norm of the residual, which stays accurate however well the model fits."""

    @abstractmethod
    def mttkrps(self, tree: Node, factors: Sequence[Values], run: Run) -> Mttkrps:
        """Yield each mode and its MTTKRP, sweep after sweep, in the order of the tree's leaves.

        An MTTKRP is in main memory, and is valid until the next. `factors` are on the run's device, and the caller may
        replace `factors[mode]` before it asks for the next. Between walks of the tree, it may replace them all.
        """

    @abstractmethod
    def contract(self, kept: Modes, factors: Sequence[Values], out: Values, run: Run) -> None:
        """Sum every mode but `kept` against each row of its factor. `out` has the shape (R, the kept modes...)."""

    @abstractmethod
    def ttm(self, steps: Sequence[Step], run: Run, room: int | None = None) -> "AbstractContextManager[Tensor]":
        """Compute a TTM chain. The result is held in memory if it takes at most `room` bytes, and otherwise spilled."""

    @abstractmethod
    def sum_fibres(self, mode: int, weights: Values, run: Run) -> Values:
        """R weighted sums of the fibres along a mode, as R x I. `weights` has the shape (R, the other modes...)."""

    @abstractmethod
    def ttm_pages(self, steps: Sequence[Step], run: Run) -> Iterable[Page]:
        """The buffer pool pages that `ttm` pins, in order."""

    @abstractmethod
    def leading_basis(
        self, mode: int, run: Run, rank: int | None, *, discard: Discard = NOTHING, guess: Values | None = None
    ) -> Values:
        """Orthonormal rows that span the leading left singular vectors of a mode's unfolding, strongest first.

        There are `rank` of them or, if that is `None`, the fewest that `discard` allows.
        HOOI passes the basis that it is updating as a `guess`.
        """

    @abstractmethod
    def map_blocks(self, job: BlockJob, run: Run) -> None:
        """Apply the job's function to each block, and consume the results in order."""

    @abstractmethod
    def loss_pass(self, weights: Weights | None, run: Run) -> AbstractContextManager[LossPass]:
        """The observed cells, ready for the passes of generalised CP."""

    @abstractmethod
    def times(self, weights: Weights, run: Run, room: int | None = None) -> "AbstractContextManager[Tensor]":
        """Each value times its weight, and 0 in the holes. It is held in memory if it takes at most `room` bytes."""

    def values_and_marks(self) -> "tuple[Tensor, Tensor | None, bool]":
        """The values with 0 in the holes, a 1 at each marked cell, and whether the marked cells are the holes."""
        return self, None, True

    def first_modes_merged(self, run: Run) -> "AbstractContextManager[Tensor]":
        """The same cells with one mode in place of the first two, as in NumPy's reshape. It may have no holes."""
        raise NotImplementedError

    def ttm_leaves(
        self, tree: Node, factors: Sequence[Values], dtype: np.dtype[Any], run: Run
    ) -> "Generator[tuple[int, Tensor], None, None]":
        """Walk a tree once, yielding each mode with the tensor times the current factors of all the other modes."""

        def descend(tensor: Tensor, parent: Node, child: Node) -> AbstractContextManager[Tensor]:
            return (tensor.inner_node if child.children else tensor.ttm)(steps_to(child, factors, dtype), run)

        return walk(tree, self, descend)

    def inner_node(self, steps: Sequence[Step], run: Run) -> "AbstractContextManager[Tensor]":
        """A TTM chain whose result will only be multiplied further, so it may stay where it was computed."""
        return self.ttm(steps, run)

    def normal_equations(
        self, tree: Node, factors: Sequence[Values], dtype: np.dtype[Any], run: Run
    ) -> NormalEquations:
        """The least-squares problems for the factors of S CP models at once. Each factor is S x R x I."""
        return NormalEquations(partial(self.mttkrps, tree, run=run), factors, dtype, run)

    def to_numpy(self, run: Run) -> Values:
        return to_numpy(self.array, run)

    @contextmanager
    def residual(self, model: Approximation, run: Run) -> Iterator[ResidualTerms]:
        """The tensor minus the model at the observed cells, and 0 in the holes."""
        yield ResidualTerms([self], -1, self.distance(model, run) ** 2)

    def completed(self, model: Approximation, run: Run) -> "AbstractContextManager[tuple[Tensor, float] | None]":
        """The tensor with the model's values in its holes, as a tensor plus a multiple of the model, if it has one."""
        return nullcontext((self, 0))

    def filled(self, sum_of_squares: float) -> "tuple[Tensor, float]":
        """A tensor without holes to compute a start from, and its squared norm, given this tensor's."""
        return self, sum_of_squares

    def imputed(self, model: Approximation, run: Run) -> "AbstractContextManager[Tensor]":
        """A tensor without holes to compute a start from, given a rough model."""
        return nullcontext(self)

    def mean(self, run: Run) -> float:
        """The mean of the observed cells."""
        sums = np.empty((1, self.shape[0]))
        self.contract((0,), [np.ones((1, side)) for side in self.shape], sums, run)
        return float(sums.sum()) / self.observed

    def observed_energies(self, tree: Node, squares: Sequence[Values], run: Run) -> Mttkrps:
        """For each mode once: the share of each CP component's squared norm that is observed, in each slice.

        `squares` holds the squared entries of the unit factors.
        """
        yield from enumerate(map(np.ones_like, squares))

    def relative_size(self, model: Approximation) -> float:
        """The model's root mean square over all cells, divided by that of the observed cells. It is 0 without holes."""
        return 0.0

    def observed_in_slices(self, mode: int) -> Values:
        """The number of observed cells in each slice of a mode."""
        return np.full(self.shape[mode], float(self.observed // self.shape[mode]))

    def observed_in_fibres(self, mode: int, run: Run) -> Values:
        """The number of observed cells in each fibre along a mode. The result has the other modes."""
        return np.broadcast_to(float(self.shape[mode]), self.shape[:mode] + self.shape[mode + 1 :])

    def known_slices(self) -> dict[int, Values]:
        """Which slices of each mode have an observed cell. A mode may be left out if all of its slices do."""
        return {}

    @property
    def observed_share(self) -> float:
        """Slices without any observed cell are not counted, since a model says nothing about them."""
        return 1.0

    @property
    def is_local_and_dense(self) -> bool:
        """Whether `array` has every cell's value, and this process reads it."""
        return False

    @property
    def dense_with_nulls(self) -> ChunkedArray | None:
        """If it has holes and is dense: the array that has NaN in them, for a kernel that skips them itself."""
        return None

    @property
    def missing(self) -> int:
        """The number of holes."""
        return self.cells - self.observed


def steps_to(node: Node, factors: Sequence[Values], dtype: np.dtype[Any]) -> list[Step]:
    """The TTM chain that computes a node of a dimension tree from its parent."""
    return [(mode, factors[mode].astype(dtype, copy=False)) for mode in node.steps]
