"""A PARAFAC2 model, which is also a lazy array of its reconstruction."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from math import sqrt
from typing import Any, NamedTuple, Self

import numpy as np

from arraydb_storage import Box
from arraydb_storage.grid import shape_of, slices
from arraydb_storage.schema.values import Values

from ..arrays.chunked import ChunkedArray
from ..cp.matching import cosines
from ..fitting.constraints import FREE, Constraints
from ..fitting.model import FittedModel, KnownSlices
from ..runtime import scratch
from ..runtime.run import Run


class Roles(NamedTuple):
    """Which of the array's modes numbers the slices, which varies between them, and which they share."""

    across: int
    varying: int
    shared: int


@dataclass(eq=False)
class Parafac2Model(ChunkedArray, FittedModel):
    """The profiles are 0 where a slice has no values, until `nulled_outside` makes them NaN."""

    weights: Values
    amounts: Values
    profiles: Values
    shared: Values
    roles: Roles
    absent: Values | None = None
    """K x J, true where a slice has no values. It is needed only until `nulled_outside`."""

    def __post_init__(self) -> None:
        sides = len(self.profiles), self.profiles.shape[2], self.shared.shape[1]
        self.shape, self.dtype = tuple([sides[self.roles.index(mode)] for mode in range(3)]), self.weights.dtype

    @property
    def rank(self) -> int:
        return len(self.weights)

    @property
    def arrays(self) -> list[Values]:
        return [self.weights, self.amounts, self.profiles, self.shared, np.array(self.roles)]

    @classmethod
    def from_arrays(cls, arrays: Sequence[Values]) -> Self:
        weights, amounts, profiles, shared, roles = arrays
        return cls(weights, amounts, profiles, shared, Roles(*map(int, roles)))

    def astype(self, dtype: Any) -> Self:
        return replace(super().astype(dtype), absent=self.absent)

    @property
    def scaled_amounts(self) -> Values:
        return np.asarray(self.weights[:, None] * self.amounts)

    def scores(self, across: slice = slice(None), varying: slice = slice(None)) -> Values:
        """Some of the profiles times their amounts and weights, so that only the shared factor is left to multiply."""
        return np.asarray((self.amounts[:, across].T * self.weights)[:, :, None] * self.profiles[across, :, varying])

    @cached_property
    def own_cross_products(self) -> Values:
        """K x R x R, for each slice's profiles."""
        profiles = self.profiles.astype(float, copy=False)
        if np.isnan(found := profiles @ profiles.mT).any():
            for at, each in enumerate(map(np.nan_to_num, profiles)):
                found[at] = each @ each.T
        return np.asarray(found)

    @cached_property
    def cross_products(self) -> Values:
        """Those that the slices share."""
        return np.asarray(self.own_cross_products.sum(0) / max(1, np.count_nonzero(self._has_profiles)))

    @property
    def _has_profiles(self) -> Values:
        return np.asarray(self.own_cross_products.any((1, 2)))

    @property
    def mixing(self) -> Values:
        """H, as the symmetric square root of the cross products."""
        values, vectors = np.linalg.eigh(self.cross_products)
        return np.asarray(vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T)

    @property
    def coupling_error(self) -> float:
        """The largest deviation of a slice's cross products from the shared ones, relative to the largest of those."""
        deviations = np.abs(self.own_cross_products[self._has_profiles] - self.cross_products)
        return float(deviations.max(initial=0) / (self.cross_products.max() or 1))

    @property
    def loadings_gram(self) -> Values:
        """The matrix of the shared factor's normal equations."""
        amounts = self.scaled_amounts.astype(float)
        return np.asarray(np.einsum("rk,sk,krs->rs", amounts, amounts, self.own_cross_products))

    @property
    def norm(self) -> float:
        return sqrt(max(0.0, np.vdot(self.loadings_gram, self.shared @ self.shared.T)))

    @property
    def magnitude(self) -> float:
        """This assumes that the components have norm 1."""
        return float(np.linalg.norm(self.weights))

    def summary(self) -> dict[str, Any]:
        congruences = cosines(self.amounts, self.amounts) * cosines(self.shared, self.shared)
        congruences *= cosines(mixing := self.mixing, mixing)
        np.fill_diagonal(congruences, 1)
        return {"min_congruence": float(congruences.min()), "coupling_error": self.coupling_error}

    def nulled_outside(self, known: KnownSlices) -> "Parafac2Model":
        if self.absent is None:
            return self
        amounts = np.where(self.absent.all(1), np.nan, self.amounts)
        shared = np.where(known.get(self.roles.shared, True), self.shared, np.nan)
        return Parafac2Model(
            self.weights, amounts, np.where(self.absent[:, None], np.nan, self.profiles), shared, self.roles
        )

    def zeroed_outside(self, known: KnownSlices) -> "Parafac2Model":
        return replace(self, shared=self.shared * known.get(self.roles.shared, True))

    def canonical(self, constraints: Constraints = FREE) -> "Parafac2Model":
        """Unit components, heaviest first. Signs that are free make amounts and shared factor mostly positive."""
        free = Roles(*[mode not in constraints.nonnegative for mode in self.roles])
        amounts, shared = self.amounts.copy(), self.shared.copy()
        sizes = np.linalg.norm(amounts, axis=1), np.sqrt(self.cross_products.diagonal()), np.linalg.norm(shared, axis=1)
        of_amounts, of_profiles, of_shared = (1 / np.where(size > 0, size, 1) for size in sizes)
        amounts, shared = amounts * of_amounts[:, None], shared * of_shared[:, None]
        of_profiles = np.tile(of_profiles[:, None], len(self.profiles))
        if free.shared and (free.varying or free.across):
            signs = _signs(shared[np.arange(self.rank), np.abs(shared).argmax(1)])[:, None]
            shared *= signs
            (of_profiles if free.varying else amounts)[...] *= signs
        if free.across and free.varying:
            # A whole slice may change its sign in both. The main direction of the amounts stands for the positive one.
            signs = _signs(main := np.linalg.eigh(amounts @ amounts.T)[1][:, -1])[:, None] * _signs(main @ amounts)
            amounts *= signs
            of_profiles *= signs
        weights = self.weights * np.prod(sizes, axis=0)
        order = np.argsort(-weights, kind="stable")
        profiles = self.profiles.take(order, 1)
        profiles *= of_profiles[order].T[:, :, None]
        return Parafac2Model(weights[order], amounts[order], profiles, shared[order], self.roles, self.absent)

    def reconstruction(self) -> ChunkedArray:
        return self

    @property
    def scratch_per_value(self) -> int:
        return self.rank

    def values_at(self, positions: Sequence[Values]) -> Values:
        across, varying, shared = (positions[mode] for mode in self.roles)
        terms = self.amounts[:, across] * self.profiles[across, :, varying].T * self.shared[:, shared]
        return np.asarray(self.weights @ terms)

    def lend(self, box: Box, run: Run) -> AbstractContextManager[Values]:
        across, varying, shared = (slices(box)[mode] for mode in self.roles)
        scaled = self.scores(across, varying).mT
        out = scratch.empty(tuple([shape_of(box)[mode] for mode in self.roles]), self.dtype)
        rows = len(out) * out.shape[1]
        np.matmul(scaled.reshape(rows, self.rank), self.shared[:, shared], out=out.reshape(rows, out.shape[2]))
        return nullcontext(out.transpose(np.argsort(self.roles)))

    def footprint(self, cells: int, run: Run) -> int:
        return (cells + 2 * self.rank * min(cells, self.profiles[:, 0].size)) * self.dtype.itemsize


def _signs(values: Values) -> Values:
    return np.where(values < 0, -1.0, 1.0)
