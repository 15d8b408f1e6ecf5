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
from arraydb_operators.relational.cells.materialise import kept
from arraydb_operators.relational.cells.rows import attributes_of
from arraydb_operators.relational.cells.tensor_adapters import AttributeArray, Cells
from arraydb_operators.relational.joins.centre_and_scale import adjusted, scales
from arraydb_operators.runtime.run import Run
from arraydb_operators.tensors.dense.leverage import leverage
from arraydb_storage.schema.values import Values

from ....models.outlier_limits import leverage_limit, residual_limits
from ....models.sample_leverage import training_basis
from ...logical.fitting.residuals import Outliers, Residuals, SampleSums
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
        node, (residuals, samples) = self.node, (self.node.judged.residuals, self.node.judged.samples)
        sums, counts = own = _totals(node.judged, run)
        training = None if node.training is None else _totals(node.training, run) if node.are_new else own
        with open_model(node.model, run.aside()) as trained:
            basis, count = training_basis(trained, tuple(sorted(node.samples)))
            most = leverage_limit(count, len(basis), is_new=node.are_new or "training" in trained.record)
            limits = most, residual_limits(counts, training, trained, are_new=node.are_new)
        with open_model(residuals.model, run) as value:
            theirs = [residuals.modes[mode] for mode in samples]
            scores = value.family.scores(value, tuple(sorted(theirs)))
            scores = scores.transpose(*np.argsort(np.argsort(theirs)), -1)[
                np.ix_(*(residuals.rows[n] for n in samples))
            ]
        leverages = leverage(scores.reshape(sums.size, -1).T, basis).reshape(sums.shape)
        yield Cells(*(MemoryArray(np.broadcast_to(each, sums.shape)) for each in (leverages, sums, *limits)))

    def explain(self) -> list[str]:
        return [f"Leverage and squared residuals by {', '.join(self.node.schema.dims)}"]


def _totals(sums: SampleSums, run: Run) -> tuple[Values, Values]:
    with (
        physical(sums.residuals).cells(run) as array,
        folded(sums.totals, array, run) as totals,
        kept(totals, run) as held,
    ):
        return to_numpy(AttributeArray(held, None), run), to_numpy(AttributeArray(held, 0, 1), run)
