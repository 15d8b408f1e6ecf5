"""A tensor as PARAFAC2 sees it: slices that may lack whole rows, and whose other holes a model fills."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from math import prod
from typing import Any

import numpy as np

from arraydb_storage import Box
from arraydb_storage.grid import slices as as_slices
from arraydb_storage.schema.values import Values

from ..arrays.chunked import ChunkedArray
from ..kernels.parafac2.residual_products import residual_in_basis, residual_sums
from ..runtime import scratch
from ..runtime.run import Run
from ..tensors.tensor import Tensor
from .model import Parafac2Model, Roles


class Slices:
    """A row is a fibre along the shared mode. One without any value is no part of its slice, and is not a hole."""

    def __init__(self, tensor: Tensor, sum_of_squares: float, roles: Roles, run: Run) -> None:
        self.tensor, self.sum_of_squares, self.roles, self.run = tensor, sum_of_squares, roles, run
        self.count, self.length, self.width = (tensor.shape[mode] for mode in roles)
        observed = tensor.observed_in_fibres(roles.shared, run)
        self.absent: Values = (observed if roles.across < roles.varying else observed.T) < 0.5
        self.lengths: Values = self.length - np.count_nonzero(self.absent, axis=1)
        columns = np.count_nonzero(tensor.observed_in_slices(roles.shared))
        self.observed_share = tensor.observed / int(self.lengths.sum() * columns)
        self.has_holes = self.observed_share < 1

    def compressed(self, tensors: Sequence[Tensor], basis: Values) -> Values:
        """The rows of a sum of tensors in a basis, as K x L x J."""
        (across, varying, shared), out = self.roles, np.zeros((self.count, len(basis), self.length))
        target = out.transpose(np.argsort([across, shared, varying]))

        def add(box: Box, values: Values) -> None:
            target[as_slices(box)] += values

        for tensor in tensors:
            with tensor.ttm([(shared, basis)], self.run) as product:
                product.array.scan(self.run, add)
        return out

    def summed(self, tensors: Sequence[Tensor], weights: Values) -> Values:
        """The sums of the rows of a sum of tensors with K x R x J weights, as R x I."""
        across, varying, shared = self.roles
        weights = weights.transpose((1, 0, 2) if across < varying else (1, 2, 0))
        return np.asarray(np.sum([each.sum_fibres(shared, weights, self.run) for each in tensors], 0))

    @contextmanager
    def completed(self, model: Parafac2Model, step: float = 1.0) -> Iterator["Completed"]:
        """The slices with a model's values in their holes. If there are holes, `step` multiplies the residual."""
        if not self.has_holes:
            yield _Whole(self, model)
        elif array := self.tensor.dense_with_nulls:
            yield _DenseResidual(self, model, step, array)
        else:
            with self.tensor.residual(model, self.run) as residual:
                yield _ResidualTerms(self, model, step, *residual)


class Completed(ABC):
    """Slices without holes, and a model of them."""

    def __init__(self, slices: Slices, model: Parafac2Model) -> None:
        self.slices, self.model = slices, model

    @abstractmethod
    def compressed(self, basis: Values) -> Values:
        """Each slice's rows in a basis, as K x L x J. This takes a pass."""

    @property
    @abstractmethod
    def right(self) -> Values:
        """The right-hand side of the normal equations of the model's shared factor. This takes a pass, once."""

    @property
    @abstractmethod
    def squared_error(self) -> float:
        """That of the model, over the observed cells."""

    @property
    @abstractmethod
    def sum_of_squares(self) -> float: ...

    @property
    def _gain(self) -> float:
        """The slices' squared norm, less their squared distance from the model."""
        return float(2 * np.vdot(self.right, self.model.shared) - self.model.norm**2)


class _Whole(Completed):
    def compressed(self, basis: Values) -> Values:
        return self.slices.compressed([self.slices.tensor], basis)

    @cached_property
    def right(self) -> Values:
        return self.slices.summed([self.slices.tensor], self.model.scores())

    @property
    def squared_error(self) -> float:
        return self.sum_of_squares - self._gain

    @property
    def sum_of_squares(self) -> float:
        return self.slices.sum_of_squares


class _Imputed(Completed):
    """The model, plus its residual times a step."""

    def __init__(self, slices: Slices, model: Parafac2Model, step: float) -> None:
        super().__init__(slices, model)
        self._step = step

    @property
    def sum_of_squares(self) -> float:
        return self._step**2 * self.squared_error + self._gain

    def _plus_model(self, rows: Values, basis: Values, weight: float) -> Values:
        """Add a multiple of the compressed model in place, a few slices at a time."""
        coordinates = weight * basis @ self.model.shared.T * self.model.scaled_amounts.T[:, None]
        size = max(1, (1 << 16) // rows[0].size)
        for part in (slice(start, start + size) for start in range(0, len(rows), size)):
            rows[part] += coordinates[part] @ self.model.profiles[part]
        return rows


class _ResidualTerms(_Imputed):
    """The residual is a sum of tensors and a multiple of the model, as `Tensor.residual` gives it."""

    def __init__(
        self, slices: Slices, model: Parafac2Model, step: float, tensors: Sequence[Tensor], weight: float, error: float
    ) -> None:
        super().__init__(slices, model, step)
        self._tensors, self._weight, self._error = tensors, 1 + step * weight, error

    def compressed(self, basis: Values) -> Values:
        return self._plus_model(self.slices.compressed(self._tensors, self._step * basis), basis, self._weight)

    @cached_property
    def right(self) -> Values:
        sums = self.slices.summed(self._tensors, self.model.scores())
        return np.asarray(self._step * sums + self._weight * self.model.loadings_gram @ self.model.shared)

    @property
    def squared_error(self) -> float:
        return self._error


class _DenseResidual(_Imputed):
    """Each pass computes the residual as it reads the array, which has NaN in its holes."""

    def __init__(self, slices: Slices, model: Parafac2Model, step: float, array: ChunkedArray) -> None:
        super().__init__(slices, model, step)
        self._array = array

    def compressed(self, basis: Values) -> Values:
        out = np.zeros((self.slices.count, len(basis), self.slices.length))

        def add(across: slice, varying: slice, shared: slice, part: Values) -> None:
            out[across, :, varying] += part

        self._scan(residual_in_basis, add, self._step * basis)
        return self._plus_model(out, basis, 1.0)

    @cached_property
    def _sums_and_error(self) -> tuple[Values, float]:
        sums, errors = np.zeros(self.model.shared.shape), []

        def add(across: slice, varying: slice, shared: slice, part: tuple[Values, float]) -> None:
            sums[:, shared] += part[0]
            errors.append(part[1])

        self._scan(residual_sums, add)
        return sums, sum(errors)

    @cached_property
    def right(self) -> Values:
        return np.asarray(self._step * self._sums_and_error[0] + self.model.loadings_gram @ self.model.shared)

    @property
    def squared_error(self) -> float:
        return self._sums_and_error[1]

    def _scan(self, product: Callable[..., Any], add: Callable[..., None], *bases: Values) -> None:
        run, roles = self.slices.run, self.slices.roles
        largest = self._array.grid(run).largest
        scratch_bytes = 8 * prod(largest) + 24 * self.model.rank * largest[roles.across] * largest[roles.varying]
        self._array.scan(
            run,
            partial(_product_in_box, product, self.model, bases),
            lambda box, part: add(*(as_slices(box)[mode] for mode in roles), part),
            scratch_bytes=scratch_bytes,
            pure=True,
        )


def _product_in_box(
    product: Callable[..., Any], model: Parafac2Model, bases: Sequence[Values], box: Box, values: Values
) -> Any:
    across, varying, shared = (as_slices(box)[mode] for mode in model.roles)
    values, factors = (
        values.transpose(model.roles),
        (np.ascontiguousarray(f[:, shared]) for f in (model.shared, *bases)),
    )
    return product(
        values if values.strides[2] == values.itemsize else scratch.copy(values),
        model.scores(across, varying),
        *factors,
    )
