"""Fitting PARAFAC2: compress the slices, fit the compression, and correct its basis against the data.

A sweep takes two passes. The first finds the model's error, and the directions in which the shared factor should move.
The second compresses the slices onto those directions and the shared factor itself. The fit to that compression needs
no pass. So the compression loses nothing in the end: a model that no sweep changes is stationary for the whole data.
Holes are filled from the model in each sweep, as in expectation maximisation.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import inf, log
from typing import Any

import numpy as np

from arraydb_storage import DataError
from arraydb_storage.schema.values import Values

from ..fitting.constraints import Constraints
from ..fitting.convergence import FLOAT64, Estimate, Fitted, Stage, Stopping, Sweeps, converge
from ..kernels.parafac2.direct_fitting import FREE, NON_NEGATIVE
from ..kernels.subspaces.orthonormal import orthonormal
from ..runtime.run import Run
from ..tensors.tensor import Tensor
from .compression import Compression, Descent, Factors
from .model import Parafac2Model, Roles
from .nonnegative_profiles import NonNegativeFit, coupled, mostly_positive
from .slices import Completed, Slices
from .starts import Search

_ROUGH_SWEEPS, _ROUGH_ERROR = (2, 30), 0.01
"""Before the starts are compared, the holes are filled until about this share of their first error is left."""
_LONGEST_STEP = 1.8
"""With holes, the residual is scaled up to stand for all the cells. From 2 on, a row without holes would diverge."""
_ADMM_TOLERANCE, _ADMM_STEPS = 1e-6, 200


def compressed_width(rank: int, width: int) -> int:
    return min(width, 2 * rank)


@dataclass(frozen=True)
class Parafac2Method:
    rank: int
    roles: Roles
    constraints: Constraints
    stopping: Stopping
    seed: int
    starts: int | None
    """`None` for as many as it takes to confirm the best."""
    name_of_slice: Callable[[int], str]
    first_is_singular: bool = True
    earlier: Callable[[Run], Parafac2Model] | None = None
    """Reads a model to start from, which is NaN at the positions that it lacks."""

    def __call__(self, tensor: Tensor, sum_of_squares: float, run: Run) -> Fitted[Parafac2Model]:
        slices = Slices(tensor, sum_of_squares, self.roles, run)
        if len(short := np.flatnonzero((slices.lengths > 0) & (slices.lengths < self.rank))):
            raise DataError(
                f"{self.name_of_slice(short[0])} has values at only {slices.lengths[short[0]]} position(s), which "
                f"cannot hold {self.rank} profiles; lower the rank, or leave that slice out"
            )
        fit, stopping = _Fit(self, slices, run), self.stopping
        if stopping.tightens:  # The more holes there are, the more sweeps like the last one are still to come.
            stopping = replace(stopping, tol=stopping.tol * slices.observed_share**4)
        fitted = converge(fit.start, Parafac2Model, [Stage("PARAFAC2", fit.sweeps, FLOAT64)], stopping, run)
        if fit.has_positive_profiles:
            with slices.completed(coupled(fitted.model, run)) as data:
                fitted.model, fitted.estimate = data.model, fit.estimate(data.squared_error)
        fitted.model.absent = slices.absent if tensor.missing else None
        return fitted


class _Fit:
    def __init__(self, method: Parafac2Method, slices: Slices, run: Run) -> None:
        self.method, self.slices, self.run, self.rank = method, slices, run, method.rank
        self.of_amounts, of_profiles, self.of_shared = (method.constraints[mode] for mode in method.roles)
        self.has_positive_profiles = of_profiles.is_nonnegative
        amounts, shared = (NON_NEGATIVE if each.is_nonnegative else FREE for each in (self.of_amounts, self.of_shared))
        self.updates, self.random = (amounts, FREE, shared), np.random.default_rng(method.seed)
        self.width = compressed_width(self.rank, slices.width)
        self.first_step = min(_LONGEST_STEP, 1 / slices.observed_share)
        self.is_settled = False
        """Whether the last model is the best one for its compression."""

    def estimate(self, squared_error: float) -> Estimate:
        total = self.slices.sum_of_squares
        return Estimate.of(squared_error, 10 * total, total, FLOAT64)

    def start(self) -> Fitted[Parafac2Model]:
        self.run.report("Compressing", 0, 1)
        if self.method.earlier:
            return Fitted(self._from_earlier(self.method.earlier(self.run)))
        search = self._first_search(np.empty((0, self.slices.width)))
        rough = None
        if self.slices.has_holes:
            model = self._model(search, search.best_of(1, self.random, first_is_singular=True).best)
            count = int(np.clip(log(_ROUGH_ERROR, 1 - self.slices.observed_share), *_ROUGH_SWEEPS))
            for sweep in range(count):
                del search
                with self.slices.completed(model, self.first_step) as data:
                    search = self._search(data)
                rough = search.finish(_factors(model))
                model = self._model(search, rough) if sweep + 1 < count else model
        found = search.best_of(self.method.starts, self.random, first_is_singular=self.method.first_is_singular)
        model = self._model(search, rough if rough and rough.error < found.best.error else found.best)
        return Fitted(model, starts=found.starts, agreed=found.agreed, verdict=found.verdict)

    def _from_earlier(self, earlier: Parafac2Model) -> Parafac2Model:
        """The amounts of new slices are solved for first, so that they cannot disturb the rest."""
        is_new = np.isnan(earlier.amounts).any(0)
        known = replace(earlier, amounts=np.nan_to_num(earlier.amounts), shared=np.nan_to_num(earlier.shared))
        # New slices and new columns have no part in the model's gradient, so the basis comes from the data.
        search = self._first_search(known.shared)
        amounts = known.scaled_amounts
        amounts[:, is_new] = (
            np.abs(amounts[:, ~is_new]).mean(1, keepdims=True) if not is_new.all() else known.weights[:, None]
        )
        amounts *= self.slices.lengths > 0
        start = Factors(amounts, earlier.mixing, self.of_shared.start_from(known.shared))
        start = start._replace(amounts=np.abs(amounts) if self.of_amounts.is_nonnegative else amounts)
        best = search.with_better_signs(search.solve_amounts(start, 20))
        return self._model(search, search.finish(best.factors))

    def _first_search(self, known: Values) -> Search:
        """The basis is one step of subspace iteration from the `known` vectors and random ones. Holes count as 0."""
        slices, tensors, scale = self.slices, [self.slices.tensor], 1 / self.slices.observed_share
        if self.width == slices.width:
            basis = np.eye(self.width)
        else:
            guess = np.vstack([known, self.random.standard_normal((self.width - len(known), slices.width))])
            basis = orthonormal(slices.summed(tensors, slices.compressed(tensors, orthonormal(guess))))
        rows = slices.compressed(tensors, scale * basis)
        return Search(
            Compression(slices, rows, basis, scale**2 * slices.sum_of_squares), self.rank, self.updates, self.run
        )

    def _search(self, data: Completed) -> Search:
        """The basis spans the model's shared factor and its gradient."""
        is_whole = self.width == self.slices.width
        basis = np.eye(self.width) if is_whole else orthonormal(np.vstack([data.model.shared, data.right]))
        compression = Compression(self.slices, data.compressed(basis), basis, data.sum_of_squares)
        return Search(compression, self.rank, self.updates, self.run)

    def _model(self, search: Search, descent: Descent) -> Parafac2Model:
        self.is_settled, (amounts, _, shared) = descent.converged, descent.factors
        profiles = search.compression.profiles(descent.factors)
        return Parafac2Model(np.ones(self.rank), amounts, profiles, shared, self.method.roles)

    def sweeps(self, fitted: Fitted[Parafac2Model], dtype: np.dtype[Any]) -> Sweeps[Parafac2Model]:
        model, are_positive, step, before, admm = fitted.model, self.has_positive_profiles, self.first_step, inf, None
        while True:
            with self.slices.completed(model, step) as data:
                error = data.squared_error
                if admm or not are_positive:
                    yield model, self.estimate(error)
                    step, before = (1 + step) / 2 if error > before else step, error
                if self.is_settled and not (are_positive or self.slices.has_holes):
                    yield from self._last_step(data)
                search = self._search(data)
            if are_positive:
                admm = admm or NonNegativeFit(self._mostly_positive(model), self.of_amounts, self.of_shared)
                model = admm.improve(search.compression, _ADMM_TOLERANCE, _ADMM_STEPS, self.run)
            else:
                model = self._model(search, search.finish(_factors(model)))
            del search, data

    def _last_step(self, data: Completed) -> Sweeps[Parafac2Model]:
        """An update of the shared factor needs no further pass. If it gains next to nothing, it counts as a sweep."""
        model = data.model
        shared = self.of_shared.improve(system := model.loadings_gram, data.right, model.shared, 10)
        estimate = self.estimate(self.slices.sum_of_squares + float(np.vdot(system @ shared - 2 * data.right, shared)))
        if estimate.fit - self.estimate(data.squared_error).fit < self.method.stopping.tolerance(estimate.fit) / 2:
            yield replace(model, shared=shared), estimate

    def _mostly_positive(self, model: Parafac2Model) -> Parafac2Model:
        amounts, shared = (not each.is_nonnegative for each in (self.of_amounts, self.of_shared))
        return mostly_positive(model, amounts_are_free=amounts, shared_is_free=shared)


def _factors(model: Parafac2Model) -> Factors:
    return Factors(model.scaled_amounts, model.mixing, model.shared)
