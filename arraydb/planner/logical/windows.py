"""The nodes that aggregate each cell's neighbours, for AFL's `window` and `cumulate`."""

from collections.abc import Sequence

from arraydb_operators.relational.aggregates.functions import Aggregate
from arraydb_operators.relational.cell_array import CellArray
from arraydb_operators.relational.grouping.sparse_window import Neighbours
from arraydb_operators.relational.grouping.window import Reach, Windowed
from arraydb_storage import Schema

from .cells import UnaryOperation
from .plans import Plan, node


@node
class Window(Plan):
    """A moving window over a dense array."""

    source: Plan
    reaches: Sequence[Reach]
    """For each mode, how many positions the window takes in before and after a cell."""
    totals: Sequence[Aggregate]
    schema: Schema
    cumulated_mode: int | None = None
    """For `cumulate`, the one mode along which the window reaches back to the start."""

    def __post_init__(self) -> None:
        self.derive(inputs=[self.source], name=self.source.name, outline=Windowed(self.source.outline, self.totals))

    def describe(self) -> str:
        dims = self.source.schema.dims
        if self.cumulated_mode is None:
            return _window_text(dims, self.reaches, self.totals)
        return f"Cumulate {', '.join(each.name for each in self.totals)} along {dims[self.cumulated_mode]}"


@node
class SparseWindow(UnaryOperation):
    """A moving window over a sparse array, which visits only the cells that are present."""

    reaches: Sequence[Reach]
    totals: Sequence[Aggregate]

    keeps_metadata = False

    def operator(self, array: CellArray) -> CellArray:
        return Neighbours(array, self.reaches, self.totals)

    def describe(self) -> str:
        return _window_text(self.source.schema.dims, self.reaches, self.totals)


def _window_text(dims: Sequence[str], reaches: Sequence[Reach], totals: Sequence[Aggregate]) -> str:
    spans = ", ".join(f"{name} -{x[0]}:{x[1]}" for name, x in zip(dims, reaches, strict=True) if any(x))
    return f"Window {', '.join(each.name for each in totals)} over {spans or 'each cell'}"
