"""The search for the best fit to compressed slices.

Most local optima of PARAFAC2 come from wrong signs: no descent can take a slice's amount of a component through 0. So
the starts first keep the amounts positive, and the signs are then changed slice by slice where that fits better.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..cp.matching import congruences
from ..fitting.constraints import NON_NEGATIVE as POSITIVE_FACTOR
from ..fitting.convergence import Verdict
from ..kernels.parafac2.direct_fitting import FIXED, FREE, NON_NEGATIVE
from ..runtime.run import Run
from .compression import Compression, Descent, Factors

FIRST_STARTS, MOST_STARTS = 2, 24
"""Starts are tried this many at a time, until the best is confirmed."""
_PLAIN_STARTS = 4
"""The first starts, which all assume that the amounts are positive."""
_TRUSTED_STARTS = 8
"""Fewer starts than this may agree on a poor fit."""
_CLEAR = 4
"""A squared singular value that is this many times the next one stands clear of the noise."""
_THREADED_WORK = 2000
"""Below this many slices times the squared rank, a start takes less time than handing it to a thread would save."""
_RACE, _FINISH = (2e-4, 200), (1e-8, 4000)
"""The tolerance and the most sweeps of a start, and of the best start."""
_SIGN_SWEEPS, _SIGN_ROUNDS, _EARLY_ROUNDS = 3, 20, 6


class Found(NamedTuple):
    best: Descent
    starts: int
    agreed: int
    verdict: Verdict


@dataclass(frozen=True)
class Search:
    compression: Compression
    rank: int
    updates: tuple[int, int, int]
    """How A, H and C are updated."""
    run: Run

    def best_of(self, asked: int | None, random: np.random.Generator, *, first_is_singular: bool) -> Found:
        """Try the starts that were `asked` for, or else as many as it takes to confirm the best."""
        raced: list[Descent] = []
        is_threaded = self.compression.slices.count * self.rank**2 >= _THREADED_WORK
        held = max(self.compression.descent_bytes, is_threaded << 18)
        while len(raced) < (most := asked or MOST_STARTS):
            numbers = range(len(raced), min(most, len(raced) + FIRST_STARTS))
            starts = [(n, self._drawn(random, singular=first_is_singular and n in (0, _PLAIN_STARTS))) for n in numbers]
            self.run.map(self._raced, starts, lambda _, each: raced.append(each), task_bytes=held, stage="Starts")
            raced.sort(key=lambda each: each.error)
            if (is_confirmed := self._is_confirmed(raced)) and not asked:
                break
        best = self.finish(self.with_better_signs(raced[0]).factors)
        verdict = Verdict.CONFIRMED if is_confirmed else Verdict.OPEN if most < _TRUSTED_STARTS else Verdict.DOUBTFUL
        return Found(best, len(raced), max(1, sum(_agree(best, each) for each in raced)), verdict)

    def finish(self, start: Factors) -> Descent:
        return self.compression.descend(start, self.updates, *_FINISH, self.run)

    def solve_amounts(self, start: Factors, sweeps: int) -> Descent:
        return self.compression.descend(start, (self.updates[0], FIXED, FIXED), 0.0, sweeps, self.run)

    def with_better_signs(self, best: Descent) -> Descent:
        for _ in range(_SIGN_ROUNDS if self._has_signs else 0):
            if (changed := self._changed_signs(best)) is None:
                break
            found = self.compression.descend(changed, self.updates, *_RACE, self.run)
            if found.error >= best.error:
                break
            best = found
        return best

    @property
    def _has_signs(self) -> bool:
        return self.updates[0] == FREE and self.rank > 1

    def _drawn(self, random: np.random.Generator, *, singular: bool) -> Factors:
        """Equal amounts, and a shared factor of the leading singular vectors, or at random in their span."""
        compression, grams = self.compression, self.compression.grams
        shared = leading = compression.spectrum[1][: self.rank]
        if not singular:
            # Random mixtures of the rows of single slices lean towards the components that those slices hold.
            some = grams[random.choice(np.flatnonzero(compression.slices.lengths), self.rank)]
            roots = np.linalg.cholesky(some + 1e-12 * np.eye(len(compression.basis)))
            shared = np.matvec(roots, random.standard_normal(leading.shape)) @ leading.T @ leading
        shared = shared @ compression.basis
        if self.updates[2] == NON_NEGATIVE:
            shared = POSITIVE_FACTOR.start_from(shared, is_random=True)
        shared /= np.linalg.norm(shared, axis=1, keepdims=True) + 1e-300
        sizes = compression.norm * np.sqrt(np.trace(grams, axis1=1, axis2=2) / self.rank)
        return Factors(np.tile(sizes, (self.rank, 1)), np.eye(self.rank), shared)

    def _raced(self, numbered: tuple[int, Factors]) -> Descent:
        """A start, taken far enough to be compared with the others."""
        (number, start), descend, of_shared = numbered, self.compression.descend, self.updates[2]
        if number < _PLAIN_STARTS or number % 2:
            return descend(start, (NON_NEGATIVE, FREE, of_shared), *_RACE, self.run)
        # Signs mean nothing while the profiles are orthogonal. They are then chosen before H can adapt to wrong ones.
        found = descend(start, (NON_NEGATIVE, FIXED, of_shared), *_RACE, self.run)
        for _ in range(_EARLY_ROUNDS if self._has_signs else 0):
            found = descend(found.factors, self.updates, 0.0, _SIGN_SWEEPS, self.run)
            found.factors = self._changed_signs(found) or found.factors
        return self.with_better_signs(descend(found.factors, self.updates, *_RACE, self.run))

    def _is_confirmed(self, raced: Sequence[Descent]) -> bool:
        """A component near the level of the noise can fit that in many ways, so it takes more starts."""
        best, spectrum = raced[0], self.compression.spectrum[0]
        is_repeated = len(raced) > 1 and raced[1].error < 1.002 * best.error + 1e-10
        if not self._leaves_only_noise(best):
            return is_repeated and len(raced) >= _TRUSTED_STARTS
        if spectrum[self.rank - 1] < _CLEAR * spectrum[self.rank :].max(initial=0):
            return len(raced) >= _TRUSTED_STARTS
        return len(raced) >= _PLAIN_STARTS or (is_repeated and not self._has_signs)

    def _leaves_only_noise(self, found: Descent) -> bool:
        """Whether free profiles would fit better by no more than their further unknowns explain of the noise."""
        slices, rank = self.compression.slices, self.rank
        least = max(0.0, 1 - self.compression.spectrum[0][:rank].sum())
        variance = least / max(1, slices.lengths.sum() * (slices.width - rank))
        return bool(found.error - least < 2 * variance * slices.count * rank * (rank - 1) / 2 + 1e-3 * least + 1e-10)

    def _changed_signs(self, best: Descent) -> Factors | None:
        """In each slice, the best change of one amount's sign. The result is `None` if no change helps."""
        kept = self.solve_amounts(best.factors, _SIGN_SWEEPS)
        amounts, errors, least_gain = kept.factors.amounts.copy(), kept.slice_errors.copy(), 1e-7 * best.error + 1e-14
        for trial in self._with_one_sign_changed(kept.factors):
            is_better = trial.slice_errors < errors
            amounts[:, is_better], errors[is_better] = (
                trial.factors.amounts[:, is_better],
                trial.slice_errors[is_better],
            )
        return kept.factors._replace(amounts=amounts) if (kept.slice_errors - errors).sum() > least_gain else None

    def _with_one_sign_changed(self, factors: Factors) -> Iterator[Descent]:
        for signs in 1 - 2 * np.eye(len(factors.mixing)):
            yield self.solve_amounts(factors._replace(amounts=signs[:, None] * factors.amounts), _SIGN_SWEEPS)


def _agree(first: Descent, second: Descent) -> bool:
    """Whether two starts found the same components, but for their signs."""
    pairs = ([np.abs(each.factors.amounts), each.factors.shared] for each in (first, second))
    found = np.abs(congruences(*pairs))
    return bool(min(found.max(0).min(), found.max(1).min()) > 0.9)
