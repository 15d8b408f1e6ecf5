"""Aggregating the cells of an array that is already open, and turning the results into offsets and scales."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import fields
from math import nan, prod
from typing import Any

import numpy as np

from arraydb_operators.arrays.chunked import Modes, other_modes
from arraydb_operators.arrays.materialise import materialise
from arraydb_operators.expressions.nodes import Lenient
from arraydb_operators.relational.cell_array import CellArray
from arraydb_operators.relational.cells.filter_and_project import Computed
from arraydb_operators.relational.cells.materialise import kept
from arraydb_operators.relational.cells.rows import attributes_of
from arraydb_operators.relational.cells.tensor_adapters import AttributeArray, Cells
from arraydb_operators.relational.joins.centre_and_scale import SCALE, Adjustment
from arraydb_operators.runtime.run import Run
from arraydb_storage import Vector

from ...logical.plans import Plan, Step
from ...logical.scans import GivenCells
from ..plans import physical


@contextmanager
def adjustment(source: Plan, array: CellArray, kind: str, modes: Modes, totals: Plan, run: Run) -> Iterator[Adjustment]:
    """The mean, or the root mean square, for each position of `modes`. `array` has the cells of `source`."""
    default, scaling = source.attribute.default, kind == SCALE
    size = prod(source.shape[mode] for mode in other_modes(len(source.shape), modes))

    def statistic(*vectors: Vector) -> Vector:
        total, known, present, *ends = (each.values for each in vectors)
        empty = 0 if default is None else float(size) - present
        mean = (np.where(known > 0, total, 0) + empty * float(default or 0) ** (1 + scaling)) / (known + empty)
        if scaling:
            return Vector(np.where(mean > 0, np.sqrt(mean), 1))
        # A constant must centre to exactly 0, or SCALE would blow its rounding error up to the size of the data.
        return Vector(np.where((ends[0] == ends[1]) & (empty == 0), ends[0], mean))

    blank = (abs(default or 0) or 1) if scaling else nan if default is None else default
    with ExitStack() as held:
        with folded(totals, array, run) as sums:
            formula = Lenient("float64", kind, statistic, operands=tuple(attributes_of(sums)))
            values: CellArray = Computed(sums, [formula])
            if values.sparse or 64 * values.cells <= run.spare_bytes:
                values = held.enter_context(kept(values, run))
            else:  # Dense pages are far quicker to look up than the list that `kept` would spill.
                values = Cells(held.enter_context(materialise(AttributeArray(values, blank), run, 0)))
        yield Adjustment(kind, modes, values, blank)


def folded(totals: Plan, array: CellArray, run: Run) -> AbstractContextManager[CellArray]:
    """Run a plan of aggregates that was bound to an array's outline on the array's open cells."""
    plan: Plan = _reading(totals, array)
    return physical(plan).cells(run)


def _reading(step: Any, array: CellArray) -> Any:
    if isinstance(step, GivenCells):
        return step.changed(array=array)
    inputs = {each.name: value for each in fields(step) if isinstance(value := getattr(step, each.name), Step)}
    return step.changed(**{name: _reading(each, array) for name, each in inputs.items()})
