"""The plan for Tucker."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from arraydb_operators.fitting.convergence import Fit
from arraydb_operators.runtime.run import Run
from arraydb_operators.tensors.dimension_tree import Node
from arraydb_operators.tucker.hooi import Hooi
from arraydb_operators.tucker.hosvd import Hosvd
from arraydb_operators.tucker.model import TuckerModel, model_bytes
from arraydb_storage import QueryError
from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values

from ...options import number, one_of, one_or_list, option, positive
from ...planner.binder.operands import as_array
from ...planner.logical.plans import Plan
from ...planner.physical.dimension_trees.operation_counts import TuckerOperations
from ...planner.physical.dimension_trees.search import flat_tree, mask_of
from ...planner.physical.dimension_trees.time_costs import Layout, TuckerTime
from ...planner.physical.explain import draw_routes
from ...planner.physical.fitting.fit import Decompose
from ...planner.physical.fitting.model_plans import ModelPlan
from ...runtime.settings import Settings
from ..options import FitOptions
from ..planning_context import Route, Situation
from ..projection import inherited_ranks, with_inherited_constraints
from .general_method import General
from .starts import routes

_LIKELY_RANK = 10


@dataclass(frozen=True, kw_only=True)
class TuckerOptions(FitOptions):
    rank: int | Shape | None = option(one_or_list(positive), "the core's shape, or one length for all its modes", None)
    error: float | None = option(
        number(lambda error: 0 < error < 1, "between 0 and 1"), "instead of rank: the largest relative error", None
    )
    method: str = option(one_of("auto", "hooi", "hosvd"), "the algorithm", "auto")


class Tucker(Decompose):
    kind = "tucker"

    def __init__(self, source: Plan, options: TuckerOptions, settings: Settings) -> None:
        options = with_inherited_constraints(source, options)
        self.ranks = _ranks(source, options)
        size = model_bytes(self.ranks or (1,) * len(source.shape), source.shape)
        super().__init__(source, options, settings, size, "the core and the factors")
        if self.ranks:  # New samples may be fewer than their model's rank.
            self.ranks = tuple(map(min, self.ranks, source.shape))
        self.hosvd = Hosvd(
            self.ranks or (None,) * len(source.shape), options.error or 0.0, tuple(range(len(source.shape)))
        )
        self.iterates = options.method == "hooi" or (options.method == "auto" and self.ranks is not None)
        self._has_start = options.init not in (None, "svd")
        for name, asked in ("init", self._has_start), ("nonnegative", options.nonnegative), ("starts", options.starts):
            if asked and (not self.iterates or self.ranks is None):
                raise QueryError(f"{name} needs rank, and a method that iterates")
        self._nonnegative_core = len(self.nonnegative) == len(source.shape)

    def method(self, situation: Situation) -> Fit[TuckerModel]:
        init, general = self.options.init, self._general(situation)
        read = self._given_factors if self._has_start else None
        if self.ranks is None and situation.marks:
            return general.by_error(self.hosvd.error)
        if general.situation.is_general:
            return general.method(read, self.iterates)
        if not self.iterates:
            return self.hosvd
        if read:
            start = general.given_start(read)
        else:
            start = self._routes()[0].start if init is None and self.ranks else self.hosvd
        return Hooi(situation.tucker_tree, start, situation.stopping)

    def _routes(self) -> list[Route]:
        return routes(self.situation, self.ranks or (), self.options.method == "auto")

    def _general(self, situation: Situation) -> General:
        return General(situation, self.ranks or (), self._nonnegative_core)

    def sparse_sweep_time(self, layout: Layout) -> float:
        time = TuckerTime(layout, self.ranks or tuple(min(side, _LIKELY_RANK) for side in layout.shape))
        return time.of(flat_tree(time))

    def _given_factors(self, run: Run) -> list[Values]:
        ranks, random = self.ranks or (), np.random.default_rng(self.options.seed)
        if self.given:
            return [factor[:rank] for factor, rank in zip(self.read_given(run), ranks, strict=True)]
        return list(map(random.standard_normal, zip(ranks, self.source.shape, strict=True)))

    def explain(self) -> list[str]:
        general = self._general(self.situation)
        holes = [f"if cells are NULL: {general.with_holes}"]
        if not self.iterates or self.ranks is None:
            return [
                *self.heading("HOSVD, then HOOI" if self.iterates else "HOSVD"),
                "passes over the array: at least 2",
                *holes,
            ]
        tree, time = self.situation.tucker_tree(self.ranks), self.situation.tucker_time(self.ranks)

        def path_bytes(node: Node) -> int:
            return max(
                (time.node_bytes(mask_of(child.modes)) + path_bytes(child) for child in node.children), default=0
            )

        operations = TuckerOperations(self.source.shape, self.ranks)
        if general.situation.is_general:
            lines = [*self.heading(general.name), *general.explain(self._has_start)]
        else:
            lines = [*self.heading(general.name), *draw_routes(self._routes() if self.options.init is None else [])]
        return [*lines, *holes, *self.explain_tree(tree, operations, time, path_bytes(tree))]


def _ranks(source: Plan, options: TuckerOptions) -> Shape | None:
    given = inherited_ranks(source, options.init) if options.rank is None and options.error is None else options.rank
    if (given is None) == (options.error is None):
        raise QueryError("give either rank, the shape of the core, or error, the largest relative error")
    if given is None:
        return None
    ranks = (given,) * len(source.shape) if isinstance(given, int) else given
    if len(ranks) != len(source.shape):
        raise QueryError(f"rank has {len(ranks)} entries, but {source.name} has {len(source.shape)} modes")
    for mode, (dimension, rank) in enumerate(zip(source.schema.dimensions, ranks, strict=True)):
        if rank > dimension.length > 0 and not (options.fixed and isinstance(options.init, ModelPlan)):
            raise QueryError(
                f"mode {mode} ('{dimension.name}') allows a rank of at most {dimension.length}, not {rank}"
            )
    return ranks


def bind_tucker(settings: Settings, options: TuckerOptions, array: Any) -> Tucker:
    return Tucker(as_array(array), options, settings)
