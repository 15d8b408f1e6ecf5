"""The plan for CP."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from arraydb_operators.cp.als import Als
from arraydb_operators.cp.model import CpModel
from arraydb_operators.cp.plain_starts import Drawn
from arraydb_operators.fitting.convergence import Fit, Fitted, Stopping, fixed
from arraydb_operators.runtime.run import Run
from arraydb_operators.tensors.dense.mttkrps import path_cells
from arraydb_operators.tensors.tensor import Tensor
from arraydb_operators.two_phase.schedules import SCHEDULES
from arraydb_storage import LimitError, QueryError
from arraydb_storage.grid import Shape
from arraydb_storage.system.sizes import format_size

from ...options import number, one_of, one_or_list, option, positive, whole_number
from ...planner.binder.operands import as_array
from ...planner.logical.plans import Plan
from ...planner.physical.dimension_trees.operation_counts import CpOperations
from ...planner.physical.dimension_trees.search import flat_tree
from ...planner.physical.dimension_trees.time_costs import CpTime, Layout
from ...planner.physical.explain import draw_routes
from ...planner.physical.fitting.fit import Decompose
from ...runtime.settings import Settings
from ..initial_factors import with_mean_rows
from ..options import FitOptions
from ..planning_context import Situation
from ..projection import with_inherited_constraints
from .automatic_method import automatic, routes
from .general_method import general, on_whole, start_count
from .sweeps import finish
from .two_phase import TwoPhasePlan

DEFAULT_POLISH = 5


@dataclass(frozen=True, kw_only=True)
class CpMethodOptions(FitOptions):
    method: str = option(one_of("auto", "als", "2pcp"), "the algorithm", "auto")
    blocks: int | Shape | None = option(one_or_list(positive), "2PCP: the partitions of each mode", None)
    schedule: str | None = option(one_of(*SCHEDULES), "2PCP: the order of phase 2's updates", None)
    buffer: float | None = option(
        number(lambda share: 0 < share <= 1, "above 0 and at most 1"),
        "2PCP: the resident share of phase 2's data",
        None,
    )
    polish: int | None = option(whole_number(0), "2PCP: the most exact sweeps at the end", None)


@dataclass(frozen=True, kw_only=True)
class CpOptions(CpMethodOptions):
    rank: int = option(positive, "the number of components")


class Cp(Decompose):
    kind = "cp"
    options: CpOptions

    def __init__(self, source: Plan, options: CpOptions, settings: Settings) -> None:
        options = with_inherited_constraints(source, options)
        self.rank, self.ranks = options.rank, (options.rank,) * len(source.shape)
        model_bytes = 8 * self.rank * (sum(source.shape) + (len(source.shape) + 3) * self.rank // 3)
        super().__init__(source, options, settings, model_bytes, "the factors")
        self._polish = DEFAULT_POLISH if options.polish is None else options.polish
        self._two_phase = None
        if options.tree == "balanced":
            needed = 8 * self.rank * path_cells(self.situation.cp_tree(), source.shape)
            if needed > self.situation.node_room + self.limit // 4:
                raise LimitError(
                    f"the balanced tree needs {format_size(needed)}; raise memory_limit, or drop the option"
                )
        if len(self.constraints.fixed) == len(source.shape):
            raise QueryError("fixed leaves no mode to fit")
        if options.method == "2pcp":
            self._two_phase = TwoPhasePlan(self.situation, options.blocks, options.schedule, options.buffer)
        for name in ("blocks", "schedule", "buffer", "polish"):
            if not self._two_phase and getattr(options, name) is not None:
                raise QueryError(f"{name} is an option of 2PCP; add method => '2pcp'")

    def method(self, situation: Situation) -> Fit[CpModel]:
        init = self.options.init
        start = (
            partial(self._given_start, situation)
            if self.given
            else Drawn(situation.rank, situation.seed, singular=init == "svd")
        )
        if situation.is_general:
            given = None if init is None else start if self.given else on_whole(start)
            return general(situation, given, self.options.is_plain)
        if self._two_phase:
            two_phase = self._two_phase.method(automatic, None if init is None else start)
            stopping = replace(situation.stopping, max_iter=self._polish)
            return Als(situation.cp_tree(), two_phase, stopping) if self._polish else two_phase
        if self.options.method == "als":
            return Als(situation.cp_tree(), start, situation.stopping)
        return automatic(situation) if init is None else finish(situation, start)

    def sparse_sweep_time(self, layout: Layout) -> float:
        time = CpTime(layout, self.rank)
        return time.of(flat_tree(time))

    def _given_start(self, situation: Situation, array: Tensor, sum_of_squares: float, run: Run) -> Fitted[CpModel]:
        """Rows that are new are solved for before they can disturb the rest."""
        factors = self.read_given(run)
        grown = [mode for mode, factor in enumerate(factors) if np.isnan(factor).any()]
        whole = [
            np.nan_to_num(each) if mode in self.constraints.fixed else with_mean_rows(each)
            for mode, each in enumerate(factors)
        ]
        start = Fitted(CpModel(np.ones(self.rank), whole))
        if not set(grown) - set(self.constraints.fixed):
            return start
        kept = tuple(mode for mode in range(len(factors)) if mode not in grown or mode in self.constraints.fixed)
        solving = replace(situation, constraints=self.constraints.fixing(kept), stopping=Stopping(0, 1), asked_starts=1)
        return Fitted(general(solving, fixed(start), plain=True)(array, sum_of_squares, run.aside()).model)

    def explain(self) -> list[str]:
        situation, shape, rank = self.situation, self.source.shape, self.rank
        if situation.is_general:
            plain = self.options.is_plain
            count = start_count(situation, searches=not plain and self.options.init is None)
            lines = [*self.heading("ALS" if plain else "extrapolated ALS"), f"starts: {count}"]
        elif self._two_phase:
            lines = [*self.heading("2PCP"), *self._two_phase.explain(), f"polish: at most {self._polish} sweeps"]
            if not self._polish:
                return lines
        elif self.options.method == "als":
            lines = self.heading("ALS")
        else:
            considered = routes(situation) if self.options.init is None else []
            lines = [*self.heading("ALS, then Gauss-Newton if that crawls"), *draw_routes(considered)]
        tree, costs = situation.cp_tree(), (CpOperations(shape, rank), CpTime(situation.layout, rank))
        return [*lines, *self.explain_tree(tree, *costs, 8 * rank * path_cells(tree, shape))]


def bind_cp(settings: Settings, options: CpOptions, array: Any) -> Cp:
    return Cp(as_array(array), options, settings)
