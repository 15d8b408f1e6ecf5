"""The scores of new samples under a model that is linear in them, by least squares over each sample's known cells."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from math import prod
from typing import NamedTuple

import numpy as np

from arraydb_storage import Box, DataError
from arraydb_storage.grid import shape_of, slices
from arraydb_storage.schema.values import Values

from ..arrays.chunked import ChunkedArray, Modes, other_modes
from ..runtime.run import Run

_SINGULAR = 1e-12


class NewSamples(NamedTuple):
    array: ChunkedArray
    weights: ChunkedArray | None = None
    """It has the shape of the array."""


class SampleEquations(NamedTuple):
    """The normal equations of each sample. The axes of the samples come first."""

    grams: Values
    right: Values


@contextmanager
def sample_equations(
    new: NewSamples, modes: Modes, basis: ChunkedArray, offset: ChunkedArray | None, run: Run
) -> Iterator[SampleEquations]:
    """One pass over the samples, which lie along `modes`.

    `basis` has a position for each component in the first of those modes, and one position in the others. `offset` has
    one position in each. A cell at which either is NULL counts as a hole.
    """
    array, rank, order = new.array, basis.shape[modes[0]], (*modes, *other_modes(new.array.order, modes))
    sides = tuple(array.shape[mode] for mode in modes)

    def part(box: Box, values: Values) -> SampleEquations:
        own = tuple(shape_of(box)[mode] for mode in modes)
        with ExitStack() as held:

            def matrix(source: ChunkedArray, *, is_model: bool = False) -> Values:
                spans = [range(source.shape[n]) if is_model and n in modes else span for n, span in enumerate(box)]
                lent = held.enter_context(source.lend(tuple(spans), run))
                return lent.transpose(order).reshape(-1, values.size // prod(own))

            vectors, data = matrix(basis, is_model=True), values.transpose(order).reshape(prod(own), -1).astype(float)
            data -= matrix(offset, is_model=True) if offset else 0
            grams, right = _sums(data, vectors, matrix(new.weights) if new.weights else None)
        return SampleEquations(grams.reshape(*(own if len(grams) > 1 else ()), rank, rank), right.reshape(*own, rank))

    def add(box: Box, found: SampleEquations) -> None:
        for total, more in zip(totals, found, strict=True):
            total[tuple(slices(box)[mode] for mode in modes)] += more

    with run.reservation.hold(24 * prod(sides) * rank * (rank + 1), "the equations of the new samples"):
        totals = SampleEquations(np.zeros((*sides, rank, rank)), np.zeros((*sides, rank)))
        grid = array.grid(run).refine(max(1, run.chunk_cells // max(4, rank)))
        array.scan(run, part, add, grid=grid, scratch_bytes=8 * (4 + rank) * prod(grid.largest), stage="Projecting")
        yield totals


def _sums(data: Values, vectors: Values, weights: Values | None) -> tuple[Values, Values]:
    """The samples share one Gram matrix if they have the same holes and weights."""
    if np.isinf(data).any():
        raise DataError("a cell of the new samples is infinite")
    counts = (data == data) & (vectors == vectors).all(0)
    if weights is not None:
        if not ((weights >= 0) & (weights < np.inf))[counts].all():
            raise DataError("the weight of an observed cell is negative, NULL or infinite")
        counts = np.where(counts, weights, 0)
    vectors = np.nan_to_num(vectors)
    right = (np.nan_to_num(data, copy=False) * counts) @ vectors.T
    if (counts == counts[0]).all():
        return ((vectors * counts[0]) @ vectors.T)[None], right
    counts = counts.astype(float, copy=False)
    return np.stack([counts @ (vectors * each).T for each in vectors], 1), right


def solved(equations: SampleEquations, *, nonnegative: bool = False) -> Values:
    """Each sample's scores. They are NULL if its cells are too few to determine them."""
    rank = equations.right.shape[-1]
    grams, right = equations.grams.reshape(-1, rank, rank), equations.right.reshape(-1, rank)
    sizes = np.sqrt(np.diagonal(grams, axis1=1, axis2=2))
    sizes = np.where(sizes > 0, sizes, 1)
    grams, right = grams / sizes[:, :, None] / sizes[:, None], right / sizes
    known, scores = np.linalg.eigvalsh(grams)[:, 0] > _SINGULAR, np.full(right.shape, np.nan)
    scores[known] = np.linalg.solve(grams[known], right[known, :, None])[..., 0]
    for at in np.flatnonzero((scores < 0).any(1)) if nonnegative else ():
        from scipy.optimize import nnls  # Deferred for start-up time.

        root = np.linalg.cholesky(grams[at])
        scores[at] = nnls(root.T, np.linalg.solve(root, right[at]))[0]
    return np.asarray((scores / sizes).reshape(equations.right.shape))
