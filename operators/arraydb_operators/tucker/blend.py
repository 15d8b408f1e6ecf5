"""A weighted sum of arrays and Tucker models that is never formed: an imputed array, a residual or a compression."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from math import prod, sqrt

import numpy as np

from arraydb_storage import Box
from arraydb_storage.grid import slices
from arraydb_storage.schema.values import Values

from ..arrays.chunked import ChunkedArray, replaced
from ..arrays.materialise import materialise, to_numpy
from ..fitting.convergence import FLOAT64, Estimate
from ..runtime.run import Run
from ..tensors.dense.norms import finite_sum_of_squares
from ..tensors.dense.ttm import computed_chain
from ..tensors.dimension_tree import Node
from ..tensors.masked.holed import Holed
from ..tensors.ttm_order import chain_order
from .cores import times, unfold
from .hooi import leaves
from .model import TuckerModel

Blend = Sequence[tuple[float, ChunkedArray | TuckerModel]]


@dataclass(frozen=True)
class Leaf:
    """A blend with every mode but one multiplied by its factor."""

    mode: int
    arrays: list[tuple[float, ChunkedArray]]
    models: list[tuple[Values, Values]]
    """A weighted core that is multiplied likewise, and its factor in this mode."""
    run: Run

    def against(self, core: Values) -> Values:
        """Summed against a core over the other modes: the right side of this factor's normal equations."""
        parts = [unfold(core, self.mode) @ unfold(own, self.mode).T @ factor for own, factor in self.models]
        return np.asarray(sum([*parts, *(weight * self._against(array, core) for weight, array in self.arrays)]))

    def projected(self, factor: Values) -> Values:
        """With this mode multiplied too: the right side of the core's."""
        mode = self.mode
        parts = [np.moveaxis(np.tensordot(factor @ own.T, core, (1, mode)), 0, mode) for core, own in self.models]
        for weight, array in self.arrays:
            with computed_chain(array, [(mode, factor)], self.run) as computed:
                parts.append(weight * to_numpy(computed, self.run))
        return np.asarray(sum(parts))

    def _against(self, array: ChunkedArray, core: Values) -> Values:
        mode, run = self.mode, self.run
        out = np.zeros((core.shape[mode], array.shape[mode]))

        def multiply(box: Box, values: Values) -> Values:
            part = core[replaced(slices(box), mode, slice(None))]
            return np.asarray(unfold(part, mode) @ unfold(run.device.get(values), mode).T)

        def add(box: Box, part: Values) -> None:
            out[:, slices(box)[mode]] += part

        array.scan(run, multiply, add, scratch_bytes=8 * prod(array.grid(run).largest))
        return out


def each_leaf(blend: Blend, tree: Node, factors: list[Values], run: Run) -> Generator[Leaf, None, None]:
    """One sweep. The caller may replace a leaf's factor before it asks for the next leaf."""
    models = [(weight, term) for weight, term in blend if isinstance(term, TuckerModel)]
    with ExitStack() as held:
        walks = [
            (weight, held.enter_context(closing(leaves(term, tree, factors, FLOAT64, run))))
            for weight, term in blend
            if isinstance(term, ChunkedArray)
        ]
        for mode in tree.mode_order:
            arrays = [(weight, leaf) for weight, walk in walks for _, leaf in islice(walk, 1)]
            small = [(weight * _multiplied(model, factors, mode), model.factors[mode]) for weight, model in models]
            yield Leaf(mode, arrays, small, run)


def projected(blend: Blend, factors: list[Values], run: Run) -> Values:
    """With every mode multiplied, in one pass."""
    order = chain_order([factor.shape[1] for factor in factors], dict(enumerate(map(len, factors))))
    path = Node(tuple(sorted(order)), children=(Node(order[-1:], order[:-1]),))
    with closing(each_leaf(blend, path, factors, run)) as found:
        return next(found).projected(factors[order[-1]])


def _multiplied(model: TuckerModel, factors: Sequence[Values], skipped: int) -> Values:
    return times(model.core, [ours @ own.T for ours, own in zip(factors, model.factors, strict=True)], skipped)


@contextmanager
def residual_of(array: Holed, model: TuckerModel, run: Run) -> Iterator[tuple[Blend, Estimate]]:
    """The array less the model on the observed cells, and the error that this is."""
    with ExitStack() as held:
        blend: Blend
        if array.has_dense_residual:
            imputed, distance = held.enter_context(array.imputed(model, run))
            blend, squares = [(1, array.zeros), (1, imputed), (-1, model)], distance**2
        else:
            residual = held.enter_context(array.residual(model, run))
            if residual.computed and residual.nbytes <= run.spare_bytes * 2 // 3:
                residual = held.enter_context(materialise(residual, run))
            blend, squares = [(1, residual)], finite_sum_of_squares(residual, run, strict=False)
        terms = 8 * sqrt(squares) * sqrt(array.sum_of_squares)
        yield blend, Estimate.of(squares, terms, array.sum_of_squares, FLOAT64)
