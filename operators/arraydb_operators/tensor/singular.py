"""Leading left singular vectors of an unfolding, without ever holding the unfolding.

The Gram matrix on the shorter side is the quickest way. It loses singular values below about 1e-8 of the largest, so
a QR factorisation takes over when those are wanted; and where no square matrix fits, subspace iteration does.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod

import numpy as np

from arraydb_storage import Box
from arraydb_storage.grid import CHUNK_CELLS, whole
from arraydb_storage.values import Values

from ..chunked import ChunkedArray, Modes, other_modes
from ..run import Run
from .norms import finite_sum_of_squares

_GRAM_RESOLVES = 1e-9
"""The smallest eigenvalue, relative to the largest, that is taken from a Gram matrix."""
_SQUARES = 5
"""How many matrices of the Gram matrix's size an eigendecomposition needs."""
_SUBSPACE_PASSES = 12


@dataclass(frozen=True)
class Unfolding:
    """The matrix whose rows are the modes `rows` of an array, a block of columns at a time."""

    array: ChunkedArray
    rows: Modes
    run: Run

    @property
    def height(self) -> int:
        return prod(self.array.shape[mode] for mode in self.rows)

    def scan(self, function: Callable[[Values], Values], consume: Callable[[Box, Values], object], size: int) -> None:
        """`function` gets float64 blocks, and returns about `size` cells."""
        array, run = self.array, self.run
        columns = other_modes(array.order, self.rows)

        def unfolded(_: Box, values: Values) -> Values:
            return function(np.asarray(values.transpose(*self.rows, *columns).reshape(self.height, -1), np.float64))

        if array.is_small(run):
            with array.lend(box := whole(array.shape), run) as values:
                consume(box, unfolded(box, values))
            return
        grid = array.grid(run, self.rows)
        for mode in self.rows:
            grid = grid.with_edges(mode, (0, array.shape[mode]))
        grid = grid.refine(min(run.chunk_cells, 4 * CHUNK_CELLS), columns)
        array.scan(run, unfolded, consume, grid=grid, scratch_bytes=8 * (prod(grid.largest) + size))

    def sum(self, function: Callable[[Values], Values], width: int) -> Values:
        total = np.zeros((self.height, width))
        self.scan(function, lambda _, part: np.add(total, part, out=total), total.size)
        return total

    def gram(self) -> Values:
        return self.sum(lambda block: block @ block.T, self.height)

    def gram_times(self, columns: Values) -> Values:
        return self.sum(lambda block: block @ (block.T @ columns), columns.shape[1])

    def triangle(self) -> Values:
        """R with R'R equal to the Gram matrix, but to full precision."""
        folded = [np.zeros((self.height, self.height))]
        self.scan(
            lambda block: _triangle(block.T),
            lambda _, part: folded.append(_triangle(np.vstack([folded.pop(), part]))),
            2 * self.height**2,
        )
        return folded[0]


def leading_basis(
    array: ChunkedArray,
    mode: int,
    run: Run,
    rank: int | None,
    *,
    discard: float = 0.0,
    guess: Values | None = None,
) -> Values:
    """Orthonormal rows that span the leading left singular vectors of `mode`, strongest first.

    There are `rank` of them or, if that is `None`, the fewest whose omitted squared singular values sum to at most
    `discard`. A `guess` at the answer only saves time.
    """
    length = array.shape[mode]
    wide = length * length <= array.cells
    unfolding = Unfolding(array, (mode,) if wide else other_modes(array.order, [mode]), run)
    squares = _SQUARES * 8 * unfolding.height**2
    if squares > max(run.spare_bytes, 8 * run.chunk_cells) and unfolding.height > 2 * (rank or 0):
        return _subspace_iteration(Unfolding(array, (mode,), run), rank, discard, guess)

    with run.reservation.hold(squares, f"the Gram matrix of mode {mode}"):
        gram = unfolding.gram()
        if wide and guess is not None and (refined := _refine(gram, guess)) is not None:
            return refined
        energies, vectors = _descending(gram)
        count = rank or _enough(energies, energies.sum(), discard)
        smallest = energies[min(count, len(energies)) - 1] if rank else discard
        if smallest < _GRAM_RESOLVES * energies[0] and not (wide and rank == length):
            _, singular, vectors = np.linalg.svd(unfolding.triangle())
            count = rank or _enough(singular**2, (singular**2).sum(), discard)
        vectors = vectors[:count].copy()
    if wide:
        return vectors
    # These are right singular vectors. QR scales their images, and completes them if there are too few.
    images = np.zeros((length, count))
    unfolding.scan(
        lambda block: block.T @ vectors.T,
        lambda box, part: images.__setitem__((slice(box[mode].start, box[mode].stop), slice(len(vectors))), part),
        0,
    )
    return orthonormal(images.T)


def orthonormal(rows: Values) -> Values:
    """Gram-Schmidt's result, completed if the rows are dependent. Far from that, Cholesky is several times faster."""
    if rows.size > 4096:
        gram = rows @ rows.T
        norms = np.sqrt(gram.diagonal())
        if norms.min() > 0 and np.linalg.eigvalsh(cosines := gram / norms / norms[:, None])[0] > 0.1:
            return np.asarray(np.linalg.inv(np.linalg.cholesky(cosines)) / norms @ rows)
    return np.ascontiguousarray(np.linalg.qr(rows.T).Q.T)


def _triangle(matrix: Values) -> Values:
    return np.asarray(np.linalg.qr(matrix, "r"))


def _descending(symmetric: Values) -> tuple[Values, Values]:
    """Eigenvalues, largest first, and eigenvectors as rows."""
    energies, vectors = np.linalg.eigh(symmetric)
    return np.maximum(energies[::-1], 0), vectors.T[::-1]


def _enough(energies: Values, total: float, discard: float) -> int:
    omitted = np.cumsum(energies[::-1])[::-1] + max(0.0, total - energies.sum())
    return max(1, int(np.count_nonzero(omitted > discard)))


def _refine(gram: Values, guess: Values) -> Values | None:
    """The leading eigenvectors to full precision by a few power steps, if the gap after them proves it quick."""
    if len(gram) < max(64, 4 * len(guess)):
        return None
    image = guess @ gram
    for _ in range(6):
        basis = orthonormal(image)
        image = basis @ gram
        energies, rotation = _descending(image @ basis.T)
        # No other eigenvalue can exceed the trace that is left, so these are the leading ones.
        if np.trace(gram) - energies.sum() > energies[-1] / 2 or energies[-1] <= _GRAM_RESOLVES * energies[0]:
            return None
        basis, image = rotation @ basis, rotation @ image
        if np.abs(image - energies[:, None] * basis).max() <= 1e-14 * energies[0]:
            return np.asarray(basis)
    return None


def _subspace_iteration(unfolding: Unfolding, rank: int | None, discard: float, guess: Values | None) -> Values:
    run, length = unfolding.run, unfolding.height
    random = np.random.default_rng(0)  # A fixed start: the result is meant to be the singular vectors, not a draw.
    basis = np.empty((0, length)) if guess is None else guess
    total = 0.0 if rank else finite_sum_of_squares(unfolding.array, run)
    count = rank or 8
    while True:
        width = min(length, count + max(4, count // 2))
        with run.reservation.hold(4 * 8 * width * length, f"a basis of {width} vectors of length {length:,}"):
            image, captured = np.vstack([basis, random.standard_normal((width - len(basis), length))]).T, 0.0
            for _ in range(_SUBSPACE_PASSES):
                columns = orthonormal(image.T).T
                image = unfolding.gram_times(columns)
                energies, rotation = _descending(columns.T @ image)
                before, captured = captured, energies[:count].sum()
                if captured - before <= 1e-13 * captured:
                    break
            basis = rotation @ columns.T
        if rank:
            return np.array(basis[:rank])
        if total - energies.sum() <= discard or width == length:
            return np.array(basis[: _enough(energies, total, discard)])
        count = 2 * width
