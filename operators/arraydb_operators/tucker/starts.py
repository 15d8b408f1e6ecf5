"""Starts for Tucker under constraints: several that are fitted to one compression of the tensor, or a given one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values

from ..fitting.convergence import Fit, Fitted
from ..fitting.starts import best_of
from ..runtime.run import Run
from ..tensors.tensor import Tensor
from .hals import STRIDE, Hals
from .model import TuckerModel


@dataclass(frozen=True)
class TuckerStarts:
    ranks: Shape
    count: int
    seed: int
    compress: Fit[TuckerModel]
    hals: Hals
    extra_bytes: int
    given: Fit[TuckerModel] | None = None
    """The first start. Without it, that is made from the compression's leading vectors."""

    def __call__(self, tensor: Tensor, sum_of_squares: float, run: Run) -> Fitted[TuckerModel]:
        with run.phase("starts"), run.host.reservation.hold(self.extra_bytes, "the starts"):
            compression = self.compress(tensor, sum_of_squares, run.aside()).model.principal()
            first = self.given(tensor, sum_of_squares, run.aside()).model if self.given else None
            fits = map(partial(self._fitted, first, compression, sum_of_squares, run.host.aside()), range(self.count))
            best = best_of(
                fits, reduce=partial(_within, compression), confirms=lambda a, b: a.model.agrees_with(b.model)
            )
        lead_in = [fit for fit in best.lead_in for _ in range(STRIDE)]
        return Fitted(best.model, starts=best.starts, agreed=best.agreed, lead_in=lead_in, verdict=best.verdict)

    def _fitted(
        self, first: TuckerModel | None, compression: TuckerModel, sum_of_squares: float, run: Run, number: int
    ) -> Fitted[TuckerModel]:
        random, constraints = np.random.default_rng([self.seed, number]), self.hals.constraints

        def factor(mode: int, basis: Values) -> Values:
            constraint, rank = constraints[mode], self.ranks[mode]
            if first and not (number and constraint.is_fitted):
                return first.factors[mode]
            return constraint.random_start(rank, basis, random) if number else constraint.start_in_span(basis[:rank])

        start = self.hals.with_core(list(map(factor, range(len(self.ranks)), compression.factors)), compression, run)
        return self.hals.on_compression(start, compression, sum_of_squares, run)


def _within(compression: TuckerModel, model: TuckerModel) -> TuckerModel:
    """The model in the coordinates of the compression's bases, where its factors are small."""
    return TuckerModel(
        model.core, [own @ basis.T for own, basis in zip(model.factors, compression.factors, strict=True)]
    )


@dataclass(frozen=True)
class GivenStart:
    """A start under constraints: a free fit in the span of the given factors, expressed in those factors."""

    read: Callable[[Run], list[Values]]
    free: Callable[[list[Values]], Fit[TuckerModel]]
    hals: Hals

    def __call__(self, tensor: Tensor, sum_of_squares: float, run: Run) -> Fitted[TuckerModel]:
        given = self.read(run)
        free = self.free(given)(tensor, sum_of_squares, run.aside())
        factors = list(map(self._factor, range(tensor.order), given, free.model.factors))
        return Fitted(self.hals.with_core(factors, free.model, run.host))

    def _factor(self, mode: int, given: Values, basis: Values) -> Values:
        constraints, known = self.hals.constraints, ~np.isnan(given).any(axis=0)
        if not (constraint := constraints[mode]).is_fitted:
            return np.where(known, given, 0)
        if mode not in constraints.modes or constraints.fixed or np.count_nonzero(known) < 2 * len(basis):
            return constraint.start_in_span(basis)
        start = constraint.start_from(np.linalg.lstsq(basis[:, known].T, given[:, known].T)[0].T @ basis)
        norms = np.sqrt(np.vecdot(start, start))
        return start / np.where(norms > 0, norms, 1)[:, None]
