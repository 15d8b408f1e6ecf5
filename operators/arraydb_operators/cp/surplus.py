"""A start for sparse data: look for more components than are wanted, and keep the most useful.

Such data's components hardly overlap. From a random start, ALS sends several to the strongest cluster, and then has no
slope that leads to the others. Keeping them orthogonal at first (Sharan and Valiant, 2017) spreads them out.
"""

from contextlib import closing
from dataclasses import dataclass
from itertools import islice

import numpy as np

from arraydb_storage.values import Values

from ..chunked import ChunkedArray
from ..convergence import Fitted, Stopping
from ..run import Run
from ..tensor.singular import orthonormal
from ..tensor.tree import Node
from .als import Als
from .model import CpModel
from .mttkrps import mttkrps
from .normal_equations import others

ORTHOGONAL_SWEEPS, PLAIN_SWEEPS = 5, 1
"""Further plain sweeps let the spare components merge with those that they are to be told apart from."""


@dataclass(frozen=True)
class Surplus:
    tree: Node
    rank: int
    width: int
    """How many components are looked for."""
    seed: int
    extra_bytes: int

    def __call__(self, array: ChunkedArray, sum_of_squares: float, run: Run) -> Fitted[CpModel]:
        with run.phase("start"), run.reservation.hold(self.extra_bytes, "the spare components"):
            als = Als(self.tree, self._spread, Stopping(0, PLAIN_SWEEPS))
            return Fitted(_most_useful(als(array, sum_of_squares, run.aside()).model, self.rank))

    def _spread(self, array: ChunkedArray, sum_of_squares: float, run: Run) -> Fitted[CpModel]:
        # Positive entries add up a cluster of counts, where mixed signs would single out its largest cell.
        random = np.random.default_rng(self.seed)
        factors = [random.random((self.width, side)) for side in array.shape]
        with closing(mttkrps(array, self.tree, factors, run)) as leaves:
            for mode, mttkrp in islice(leaves, ORTHOGONAL_SWEEPS * array.order):
                run.report("Starting", 0, 1)
                factors[mode] = _apart(mttkrp / (sum_of_squares**0.5 or 1))
        return Fitted(CpModel(np.ones(self.width), factors))


def _apart(rows: Values) -> Values:
    """Orthonormal rows. A mode that is too short for that has several sets of them."""
    side = rows.shape[1]
    return np.concatenate([orthonormal(rows[start : start + side]) for start in range(0, len(rows), side)])


def _most_useful(model: CpModel, rank: int) -> CpModel:
    """Drop, one at a time, the component whose loss the weights of the others can best make up for."""
    cosines = others([factor @ factor.T for factor in model.factors])
    overlaps, kept = cosines @ model.weights, list(range(model.rank))
    while len(kept) > rank:
        inverse = np.linalg.inv(cosines[np.ix_(kept, kept)] + 1e-9 * np.eye(len(kept)))
        kept.pop(int(np.argmin((inverse @ overlaps[kept]) ** 2 / inverse.diagonal())))
    return CpModel(model.weights[kept], [factor[kept] for factor in model.factors])
