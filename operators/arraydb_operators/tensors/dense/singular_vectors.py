"""Leading left singular vectors of an unfolding, without ever holding the unfolding.

The Gram matrix on the shorter side is the quickest way. It loses singular values below about 1e-8 of the largest, so
a QR factorisation takes over when those are wanted; and where no square matrix fits, subspace iteration does.
"""

from collections.abc import Callable
from math import prod

import numpy as np

from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values

from ...arrays.chunked import Modes, other_modes
from ...kernels.subspaces.eigenvectors import leading_eigenpairs
from ...kernels.subspaces.orthonormal import orthonormal
from ...runtime.run import Run
from ..truncation import Discard
from .deflated_basis import deflated_basis
from .unfolding import Unfolding, gram_of_block, lapack, unfold_block

_GRAM_RESOLVES = 1e-9
"""The smallest eigenvalue, relative to the largest, that is taken from a Gram matrix."""
_SQUARES = 5
"""How many matrices of the Gram matrix's size an eigendecomposition needs."""
_LEAST_SIDE_TO_REFINE = 224
"""The eigenvectors of a smaller Gram matrix are found about as quickly without a guess."""
_PASSES_FOR_A_START, _PASSES_FOR_AN_UPDATE = 12, 1000
"""The most passes of subspace iteration. HOOI's are over a small tensor, and must give the textbook's update."""


def leading_basis(
    unfold: Callable[[Modes, Run], Unfolding],
    shape: Shape,
    mode: int,
    run: Run,
    rank: int | None,
    discard: Discard,
    guess: Values | None,
) -> Values:
    """`Tensor.leading_basis` for a dense tensor, from the unfolding or its transpose, whichever has fewer rows."""
    length = shape[mode]
    wide = length * length <= prod(shape)
    unfolding = unfold((mode,) if wide else other_modes(len(shape), [mode]), run)
    vectors = leading_vectors(unfolding, rank, discard, guess, wide and rank == length, from_guess=wide)
    if wide:
        return vectors
    # These are right singular vectors. QR scales their images, and completes them if there are too few.
    images, columns = np.zeros((length, rank or len(vectors))), run.device.put(vectors.T)
    unfolding.scan(
        lambda block: block.T @ columns,
        lambda box, part: images.__setitem__((slice(box[mode].start, box[mode].stop), slice(len(vectors))), part),
        0,
    )
    return orthonormal(images.T)


def basis_of_block(values: Values, mode: int, rank: int, has_guess: bool) -> Values | None:
    """The same for a small array that is at hand, in the usual case. `None` means that it needs `leading_basis`."""
    length = values.shape[mode]
    side = min(length, values.size // length)
    if not rank <= side < (_LEAST_SIDE_TO_REFINE if has_guess else 2 * _LEAST_SIDE_TO_REFINE):
        return None
    tall = None if side == length else unfold_block(values, (mode,))
    found = leading_eigenpairs(gram_of_block(values, mode) if tall is None else tall.T @ tall, rank)
    if found is None or found[0][-1] < _GRAM_RESOLVES * found[0][0]:
        return None
    return found[1] if tall is None else orthonormal(found[1] @ tall.T)


def leading_vectors(
    unfolding: Unfolding,
    rank: int | None,
    discard: Discard,
    guess: Values | None,
    complete: bool,
    *,
    from_guess: bool = True,
    slow: bool = False,
) -> Values:
    """Use the Gram matrix, unless it does not fit in memory or is known to be `slow`; then use subspace iteration."""
    run, squares, start = unfolding.run, _SQUARES * 8 * unfolding.height**2, guess if from_guess else None
    room = min(max(each.spare_bytes, 8 * each.chunk_cells) for each in (run, run.host))
    if (slow or squares > room) and 10 * unfolding.height > 11 * (rank or 0):
        passes = _PASSES_FOR_A_START if guess is None else _PASSES_FOR_AN_UPDATE
        return _subspace_iteration(unfolding, rank, discard, start, passes)
    with run.host.reservation.hold(squares, f"a Gram matrix of side {unfolding.height:,}"):
        return _from_square(unfolding, rank, discard, start, complete)


def _from_square(
    unfolding: Unfolding, rank: int | None, discard: Discard, guess: Values | None, complete: bool
) -> Values:
    """If the basis is to be `complete`, its weakest vectors need no precision."""
    # The largest eigenvalue is at least the mean, so this shows without a pass that the Gram matrix would not serve.
    if not rank and discard.share < _GRAM_RESOLVES * (unfolding.array.known_sum_of_squares() or 0) / unfolding.height:
        return _from_triangle(unfolding, rank, discard)
    gram = unfolding.gram()
    if guess is not None and (refined := _refine(gram, guess)) is not None:
        return refined
    energies, vectors = (leading_eigenpairs(gram, min(rank, len(gram))) if rank else None) or _descending(gram)
    count = rank or _enough(energies, discard)
    smallest = energies[min(count, len(energies)) - 1] if rank else discard.share
    if smallest < _GRAM_RESOLVES * energies[0] and not complete:
        return _from_triangle(unfolding, rank, discard)
    return vectors[:count].copy()


def _from_triangle(unfolding: Unfolding, rank: int | None, discard: Discard) -> Values:
    _, singular, vectors = lapack(np.linalg.svd, unfolding.triangle())
    return np.array(vectors[: rank or _enough(singular**2, discard)])


def _descending(symmetric: Values) -> tuple[Values, Values]:
    """Eigenvalues, largest first, and eigenvectors as rows."""
    energies, vectors = lapack(np.linalg.eigh, symmetric)
    return np.maximum(energies[::-1], 0), vectors.T[::-1]


def _enough(energies: Values, discard: Discard) -> int:
    """The rank, given all the squared singular values."""
    return discard.rank(energies, 0.0, len(energies)) or len(energies)


def _refine(gram: Values, guess: Values) -> Values | None:
    """The leading eigenvectors by a few power steps from a guess, or `None` if the spectral gap is too small."""
    if len(gram) < max(_LEAST_SIDE_TO_REFINE, 4 * len(guess)):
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


def _subspace_iteration(
    unfolding: Unfolding, rank: int | None, discard: Discard, guess: Values | None, passes: int
) -> Values:
    """Without a rank, the subspace widens until it holds all but `discard`."""
    run, length = unfolding.run.host, unfolding.height
    random = np.random.default_rng(0)  # A fixed start: the result is meant to be the singular vectors, not a draw.
    basis = np.empty((0, length)) if guess is None else guess
    total = 0.0 if rank else unfolding.sum_of_squares()
    if discard.share < _GRAM_RESOLVES * total:
        singular, vectors, missed = deflated_basis(unfolding, discard.share)
        return np.array(vectors[: _enough(singular**2, Discard(discard.share - missed))])
    count, room = min(length, rank or 8), run.spare_bytes // (4 * 8 * length)
    while True:
        width = min(length, max(count, min(room, count + max(4, count // 2))))
        with run.reservation.hold(4 * 8 * width * length, f"a basis of {width} vectors of length {length:,}"):
            image = np.vstack([basis, random.standard_normal((width - len(basis), length))])
            for _ in range(passes):
                run.check()
                basis = orthonormal(image)
                image = unfolding.gram_times(basis.T).T
                energies, rotation = _descending(image @ basis.T)
                basis, image = rotation @ basis, rotation @ image
                if np.abs(image - energies[:, None] * basis)[:count].max() <= 1e-12 * energies[0]:
                    break
        if rank:
            return np.array(basis[:rank])
        if enough := discard.rank(energies, total, length):
            return np.array(basis[:enough])
        # No further vector is stronger than these, so this many more are needed at least.
        needed = (total - energies.sum() - discard.share) / 2 / energies[count - 1] if energies[count - 1] else 0
        count = width + max(1, width // 8, int(min(length, needed)))
