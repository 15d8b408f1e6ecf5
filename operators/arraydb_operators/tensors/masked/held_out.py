"""Hiding some observed cells, to see how well a model predicts them."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import numpy as np

from arraydb_storage import Box, Grid, Page
from arraydb_storage.schema.values import Values

from ...arrays.chunked import ChunkedArray, Modes, float_type
from ...kernels.cell_numbers import unravel
from ...runtime.run import Run
from ..approximation import Approximation, values_at
from ..dense.tensor import DenseTensor
from ..sparse.nonzeros import zeros
from ..sparse.tensor import SparseTensor
from ..tensor import Tensor
from .find_holes import with_holes
from .tensor import DenseWithHoles, MaskedTensor, ObservedList

_SHARE, _MOST = 0.1, 50_000


class HeldOut(NamedTuple):
    rest: MaskedTensor
    positions: list[Values]
    values: Values

    def error(self, model: Approximation, run: Run) -> float:
        """The model's error at the hidden cells, relative to their norm."""
        return float(np.linalg.norm(self.values - values_at(model, self.positions, run)) / np.linalg.norm(self.values))


class _Hidden(ChunkedArray):
    """The source with NaN at some positions, which are given in row-major order."""

    def __init__(self, source: ChunkedArray, positions: list[Values]) -> None:
        self._source, self._positions = source, positions
        self.shape, self.dtype = source.shape, float_type(source.dtype)

    def inside(self, box: Box) -> tuple[Values, tuple[Values, ...]]:
        """Which of the hidden cells lie in a box without steps, and their positions in it."""
        rows = np.arange(*np.searchsorted(self._positions[0], [box[0].start, box[0].stop]))
        for at, span in zip(self._positions[1:], box[1:], strict=True):
            rows = rows[(at[rows] >= span.start) & (at[rows] < span.stop)]
        return rows, tuple([at[rows] - span.start for at, span in zip(self._positions, box, strict=True)])

    @contextmanager
    def lend(self, box: Box, run: Run) -> Iterator[Values]:
        with self._source.lend(box, run) as values:
            copy = values.astype(self.dtype)
        copy[self.inside(box)[1]] = np.nan
        yield copy

    def grid(self, run: Run, summed: Modes = ()) -> Grid:
        return self._source.grid(run, summed)

    def footprint(self, cells: int, run: Run) -> int:
        return self._source.footprint(cells, run) + cells * self.dtype.itemsize

    def pages(self, box: Box, run: Run) -> Iterable[Page]:
        return self._source.pages(box, run)


def _one_from_each_run(cells: int, count: int, random: "np.random.Generator") -> Values:
    """One random cell from each of `count` equal ranges. NumPy's draw without replacement may list every cell."""
    edges = np.linspace(0, cells, count + 1).astype(np.int64)
    return random.integers(edges[:-1], edges[1:])


@contextmanager
def held_out(tensor: Tensor, seed: int, run: Run) -> Iterator[HeldOut | None]:
    """Hide a tenth of the observed cells, but no more than a fair sample needs.

    Gives `None` if there are too few cells, or if most are zeros, since a sample would then hold little else.
    """
    random, share = np.random.default_rng([seed, 2]), min(_SHARE, min(_MOST, run.chunk_cells) / tensor.observed)
    source = tensor.source if isinstance(tensor, DenseWithHoles) else tensor
    with ExitStack() as held:
        if share * tensor.observed < 1:
            yield None
        elif isinstance(source, ObservedList):
            yield _from_listed_cells(source, share, random, held, run)
        else:
            yield _from_dense(source.array, share, random, held, run) if isinstance(source, DenseTensor) else None


def _from_listed_cells(
    tensor: ObservedList, share: float, random: "np.random.Generator", held: ExitStack, run: Run
) -> HeldOut:
    rest, parts = held.enter_context(zeros(tensor.shape, tensor.dtype, run)), []
    for numbers, found in tensor.values.array.batches(run):
        hide = random.random(len(numbers)) < share
        rest.add((numbers[~hide], found[~hide]), run)
        parts.append((numbers[hide], found[hide]))
    numbers, values = map(np.concatenate, zip(*parts, strict=True))
    masked = held.enter_context(with_holes(SparseTensor(rest), run, empty_is_missing=True))
    return HeldOut(masked, unravel(numbers, tensor.shape), values)


def _from_dense(array: ChunkedArray, share: float, random: "np.random.Generator", held: ExitStack, run: Run) -> HeldOut:
    positions = unravel(_one_from_each_run(array.cells, int(share * array.cells), random), array.shape)
    hidden, values = _Hidden(array, positions), np.empty(len(positions[0]))

    def gather(box: Box, lent: Values) -> None:
        rows, places = hidden.inside(box)
        values[rows] = lent[places]

    array.scan(run, gather)
    masked, known = held.enter_context(with_holes(DenseTensor(hidden), run)), values == values
    return HeldOut(masked, [at[known] for at in positions], values[known])
