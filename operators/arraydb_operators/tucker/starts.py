"""Several starts, all fitted to one compression of the array, and starts from factors that are given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values

from ..cp.model import CpModel
from ..cp.starts import rectified
from ..fitting.convergence import Fit, Fitted, Verdict
from ..runtime.run import Run
from ..tensors.dense.singular import orthonormal
from ..tensors.tensor import Tensor
from .hals import STRIDE, Hals
from .model import TuckerModel

_SAME = 0.9
"""The least cosine of the principal angles between subspaces that agree."""


@dataclass(frozen=True)
class Starts:
    ranks: Shape
    count: int
    seed: int
    compress: Fit[TuckerModel]
    hals: Hals
    extra_bytes: int
    given: Fit[TuckerModel] | None = None
    """The first start. Without it, that is made from the compression's leading vectors."""

    def __call__(self, array: Tensor, sum_of_squares: float, run: Run) -> Fitted[TuckerModel]:
        with run.phase("starts"), run.host.reservation.hold(self.extra_bytes, "the starts"):
            compression = self.compress(array, sum_of_squares, run.aside()).model.principal()
            first = self.given(array, sum_of_squares, run.aside()).model if self.given else None
            race = partial(self._fitted, first, compression, sum_of_squares, run.host.aside())
            # Only the best is held. The others are small within the compression's bases.
            best, spans = None, []
            for fitted in map(race, range(self.count)):
                spans.append(_spans(fitted.model, compression))
                if best is None or fitted.estimate.squared_error < best.estimate.squared_error:
                    best = fitted
        assert best
        agreed = sum(_agree(_spans(best.model, compression), each) for each in spans)
        verdict = Verdict.PLAUSIBLE if agreed > 1 else Verdict.OPEN
        lead_in = [fit for fit in best.history for _ in range(STRIDE)]
        return Fitted(best.model, starts=self.count, agreed=agreed, lead_in=lead_in, verdict=verdict)

    def _fitted(
        self, first: TuckerModel | None, compression: TuckerModel, sum_of_squares: float, run: Run, number: int
    ) -> Fitted[TuckerModel]:
        random, constraints = np.random.default_rng([self.seed, number]), self.hals.constraints

        def factor(mode: int, basis: Values) -> Values:
            if first and (mode in constraints.fixed or not number):
                return first.factors[mode]
            rank = self.ranks[mode]
            if not number:
                return cone(basis[:rank]) if mode in constraints.nonnegative else basis[:rank]
            if mode in constraints.nonnegative:
                return np.asarray(random.random((rank, basis.shape[1])) ** 2)
            return orthonormal(random.standard_normal((rank, len(basis))) @ basis)

        start = self.hals.with_core(list(map(factor, range(len(self.ranks)), compression.factors)), compression, run)
        return self.hals.on_compression(start, compression, sum_of_squares, run)


def _spans(model: TuckerModel, compression: TuckerModel) -> list[Values]:
    return [orthonormal(own @ basis.T) for own, basis in zip(model.factors, compression.factors, strict=True)]


def _agree(first: Sequence[Values], second: Sequence[Values]) -> bool:
    return all(np.linalg.svdvals(ours @ theirs.T)[-1] > _SAME for ours, theirs in zip(first, second, strict=True))


def cone(basis: Values) -> Values:
    """Non-negative vectors near the span of a basis, by successive projection (Araujo and others, 2001).

    Each is 1 at a position where the others are 0. Those positions are the extreme ones, so little is cut off at 0.
    """
    norms = np.linalg.norm(basis, axis=0)
    rest, anchors = basis / (norms + 0.3 * norms.max()), []  # The direction of a faint position is mostly noise.
    for _ in basis:
        anchors.append(np.linalg.norm(rest, axis=0).argmax())
        unit = rest[:, anchors[-1]] / np.linalg.norm(rest[:, anchors[-1]])
        rest = rest - np.outer(unit, unit @ rest)
    return np.maximum(np.linalg.solve(basis[:, anchors], basis), 0)


@dataclass(frozen=True)
class Given:
    """A start under constraints: a free fit in the span of the given factors, expressed in those factors."""

    read: Callable[[Run], list[Values]]
    free: Callable[[list[Values]], Fit[TuckerModel]]
    hals: Hals

    def __call__(self, array: Tensor, sum_of_squares: float, run: Run) -> Fitted[TuckerModel]:
        given = self.read(run)
        free = self.free(given)(array, sum_of_squares, run.aside())
        factors = list(map(self._factor, range(array.order), given, free.model.factors))
        return Fitted(self.hals.with_core(factors, free.model, run.host))

    def _factor(self, mode: int, given: Values, basis: Values) -> Values:
        constraints, known = self.hals.constraints, ~np.isnan(given).any(axis=0)
        if mode in constraints.fixed:
            return np.where(known, given, 0)
        if mode not in constraints.nonnegative:
            return basis
        if constraints.fixed or np.count_nonzero(known) < 2 * len(basis):
            return cone(basis)
        extended = np.linalg.lstsq(basis[:, known].T, given[:, known].T)[0].T @ basis
        return rectified(CpModel(np.ones(len(basis)), [extended]), (0,)).factors[0]
