"""Plans of arrays that come from relational operators."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from arraydb_operators.arrays.chunked import Modes
from arraydb_operators.expressions.pruning import listed
from arraydb_operators.relational.cells.cell_array import CellArray, Outline
from arraydb_operators.relational.cells.materialise import from_rows, kept
from arraydb_operators.relational.reshaping.taken import Taken, Transposed
from arraydb_operators.runtime.run import Run
from arraydb_storage import Attribute, Dimension, Labels, Schema
from arraydb_storage.grid import Shape
from arraydb_storage.schema.values import Values

from ...schemas import plan_schema
from ..binder.coordinates import cell_text
from ..rules.tensor_rules import rewritten
from .distribution import Work, pays, query_work
from .plans import Plan
from .scans import Slice
from .tables import Relation, TablePlan, opened


class Derived(Plan):
    """`build` makes the cells from the opened inputs, and does no work."""

    is_query = True
    stays_here = False
    """Whether it cannot be shared out among a cluster's workers."""

    def __init__(
        self,
        heading: str,
        inputs: Sequence[Relation],
        dimensions: Sequence[Dimension],
        attributes: Sequence[Attribute],
        build: Callable[..., CellArray],
    ) -> None:
        self._heading, self._relations, self._build = heading, inputs, build
        self.inputs, self.name = inputs, inputs[0].name if inputs else heading
        self.outline = build(*(each.outline for each in inputs))
        self.schema = plan_schema(dimensions, attributes, self.outline.population if self.outline.sparse else None)

    @contextmanager
    def cells(self, run: Run) -> Iterator[CellArray]:
        with opened(self._relations, run) as inputs:
            if run.cluster is None or self.folders is None:
                yield self._build(*inputs)
                return
            from arraydb_operators.cluster.distributed_scan import Farmed, farmed

            # The workers take a whole chain of these at once, so only its last link decides.
            is_chain = all(isinstance(each, Plan) for each in self._relations)
            array = self._build(*(each.local if is_chain and isinstance(each, Farmed) else each for each in inputs))
            with farmed(array, lambda nbytes: pays(query_work(array, nbytes), self.folders, run), run) as result:
                yield result

    def work(self, run: Run) -> Work | None:
        from arraydb_operators.cluster.distributed_scan import stored_bytes

        is_dense = not self.outline.sparse and "text" not in self.outline.types
        if self.stays_here or not is_dense or self.folders is None:
            return None
        return query_work(self.outline, stored_bytes(self.outline, run))

    @property
    def signature(self) -> None:
        return None

    def explain(self) -> list[str]:
        return [self._heading]


class Renamed(Plan):
    """The same cells under another schema: with other names, labels, coordinates or chunks to be stored with."""

    def __init__(self, source: Plan, schema: Schema, visible: Sequence[str] | None = None) -> None:
        self.source, self.schema, self.visible = source, schema, None if visible is None else tuple(visible)
        self.inputs, self.name, self.metadata, self.outline = (
            source.inputs,
            source.name,
            source.metadata,
            source.outline,
        )
        same = [each.default for each in schema.attributes] == [each.default for each in source.schema.attributes]
        self._same_tensor, self.fortran = same or source.outline.full, source.fortran
        self.computed, self.paged = source.computed or not self._same_tensor, source.paged and self._same_tensor
        self.stored_as, self.is_query = source.versioned_name, source.is_query

    def open(self, run: Run) -> Any:
        return self.source.open(run) if self._same_tensor else super().open(run)

    def cells(self, run: Run) -> Any:
        return self.source.cells(run)

    def lent_chunks(self, cells: int) -> Shape:
        return self.source.lent_chunks(cells)

    def work(self, run: Run) -> Work | None:
        return self.source.work(run)

    @property
    def folders(self) -> frozenset[str] | None:
        return self.source.folders

    @property
    def borrowed(self) -> bool:
        return self.source.borrowed

    @property
    def signature(self) -> str | None:
        return self.source.signature if self._same_tensor else None

    def explain(self) -> list[str]:
        return self.source.explain()


class Kept(Renamed):
    """Computed once when it is opened, for a reader that comes back to the same cells."""

    def __init__(self, source: Plan) -> None:
        super().__init__(source, source.schema, source.visible)
        self._same_tensor, self.computed, self.paged = False, True, False

    @contextmanager
    def cells(self, run: Run) -> Iterator[CellArray]:
        with self.source.cells(run) as array, kept(array, run) as copy:
            yield copy

    def explain(self) -> list[str]:
        return [*self.source.explain(), "computed once and kept"]


class FromRows(Plan):
    """`rows` has a position for each dimension and then the attributes, in at most `population` rows."""

    labels_used: Sequence[int] = ()
    """For each dimension that has labels, how many of them the rows name, if that is known."""

    def __init__(
        self, rows: TablePlan, schema: Schema, population: int, nullable: Sequence[bool], full: bool = False
    ) -> None:
        self.rows, self.schema, self.inputs, self.name = rows, schema, [rows], rows.name
        types = rows.outline.types[len(schema.shape) :]
        masked = [each and not type.startswith("float") for each, type in zip(nullable, types, strict=True)]
        self.outline = Outline(schema.shape, types, masked, min(population, schema.cells), full)

    def describe_duplicate(self, positions: Sequence[int]) -> str:
        cell = cell_text(self.schema, positions)
        return f"two rows give the cell {cell}; to combine them, add an option such as aggregate 'sum'"

    @contextmanager
    def cells(self, run: Run) -> Iterator[CellArray]:
        with self.rows.open(run) as rows, from_rows(self.outline, rows, self.describe_duplicate, run) as array:
            yield array

    def explain(self) -> list[str]:
        return ["Sort rows into cells"]


def narrowed(dimension: Dimension, positions: range | Values) -> Dimension:
    """Some ascending positions, which keep what they mean. Coordinates with gaps between them become labels."""
    taken = dimension.take(positions)
    if isinstance(positions, range) and (positions.step == 1 or len(positions) < 2):
        return replace(taken, start=dimension.start + positions.start)
    if dimension.own_labels:
        return taken
    coordinates = listed(positions) + dimension.start if dimension.start else listed(positions)
    return replace(taken, labels=(Labels("", "int64", coordinates), *taken.labels))


def take(source: Plan, choices: Sequence[range | Values]) -> Plan:
    """Some ascending positions of each dimension. Only the chunks that hold them are read."""
    if tuple(map(len, choices)) == source.shape:
        return source
    pairs = list(zip(source.schema.dimensions, choices, strict=True))
    dimensions = [each if len(choice) == each.length else narrowed(each, choice) for each, choice in pairs]
    if len(spans := tuple(each for each in choices if isinstance(each, range))) == len(choices):
        part = rewritten(Slice(source, spans))
        return Renamed(part, replace(part.schema, dimensions=tuple(dimensions)))
    kept = ", ".join(
        f"{len(choice)} of {each.length} {each.name}" for each, choice in pairs if len(choice) < each.length
    )
    plan = Derived(f"Take {kept}", [source], dimensions, source.schema.attributes, lambda array: Taken(array, choices))
    plan.metadata = source.metadata
    return plan


def transposed(source: Plan, modes: Modes) -> Plan:
    if modes == tuple(range(len(modes))):
        return source
    dimensions = [source.schema.dimensions[mode] for mode in modes]
    heading = f"Transpose to {', '.join(each.name for each in dimensions)}"
    plan = Derived(heading, [source], dimensions, source.schema.attributes, lambda array: Transposed(array, modes))
    plan.metadata = source.metadata
    return plan
