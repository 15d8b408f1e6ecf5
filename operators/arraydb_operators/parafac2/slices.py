"""A tensor as PARAFAC2 sees it: slices that may lack whole rows, and whose other holes a model fills."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from arraydb_storage.schema.values import Values

from ..runtime.run import Run
from ..tensors.tensor import Tensor
from .model import Parafac2Model, Roles


class Slices:
    """A row is a fibre along the shared mode. One without any value is no part of its slice, and is not a hole."""

    def __init__(self, tensor: Tensor, sum_of_squares: float, roles: Roles, run: Run) -> None:
        self.tensor, self.sum_of_squares, self.roles, self.run = tensor, sum_of_squares, roles, run
        self.shape = self.count, self.length, self.width = tuple([tensor.shape[mode] for mode in roles])
        observed = tensor.observed_in_fibres(roles.shared, run)
        self.absent: Values = (observed if roles.across < roles.varying else observed.T) < 0.5
        self.lengths: Values = self.length - np.count_nonzero(self.absent, axis=1)
        columns = np.count_nonzero(tensor.observed_in_slices(roles.shared))
        self.observed_share = tensor.observed / int(self.lengths.sum() * columns)
        self.has_holes = self.observed_share < 1

    @contextmanager
    def completed(self, model: Parafac2Model | None, step: float = 1.0) -> Iterator["Completed"]:
        """The slices with a model's values in their holes. The residual is multiplied by `step`."""
        if model is None or not self.has_holes:
            yield Completed(self, model, [self.tensor], 0.0, None, 1 / self.observed_share)
            return
        with self.tensor.residual(model, self.run) as (tensors, model_weight, squared_error):
            yield Completed(self, model, tensors, 1 + step * model_weight, squared_error, step)


@dataclass
class Completed:
    """`step` times the sum of `tensors`, plus a multiple of the model."""

    slices: Slices
    model: Parafac2Model | None
    tensors: Sequence[Tensor]
    model_weight: float
    known_error: float | None
    step: float

    def compressed(self, basis: Values) -> Values:
        """Each slice's rows in an orthonormal basis, as K x L x J. This takes a pass."""
        (across, varying, shared), run, out = self.slices.roles, self.slices.run, None
        for tensor in self.tensors:
            with tensor.ttm([(shared, self.step * basis)], run) as product:
                own = np.empty((self.slices.count, len(basis), self.slices.length))
                product.array.copy_to(own.transpose(np.argsort([across, shared, varying])), run)
            out = own if out is None else np.add(out, own, out=out)
        assert out is not None
        if self.model and self.model_weight:
            coordinates = self.model_weight * basis @ self.model.shared.T * self.model.scaled_amounts.T[:, None]
            for part in batches(out):
                out[part] += coordinates[part] @ self.model.profiles[part]
        return out

    def summed(self, weights: Values) -> Values:
        """The sums of the rows of `tensors` with K x R x J weights, as R x I. This takes a pass."""
        across, varying, shared = self.slices.roles
        weights = weights.transpose((1, 0, 2) if across < varying else (1, 2, 0))
        sums = [each.sum_fibres(shared, weights, self.slices.run) for each in self.tensors]
        return np.asarray(self.step * np.sum(sums, 0))

    @cached_property
    def right(self) -> Values:
        """The right-hand side of the normal equations of the model's shared factor."""
        model = self.model
        assert model
        sums = model.scaled_amounts.T[:, :, None] * model.profiles
        return np.asarray(self.summed(sums) + self.model_weight * model.loadings_gram @ model.shared)

    @property
    def squared_error(self) -> float:
        """That of the model, over the observed cells."""
        return self.slices.sum_of_squares - self._gain if self.known_error is None else self.known_error

    @property
    def sum_of_squares(self) -> float:
        if self.known_error is None:
            return self.step**2 * self.slices.sum_of_squares
        return self.step**2 * self.known_error + self._gain

    @property
    def _gain(self) -> float:
        assert self.model
        return float(2 * np.vdot(self.right, self.model.shared) - self.model.norm**2)


def batches(stacked: Values) -> Iterator[slice]:
    """Runs of slices whose temporary copies stay in the cache."""
    size = max(1, (1 << 16) // stacked[0].size)
    return (slice(start, start + size) for start in range(0, len(stacked), size))
