"""Constraints on the factor of one mode. A new constraint is a subclass of `Constraint`.

A factor has one row for each component.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from arraydb_storage.schema.values import Values

from ..arrays.chunked import Modes
from ..kernels.least_squares import CHOLESKY, HALS, ComponentSolver, FactorSolver, Solver, solve, solve_nonnegative
from ..kernels.subspaces.orthonormal import orthonormal
from .penalties import NO_PENALTY, Penalty, penalty_with_gradients


class Constraint:
    """This base class allows every factor."""

    name = "unconstrained"
    is_fitted = True
    is_nonnegative = False
    couples_entries = False
    """Whether the value that an entry may have depends on other entries."""
    allows_negation = True

    @property
    def names(self) -> tuple[str, ...]:
        """The options that it stands for."""
        return (self.name,)

    def solver(self, penalty: Penalty) -> Solver | FactorSolver:
        """How CP's update solves for an allowed factor."""
        if penalty.smooth or penalty.l1:
            return ComponentSolver(self.is_nonnegative, is_smooth=bool(penalty.smooth), is_sparse=bool(penalty.l1))
        return HALS if self.is_nonnegative else CHOLESKY

    def improve(self, system: Values, right: Values, before: Values, rounds: int) -> Values:
        """The best allowed solution of the normal equations. Whatever they leave undetermined stays as `before`."""
        return before + solve(system, right - system @ before)

    def project(self, factor: Values) -> Values:
        """The nearest allowed factor."""
        return factor

    def start_from(self, factor: Values, *, is_random: bool = False) -> Values:
        """An allowed start near a factor whose components have arbitrary signs."""
        return factor

    def start_in_span(self, basis: Values) -> Values:
        """An allowed start whose span is near that of an orthonormal basis."""
        return basis

    def random_start(self, rank: int, basis: Values, random: "np.random.Generator") -> Values:
        """An allowed random start, within the span of `basis` if possible."""
        return orthonormal(random.standard_normal((rank, len(basis))) @ basis)


class NonNegative(Constraint):
    name = "nonnegative"
    is_nonnegative = True
    allows_negation = False

    def improve(self, system: Values, right: Values, before: Values, rounds: int) -> Values:
        """A vector that falls to zero keeps a trace of its direction, so that it can return."""
        factor = solve_nonnegative(system, right, before, rounds)
        return np.where(factor.any(axis=1, keepdims=True), factor, 1e-8 * np.abs(before))

    def project(self, factor: Values) -> Values:
        return np.asarray(np.maximum(factor, 0))

    def start_from(self, factor: Values, *, is_random: bool = False) -> Values:
        mostly_positive = factor * np.where(np.vecdot(factor, np.abs(factor)) < 0, -1, 1)[:, None]
        return np.asarray(np.abs(mostly_positive) if is_random else np.maximum(mostly_positive, 0))

    def start_in_span(self, basis: Values) -> Values:
        """By successive projection (Araujo and others, 2001).

        Each vector is 1 at a position where the others are 0. Those are the extreme positions, so little is clipped.
        """
        norms = np.linalg.norm(basis, axis=0)
        rest, anchors = basis / (norms + 0.3 * norms.max()), []  # The direction of a faint position is mostly noise.
        for _ in basis:
            anchors.append(np.linalg.norm(rest, axis=0).argmax())
            unit = rest[:, anchors[-1]] / np.linalg.norm(rest[:, anchors[-1]])
            rest = rest - np.outer(unit, unit @ rest)
        return np.maximum(np.linalg.solve(basis[:, anchors], basis), 0)

    def random_start(self, rank: int, basis: Values, random: "np.random.Generator") -> Values:
        return np.asarray(random.random((rank, basis.shape[1])) ** 2)


class Fixed(Constraint):
    """The factor stays as it is in the start, which must itself meet the constraint `within`."""

    name = "fixed"
    is_fitted = allows_negation = False

    def __init__(self, within: Constraint) -> None:
        self._within, self.is_nonnegative = within, within.is_nonnegative

    def project(self, factor: Values) -> Values:
        return self._within.project(factor)

    def start_from(self, factor: Values, *, is_random: bool = False) -> Values:
        return self._within.start_from(factor, is_random=is_random)


UNCONSTRAINED, NON_NEGATIVE = Constraint(), NonNegative()


@dataclass(frozen=True)
class Constraints:
    """`constraints[mode]` is the constraint of a mode. The whole is false if no mode has one, or a penalty."""

    by_mode: Mapping[int, Constraint] = field(default_factory=dict, hash=False)
    penalties: Mapping[int, Penalty] = field(default_factory=dict, hash=False)

    @classmethod
    def of(cls, nonnegative: Modes = (), fixed: Modes = ()) -> "Constraints":
        return cls(dict.fromkeys(nonnegative, NON_NEGATIVE)).fixing(fixed)

    def fixing(self, modes: Modes) -> "Constraints":
        penalties = {mode: each for mode, each in self.penalties.items() if mode not in modes}
        return Constraints({**self.by_mode, **{mode: Fixed(self[mode]) for mode in modes}}, penalties)

    def __getitem__(self, mode: int) -> Constraint:
        return self.by_mode.get(mode, UNCONSTRAINED)

    def __bool__(self) -> bool:
        return bool(self.by_mode or self.penalties)

    @property
    def has_penalties(self) -> bool:
        return bool(self.penalties)

    def penalty(self, factors: Sequence[Values], data_norm: float, share: float = 1.0) -> tuple[float, list[Values]]:
        """The sum of the penalties in the units of the squared error, and its gradient for each factor.

        The factors carry the weights. `data_norm` is over the observed cells, and `share` is their share of all cells.
        """
        return penalty_with_gradients(self.penalties, factors, data_norm, share)

    @property
    def coupling_names(self) -> list[str]:
        """The names of the constraints that tie a factor's entries together: all but nonnegative and fixed."""
        return sorted({each.name for each in self.by_mode.values() if each.couples_entries})

    def solver(self, mode: int) -> Solver | FactorSolver:
        return self[mode].solver(self.penalties.get(mode, NO_PENALTY))

    @property
    def is_relaxed(self) -> bool:
        return not (self.penalties or self.coupling_names)

    @property
    def relaxed(self) -> "Constraints":
        """Only nonnegative and fixed. A random start finds the components more surely without the rest."""
        looser = {mode: NON_NEGATIVE if each.couples_entries else each for mode, each in self.by_mode.items()}
        return Constraints({mode: looser[mode] for mode in sorted({*self.nonnegative, *self.fixed})})

    @property
    def modes(self) -> Modes:
        """The modes that have a constraint. Their factors may not be rotated."""
        return tuple(self.by_mode)

    @property
    def nonnegative(self) -> Modes:
        return tuple([mode for mode, each in self.by_mode.items() if each.is_nonnegative])

    @property
    def fixed(self) -> Modes:
        return tuple([mode for mode, each in self.by_mode.items() if not each.is_fitted])

    def by_name(self) -> dict[str, list[int]]:
        """The modes under each kind of constraint and each strength of a penalty, for EXPLAIN."""
        modes: dict[str, list[int]] = {}
        for mode, each in self.by_mode.items():
            for name in each.names:
                modes.setdefault(name, []).append(mode)
        for mode, penalty in self.penalties.items():
            for name, strength in vars(penalty).items():
                if strength:
                    modes.setdefault(f"{name} {strength:g}", []).append(mode)
        return modes


FREE = Constraints()
