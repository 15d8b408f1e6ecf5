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
        self._models, self._pictured = models_behind(plan), plan

    def model(self, rank: int, start: int = 0) -> Model:
        """Starts count from 0, best first. Only the best was taken all the way."""
        if rank not in self._models:
            raise QueryError(f"rank {rank} was not tried; choose from {', '.join(map(str, self._models))}")
        if start not in range(count := len(self._models[rank])):
            raise QueryError(f"there is no start {start}; rank {rank} has {count}, counted from 0")
        return Model(self.engine, self._models[rank][start])

    def draw(self, figure: Any) -> None:
        """Draw the picture of `plot` on an empty figure."""
        from ..models.plots.ranks import draw_ranks  # Deferred for start-up time.

        rows = self.to_numpy()
        draw_ranks(self._plan.name, {name: rows[name] for name in self.columns}, {}, figure)

    def plot(self, **options: Any) -> Any:
        """A matplotlib figure of each measure against rank. Only the option `starts` needs the connection."""
        from ..models.plots.figures import Picture, pyplot_figure  # Deferred for start-up time.
        from ..models.plots.options import plot_options

        chosen = plot_options("ranks", options)
        return super().plot(**options) if chosen.starts else pyplot_figure(Picture(self.draw, chosen))

    def _repr_html_(self) -> str:
        from .display.notebook import ranks_html  # Deferred for start-up time.

        return ranks_html(self.columns, self, self.draw)
