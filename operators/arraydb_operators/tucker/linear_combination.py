"""Products with a weighted sum of tensors and Tucker models, such as a residual, without forming the sum."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from math import prod, sqrt
from typing import NamedTuple

import numpy as np

from arraydb_storage import Box
from arraydb_storage.grid import slices
from arraydb_storage.schema.values import Values

from ..arrays.chunked import replaced
from ..fitting.convergence import FLOAT64, Estimate
from ..runtime.run import Run
from ..tensors.dimension_tree import Node
from ..tensors.tensor import Tensor
from ..tensors.ttm_order import chain_order
from .cores import times, unfold
from .model import TuckerModel


class SumOfTerms(NamedTuple):
    """A sum of tensors and models, each with a weight."""

    tensors: Sequence[tuple[float, Tensor]] = ()
    models: Sequence[tuple[float, TuckerModel]] = ()

    def times(self, scale: float) -> "SumOfTerms":
        tensors = [(scale * weight, tensor) for weight, tensor in self.tensors]
        return SumOfTerms(tensors, [(scale * weight, model) for weight, model in self.models])


def sum_of_model(model: TuckerModel) -> SumOfTerms:
    return SumOfTerms(models=[(1, model)])


@dataclass(frozen=True)
class Leaf:
    """A weighted sum with every mode but one multiplied by its factor."""

    mode: int
    tensors: list[tuple[float, Tensor]]
    models: list[tuple[Values, Values]]
    """For each model: its weighted core, multiplied in the other modes, and its factor in this mode."""
    run: Run

    def against(self, core: Values) -> Values:
        """Contract the other modes against a core. This is the right side of the normal equations for the factor."""
        parts = [unfold(core, self.mode) @ unfold(own, self.mode).T @ factor for own, factor in self.models]
        return np.asarray(sum([*parts, *(weight * self._against(tensor, core) for weight, tensor in self.tensors)]))

    def projected(self, factor: Values) -> Values:
        """Multiply this mode too. This is the right side of the normal equations for the core."""
        mode = self.mode
        parts = [(core.swapaxes(mode, -1) @ (own @ factor.T)).swapaxes(mode, -1) for core, own in self.models]
        for weight, tensor in self.tensors:
            with tensor.ttm([(mode, factor)], self.run) as computed:
                parts.append(weight * computed.to_numpy(self.run))
        return np.asarray(sum(parts))

    def _against(self, tensor: Tensor, core: Values) -> Values:
        array, mode, run = tensor.array, self.mode, self.run
        out = np.zeros((core.shape[mode], array.shape[mode]))

        def multiply(box: Box, values: Values) -> Values:
            part = core[replaced(slices(box), mode, slice(None))]
            return np.asarray(unfold(part, mode) @ unfold(run.device.get(values), mode).T)

        def add(box: Box, part: Values) -> None:
            out[:, slices(box)[mode]] += part

        array.scan(run, multiply, add, scratch_bytes=8 * prod(array.grid(run).largest))
        return out


def each_leaf(terms: SumOfTerms, tree: Node, factors: list[Values], run: Run) -> Generator[Leaf, None, None]:
    """Yield the leaves of one sweep. The caller may replace a leaf's factor before it asks for the next leaf."""
    tensors, models = terms
    with ExitStack() as held:
        walks = [
            (weight, held.enter_context(closing(tensor.ttm_leaves(tree, factors, FLOAT64, run))))
            for weight, tensor in tensors
        ]
        for mode in tree.mode_order:
            leaves = [(weight, leaf) for weight, walk in walks for _, leaf in islice(walk, 1)]
            small = [(weight * _multiplied(model, factors, mode), model.factors[mode]) for weight, model in models]
            yield Leaf(mode, leaves, small, run)


def projected(terms: SumOfTerms, factors: list[Values], run: Run) -> Values:
    """The sum with every mode multiplied by its factor, in one pass."""
    order = chain_order([factor.shape[1] for factor in factors], dict(enumerate(map(len, factors))))
    path = Node(tuple(sorted(order)), children=(Node(order[-1:], order[:-1]),))
    with closing(each_leaf(terms, path, factors, run)) as found:
        return next(found).projected(factors[order[-1]])


def _multiplied(model: TuckerModel, factors: Sequence[Values], skipped: int) -> Values:
    return times(model.core, [ours @ own.T for ours, own in zip(factors, model.factors, strict=True)], skipped)


@contextmanager
def residual_of(tensor: Tensor, model: TuckerModel, run: Run) -> Iterator[tuple[SumOfTerms, Estimate]]:
    """The tensor minus the model at the observed cells, and the model's error."""
    with tensor.residual(model, run) as (tensors, model_weight, squares):
        total = tensor.squared_norm(run)
        terms = SumOfTerms([(1, each) for each in tensors], [(model_weight, model)] if model_weight else [])
        yield terms, Estimate.of(squares, 8 * sqrt(squares) * sqrt(total), total, FLOAT64)
