"""The result of CP_RANKS: a table, and the models behind it."""

from typing import Any

from arraydb_operators.relational.tables.table import MemoryTable, collect
from arraydb_storage import QueryError

from ..planner.logical.fitting.models import TableOfFits
from ..planner.logical.scans import GivenTable
from ..planner.physical.fitting.models import models_behind
from ..planner.physical.plans import physical
from ..runtime.engine import Engine
from .model import Model
from .result import TableResult


class Ranks(TableResult):
    def __init__(self, engine: Engine, plan: TableOfFits) -> None:
        with engine.run() as run, physical(plan).open(run) as table:
            rows = MemoryTable(table.types, collect(table, run))
            super().__init__(engine, GivenTable(plan.name, plan.columns, rows), run.measured())
        self._models = models_behind(plan)

    def model(self, rank: int, start: int = 0) -> Model:
        """Starts count from 0, best first. Only the best was taken all the way."""
        if rank not in self._models:
            raise QueryError(f"rank {rank} was not tried; choose from {', '.join(map(str, self._models))}")
        if start not in range(count := len(self._models[rank])):
            raise QueryError(f"there is no start {start}; rank {rank} has {count}, counted from 0")
        return Model(self.engine, self._models[rank][start])

    def plot(self) -> Any:
        """A matplotlib figure of each measure against rank, with the degenerate ranks marked."""
        from ..models.plots.figures import pyplot_figure  # Deferred for start-up time.

        return pyplot_figure(self.draw)

    def draw(self, figure: Any) -> None:
        """Draw the same picture on an empty figure."""
        from ..models.plots.ranks import draw_ranks  # Deferred for start-up time.

        draw_ranks(self._plan.name, self.to_numpy(), figure)

    def _repr_html_(self) -> str:
        from .display.notebook import ranks_html  # Deferred for start-up time.

        return ranks_html(self.columns, self, self.draw)
