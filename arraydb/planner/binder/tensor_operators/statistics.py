"""Binding the aggregates behind CENTER, SCALE and OUTLIERS.

Each plan reads only the outline of its source. When it runs, the cells that are already open take the outline's place,
so that the source is not computed a second time.
"""

from collections.abc import Sequence

import numpy as np

from arraydb_operators.arrays.chunked import Modes
from arraydb_operators.expressions.nodes import Expression, Strict
from arraydb_operators.relational.aggregates.functions import aggregate
from arraydb_operators.relational.cells.rows import attributes_of
from arraydb_storage.schema.values import Values

from ....runtime.settings import Settings
from ...logical.plans import Plan
from ...logical.scans import GivenCells
from ..sql.grouping import Axis, aggregated
from ..sql.scope import Scope


def as_float(source: Plan, *, squared: bool = False) -> Expression:
    def convert(values: Values) -> Values:
        return np.square(values, dtype=float) if squared else values

    return Strict("float64", "square" if squared else "float", convert, operands=(attributes_of(source.outline)[0],))


def totals_by(source: Plan, modes: Modes, totals: Sequence[tuple[str, list[Expression]]], settings: Settings) -> Plan:
    """Plan some aggregates, each given by its name and its arguments, for each position of `modes`."""
    dimensions = source.schema.dimensions
    scope = Scope.of(
        GivenCells(source.outline, source.name, dimensions=dimensions, attributes=source.schema.attributes)
    )
    axes, names = {mode: Axis(True, dimensions[mode], {}) for mode in modes}, [f"total{n}" for n in range(len(totals))]
    return aggregated(scope, axes, [aggregate(*each) for each in totals], names, settings)
