"""Sums over the fibres or slices of an open array: the offsets and scales of preprocessing, and squared residuals."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from math import nan, prod

import numpy as np

from arraydb_operators.arrays.chunked import Modes, other_modes
from arraydb_operators.arrays.materialise import materialise
from arraydb_operators.expressions.nodes import Expression, Lenient, Strict
from arraydb_operators.relational.aggregates.functions import aggregate
from arraydb_operators.relational.cells.cell_array import CellArray
from arraydb_operators.relational.cells.computed import Computed
from arraydb_operators.relational.cells.materialise import kept
from arraydb_operators.relational.cells.rows import attributes_of
from arraydb_operators.relational.cells.views import AttributeArray, Cells
from arraydb_operators.relational.joins.centre_and_scale import SCALE, Adjustment
from arraydb_operators.runtime.run import Run
from arraydb_storage import Vector
from arraydb_storage.schema.values import Values

from ....runtime.settings import Settings
from ...logical.plans import Plan
from ...logical.scans import GivenCells
from ...physical.plans import physical
from ..sql.grouping import Axis, aggregated
from ..sql.scope import Scope


@contextmanager
def adjustment(
    source: Plan, array: CellArray, kind: str, modes: Modes, settings: Settings, run: Run
) -> Iterator[Adjustment]:
    """The mean, or the root mean square, for each position of `modes`. `array` has the cells of `source`."""
    default, scaling = source.attribute.default, kind == SCALE
    size = prod(source.shape[mode] for mode in other_modes(len(source.shape), modes))
    term = as_float(array, squared=scaling)
    totals = [("sum", [term]), ("count", [term]), ("count", [])]
    # A constant must centre to exactly 0, or SCALE would blow its rounding error up to the size of the data.
    totals += [] if scaling else [("min", [term]), ("max", [term])]

    def statistic(*vectors: Vector) -> Vector:
        total, known, present, *ends = (each.values for each in vectors)
        empty = 0 if default is None else float(size) - present
        mean = (np.where(known > 0, total, 0) + empty * float(default or 0) ** (1 + scaling)) / (known + empty)
        if scaling:
            return Vector(np.where(mean > 0, np.sqrt(mean), 1))
        return Vector(np.where((ends[0] == ends[1]) & (empty == 0), ends[0], mean))

    blank = (abs(default or 0) or 1) if scaling else nan if default is None else default
    with ExitStack() as held:
        with folded(source, array, modes, totals, settings, run) as sums:
            formula = Lenient("float64", kind, statistic, operands=tuple(attributes_of(sums)))
            values: CellArray = Computed(sums, [formula])
            if values.sparse or 64 * values.cells <= run.spare_bytes:
                values = held.enter_context(kept(values, run))
            else:  # Dense pages are far quicker to look up than the list that `kept` would spill.
                values = Cells(held.enter_context(materialise(AttributeArray(values, blank), run, 0)))
        yield Adjustment(kind, modes, values, blank)


def as_float(array: CellArray, *, squared: bool = False) -> Expression:
    def convert(values: Values) -> Values:
        return np.square(values, dtype=float) if squared else values

    return Strict("float64", "square" if squared else "float", convert, operands=(attributes_of(array)[0],))


def folded(
    like: Plan,
    array: CellArray,
    modes: Modes,
    totals: Sequence[tuple[str, list[Expression]]],
    settings: Settings,
    run: Run,
) -> AbstractContextManager[CellArray]:
    """Aggregates of the cells of `like`, which are already open, for each position of `modes`."""
    dimensions = like.schema.dimensions
    scope = Scope.of(GivenCells(array, like.name, dimensions=dimensions, attributes=like.schema.attributes))
    axes, names = {mode: Axis(True, dimensions[mode], {}) for mode in modes}, [f"total{n}" for n in range(len(totals))]
    return physical(aggregated(scope, axes, [aggregate(*each) for each in totals], names, settings)).cells(run)
