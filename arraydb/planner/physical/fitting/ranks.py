"""The plan for CP_RANKS: one fit for each rank, all on one reading of the source."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, cast

import numpy as np

from arraydb_operators.fitting.convergence import Fitted, fixed
from arraydb_operators.fitting.final_model import decompose
from arraydb_operators.fitting.losses import SQUARED_ERROR
from arraydb_operators.relational.tables.table import Table
from arraydb_operators.runtime.run import Run
from arraydb_operators.tensors.masked.held_out import HeldOut, held_out

from ....models.cp.ranks import held_out_error, rank_row, with_estimates
from ....models.family import ModelValue
from ...logical.fitting.models import GivenModel, ModelPlan
from ...logical.fitting.ranks import RankSweep
from ..cluster_choice import Work
from ..plans import SelfRunning, physical, runs
from .fits import FitModelPlan
from .loadings import filled_table
from .models import PhysicalModel, PhysicalRanks
from .tensor_choice import Prepared


@runs(RankSweep)
class RankSweepPlan(PhysicalRanks[RankSweep]):
    def __init__(self, node: RankSweep) -> None:
        super().__init__(node)
        self._fits = {each.problem.largest_rank: cast(FitModelPlan, physical(each)) for each in node.fits}
        self._largest = self._fits[max(self._fits)]
        """Its way of reading the source serves every rank."""
        self._models: dict[int, list[ModelPlan]] = {}
        self._rows: list[tuple[Any, ...]] = []

    @contextmanager
    def open(self, run: Run) -> Iterator[Table]:
        if not self._rows:
            seed, loss = self._largest.problem.options.seed, self._largest.node.outline.loss
            with (
                self._largest.prepared(run) as source,
                held_out(source.array, seed, run, with_zeros=loss is not SQUARED_ERROR) as hidden,
            ):
                self._remembered = source.remembered(run)
                self._rows = [self._row(rank, source, hidden, run) for rank in self._fits]
        yield filled_table(self.node, map(np.array, zip(*self._rows, strict=True)))

    def explain(self) -> list[str]:
        return [f"CP at the ranks {list(self._fits)}"]

    def work(self, run: Run) -> Work | None:
        return self._largest.work(run)

    def models(self) -> dict[int, list[ModelPlan]]:
        return self._models

    def _row(self, rank: int, source: Prepared, hidden: HeldOut | None, run: Run) -> tuple[Any, ...]:
        fit, context, own = self._fits[rank], replace(self._largest.context, rank=rank), run.aside()
        best = fit.fit(source, context, own)
        value = fit.value_of(best, own, self._remembered)
        rivals, model = _Rivals(fit, self._largest, best.rivals, value), GivenModel(value)
        if not self.node.folders:  # A file or the caller's memory may change before they are asked for.
            rivals.score(source, own)
        self._models[rank] = [model, *(_Rival(model, rivals, at) for at in range(len(best.rivals)))]
        for notice in value.record["notices"]:
            logging.getLogger("arraydb").warning("%s at rank %d: %s.", self.node.name, rank, notice)
        error = (
            held_out_error(best, fit.problem, hidden, fit.context_for(hidden.rest, context, run), run)
            if hidden
            else np.nan
        )
        return rank_row(best, value.record["notices"], error, source.array if value.loss.is_linear else None, run)


class _Rivals:
    """The other starts at one rank. Their true fits take passes over the source, which wait until one is asked for."""

    def __init__(
        self, fit: FitModelPlan, reader: FitModelPlan, starts: Sequence[Fitted[Any]], best: ModelValue
    ) -> None:
        self._fit, self._reader, self._starts, self._remembered = fit, reader, starts, (best.holes, best.steps)
        self._scored: list[ModelValue] = []

    def best_first(self, run: Run) -> list[ModelValue]:
        if not self._scored:
            with self._reader.prepared(run) as source:
                self.score(source, run.aside())
        return self._scored

    def score(self, source: Prepared, run: Run) -> None:
        array, squares, constraints = source.array, source.sum_of_squares, self._fit.problem.constraints
        loss = self._fit.node.outline.loss
        is_plain = loss is SQUARED_ERROR and not array.weights
        starts = with_estimates(self._starts, array, squares, run) if is_plain else self._starts
        results = [decompose(array, squares, fixed(each), run, constraints, loss) for each in starts]
        if not constraints.has_penalties:  # Otherwise they keep the order of their penalised objectives.
            results.sort(key=lambda each: each.summary["objective"])
        self._scored = [self._fit.value_of(each, run, self._remembered) for each in results]


class _Rival(SelfRunning, PhysicalModel[Any], ModelPlan):
    def __init__(self, best: ModelPlan, rivals: _Rivals, place: int) -> None:
        self.name, self.outline, self._rivals, self._place = best.name, best.outline, rivals, place

    @contextmanager
    def open(self, run: Run) -> Iterator[ModelValue]:
        yield self._rivals.best_first(run)[self._place]

    def explain(self) -> list[str]:
        return ["Another start of CP_RANKS"]
