"""A start for CP that is nearly the answer: compress to a small Tucker core, fit there, and expand."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod, sqrt

import numpy as np

from arraydb_storage.schema.values import sum_of_squares as squared_norm

from ..fitting.convergence import UNKNOWN, Estimate, Fit, Fitted, Verdict, fixed
from ..fitting.starts import best_of
from ..runtime.run import Run
from ..tensors.dense.tensor import in_memory
from ..tensors.tensor import Tensor
from ..tucker.compressed_tensor import CompressedTensor
from ..tucker.model import TuckerModel
from .algebraic_start import algebraic_start
from .last_step import GAIN_RATIO, LARGEST_GAIN_RATIO
from .model import CpModel
from .plain_starts import random_start
from .starts import Starts, is_clear

Refine = Callable[[Fit[TuckerModel]], Fit[TuckerModel]]

_WEAK = 0.05
"""A basis is refined if noise may have turned its weakest wanted direction by a squared sine above this."""


@dataclass(frozen=True)
class Compressed:
    rank: int
    seed: int
    compress: Fit[TuckerModel]
    refine: Refine | None
    """Improves a compression that was randomised."""
    noise_gain: float
    """How much the randomisation raises the noise against the signal, in energy."""
    fit_core: Callable[[Fit[CpModel], bool], Fit[CpModel]] | None
    """Fits the core from a start, roughly or fully. It is `None` if the core is hardly smaller than the tensor."""
    search: Callable[[Fit[CpModel]], Fit[CpModel]] = lambda fit: fit
    """Adds restarts to a fit of the compression, for as long as that fit is in doubt."""
    starts: int = 1
    agreement: float = 0.0
    """Two rough fits this close are taken to be on their way to the same optimum."""
    race: Starts | None = None
    """Replaces the starts above if their number was given, or if there are constraints."""

    def __call__(self, tensor: Tensor, sum_of_squares: float, run: Run) -> Fitted[CpModel]:
        with run.phase("compress"):
            compressed = self.compress(tensor, sum_of_squares, run.aside())
            if self.refine and self._is_blurred(compressed.model, sum_of_squares):
                compressed = self.refine(fixed(compressed))(tensor, sum_of_squares, run.aside())
        tucker = compressed.model
        with run.phase("core") as stats:
            if self.race and self.race.updates.constraints:
                # Constraints apply to the full factors. The errors are against the compression, so they are discarded.
                stand_in, first = (
                    CompressedTensor(tucker),
                    self._draw(tucker, True, np.random.default_rng(self.seed), run.host),
                )
                best = self.race.race(
                    [_expanded(first, tucker, UNKNOWN).model], stand_in, sum_of_squares, run.host.aside()
                )
                best = self.search(fixed(best))(stand_in, sum_of_squares, run.host.aside()).as_start()
                return replace(best, estimate=UNKNOWN, rivals=[replace(each, estimate=UNKNOWN) for each in best.rivals])
            fitted = self._best_on_core(tucker, sum_of_squares, run.host.aside())
            stats |= {"starts": fitted.starts, "iterations": len(fitted.history)}
        start = _expanded(fitted, tucker, compressed.estimate)
        if (
            self.refine
            and fitted.converged
            and (ratio := self._gain_ratio(fitted, tucker, sum_of_squares)) < LARGEST_GAIN_RATIO
        ):
            start.state = {GAIN_RATIO: ratio}
        return start

    def _gain_ratio(self, fitted: Fitted[CpModel], tucker: TuckerModel, sum_of_squares: float) -> float:
        """Gauss-Newton converges at the rate at which the residual's strongest direction competes with the model's
        weakest. The core's spare directions hold the former, unless it is noise.
        """
        left_out = sum_of_squares - squared_norm(tucker.core)
        in_core = max(0.0, fitted.estimate.squared_error * sum_of_squares - left_out)
        strongest = in_core + _variance(tucker, sum_of_squares) * sum(map(sqrt, tucker.shape)) ** 2
        return strongest / max(1e-300, min(self._weakest_energies(tucker)))

    def _draw(self, tucker: TuckerModel, algebraic: bool, random: "np.random.Generator", run: Run) -> Fitted[CpModel]:
        norm = tucker.magnitude
        start = algebraic_start(tucker.core / norm, self.rank, random, run) if algebraic and norm else None
        if start is None:
            return Fitted(random_start(tucker.core.shape, self.rank, random))
        return Fitted(CpModel(start.weights * norm, start.factors))

    def _best_on_core(self, tucker: TuckerModel, sum_of_squares: float, run: Run) -> Fitted[CpModel]:
        """Try starts until one leaves only noise or two agree.

        The bases are orthonormal, so with the array's norm in place of the core's, each fit is the one to the array.
        """
        core, random = tucker.core, np.random.default_rng(self.seed)
        energy = squared_norm(core)
        spare = sum(
            side * (len(basis) - min(self.rank, len(basis))) for basis in tucker.factors for side in basis.shape[1:]
        )
        floor = 2 * _variance(tucker, sum_of_squares) * (sqrt(core.size) + sqrt(spare)) ** 2 + 1e-12 * energy

        if self.fit_core is None:
            return self._draw(tucker, True, random, run)

        def is_plausible(fitted: Fitted[CpModel]) -> bool:
            if len(fitted.lead_in) + len(fitted.history) <= 3 and is_clear(fitted, sum_of_squares):
                return True
            return fitted.estimate.at_worst * sum_of_squares <= sum_of_squares - energy + floor

        if self.race:
            known = [self._draw(tucker, True, random, run).model for _ in range(1 + self.race.count // 4)]
            best = self.race.race(known, in_memory(core), sum_of_squares, run)
        else:
            fits: list[Fitted[CpModel]] = []
            # The kinds alternate, since algebraic starts may all agree on the same poor optimum.
            while len(fits) < self.starts:
                start = self._draw(tucker, len(fits) % 2 == 0, random, run)
                fits.append(self.fit_core(fixed(start), False)(in_memory(core), sum_of_squares, run))
                fits.sort(key=lambda each: each.estimate.at_worst)
                agree = len(fits) > 1 and abs(fits[0].estimate.fit - fits[1].estimate.fit) < self.agreement
                if agree or is_plausible(fits[0]):
                    break
            best = best_of(fits)
        fit = fixed(replace(best, verdict=Verdict.PLAUSIBLE) if is_plausible(best) else best)
        if core.size < prod(tucker.shape):  # Otherwise nothing was truncated, and the polish costs the same.
            fit = self.fit_core(fit, True)
        return self.search(fit)(in_memory(core), sum_of_squares, run)

    def _is_blurred(self, tucker: TuckerModel, sum_of_squares: float) -> bool:
        variance = _variance(tucker, sum_of_squares) * self.noise_gain
        return any(
            variance * (length - rank) > _WEAK * weakest + 1e-12 * sum_of_squares * self.noise_gain
            for length, rank, weakest in zip(
                tucker.shape, tucker.core.shape, self._weakest_energies(tucker), strict=True
            )
        )

    def _weakest_energies(self, tucker: TuckerModel) -> list[float]:
        """For each mode, the squared singular value of the weakest direction that the model needs."""
        unfoldings = (
            np.moveaxis(tucker.core, mode, 0).reshape(side, -1) for mode, side in enumerate(tucker.core.shape)
        )
        return [float(np.linalg.eigvalsh(rows @ rows.T)[-min(self.rank, len(rows))]) for rows in unfoldings]


def _expanded(fitted: Fitted[CpModel], tucker: TuckerModel, compressing: Estimate) -> Fitted[CpModel]:
    factors = [factor @ basis for factor, basis in zip(fitted.model.factors, tucker.factors, strict=True)]
    estimate = Estimate(fitted.estimate.squared_error, max(fitted.estimate.noise, compressing.noise))
    model, rivals = CpModel(fitted.model.weights, factors), [_expanded(r, tucker, compressing) for r in fitted.rivals]
    return replace(fitted.as_start(), model=model, estimate=estimate, rivals=rivals, converged=False, mode_order=())


def _variance(tucker: TuckerModel, sum_of_squares: float) -> float:
    """The variance of the noise in one cell, assuming that the compression lost only noise."""
    return max(0.0, sum_of_squares - squared_norm(tucker.core)) / max(1, prod(tucker.shape) - tucker.core.size)
