"""The nodes that move cells to other positions and leave their values as they are."""

from collections.abc import Sequence

from arraydb_operators.arrays.chunked import Modes
from arraydb_operators.relational.cell_array import CellArray
from arraydb_operators.relational.cells.blank import Blank
from arraydb_operators.relational.cells.filter_and_project import Computed
from arraydb_operators.relational.cells.rows import attributes_of
from arraydb_operators.relational.joins.joined import Expanded, Joined
from arraydb_operators.relational.joins.lookup import Link
from arraydb_operators.relational.reshaping.concatenated import Concatenated
from arraydb_operators.relational.reshaping.merged import Merged
from arraydb_operators.relational.reshaping.placed import Placed
from arraydb_operators.relational.reshaping.reshaped import Reshaped
from arraydb_operators.relational.reshaping.selected import Taken, Transposed
from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values

from ...metadata import shared_entries
from ...schemas import shape_text
from .cells import UnaryOperation
from .plans import CellOperation, Plan, node


@node
class Take(UnaryOperation):
    """Some ascending positions of each dimension. Only the chunks that hold them are read."""

    choices: Sequence[range | Values]

    def operator(self, array: CellArray) -> CellArray:
        return Taken(array, self.choices)

    def describe(self) -> str:
        pairs = zip(self.source.schema.dimensions, map(len, self.choices), strict=True)
        return "Take " + ", ".join(f"{kept} of {each.length} {each.name}" for each, kept in pairs if kept < each.length)


@node
class Transpose(UnaryOperation):
    """The source's modes in another order."""

    modes: Modes

    def operator(self, array: CellArray) -> CellArray:
        return Transposed(array, self.modes)

    def describe(self) -> str:
        return f"Transpose to {', '.join(self.schema.dims)}"


def transposed(source: Plan, modes: Modes) -> Plan:
    if modes == tuple(range(len(modes))):
        return source
    return Transpose(source, modes, dimensions=[source.schema.dimensions[mode] for mode in modes])


@node
class Reshape(UnaryOperation):
    """The cells in the same row-major order, in another shape."""

    lengths: Shape

    def operator(self, array: CellArray) -> CellArray:
        return Reshaped(array, self.lengths)

    def describe(self) -> str:
        return f"Reshape from {shape_text(self.source.shape)}"


@node
class Embed(UnaryOperation):
    """The source inside a larger array, whose other cells are empty."""

    offsets: Sequence[int]
    lengths: Shape

    def operator(self, array: CellArray) -> CellArray:
        return Placed(array, self.offsets, self.lengths)

    def describe(self) -> str:
        return f"Place in {shape_text(self.lengths)}"


@node
class Reorder(UnaryOperation):
    """Each cell of the result is looked up in the source, at the position that `links` gives."""

    links: Sequence[Link]
    lengths: Shape

    def operator(self, array: CellArray) -> CellArray:
        joined = Joined(Blank(self.lengths), array, self.links, outer=False, covered=self.lengths == array.shape)
        return Computed(joined, attributes_of(joined)[1:])

    def describe(self) -> str:
        return "Reorder by label"


class AddDimension(UnaryOperation):
    """The source with a last dimension of length 1."""

    keeps_metadata = False

    def operator(self, array: CellArray) -> CellArray:
        return Expanded(array, (1,))

    def describe(self) -> str:
        return "Add a dimension"


@node
class Combination(CellOperation):
    """An operation on two arrays with like attributes. It keeps the metadata that they agree on."""

    first: Plan
    second: Plan

    def __post_init__(self) -> None:
        super().__post_init__()
        self.derive(metadata=shared_entries([self.first.metadata, self.second.metadata]))

    def sources(self) -> Sequence[Plan]:
        return [self.first, self.second]


class Merge(Combination):
    """Each cell from the first of two arrays that has it. They have the same dimensions."""

    def operator(self, first: CellArray, second: CellArray) -> CellArray:
        return Merged(first, second)

    def describe(self) -> str:
        return "Merge"


class Concatenate(Combination):
    """Two arrays end to end along the first dimension."""

    def operator(self, first: CellArray, second: CellArray) -> CellArray:
        return Concatenated((first, second), 0)

    def describe(self) -> str:
        return f"Concatenate along {self.schema.dims[0]}"
