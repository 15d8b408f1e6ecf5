"""How alike the components of CP models are. Congruence is the product, over modes, of two components' cosines."""

from collections.abc import Sequence

import numpy as np

from arraydb_storage.schema.values import Values

from .model import CpModel
from .normal_equations import others

DEGENERATE = -0.85
"""Two components of one model with a congruence below this largely cancel each other."""
_SAME = 0.9


def cosines(first: Values, second: Values) -> Values:
    """Between the rows of two R x I factors."""
    ours, theirs = (
        each / np.maximum(np.sqrt(np.vecdot(each, each, dtype=float)), 1e-300)[:, None] for each in (first, second)
    )
    return np.asarray(ours @ theirs.T)


def congruences(first: Sequence[Values], second: Sequence[Values]) -> Values:
    return others(list(map(cosines, first, second)))


def least_congruence(model: CpModel) -> float:
    """Between two of its components; 1 if it has only one."""
    return float(np.min(congruences(model.factors, model.factors)[np.triu_indices(model.rank, 1)], initial=1))


def agree(first: CpModel, second: CpModel, least: float = _SAME) -> bool:
    """Whether every component of each has its like in the other."""
    found = congruences(first.factors, second.factors)
    return bool(min(found.max(0).min(), found.max(1).min()) > least)
