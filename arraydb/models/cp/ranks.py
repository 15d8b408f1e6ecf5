"""CP_RANKS: one row for each rank, with what speaks for it or against."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from math import nan
from typing import Any

import numpy as np

from arraydb_operators.cp.als import estimated
from arraydb_operators.cp.consistency import core_consistency
from arraydb_operators.cp.matching import DEGENERATE
from arraydb_operators.cp.model import CpModel
from arraydb_operators.fitting.convergence import Fitted, Stopping, fixed
from arraydb_operators.fitting.final_model import Decomposition, decompose
from arraydb_operators.relational.tables.table import MemoryTable, Table
from arraydb_operators.runtime.run import Run
from arraydb_operators.tensors.masked.held_out import HeldOut, held_out
from arraydb_operators.tensors.masked.tensor import MaskedTensor
from arraydb_operators.tensors.sparse.tensor import SparseTensor
from arraydb_storage import Block, QueryError, Vector
from arraydb_storage.schema.types import DTYPES

from ...options import list_of, option, positive
from ...planner.binder.operands import as_array
from ...planner.logical.plans import Plan
from ...planner.physical.distribution import Work
from ...planner.physical.fitting.intake import Prepared
from ...planner.physical.fitting.model_plans import GivenModel, ModelPlan, RanksPlan
from ...runtime.settings import Settings
from ..planning_context import DEFAULT_STARTS
from .family import Cp, CpMethodOptions, CpOptions
from .general_method import general

COLUMNS = {
    "rank": "int64", "fit": "float64", "core_consistency": "float64", "starts": "int64", "agreed": "int64",
    "held_out_error": "float64", "degenerate": "bool", "converged": "bool", "notices": "text",
}  # fmt: skip
_REFIT = Stopping(1e-5, 100, tightens=True)
_CELLS_PER_NUMBER = 50
"""With this many, a model cannot remember single cells, so the fit without the hidden ones may begin from it."""


@dataclass(frozen=True, kw_only=True)
class RanksOptions(CpMethodOptions):
    ranks: tuple[int, ...] = option(list_of(positive), "the ranks to try")


class CpRanks(RanksPlan):
    def __init__(self, source: Plan, options: RanksOptions, settings: Settings) -> None:
        if not options.ranks or len(set(options.ranks)) < len(options.ranks):
            raise QueryError("ranks lists one or more ranks, each once")
        if options.gives_factors:
            raise QueryError("init can only be 'random' or 'svd' here, since a model has one rank")
        shared: dict[str, Any] = {each.name: getattr(options, each.name) for each in fields(CpMethodOptions)}
        shared["starts"] = options.starts or (None if options.method == "2pcp" else DEFAULT_STARTS)
        self._plans = {rank: Cp(source, CpOptions(rank=rank, **shared), settings) for rank in options.ranks}
        self._largest = self._plans[max(self._plans)]
        """Its intake serves every rank."""
        self.name, self.inputs = f"CP_RANKS({source.name})", [source]
        self.columns, self.outline = tuple(COLUMNS), _table([])
        self._models: dict[int, list[ModelPlan]] = {}
        self._rows: list[tuple[Any, ...]] = []

    @contextmanager
    def open(self, run: Run) -> Iterator[Table]:
        largest = self._largest
        if not self._rows:
            with (
                largest.intake.prepared(run, largest.goes_to_cluster) as source,
                held_out(source.array, largest.options.seed, run) as hidden,
            ):
                self._remembered = source.remembered(run)
                self._rows = [self._row(plan, source, hidden, run) for plan in self._plans.values()]
        yield _table(self._rows)

    def explain(self) -> list[str]:
        return [f"CP at the ranks {list(self._plans)}"]

    def work(self, run: Run) -> Work | None:
        return self._largest.work(run)

    def models(self) -> dict[int, list[ModelPlan]]:
        return self._models

    def _row(self, plan: Cp, source: Prepared, hidden: HeldOut | None, run: Run) -> tuple[Any, ...]:
        array, squares, _ = source
        situation, own = replace(self._largest.situation, rank=plan.rank), run.aside()
        best = plan.fit(array, squares, own, situation)
        rivals = [decompose(array, squares, fixed(each), own, plan.constraints) for each in _scored(best, source, own)]
        ordered = (best, *sorted(rivals, key=lambda each: -each.summary["fit"]))
        values = [plan.value_of(each, own, self._remembered) for each in ordered]
        self._models[plan.rank], notices = list(map(GivenModel, values)), values[0].record["notices"]
        for notice in notices:
            logging.getLogger("arraydb").warning("%s at rank %d: %s.", self.name, plan.rank, notice)
        first, *factors = (np.nan_to_num(each) for each in best.model.astype(float).arrays)
        model, summary, error = CpModel(first, factors), best.summary, nan
        if hidden is not None:
            is_warm = hidden.rest.observed >= _CELLS_PER_NUMBER * plan.rank * sum(array.shape)
            without = plan.with_holes(situation, hidden.rest, run)
            without = replace(without, stopping=_REFIT, asked_starts=1 if is_warm else None, searches=False)
            refit = general(without, fixed(Fitted(model)) if is_warm else None, plain=False)
            refitted = refit(hidden.rest, hidden.rest.squared_norm(run), run.aside())
            error = hidden.error(refitted.model, run)
        degenerate, consistency = summary["min_congruence"] < DEGENERATE, core_consistency(array, model, run)
        return (
            plan.rank,
            summary["fit"],
            consistency,
            summary["starts"],
            summary["agreed"],
            error,
            degenerate,
            summary["converged"],
            ". ".join(notices),
        )


def _scored(best: Decomposition, source: Prepared, run: Run) -> Iterator[Fitted[CpModel]]:
    """Its rivals. Those that raced on a compression share passes to learn their errors, instead of taking one each."""
    array, squares, _ = source
    together = max(1, run.spare_bytes // (4 * sum(each.nbytes for each in best.model.astype(float).arrays)))
    for some in (best.rivals[at : at + together] for at in range(0, len(best.rivals), together)):
        if isinstance(array, MaskedTensor | SparseTensor) or all(each.estimate.trusted for each in some):
            yield from some
        else:
            found = estimated(array, squares, [each.model for each in some], run)
            yield from (replace(each, estimate=estimate) for each, estimate in zip(some, found, strict=True))


def _table(rows: list[tuple[Any, ...]]) -> Table:
    types = list(COLUMNS.values())
    vectors = {n: Vector(np.array([row[n] for row in rows], DTYPES[type])) for n, type in enumerate(types)}
    return MemoryTable(types, Block((len(rows),), vectors))


def bind_cp_ranks(settings: Settings, options: RanksOptions, array: Any) -> CpRanks:
    return CpRanks(as_array(array), options, settings)
