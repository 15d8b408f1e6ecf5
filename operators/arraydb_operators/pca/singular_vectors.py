"""The leading singular vectors of the anomalies, by a randomised block Krylov method or from the Gram matrix.

Both work on the shorter side. Each Krylov step multiplies a block of vectors by that side's Gram matrix, without
forming it, and the best vectors are then taken from all the blocks so far. Their residuals are the next block.
The steps go on until the tolerance is met, or until the Gram matrix itself would have been cheaper.
"""

from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from arraydb_storage.schema.values import Values

from ..fitting.convergence import Stopping
from ..kernels.subspaces.eigenvectors import leading_eigenpairs
from ..kernels.subspaces.orthonormal import orthonormal
from ..runtime.run import Run
from ..tensors.dense.unfolding import lapack
from .anomalies import Anomalies

_EPSILON = float(np.finfo(np.float64).eps)
_GRAM_RESOLVES = 1e-9
"""The smallest variance, relative to the largest, that is taken from products with the Gram matrix."""
_MOST_BLOCKS = 10
"""A larger basis is cut back to its best vectors."""
_FLOAT32_ROUNDING, _FLOAT32_RESOLVES = 1e-8, 3e-4
"""The usual error of a variance from products in float32, and the least that is taken from them, as shares of all."""
_THINNED_STEPS, _MOST_REFINEMENTS = 2, 30
_SQUARES = 5
"""How many matrices of the Gram matrix's size an eigendecomposition needs."""


class Singular(NamedTuple):
    values: Values
    short: Values
    """Orthonormal vectors over the side that was worked on."""
    long: Values
    captured: list[float]
    """The variance that the components had after each step."""
    converged: bool = True
    is_projection: bool = False
    """Whether `long` is the product of `short` with the matrix, divided by the values."""
    rounding: float = _EPSILON
    """The error of the variance that was captured, relative to the whole."""


def block_width(rank: int, side: int) -> int:
    """A product with up to 8 vectors takes hardly longer than reading the array."""
    return min(side, max(8, (rank + rank // 4 + 3) // 2 * 2))


def steps_worth_a_gram(short: int, long: int, rank: int) -> float:
    """The time of the Gram method, counted in Krylov steps. The constants are nanoseconds."""
    cells, width = short * long, block_width(rank, short)
    step = 120_000 + 600 * width**2 + cells * max(0.3, 0.03 * width) + 3 * width * long
    return (cells * (0.55 + 0.01 * short) + 0.03 * short**3 + 10 * short**2) / step


def gram_bytes(side: int) -> int:
    return _SQUARES * 8 * side * side


def _descending(symmetric: Values, count: int | None = None) -> tuple[Values, Values]:
    """The largest eigenvalues, and their vectors as rows."""
    if count and symmetric.trace() > 0 and (found := leading_eigenpairs(symmetric, count)):
        return found
    values, vectors = lapack(np.linalg.eigh, symmetric)
    return np.maximum(values[::-1][:count], 0), vectors.T[::-1][:count]


def _is_resolved(variances: Values) -> bool:
    return bool(variances[-1] > _GRAM_RESOLVES * variances[0])


def by_gram(matrix: Anomalies, side: int, rank: int, run: Run) -> Singular:
    length = matrix.matrix.sides.lengths[side]
    with run.reservation.hold(gram_bytes(length), f"a Gram matrix of side {length:,}"):
        gram = matrix.gram(side)
        variances, vectors = _descending(gram, rank)
        if not _is_resolved(variances):
            return _refined(matrix, side, _descending(gram, block_width(rank, len(gram)))[1], rank, [], run)
        # One more product gives full relative accuracy to the entries that have tiny weights.
        vectors = orthonormal(vectors @ gram)
    values = np.sqrt(variances)
    long = matrix.times(vectors / values[:, None], side)
    return Singular(values, vectors, long, [float(variances.sum())], is_projection=True)


def _refined(matrix: Anomalies, side: int, basis: Values, rank: int, captured: list[float], run: Run) -> Singular:
    """Subspace iteration that squares nothing, for components too weak for the Gram matrix to tell from rounding."""
    before, rounding = np.zeros(rank), 100 * _EPSILON * np.sqrt(matrix.survey.sum_of_squares)
    rounding *= np.sqrt(np.prod([1.0 if each is None else each.max() for each in matrix.weights]))
    for _ in range(_MOST_REFINEMENTS):
        run.check()
        long = orthonormal(matrix.times(basis[: min(matrix.lengths)], side))
        rotation, values, basis = lapack(np.linalg.svd, matrix.times(long, 1 - side), False)
        values = values[:rank]
        captured.append(float(values @ values))
        if converged := bool((np.abs(values - before) <= 1e-8 * values + rounding).all()):
            break
        before = values
    return Singular(values, basis[:rank], rotation.T[:rank] @ long, captured, converged)


class _Ritz(NamedTuple):
    """The best vectors in a basis. Each row of `mix` combines the basis into one of them."""

    variances: Values
    mix: Values
    improved_variances: Values
    improved_mix: Values
    """These combine the half-way products into orthonormal vectors, which are half a step nearer to the answer."""

    @classmethod
    def of(cls, basis: Values, images: Values, width: int) -> "_Ritz":
        variances, mix = _descending(basis @ images.T)
        count = np.count_nonzero(variances > 1e-13 * variances[0])
        whitening = mix[:count] / np.sqrt(variances[:count, None])
        whitened = whitening @ images
        improved, rotation = _descending(whitened @ whitened.T)
        padded = np.zeros(width)
        padded[: min(width, count)] = improved[:width]
        return cls(variances[:width], mix, padded, rotation[:width] @ whitening)

    def shortfall(self, rank: int) -> float:
        """An estimate of the variance that further steps would add.

        A vector's gains shrink with each half step, by the ratio of the variance beyond the block to its own. A vector
        that is not yet among the leading ones counts if it may overtake one.
        """
        improved = self.improved_variances
        ratios = np.minimum(improved[-1] / np.maximum(improved, 1e-300), 0.995)
        ratios[rank:] = np.minimum(ratios[rank:], 0.8)
        limits = improved + 3 * np.maximum(improved - self.variances, 0) * ratios / (1 - ratios)
        return float(np.sort(limits)[-rank:].sum() - improved[:rank].sum())


@dataclass
class _Space:
    """Orthonormal vectors, and their products with the Gram matrix."""

    basis: Values
    images: Values
    captured: list[float] = field(default_factory=list)
    halves: list[Values] | None = None
    """Each block's half-way product, for as long as all fit in memory. They save a last pass."""

    def mixed_halves(self, mix: Values) -> Values:
        assert self.halves
        total, start = mix[:, : len(self.halves[0])] @ self.halves[0], len(self.halves[0])
        for half in self.halves[1:]:
            total += mix[:, start : start + len(half)] @ half
            start += len(half)
        return total

    def cut_back(self, mix: Values) -> None:
        self.basis, self.images, self.halves = mix @ self.basis, mix @ self.images, None

    def next_block(self, ritz: _Ritz, width: int) -> Values:
        """The residuals of the best vectors, made orthonormal to the basis."""
        block = ritz.mix[: min(width, self.basis.shape[1] - len(self.basis))] @ self.images
        block = orthonormal(block - block @ self.basis.T @ self.basis)
        overlap = block @ self.basis.T
        if (overlap * overlap).sum() > 0.25:  # Some residuals were no more than rounding.
            return orthonormal(np.vstack([self.basis, block]))[len(self.basis) :]
        return orthonormal(block - overlap @ self.basis)


@dataclass(frozen=True)
class BlockKrylov:
    rank: int
    stopping: Stopping
    """`tol` bounds the estimated excess of the unexplained variance over the least possible, relative to that."""
    seed: int
    patience: float = np.inf
    """After this many steps, the Gram matrix takes over."""

    def __call__(self, matrix: Anomalies, side: int, guess: Values | None, run: Run) -> Singular:
        """`guess` holds up to `rank` vectors to start from."""
        start = np.random.default_rng(self.seed).standard_normal(
            (block_width(self.rank, min(matrix.lengths)), matrix.lengths[side])
        )
        if guess is not None:
            start[: len(guess)] = guess
        start = orthonormal(start)
        thinned = matrix.thinned(side)
        if thinned is None:
            return self._iterate(matrix, matrix, side, start, run)
        # A part of the matrix gives a start that saves a whole step, and shows whether float32 is precise enough.
        block = start
        for _ in range(_THINNED_STEPS):
            image = thinned.gram_times(block, side)[1]
            variances, block = _descending(block @ image.T)[0], orthonormal(image)
        start = block if guess is None and variances[-1] > _GRAM_RESOLVES * variances[0] else start
        suffices = self.stopping.tol >= 1e-6 and variances[self.rank - 1] > 3 * _FLOAT32_RESOLVES * variances.sum()
        if suffices and (single := matrix.in_float32()):
            found = self._iterate(matrix, single, side, start, run)
            if found.values[-1] ** 2 > _FLOAT32_RESOLVES * matrix.variance:
                return found
            run = run.aside()  # Its checkpoint holds products in float32.
        return self._iterate(matrix, matrix, side, start, run)

    def _iterate(self, matrix: Anomalies, stepped: Anomalies, side: int, start: Values, run: Run) -> Singular:
        """`stepped` is the form of the matrix that the steps use."""
        rank, (width, length) = self.rank, start.shape
        rounding = _EPSILON if stepped is matrix else _FLOAT32_ROUNDING
        half_bytes, block_bytes = 8 * width * matrix.matrix.sides.lengths[1 - side], 8 * width * length
        blocks = max(3, min(_MOST_BLOCKS, (run.spare_bytes - 3 * half_bytes) // (8 * block_bytes)))
        space, converged = _restore(run), False
        ritz = space and _Ritz.of(space.basis, space.images, width)
        space = space or _Space(np.empty((0, length)), np.empty((0, length)), halves=[])
        with ExitStack() as held, ExitStack() as for_halves, run.phase("sweeps"):
            held.enter_context(run.reservation.hold(half_bytes + 3 * blocks * block_bytes, "the Krylov vectors"))
            while True:
                if ritz and len(space.basis) >= blocks * width:
                    space.cut_back(ritz.mix[: blocks // 2 * width + width // 2])
                    ritz = _Ritz.of(space.basis, space.images, width)
                block = space.next_block(ritz, width) if ritz else start
                half, image = stepped.gram_times(block, side)
                space.basis, space.images = np.concatenate([space.basis, block]), np.concatenate([space.images, image])
                if space.halves is not None and 3 * half_bytes <= run.spare_bytes:
                    for_halves.enter_context(run.reservation.hold(half_bytes, "the Krylov vectors"))
                    space.halves.append(half)
                else:
                    space.halves = None
                    for_halves.close()
                del half
                ritz = _Ritz.of(space.basis, space.images, width)
                space.captured.append(float(ritz.improved_variances[:rank].sum()))
                steps, share = len(space.captured), space.captured[-1] / (matrix.variance or 1)
                run.report("Krylov", steps, self.stopping.max_iter, f"explained ~{share:.6f}")
                allowed = max(self.stopping.tol * (1 - share), 100 * _EPSILON, rounding) * matrix.variance
                spare = allowed - ritz.shortfall(rank)
                converged = len(space.basis) == length or (steps > 1 and spare >= 0 and self.stopping.tol > 0)
                if converged or steps >= min(self.stopping.max_iter, self.patience):
                    break
                if run.checkpoint and run.checkpoint.due:
                    record = {"captured": space.captured, "stats": run.stats}
                    run.checkpoint.save("krylov", record, [space.basis, space.images])
            if converged or steps >= self.stopping.max_iter:
                found = self._result(matrix, side, space, ritz, spare, run)
                return found._replace(converged=converged and found.converged, rounding=rounding)
        exact = by_gram(matrix, side, rank, run)
        return exact._replace(captured=space.captured + exact.captured)

    def _result(self, matrix: Anomalies, side: int, space: _Space, ritz: _Ritz, spare: float, run: Run) -> Singular:
        """`spare` is the variance by which the tolerance is more than met."""
        variances, mix = ritz.improved_variances[: self.rank], ritz.improved_mix[: self.rank]
        if not _is_resolved(variances):
            return _refined(matrix, side, ritz.mix[: len(ritz.variances)] @ space.basis, self.rank, space.captured, run)
        # A projection is half a step behind, but saves the pass that finds the fit without the weights.
        is_projection = matrix.weights[1 - side] is not None and (variances - ritz.variances[: self.rank]).sum() < spare
        values = np.sqrt(ritz.variances[: self.rank] if is_projection else variances)
        mix = ritz.mix[: self.rank] / values[:, None] if is_projection else mix
        long = matrix.halves(space.mixed_halves(mix), side) if space.halves else matrix.times(mix @ space.basis, side)
        short = mix * values[:, None] @ space.basis if is_projection else mix / values[:, None] @ space.images
        return Singular(values, short, long, space.captured, is_projection=is_projection)


def _restore(run: Run) -> _Space | None:
    if (saved := run.restore("krylov")) is None:
        return None
    record, (basis, images) = saved
    run.stats |= record["stats"]
    run.resumed(f"after sweep {len(record['captured'])}")
    return _Space(basis, images, record["captured"])
