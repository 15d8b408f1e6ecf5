"""The options that every fit has, and those of the families that have a factor for each mode."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from arraydb_operators.fitting.convergence import Stopping

from ..modes import mode_name
from ..options import Expected, list_of, number, one_of, option, positive, whole_number

TREES = ("optimal", "balanced", "flat")
MAX_STARTS = 1000
_AMPLE_SWEEPS = 100
AUTO_TOL, PLAIN_TOL = 1e-6, 1e-8
"""The default methods converge quickly near the end, so they can stop at a larger change than the plain ones."""


@dataclass(frozen=True)
class GivenInit:
    """Stands for an `init` that is a model or a list of factor matrices. Only the binder looks at `value`."""

    value: Any = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class GivenWeights:
    """Stands for the array that `weights` gives. Only the binder looks at `value`."""

    value: Any = field(default=None, compare=False, repr=False)


def weights_option() -> Any:
    """Declares the option `weights` for a family. Its method then finds them in `Tensor.weights`."""
    return option(GivenWeights, "an array over some of the dimensions, which multiplies each cell's loss", None)


def _start(value: Any) -> str | GivenInit:
    if isinstance(value, GivenInit):
        return value
    if not isinstance(value, str) or value.lower() not in ("random", "svd"):
        raise Expected("'random', 'svd', a model or a list of factor matrices")
    return value.lower()


def all_or_modes(value: Any) -> Any:
    return bool(value) if isinstance(value, bool | np.bool_) else list_of(mode_name)(value)


def nonnegative_option() -> Any:
    return option(all_or_modes, "true, or the modes whose factors may not be negative", None)


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    method: str
    tree: str = option(one_of(*TREES), "the dimension tree", "optimal")
    init: str | GivenInit | None = option(_start, "'random', 'svd', a model or a list of factor matrices", None)
    seed: int = option(whole_number(0), "governs all randomness", 0)
    tol: float | None = option(number(lambda tol: tol >= 0, "of at least 0"), "stop when the fit changes by less", None)
    max_iter: int = option(positive, "the most sweeps", 1000)
    starts: int | None = option(whole_number(1, MAX_STARTS), "how many starts to try", None)

    @property
    def gives_factors(self) -> bool:
        return isinstance(self.init, GivenInit)

    @property
    def given_weights(self) -> GivenWeights | None:
        return vars(self).get("weights")

    @property
    def loss_name(self) -> str:
        return "gaussian"

    @property
    def is_plain(self) -> bool:
        """Whether the method is the textbook's, without acceleration or restarts."""
        return False

    @property
    def may_use_gpu(self) -> bool:
        return True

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

    def recorded(self) -> dict[str, Any]:
        """The options that are set, as plain JSON data."""
        options = vars(self).copy()
        options["init"] = "given factors" if self.gives_factors else self.init
        options["weights"] = "given weights" if self.given_weights else None
        return {name: list(v) if isinstance(v, tuple) else v for name, v in options.items() if v is not None}


@dataclass(frozen=True, kw_only=True)
class FactorOptions(FitOptions):
    nonnegative: Any = nonnegative_option()
    fixed: Any = option(all_or_modes, "the modes that are kept as in init", None)
