"""The plan for CP_RANKS: one fit for each rank, all on one reading of the source."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any, cast

import numpy as np

from arraydb_operators.cp.matching import DEGENERATE
from arraydb_operators.fitting.convergence import Fitted, fixed
from arraydb_operators.fitting.final_model import Decomposition, decompose
from arraydb_operators.fitting.losses import SQUARED_ERROR
from arraydb_operators.relational.tables.table import Table
from arraydb_operators.runtime.run import Run
from arraydb_operators.tensors.masked.held_out import FOLDS, held_out
from arraydb_operators.tensors.tensor import Tensor
from arraydb_storage.schema.values import Values

from ....models.cp.ranks import COLUMNS, held_out_errors, is_plentiful, rank_row, validation_columns, with_estimates
from ....models.family import ModelValue
from ...logical.fitting.models import GivenModel, ModelPlan
from ...logical.fitting.ranks import RankSweep
from ..cluster_choice import Work
from ..plans import SelfRunning, physical, runs
from .fits import FitModelPlan
from .loadings import filled_table
from .models import PhysicalFits, PhysicalModel
from .tensor_choice import Prepared


@runs(RankSweep)
class RankSweepPlan(PhysicalFits[RankSweep]):
    def __init__(self, node: RankSweep) -> None:
        super().__init__(node)
        self._fits = {each.problem.largest_rank: cast(FitModelPlan, physical(each)) for each in node.fits}
        self._largest = self._fits[max(self._fits)]
        """Its way of reading the source serves every rank."""
        self._models: dict[int, list[ModelPlan]] = {}
        self._columns: dict[str, Any] = {}

    @contextmanager
    def open(self, run: Run) -> Iterator[Table]:
        if not self._columns:
            with self._largest.prepared(run) as source:
                self._remembered = source.remembered(run)
                fits, rows = zip(*(self._fit(rank, source, run) for rank in self._fits), strict=True)
                validated = self._cross_validated(source.array, fits, run)
            self._columns = {
                name: np.array([row[name] for row in rows]) for name in rows[0] if name in COLUMNS
            } | validated
        yield filled_table(self.node, (self._columns[name] for name in COLUMNS))

    def explain(self) -> list[str]:
        node = self.node
        hidden = "single cells" if node.fibres is None else f"fibres along {node.fits[0].outline.dims[node.fibres]}"
        return [f"CP at the ranks {list(self._fits)}", f"held out: {hidden}"]

    def work(self, run: Run) -> Work | None:
        return self._largest.work(run)

    def models(self) -> dict[int, list[ModelPlan]]:
        return self._models

    def _fit(self, rank: int, source: Prepared, run: Run) -> tuple[Decomposition, dict[str, Any]]:
        fit, context, own = self._fits[rank], replace(self._largest.context, rank=rank), run.aside()
        best = fit.fit(source, context, own)
        value = fit.value_of(best, own, self._remembered)
        rivals, model = _Rivals(fit, self._largest, best.rivals, value), GivenModel(value)
        if not self.node.folders:  # A file or the caller's memory may change before they are asked for.
            rivals.score(source, own)
        self._models[rank] = [model, *(_Rival(model, rivals, at) for at in range(len(best.rivals)))]
        for notice in value.record["notices"]:
            logging.getLogger("arraydb").warning("%s at rank %d: %s.", self.node.name, rank, notice)
        return best, rank_row(best, value.record["notices"], source.array if value.loss.is_linear else None, run)

    def _cross_validated(self, array: Tensor, fits: Sequence[Decomposition], run: Run) -> dict[str, Values]:
        """With plenty of cells, one refit from each model will do. Otherwise each fold is refitted from the start."""
        node, largest, ranks = self.node, self._largest, np.array(list(self._fits))
        is_warm, errors = is_plentiful(array, max(self._fits)), [list[float]() for _ in fits]
        count, with_zeros = node.folds or (None if is_warm else FOLDS), largest.node.outline.loss is not SQUARED_ERROR
        with closing(
            held_out(array, count, node.fibres, largest.problem.options.seed, run, with_zeros=with_zeros)
        ) as folds:
            for parts in folds:
                for own, best, (rank, fit) in zip(errors, fits, self._fits.items(), strict=True):
                    context = fit.context_for(parts.rest, replace(largest.context, rank=rank), run)
                    own += held_out_errors(best, fit.problem, parts, is_warm, context, run)
        optimism = is_warm * 2 * ranks * sum(array.shape) / array.observed
        degenerate = np.array([each.summary["min_congruence"] < DEGENERATE for each in fits])
        return validation_columns(ranks, np.array(errors), optimism, degenerate)


class _Rivals:
    """The other starts at one rank. Their true fits take passes over the source, which wait until one is asked for."""

    def __init__(
        self, fit: FitModelPlan, reader: FitModelPlan, starts: Sequence[Fitted[Any]], best: ModelValue
    ) -> None:
        self._fit, self._reader, self._starts, self._remembered = (
            fit,
            reader,
            starts,
            (best.holes, best.steps, best.cell_weights),
        )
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
