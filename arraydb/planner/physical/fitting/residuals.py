"""Running RESIDUALS and OUTLIERS."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from arraydb_operators.arrays.in_memory import MemoryArray
from arraydb_operators.arrays.materialise import to_numpy
from arraydb_operators.expressions.casts import cast
from arraydb_operators.fitting.residual import Residual
from arraydb_operators.relational.cell_array import CellArray
from arraydb_operators.relational.cells.filter_and_project import Computed
from arraydb_operators.relational.cells.rows import attributes_of
from arraydb_operators.relational.cells.tensor_adapters import AttributeArray, Cells
from arraydb_operators.relational.joins.centre_and_scale import adjusted, scales
from arraydb_operators.runtime.run import Run
from arraydb_operators.tensors.dense.leverage import leverage

from ....models.sample_leverage import leverage_basis
from ...logical.fitting.residuals import Outliers, Residuals
from ..plans import PhysicalArray, physical, runs
from .models import open_model
from .preprocessing import with_steps
from .statistics import folded


@runs(Residuals)
class ResidualsPlan(PhysicalArray[Residuals]):
    @contextmanager
    def cells(self, run: Run) -> Iterator[CellArray]:
        node = self.node
        with open_model(node.model, run) as value, with_steps(node.source, run) as (array, own):
            numbers, in_place = value.numbers.astype(float), [np.arange(each.length) for each in value.dimensions]
            if node.modes != tuple(sorted(node.modes)) or not all(map(np.array_equal, node.rows, in_place)):
                numbers = value.family.rearranged(numbers, node.modes, node.rows)
            steps = [step.moved(node.modes, node.rows) for step in value.steps]
            # A model that knows of no preprocessing is taken to be in the array's own units.
            own = own if steps else []
            array = Cells(AttributeArray(array, node.source.attribute.default)) if node.fills_empty_cells else array
            array = Residual(
                adjusted(adjusted(array, own, "float64", undo=True), steps, "float64"), value.loss.mean_of(numbers)
            )
            if not node.as_fitted:
                array = adjusted(adjusted(array, scales(steps), "float64", undo=True), scales(own), "float64")
            with run.reservation.hold(sum(part.nbytes for part in numbers.arrays), "the model"):
                yield Computed(array, [cast(attributes_of(array)[0], node.attribute.type)])

    def explain(self) -> list[str]:
        return ["Subtract the model" + ", in the units of its fit" * self.node.as_fitted]


@runs(Outliers)
class OutliersPlan(PhysicalArray[Outliers]):
    @contextmanager
    def cells(self, run: Run) -> Iterator[CellArray]:
        residuals, mode = self.node.residuals, self.node.mode
        with open_model(residuals.model, run) as value:
            own = residuals.modes[mode]
            leverages = leverage(value.factors[own].T, leverage_basis(value, own))[residuals.rows[mode]]
        with physical(residuals).cells(run) as array, folded(self.node.sums, array, run) as sums:
            found = to_numpy(AttributeArray(sums, None), run)
        yield Cells(MemoryArray(leverages), MemoryArray(found))

    def explain(self) -> list[str]:
        return [f"Leverage and squared residuals by {self.node.schema.dims[0]}"]
