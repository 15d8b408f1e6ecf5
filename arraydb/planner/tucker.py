"""The plan for Tucker."""

from dataclasses import dataclass
from math import prod
from operator import mul
from typing import Any

import numpy as np

from arraydb_operators.chunked import ChunkedArray
from arraydb_operators.convergence import Fit, Fitted
from arraydb_operators.run import Run
from arraydb_operators.tensor.tree import Node
from arraydb_operators.tucker.hooi import Hooi, orthonormal_start
from arraydb_operators.tucker.hosvd import Hosvd
from arraydb_operators.tucker.model import TuckerModel
from arraydb_operators.tucker.widened import WIDE_SWEEPS, Widened
from arraydb_storage import QueryError
from arraydb_storage.grid import Shape

from ..options import number, one_of, one_or_list, option, positive
from .costs import Layout, TuckerTime
from .decompositions import Decompose, FitOptions
from .explain import draw_routes
from .operands import as_array
from .operations import TuckerOperations
from .plans import Plan
from .settings import Settings
from .situation import Route, Situation, oversampled
from .trees import flat_tree, mask_of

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
        self.ranks = _ranks(source, options)
        model_bytes = _model_bytes(self.ranks or (1,) * len(source.shape), source.shape)
        super().__init__(source, options, settings, model_bytes, "the core and the factors")
        self.hosvd = Hosvd(
            self.ranks or (None,) * len(source.shape), options.error or 0.0, tuple(range(len(source.shape)))
        )
        self.iterates = options.method == "hooi" or (options.method == "auto" and self.ranks is not None)
        if options.init not in (None, "svd") and (not self.iterates or self.ranks is None):
            raise QueryError("init needs rank, and a method that iterates")

    def method(self, situation: Situation) -> Fit[TuckerModel]:
        if situation.marks or situation.constraints or situation.asked_starts:
            raise QueryError("TUCKER takes no holes, constraints or starts")
        init = self.options.init
        if not self.iterates:
            return self.hosvd
        start = self._routes()[0].start if init is None else self.hosvd if init == "svd" else self._given_start
        return Hooi(situation.tucker_tree, start, situation.stopping)

    def sparse_sweep_time(self, layout: Layout) -> float:
        time = TuckerTime(layout, self.ranks or tuple(min(side, _LIKELY_RANK) for side in layout.shape))
        return time.of(flat_tree(time))

    def _routes(self) -> list[Route]:
        """The starts, quickest first, with the sweeps that each is taken to need."""
        situation, ranks = self.situation, self.ranks
        if ranks is None:
            return [Route(0, "HOSVD", self.hosvd)]
        tree = situation.tucker_tree(ranks)
        sweep = situation.tucker_time(ranks).per_sweep(tree)
        routes = [Route(situation.hosvd_time(ranks) + 2 * sweep, "HOSVD", situation.quick_hosvd(ranks))]
        randomised = self.options.method == "auto" and not situation.is_small
        if randomised and situation.is_sparse:
            routes.append(self._widened(ranks, 2.5 * sweep))
        elif randomised and (sketch := situation.sketch(ranks, oversampled(max(ranks)), tree.mode_order)):
            routes.append(Route(situation.sketch_time(sketch) + 2.5 * sweep, "randomised HOSVD", sketch.start))
        return sorted(routes, key=lambda route: route.nanoseconds)

    def _widened(self, ranks: Shape, rest: float) -> Route:
        situation, shape = self.situation, self.source.shape
        widths = tuple(map(min, map(oversampled, ranks), shape))
        extra = 3 * (_model_bytes(widths, shape) - _model_bytes(ranks, shape))
        widths, extra = (widths, extra) if extra <= situation.room // 2 else (ranks, 0)
        time = WIDE_SWEEPS * situation.tucker_time(widths).per_sweep(situation.tucker_tree(widths))
        start = Widened(situation.tucker_tree, ranks, widths, situation.seed, extra)
        return Route(time + rest, f"HOOI at rank {list(widths)}", start)

    def _given_start(self, array: ChunkedArray, sum_of_squares: float, run: Run) -> Fitted[TuckerModel]:
        random, sizes = np.random.default_rng(self.options.seed), zip(self.ranks or (), array.shape, strict=True)
        return orthonormal_start(self.read_given(run) if self.given else list(map(random.standard_normal, sizes)))

    def explain(self) -> list[str]:
        if not self.iterates or self.ranks is None:
            return [
                *self.heading("HOSVD, then HOOI" if self.iterates else "HOSVD"),
                "passes over the array: at least 2",
            ]
        tree, time = self.situation.tucker_tree(self.ranks), self.situation.tucker_time(self.ranks)

        def path_bytes(node: Node) -> int:
            return max(
                (time.node_bytes(mask_of(child.modes)) + path_bytes(child) for child in node.children), default=0
            )

        operations = TuckerOperations(self.source.shape, self.ranks)
        routes = draw_routes(self._routes() if self.options.init is None else [])
        return [*self.heading("HOOI"), *routes, *self.explain_tree(tree, operations, time, path_bytes(tree))]


def _model_bytes(ranks: Shape, shape: Shape) -> int:
    return 8 * (prod(ranks) + int(sum(map(mul, ranks, shape))))


def _ranks(source: Plan, options: TuckerOptions) -> Shape | None:
    if (options.rank is None) == (options.error is None):
        raise QueryError("give either rank, the shape of the core, or error, the largest relative error")
    if options.rank is None:
        return None
    ranks = (options.rank,) * len(source.shape) if isinstance(options.rank, int) else options.rank
    if len(ranks) != len(source.shape):
        raise QueryError(f"rank has {len(ranks)} entries, but {source.name} has {len(source.shape)} modes")
    for mode, (dimension, rank) in enumerate(zip(source.schema.dimensions, ranks, strict=True)):
        if rank > dimension.length > 0:
            raise QueryError(
                f"mode {mode} ('{dimension.name}') allows a rank of at most {dimension.length}, not {rank}"
            )
    return ranks


def bind_tucker(settings: Settings, options: TuckerOptions, array: Any) -> Tucker:
    return Tucker(as_array(array), options, settings)
