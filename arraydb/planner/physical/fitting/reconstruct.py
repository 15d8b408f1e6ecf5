"""Running RECONSTRUCT. Only the cells that are asked for are computed."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np

from arraydb_operators.arrays.chunked import ChunkedArray
from arraydb_operators.arrays.detached import lasting
from arraydb_operators.kernels.cell_numbers import as_numbers, unravel
from arraydb_operators.relational.cell_array import CellArray
from arraydb_operators.relational.cells.tensor_adapters import AttributeArray, Cells
from arraydb_operators.relational.joins.centre_and_scale import adjusted
from arraydb_operators.runtime.run import Run
from arraydb_operators.tensors.approximation import values_at
from arraydb_operators.tensors.sparse.batches import Batch, batch_size
from arraydb_operators.tensors.sparse.cells import as_cells

from ....models.family import ModelValue
from ...logical.fitting.reconstruct import Reconstruct
from ...logical.products import Operand
from ..plans import PhysicalArray, physical, runs
from ..products import open_matrix, without_modes
from .models import open_model


@runs(Reconstruct)
class ReconstructPlan(PhysicalArray[Reconstruct]):
    @contextmanager
    def open(self, run: Run) -> Iterator[ChunkedArray]:
        node = self.node
        with ExitStack() as held:
            value = held.enter_context(open_model(node.model, run))
            holes = None if node.fill else value.holes
            if holes and node.replaces:  # The fit has found holes since the rule was applied.
                yield held.enter_context(physical(node.replaces).open(run))
                return
            numbers, steps = value.numbers.astype(node.dtype), value.steps if node.undoes_preprocessing else ()
            if not (holes or steps):
                held.close()
            numbers = self._with_changed_factors(numbers, run) if node.changes else numbers
            held.enter_context(run.reservation.hold(sum(part.nbytes for part in numbers.arrays), "the model"))
            array = without_modes(value.loss.mean_of(numbers).reconstruction(), node.kept_modes)
            if steps:
                array = AttributeArray(adjusted(Cells(array), steps, node.attribute.type, undo=True), None)
            yield holes.punched(array, run) if holes else array

    @contextmanager
    def cells(self, run: Run) -> Iterator[CellArray]:
        node = self.node
        if not node.is_sparse:
            with super().cells(run) as array:
                yield array
            return
        with (
            open_model(node.model, run) as value,
            as_cells(node.outline, lambda: self._observed(value, run), run) as array,
        ):
            yield adjusted(array, value.steps if node.undoes_preprocessing else (), node.attribute.type, undo=True)

    def _observed(self, value: ModelValue, run: Run) -> Iterator[Batch]:
        assert value.holes
        listed = as_numbers(lasting(value.holes.data, run).values, self.node.shape)
        for start in range(0, len(listed), size := batch_size(run)):
            numbers = listed[start : start + size]
            yield numbers, values_at(value.loss.mean_of(value.numbers), unravel(numbers, self.node.shape), run)

    def _with_changed_factors(self, numbers: Any, run: Run) -> Any:
        family = self.node.model.outline.family
        for mode, change in self.node.changes:
            if isinstance(change, Operand):
                with open_matrix(change, run, self.node.dtype) as matrix:
                    numbers = family.changed_along(numbers, mode, lambda part: part @ matrix.T)
            else:
                positions = np.array(change, np.intp, ndmin=1)
                numbers = family.changed_along(numbers, mode, partial(np.take, indices=positions, axis=-1))
        return numbers

    def explain(self) -> list[str]:
        node, dimensions = self.node, self.node.model.outline.dimensions
        changed = (dimensions[mode].name for mode, change in node.changes if change != range(dimensions[mode].length))
        names, parts = ", ".join(dict.fromkeys(changed)), node.model.outline.family.mode_parts
        return [
            "Reconstruct" + (names and f", after slicing or multiplying the {parts} of {names}"),
            *["in the original units"] * node.undoes_preprocessing,
            *["the source's holes stay NULL"] * node.keeps_holes,
        ]
