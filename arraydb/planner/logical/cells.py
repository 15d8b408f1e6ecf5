"""The relational nodes whose result is an array: filters, projections, joins and aggregates."""

from collections.abc import Sequence
from dataclasses import field

from arraydb_operators.expressions.nodes import Column, Expression
from arraydb_operators.relational.aggregates.functions import Aggregate
from arraydb_operators.relational.cell_array import CellArray, Outline
from arraydb_operators.relational.cells.blank import Blank
from arraydb_operators.relational.cells.filter_and_project import Computed
from arraydb_operators.relational.cells.retiled import Retiled
from arraydb_operators.relational.cells.rows import attributes_of
from arraydb_operators.relational.grouping.aggregated import Aggregated, Grouping
from arraydb_operators.relational.grouping.contenders import Contenders
from arraydb_operators.relational.joins.joined import Expanded, Joined
from arraydb_operators.relational.joins.lookup import Link
from arraydb_storage import Schema
from arraydb_storage.grid import Shape

from .coordinates import cell_text
from .plans import CellOperation, Plan, TablePlan, node
from .scans import External, Renamed


@node
class UnaryOperation(CellOperation):
    """An operation on one array."""

    source: Plan

    def sources(self) -> Sequence[Plan]:
        return [self.source]


@node
class Filter(UnaryOperation):
    """The cells for which the predicate is not true become empty."""

    predicate: Expression

    def operator(self, array: CellArray) -> CellArray:
        return Computed(array, attributes_of(array), self.predicate)

    def describe(self) -> str:
        return "Filter"


@node
class KeepContenders(UnaryOperation):
    """Most cells that are not among the `count` with the least key in their group become empty."""

    key: Expression
    kept: Sequence[int]
    """The modes in which the cells of a group agree."""
    count: int

    def operator(self, array: CellArray) -> CellArray:
        return Contenders(array, self.key, self.kept, self.count)

    def describe(self) -> str:
        return f"Keep the first {self.count} of each group in each block"


@node
class Project(UnaryOperation):
    """The same cells, with a formula for each attribute."""

    outputs: Sequence[Expression]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not all(isinstance(each, Column) for each in self.outputs):
            self.derive(metadata={})

    def operator(self, array: CellArray) -> CellArray:
        return Computed(array, self.outputs)

    def describe(self) -> str:
        return f"Compute {', '.join(each.name for each in self.schema.attributes)}"


@node
class Build(CellOperation):
    """An array with a formula of the dimensions in every cell."""

    lengths: Shape
    formula: Expression

    name = "build(...)"

    def sources(self) -> Sequence[Plan]:
        return []

    def operator(self) -> CellArray:
        return Computed(Blank(self.lengths), [self.formula])

    def describe(self) -> str:
        return self.name


@node
class JoinCells(CellOperation):
    """A join on dimensions: the left array is read, and each cell's partner is looked up in the right one."""

    left: Plan
    right: Plan
    links: Sequence[Link]
    """For each mode of the right array, the mode of the result that it follows."""
    right_outputs: Sequence[Expression]
    """Formulas of the right array, which become the attributes after the left array's."""
    outer: bool
    covered: bool
    """Whether no link leads outside the right array."""

    keeps_metadata = False

    def sources(self) -> Sequence[Plan]:
        return [self.left, self.right]

    def operator(self, left: CellArray, right: CellArray) -> CellArray:
        lengths = tuple(length for link, length in zip(self.links, right.shape, strict=True) if link.mode >= left.order)
        repeated = Expanded(left, lengths) if lengths else left
        return Joined(repeated, Computed(right, self.right_outputs), self.links, outer=self.outer, covered=self.covered)

    def describe(self) -> str:
        shared = sorted(link.mode for link in self.links if link.mode < len(self.left.shape))
        return f"Join on {', '.join(self.schema.dims[mode] for mode in shared) or 'nothing'}"


@node
class JoinPartitions(CellOperation):
    """For OVER: each cell, with the totals of its partition as further attributes."""

    source: Plan
    totals: Plan
    links: Sequence[Link]
    covered: bool
    """Whether no link leads outside the totals. Those of `lag` and `lead` do."""
    in_tiles_of_totals: bool = False
    """Whether the totals have the source's shape, and are cheapest to compute in their own tiles."""

    keeps_metadata = False

    def sources(self) -> Sequence[Plan]:
        return [self.source, self.totals]

    def operator(self, cells: CellArray, totals: CellArray) -> CellArray:
        cells = Retiled(cells, totals) if self.in_tiles_of_totals else cells
        return Joined(cells, totals, self.links, outer=True, covered=self.covered)

    def describe(self) -> str:
        return "Look up each cell's partition" if self.covered else "Look up each cell's neighbour"


@node
class AggregateCells(UnaryOperation):
    """Aggregates along axes. Each mode is kept, folded whole, or folded into groups of positions."""

    groupings: Sequence[Grouping]
    totals: Sequence[Aggregate]

    keeps_metadata = False

    def operator(self, array: CellArray) -> CellArray:
        return Aggregated(array, self.groupings, self.totals)

    def describe(self) -> str:
        dims = ", ".join(self.schema.dims)
        return f"Aggregate {', '.join(each.name for each in self.totals)}" + (dims and f" by {dims}")

    @property
    def can_be_distributed(self) -> bool:
        return bool(self.shape) or any(each.streams for each in self.totals)


@node
class Kept(Renamed):
    """The source's cells, computed once when they are opened, for a reader that comes back to the same ones."""

    schema: Schema = field(init=False)

    def __post_init__(self) -> None:
        self.derive(schema=self.source.schema, visible=self.source.visible)
        super().__post_init__()

    @property
    def is_same_tensor(self) -> bool:
        return False


@node
class FromRows(External, Plan):
    """An array from a table that has a position for each dimension, and then the attributes."""

    rows: TablePlan
    schema: Schema
    population: int
    """There are at most this many rows."""
    nullable: Sequence[bool]
    full: bool = False
    name: str = field(default="", kw_only=True, compare=False)
    labels_used: Sequence[int] = field(default=(), kw_only=True)
    """For each dimension that has labels, how many of them the rows name, if that is known."""
    duplicate_message: str = field(
        default="two rows give the cell {}; to combine them, add an option such as aggregate 'sum'", kw_only=True
    )

    def __post_init__(self) -> None:
        schema, types = self.schema, self.rows.outline.types[len(self.shape) :]
        masked = [each and not type.startswith("float") for each, type in zip(self.nullable, types, strict=True)]
        outline = Outline(schema.shape, types, masked, min(self.population, schema.cells), self.full)
        self.derive(inputs=[self.rows], name=self.name or self.rows.name, outline=outline)

    def describe_duplicate(self, positions: Sequence[int]) -> str:
        return self.duplicate_message.format(cell_text(self.schema, positions))
