"""Assembling a Tucker fit: its starts, the sweeps that suit its holes and constraints, and its restarts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import inf

import numpy as np

from arraydb_operators.arrays.chunked import other_modes
from arraydb_operators.cp.start_for_tucker import FromCp
from arraydb_operators.fitting.convergence import Fit, Fitted, Stopping, fixed
from arraydb_operators.fitting.invention import may_invent
from arraydb_operators.fitting.least_invention import LeastInvention
from arraydb_operators.fitting.restarts import TRUSTED_SWEEPS, Search
from arraydb_operators.runtime.run import Run
from arraydb_operators.tensors.tensor import Tensor
from arraydb_operators.tucker.growth import ROUGHLY, Growth, on_bases
from arraydb_operators.tucker.hals import Hals
from arraydb_operators.tucker.hooi import Hooi, orthonormal_start
from arraydb_operators.tucker.lbfgs import Descent
from arraydb_operators.tucker.model import TuckerModel, model_bytes
from arraydb_operators.tucker.starts import GivenStart, TuckerStarts
from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values

from ..cp.restarts import most_restarts, wide_fit, widened
from ..family import ReadFactors
from ..hosvd_routes import Route
from ..initial_factors import with_mean_rows
from ..method import MethodPlanner
from ..planning_context import TreeChoice
from .routes import routes, widths_for

_RACE = Stopping(2e-6, 80, tightens=True)
_COMPRESSING, _ONE_SWEEP = Stopping(1e-4, 4), Stopping(0, 1)


@dataclass(frozen=True)
class TuckerPlanner(MethodPlanner):
    ranks: Shape
    """Empty if the start chooses them."""
    nonnegative_core: bool
    is_automatic: bool
    """Whether the method is left to us, so that its start may be random and its sweeps need not be the textbook's."""
    iterates: bool

    @property
    def name(self) -> str:
        if self.context.marks:
            return "HALS on the imputed array" if self._is_bounded else "L-BFGS on the observed cells"
        if self.context.constraints:
            return "extrapolated HALS" if self._is_bounded else "extrapolated ALS"
        return "HOOI" if self.ranks else "HOSVD, then HOOI"

    def routes(self) -> Sequence[Route]:
        return routes(self.context, self.ranks, self.is_automatic)

    def general_start(self, given: Fit[TuckerModel] | None) -> tuple[Fit[TuckerModel], Sequence[str]]:
        lines, count = ["nonnegative core"] * self.nonnegative_core, self.context.asked_starts or 1
        if count == 1 and (given or (self.context.marks and not self._is_bounded)):
            return given or partial(self.growth.start, self.ranks), lines
        widths = list(widths_for(self.context, self.ranks)[0])
        return self._starts(given), [*lines, f"starts: {count}, on a compression to {widths}"]

    def tree(self) -> TreeChoice | None:
        context, ranks = self.context, self.ranks
        if not ranks:
            return None
        operations = context.trees.tucker_operations(context.layout.shape, ranks)
        return TreeChoice(context.tucker_tree(ranks), operations, context.tucker_time(ranks))

    def finish(self, start: Fit[TuckerModel]) -> Fit[TuckerModel]:
        context = self.context
        if self._is_bounded or (context.constraints and not context.marks):
            return partial(self._hals(context.stopping).after, start)
        if context.marks and context.constraints.fixed:
            return Descent(context.tucker_tree, start, context.stopping, context.constraints.fixed)
        if context.marks:
            return self._on_observed(
                start, replace(context.stopping, tightens_near_one=True) if self.iterates else ROUGHLY
            )
        return Hooi(context.tucker_tree, start, context.stopping, accelerated=self.is_automatic)

    def _on_observed(self, start: Fit[TuckerModel], stopping: Stopping) -> Fit[TuckerModel]:
        """HALS has no penalty, so a non-negative model relies on this fit to keep its values in the holes small."""
        fit = self._descent(start, stopping)
        return LeastInvention(fit, may_invent, self._descent) if self.context.avoids_invention else fit

    def _descent(self, start: Fit[TuckerModel], stopping: Stopping, shrinkage: float = 0.0) -> Descent:
        return Descent(self.context.tucker_tree, start, stopping, shrinkage=shrinkage)

    def with_restarts(self, fit: Fit[TuckerModel], start: Fit[TuckerModel]) -> Fit[TuckerModel]:
        """With holes, a fit that is in doubt is restarted from a wide CP model."""
        context = self.context
        if not context.marks:
            return fit

        def restart(best: Fitted[TuckerModel], number: int) -> Fit[TuckerModel]:
            wide = widened(context)
            start = FromCp(wide_fit(wide, best.estimate.fit, number), self.ranks, context.room - wide.room)
            if self._is_bounded:
                return self.finish(replace(self._starts(None), compress=start, count=1))
            return self.finish(start)

        def affordable() -> int:
            return 0 if widened(context) is context else most_restarts(context)

        # HALS needs many sweeps even on an easy problem.
        trusted_sweeps = inf if self._is_bounded and not context.is_scarce else TRUSTED_SWEEPS
        return Search(fit, restart, affordable, trusted_sweeps, context.asked_starts)

    def given_start(self, read: ReadFactors) -> Fit[TuckerModel]:
        if self.context.constraints:
            return GivenStart(read, lambda factors: partial(self._spanned, factors), self._hals(_RACE))
        return lambda array, sum_of_squares, run: self._spanned(read(run), array, sum_of_squares, run)

    def _spanned(self, given: list[Values], array: Tensor, squares: float, run: Run) -> Fitted[TuckerModel]:
        """Modes with new rows, or beside fixed ones, are solved for before they can disturb the rest."""
        context, constraints = self.context, self.context.constraints
        kept = constraints.fixed or tuple(mode for mode, factor in enumerate(given) if not np.isnan(factor).any())
        start = orthonormal_start(
            [np.nan_to_num(factor) if mode in kept else with_mean_rows(factor) for mode, factor in enumerate(given)]
        )
        if other_modes(array.order, kept) or (constraints and not array.missing):
            solving = Hooi(context.tucker_tree, fixed(start), _ONE_SWEEP, kept)
            start = Fitted(solving(array.filled(squares)[0], squares, run.aside()).model)
        if not array.missing:
            return start
        start = Fitted(on_bases(start.model.factors, constraints.fixed, array, run))
        if not self._is_bounded:
            return start
        return Descent(context.tucker_tree, fixed(start), ROUGHLY, constraints.fixed)(array, squares, run.aside())

    @property
    def _is_bounded(self) -> bool:
        return bool(self.context.constraints.nonnegative or self.nonnegative_core)

    @property
    def growth(self) -> Growth:
        return Growth(self.context.tucker_tree, self._quick)

    def _quick(self, ranks: Shape, stopping: Stopping = _ONE_SWEEP) -> Fit[TuckerModel]:
        return Hooi(self.context.tucker_tree, routes(self.context, ranks)[0].start, stopping)

    def _hals(self, stopping: Stopping) -> Hals:
        context = self.context
        return Hals(context.tucker_tree(self.ranks), context.constraints, self.nonnegative_core, stopping)

    def _starts(self, given: Fit[TuckerModel] | None) -> TuckerStarts:
        context = self.context
        widths, extra = widths_for(context, self.ranks)
        compress = self._quick(widths, _COMPRESSING)
        if context.marks:
            compress = self._on_observed(partial(self.growth.start, widths), ROUGHLY)
        extra += 2 * model_bytes(self.ranks, context.layout.shape)
        return TuckerStarts(
            self.ranks, context.asked_starts or 1, context.seed, compress, self._hals(_RACE), extra, given
        )
