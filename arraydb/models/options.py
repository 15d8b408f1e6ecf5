"""The options that CP and TUCKER share."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from arraydb_operators.arrays.chunked import Modes
from arraydb_operators.fitting.constraints import Constraints
from arraydb_operators.fitting.convergence import Stopping
from arraydb_storage import QueryError

from ..modes import mode_name
from ..options import Expected, list_of, number, one_of, option, positive, whole_number
from ..planner.binder.operands import as_step, find_mode
from ..planner.logical.plans import Plan
from ..planner.physical.dimension_trees.time_costs import TREES
from ..planner.physical.fitting.model_plans import ModelPlan

MAX_STARTS = 1000
_AMPLE_SWEEPS = 100
AUTO_TOL, PLAIN_TOL = 1e-6, 1e-8
"""A small change in a method that does not crawl says more about how much is left."""


def _start(value: Any) -> Any:
    value = as_step(value)
    if isinstance(value, ModelPlan | list | tuple):
        return value
    if not isinstance(value, str) or value.lower() not in ("random", "svd"):
        raise Expected("'random', 'svd', a model or a list of factor matrices")
    return value.lower()


def _modes(value: Any) -> Any:
    return bool(value) if isinstance(value, bool | np.bool_) else list_of(mode_name)(value)


def named_modes(source: Plan, given: Any) -> Modes:
    """Those that `nonnegative` or `fixed` stands for."""
    named = range(len(source.shape)) if given is True else given or ()
    return tuple(sorted({find_mode(source, mode) for mode in named}))


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    method: str
    tree: str = option(one_of(*TREES), "the dimension tree", "optimal")
    init: Any = option(_start, "'random', 'svd', a model or a list of factor matrices", None)
    seed: int = option(whole_number(0), "governs all randomness", 0)
    tol: float | None = option(number(lambda tol: tol >= 0, "of at least 0"), "stop when the fit changes by less", None)
    max_iter: int = option(positive, "the most sweeps", 1000)
    starts: int | None = option(whole_number(1, MAX_STARTS), "how many starts to try", None)
    nonnegative: Any = option(_modes, "true, or the modes whose factors may not be negative", None)
    fixed: Any = option(_modes, "the modes that are kept as in init", None)

    @property
    def gives_factors(self) -> bool:
        return not isinstance(self.init, str | None)

    @property
    def is_plain(self) -> bool:
        """Whether the textbook's iterates are asked for."""
        return self.method in ("als", "hooi")

    @property
    def runs_to_the_end(self) -> bool:
        """Whether the default method may take the sweeps that it needs, and so may also add runs of its own."""
        return self.method == "auto" and self.tol != 0 and self.max_iter >= _AMPLE_SWEEPS

    @property
    def searches(self) -> bool:
        """Whether the best fit is wanted, rather than the one that a certain start leads to."""
        return self.runs_to_the_end and self.init is None and self.starts != 1

    @property
    def stopping(self) -> Stopping:
        if self.tol is not None:
            return Stopping(self.tol, self.max_iter)
        return Stopping(PLAIN_TOL if self.is_plain else AUTO_TOL, self.max_iter, tightens=self.method == "auto")

    def constraints(self, source: Plan) -> Constraints:
        nonnegative, fixed = named_modes(source, self.nonnegative), named_modes(source, self.fixed)
        if fixed and not self.gives_factors:
            raise QueryError("fixed keeps modes as they are in init, so it needs a model or a list of matrices there")
        return Constraints.of(tuple(mode for mode in nonnegative if mode not in fixed), fixed)

    def recorded(self) -> dict[str, Any]:
        """Those that are set, as plain JSON data."""
        options = {each.name: getattr(self, each.name) for each in fields(self)}
        options["init"] = "given factors" if self.gives_factors else self.init
        return {name: list(v) if isinstance(v, tuple) else v for name, v in options.items() if v is not None}
