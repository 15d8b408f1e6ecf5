"""A tensor train in two passes without the array's Gram matrix, for an array that has a clear gap at every rank.

The cores before a bond come from a sample of the columns. One pass then gives the cores after the bond, and a second
corrects the first cores. The result is kept only if the array can hold no stronger component that the sample missed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, prod, sqrt
from typing import NamedTuple

import numpy as np

from arraydb_storage.grid import Shape, shape_of
from arraydb_storage.schema.values import Values, sum_of_squares

from ..arrays.slicing import Sliced
from ..fitting.convergence import Estimate, Fit, Fitted
from ..kernels.dense.products import multiply_mode
from ..kernels.subspaces.eigenvectors import leading_eigenpairs
from ..kernels.subspaces.orthonormal import orthonormal
from ..runtime import scratch
from ..runtime.run import Run
from ..tensors.tensor import Tensor
from .als import with_left_updated, with_right_updated
from .cores import core_of, left_interface
from .model import TtModel
from .projections import times_left
from .svd import estimate_of

_CLEAR_GAP, _CLEAR_GAP_FOR_ITERATION = 0.6, 0.3
"""The largest ratio of the first squared singular value that is dropped to the last that is kept."""
_COLUMNS_PER_RANK, _FEWEST_COLUMNS_PER_RANK, _SAMPLED_SHARE, _FEWEST_SLICES = 200, 8, 1 / 24, 4
_WHOLE_CELLS = 1 << 18
"""A smaller array is its own sample, which costs less than the further passes that a rough start needs."""
_PROBES, _OVERSAMPLING, _MOST_POWER_STEPS = 16, 3, 8
_CAUTION = 10
"""The gaps overstate what is left to gain by at least this factor, so an exact rate is raised to match."""
_NEGLIGIBLE = 1e-5
"""No sweep follows if it is predicted to remove less than this share of the squared error."""


class _Truncation(NamedTuple):
    cores: list[Values]
    remainder: Values
    rate: float
    """About the share of a pass's gain that the next pass can add, as judged from the gaps."""
    weakest: float
    """The least squared singular value that is kept."""


@dataclass(frozen=True)
class SampledStart:
    ranks: Shape
    split: int
    held_bytes: int
    seed: int
    tol: float
    otherwise: Fit[TtModel]

    def __call__(self, tensor: Tensor, squares: float, run: Run) -> Fitted[TtModel]:
        with run.phase("sampled_start") as stats, run.reservation.hold(self.held_bytes, "a sample of the array"):
            fitted = self._attempt(tensor, squares, run)
            stats["accepted"] = fitted is not None
        return fitted or self.otherwise(tensor, squares, run)

    def _attempt(self, tensor: Tensor, squares: float, run: Run) -> Fitted[TtModel] | None:
        split, shape, random = self.split, tensor.shape, np.random.default_rng(self.seed)
        run.report("Sampled start", 0, 2)
        box = sampled_box(shape, self.ranks, split)
        sample = scratch.empty(shape_of(box), float)
        Sliced(tensor.array, box).copy_to(sample, run)
        if not (left := _truncated(sample, 1, shape[:split], self.ranks[:split], random)):
            return None
        projection = times_left(tensor.array, left.cores, run)
        if not (right := _truncated(projection, len(projection), shape[split:-1], self.ranks[split:], random)):
            return None
        run.report("Sampled start", 1, 2)
        cores = with_left_updated(tensor, [*left.cores, *right.cores, right.remainder[:, :, None]], split, run)
        estimate, before = estimate_of(cores[split - 1], squares), estimate_of(right.remainder, squares)
        weakest = min(right.weakest, _weakest_of_left(cores[:split]))
        # Only a residual that is stronger than the weakest component can hide a better one.
        may_hide = sample.size < tensor.cells and estimate.squared_error * squares > weakest
        if may_hide and _strongest_outside(tensor, cores[:split], random, run) > weakest:
            return None
        # Whatever the first cores miss beyond what the sample foretold may be one component, which narrows the gap.
        foretold = _foretold_residual(sample, left.remainder, tensor.cells)
        missed = squares - sum_of_squares(projection) - (before.squared_error - estimate.squared_error) * squares
        rate, fits = left.rate + _CAUTION * max(0.0, missed - foretold) / weakest, [before.fit, estimate.fit]
        if not self._has_converged(before, estimate, rate):
            cores = with_right_updated(tensor, cores, split, run)
            before, estimate = estimate, estimate_of(cores[-1], squares)
            fits.append(estimate.fit)
        return Fitted(TtModel(cores), estimate, converged=self._has_converged(before, estimate, rate), lead_in=fits)

    def _has_converged(self, before: Estimate, after: Estimate, rate: float) -> bool:
        """Each pass gains at most `rate` times what the one before it did."""
        gain = rate * abs(before.squared_error - after.squared_error)
        is_negligible = gain < _NEGLIGIBLE * after.squared_error and gain < 2 * self.tol * sqrt(after.squared_error)
        return bool(after.trusted and is_negligible)


def sampled_box(shape: Shape, ranks: Shape, split: int) -> tuple[range, ...]:
    """Evenly spaced slices of the modes after the split. Earlier modes are thinned first, to keep long runs."""
    if prod(shape) <= _WHOLE_CELLS:
        return tuple(map(range, shape))
    columns, rank = prod(shape[split:]), ranks[split - 1]
    wanted = max(_FEWEST_COLUMNS_PER_RANK * rank, min(_COLUMNS_PER_RANK * rank, _SAMPLED_SHARE * columns))
    box = list(map(range, shape[:split]))
    for side in shape[split:]:
        step = max(1, side // max(_FEWEST_SLICES, ceil(side * wanted / columns)))
        box.append(range(step // 2, side, step))
        columns = columns // side * len(box[-1])
    return tuple(box)


def _foretold_residual(sample: Values, remainder: Values, cells: int) -> float:
    """The most that the first cores should miss of the whole array, allowing for overfitting and for chance."""
    rank, columns = remainder.shape
    allowance = columns / max(1, columns - rank) + 5 / sqrt(sample.size)
    return float((sum_of_squares(sample) - sum_of_squares(remainder)) * cells / sample.size * allowance)


def _truncated(
    values: Values, rank: int, sides: Shape, ranks: Shape, random: np.random.Generator
) -> _Truncation | None:
    """TT-SVD of some modes of a tensor in memory, whose first axis is a bond of `rank`. `None` means no clear gap."""
    cores, gaps, weakest = [], [], np.inf
    for side, following in zip(sides, ranks, strict=True):
        matrix = values.reshape(rank * side, -1)
        if (found := _leading(matrix, following, random)) is None:
            return None
        basis, kept, dropped = found
        cores.append(core_of(basis, rank))
        values, rank = multiply_mode(basis, matrix, 0), following
        gaps.append(dropped / kept)
        weakest = min(weakest, kept)
    # Only the last bond depends on the other pass. The others are swept twice in memory, and each squares the gap.
    rate = max([*(gap**4 for gap in gaps[:-1]), *gaps[-1:]], default=0.0)
    return _Truncation(cores, values.copy(), rate, weakest)


def _leading(matrix: Values, rank: int, random: np.random.Generator) -> tuple[Values, float, float] | None:
    """The leading left singular vectors, and the squared singular values before and after the cut, if it is clear."""
    if rank == len(matrix):
        return np.eye(rank), np.inf, 0.0
    short = int(len(matrix) > matrix.shape[1])
    side, width = matrix.shape[short], rank + _OVERSAMPLING
    if side <= 6 * width:
        energies, vectors = _eigenpairs(matrix.T @ matrix if short else matrix @ matrix.T, rank + 1)
    else:
        image = random.standard_normal((width, side))
        for step in range(_MOST_POWER_STEPS):
            basis = orthonormal(image)
            image = multiply_mode(multiply_mode(basis, matrix, short).swapaxes(0, short), matrix, 1 - short)
            image = image.swapaxes(0, 1 - short)
            if step:
                energies, turn = _eigenpairs(image @ basis.T, rank + 1)
                gap = energies[rank] / energies[rank - 1]
                if not gap < _CLEAR_GAP_FOR_ITERATION:
                    return None
                if side * gap ** (2 * step + 1) < 1e-4:
                    break
        vectors = orthonormal(turn[:rank] @ image)
    kept, dropped = energies[rank - 1], energies[rank:].sum()
    if not (kept > 1e-9 * energies[0] and dropped < _CLEAR_GAP * kept):
        return None
    return orthonormal(multiply_mode(vectors[:rank], matrix, 1).T) if short else vectors[:rank], kept, dropped


def _eigenpairs(gram: Values, count: int) -> tuple[Values, Values]:
    if found := leading_eigenpairs(gram, min(count, len(gram))):
        return found
    energies, vectors = np.linalg.eigh(gram)
    return np.maximum(energies[::-1][:count], 0), vectors.T[::-1][:count]


def _weakest_of_left(cores: Sequence[Values]) -> float:
    """The least squared singular value at the bonds after these cores, all but the last of which are orthonormal."""
    gram = np.tensordot(cores[-1], cores[-1], ((0, 1), (0, 1)))
    weakest, gram = np.linalg.eigvalsh(gram)[0], np.eye(len(gram))
    for core in cores[:0:-1]:
        gram = (core @ gram).reshape(len(core), -1) @ core.reshape(len(core), -1).T
        weakest = min(weakest, np.linalg.eigvalsh(gram)[0])
    return float(weakest)


def _strongest_outside(tensor: Tensor, cores: Sequence[Values], random: np.random.Generator, run: Run) -> float:
    """A generous estimate of the largest squared singular value outside the span of the first cores, from one pass."""
    kept = tuple(range(len(cores)))
    signs = [random.choice([-1.0, 1.0], (_PROBES, side)) for side in tensor.shape]
    tensor.contract(kept, signs, probes := np.empty((_PROBES, *tensor.shape[: len(cores)])), run)
    probes, basis = probes.reshape(_PROBES, -1), orthonormal(left_interface(cores).T)
    probes -= probes @ basis.T @ basis
    energies = np.linalg.eigvalsh(probes @ probes.T)
    return 3 * float(energies[-1] - energies[0]) / _PROBES  # Noise raises all the energies alike.
