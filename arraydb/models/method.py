"""The method of a fit as one value, and the planner that chooses it for every family that sweeps from a start."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from arraydb_operators.fitting.convergence import Fit

from .hosvd_routes import Route
from .planning_context import PlanningContext, TreeChoice


class Explained(Protocol):
    """A part of a method whose description takes some work, and is therefore made only for EXPLAIN."""

    def explain(self) -> list[str]: ...


@dataclass(frozen=True)
class Method:
    """A run calls `fit`. EXPLAIN prints the other fields, which are the choices that went into it."""

    name: str
    fit: Fit[Any]
    details: Sequence[str | Explained] = ()
    routes: Sequence[Route] = ()
    """The starts that were compared, with the chosen one first."""
    tree: TreeChoice | None = None


@dataclass(frozen=True)
class MethodPlanner(ABC):
    """Puts a fit together from a start, the sweeps that finish it, and restarts. A family supplies those pieces."""

    context: PlanningContext

    def method(self, given: Fit[Any] | None = None) -> Method:
        """`given` is the start that the user asked for."""
        routes: Sequence[Route] = ()
        details: Sequence[str] = ()
        if self.context.is_general:
            start, details = self.general_start(given)
        elif given is None:
            routes = self.routes()
            start = routes[0].start
        else:
            start = given
        fit = self.finish(start)
        if given is None and self.context.searches:
            fit = self.with_restarts(fit, start)
        return Method(self.name, fit, details, routes, self.tree())

    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def routes(self) -> Sequence[Route]:
        """The ways to start an unconstrained fit of an array without holes, quickest first."""

    @abstractmethod
    def general_start(self, given: Fit[Any] | None) -> tuple[Fit[Any], Sequence[str]]:
        """The start for a fit with holes, constraints or a number of starts, and the lines that describe it."""

    @abstractmethod
    def finish(self, start: Fit[Any]) -> Fit[Any]:
        """The sweeps from a start to convergence."""

    @abstractmethod
    def with_restarts(self, fit: Fit[Any], start: Fit[Any]) -> Fit[Any]:
        """The same fit, followed by others from new starts if its result is in doubt."""

    @abstractmethod
    def tree(self) -> TreeChoice | None: ...
