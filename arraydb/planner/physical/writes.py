"""The physical plan of a statement that changes the database or writes a file."""

from collections.abc import Callable

from arraydb_operators.runtime.run import Run

from ..logical.writes import Write
from .plans import PhysicalPlan


class WritePlan(PhysicalPlan[Write]):
    """The executor makes this plan and supplies `perform`, since only it has the store and takes write locks."""

    def __init__(self, node: Write, perform: Callable[[Run], None]) -> None:
        self.node, self._perform = node, perform

    def exhaust(self, run: Run) -> None:
        self._perform(run)

    def explain(self) -> list[str]:
        return [self.node.name]
