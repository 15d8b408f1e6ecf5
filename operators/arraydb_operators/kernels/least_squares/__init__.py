"""The normal equations of one factor, given the other factors: their solvers, and a mode's whole update in ALS.

A factor is R x I, and each of its I columns is a least-squares problem. The kernels hold one column in each lane of a
vector, so the rank is a run-time value, and the same code serves a shared matrix and a matrix for each column.
"""

from .blocks import work_space
from .component_solver import ComponentSolver
from .differences import roughness_slope, second_differences
from .equations import Equations, Marks, others
from .factor_solver import FactorSolver, Strengths
from .gauss_newton_step import INNER_STEPS, StepSolver, take_step
from .grams import fill_grams
from .orthogonal import Disjoint, Procrustes
from .solutions import error_terms, fill_residual, solve, solve_nonnegative
from .solvers import CHOLESKY, HALS, Solver
from .update import Leap, Updater

__all__ = [
    "CHOLESKY", "HALS", "INNER_STEPS", "ComponentSolver", "Disjoint", "Equations", "FactorSolver", "Leap", "Marks",
    "Procrustes", "Solver", "StepSolver", "Strengths", "Updater", "error_terms", "fill_grams", "fill_residual",
    "others", "roughness_slope", "second_differences", "solve", "solve_nonnegative", "take_step", "work_space",
]  # fmt: skip
