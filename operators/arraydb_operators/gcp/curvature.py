"""The Hessian of each row of each factor, which is L-BFGS's first guess at the whole Hessian."""

from collections.abc import Callable

import numpy as np

from arraydb_storage.schema.values import Values

from ..kernels.least_squares import CHOLESKY, Equations, Marks, work_space
from ..kernels.least_squares.solutions import solve_into
from ..runtime.run import Run
from ..tensors.cp_normal_equations import pair_count
from .objective import Objective

_DAMPING = 1e-6
"""The share by which the diagonal is raised, so that no Hessian is singular."""


def uses_pairs(objective: Objective, rank: int, run: Run) -> bool:
    """Whether there is the time and the memory for more than the diagonal."""
    rows, pairs = sum(objective.shape), pair_count(rank)
    is_quick = rows * rank**3 / 15 < 4 * objective.cells.nanoseconds(rank)
    return 1 < rank <= 48 and is_quick and 5 * 8 * rows * pairs <= run.spare_bytes // 2


class Curvature:
    def __init__(self, objective: Objective, joined: Values, run: Run, *, in_pairs: bool) -> None:
        rank, rows = joined.shape
        self._entries, self._in_pairs = objective.curvature(joined, run, in_pairs=in_pairs), in_pairs
        self._diagonal_rows = [at * rank - at * (at - 1) // 2 if in_pairs else at for at in range(rank)]
        self.diagonal: Values = self._entries[self._diagonal_rows] * (1 + _DAMPING)
        self.diagonal += 1e-14 * self.diagonal.mean() + 1e-280
        self._marks = Marks(self._entries[None], False, np.ones(rows, np.int64))

    def inverse(self, added: Values) -> Callable[[Values], Values]:
        """The function that solves each row's system, with `added` on its diagonal. It is valid until the next."""
        diagonal, rank = self.diagonal + added, len(added)
        if not self._in_pairs:
            return lambda right: np.asarray(right / diagonal)
        self._entries[self._diagonal_rows] = diagonal
        grams, ridge, work = np.zeros((1, 1, rank, rank)), np.zeros((1, rank)), work_space(rank, True)

        def solve(right: Values) -> Values:
            solution = np.empty(right.shape)
            solve_into(solution[None], CHOLESKY, Equations(0, grams, right[None], self._marks), ridge, 1, work)
            return solution

        return solve

    def of_weights(self, joined: Values, columns: slice) -> Values:
        """R x R: the Hessian in the components' weights, which are 1. `columns` are those of any one mode."""
        factor, rank = joined[:, columns], len(joined)
        hessian = np.zeros((rank, rank))
        if self._in_pairs:
            first, second = np.triu_indices(rank)
            entries = np.vecdot(factor[first] * factor[second], self._entries[:, columns])
            hessian[first, second] = hessian[second, first] = entries
        np.fill_diagonal(hessian, np.vecdot(factor * factor, self.diagonal[:, columns]))
        return hessian
