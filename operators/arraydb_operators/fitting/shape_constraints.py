"""The constraints of CP that tie a factor's entries together. Each may also keep the entries from being negative."""

from dataclasses import dataclass

from arraydb_storage.schema.values import Values

from ..kernels.least_squares import ComponentSolver, Disjoint, FactorSolver, Procrustes
from .constraints import Constraint
from .penalties import NO_PENALTY, Penalty


@dataclass(frozen=True)
class _Shape(Constraint):
    is_nonnegative: bool = False
    couples_entries = True

    @property
    def names(self) -> tuple[str, ...]:
        return ("nonnegative", self.name) if self.is_nonnegative else (self.name,)

    def solver(self, penalty: Penalty) -> FactorSolver:
        raise NotImplementedError

    def project(self, factor: Values) -> Values:
        return self.solver(NO_PENALTY).project(factor)


@dataclass(frozen=True)
class Unimodal(_Shape):
    """Each component never falls before its largest entry, and never rises after it."""

    name = "unimodal"
    allows_negation = False

    def solver(self, penalty: Penalty) -> FactorSolver:
        return ComponentSolver(self.is_nonnegative, True, bool(penalty.smooth), bool(penalty.l1))


@dataclass(frozen=True)
class Orthogonal(_Shape):
    """Without negative entries it takes no `smooth`, and with them no `l1`."""

    is_projection: bool = False
    """Whether the components are given, so that the positions need not use all of them."""
    name = "orthogonal"

    @property
    def allows_negation(self) -> bool:  # type: ignore[override]
        return not self.is_nonnegative

    def solver(self, penalty: Penalty) -> FactorSolver:
        return Disjoint(not self.is_projection) if self.is_nonnegative else Procrustes()
