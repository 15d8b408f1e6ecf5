"""RESIDUALS and OUTLIERS: what a model leaves unexplained in an array, cell by cell and slice by slice."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from arraydb_operators.arrays.chunked import float_type
from arraydb_operators.arrays.materialise import to_numpy
from arraydb_operators.arrays.memory import MemoryArray
from arraydb_operators.fitting.residual import Residual
from arraydb_operators.relational.cells.cell_array import CellArray, Outline
from arraydb_operators.relational.cells.views import AttributeArray, Cells
from arraydb_operators.relational.joins.centre_and_scale import adjusted, scales
from arraydb_operators.runtime.run import Run
from arraydb_operators.tensors.dense.leverage import leverage
from arraydb_storage import Attribute, DataError, Dimension, LimitError, QueryError
from arraydb_storage.schema.values import Values

from ....metadata import in_units_of
from ....models.initial_factors import paired_modes
from ....models.projection import leverage_basis
from ....modes import mode_name
from ....options import NoOptions, option
from ....runtime.settings import Settings
from ....schemas import Names, derived_schema, plan_schema
from ...binder.operands import as_array, find_mode
from ...binder.tensor_operators.aligned import rows_by_label
from ...binder.tensor_operators.preprocessing import with_steps
from ...logical.plans import Plan
from ..plans import SelfRunningArray
from ..sparsity import MAX_FILLED_CELLS
from .model_plans import ModelPlan, as_model


@dataclass(frozen=True)
class OutliersOptions:
    mode: str | int = option(mode_name, "the mode whose slices are judged")


class Residuals(SelfRunningArray):
    """In the units of `source`, or else `as_fitted`."""

    def __init__(self, model: ModelPlan, source: Plan, *, as_fitted: bool = False) -> None:
        self.model, self._source, self._as_fitted = model, source, as_fitted
        self.inputs, self.name = [source, model], f"RESIDUALS({model.name}, {source.name})"
        dimensions, attribute, outline = source.schema.dimensions, source.attribute, source.outline
        self.modes = paired_modes(dimensions, model)
        self.rows = [
            self._rows(ours, model.dimensions[mode]) for ours, mode in zip(dimensions, self.modes, strict=True)
        ]
        self._fills = attribute.default is not None and not outline.full
        like = derived_schema(dimensions, float if as_fitted else float_type(source.dtype), attribute.name)
        population = like.cells if self._fills else outline.population
        self.outline = Outline(like.shape, [like.attributes[0].type], [False], population, self._fills or outline.full)
        described = replace(
            like.attributes[0], metadata=None if as_fitted else in_units_of(attribute), labels=attribute.labels
        )
        self.schema = plan_schema(like.dimensions, [described], population if self.outline.sparse else None)

    def _rows(self, ours: Dimension, theirs: Dimension) -> Values:
        rows = rows_by_label(ours, theirs)
        if rows is None:
            raise QueryError(
                f"'{ours.name}' has {ours.length} positions in {self._source.name} and {theirs.length} in "
                f"{self.model.name}, and no labels to match them by; pass the array that the model was fitted to"
            )
        if missing := int((rows < 0).sum()):
            raise DataError(
                f"{missing} of the labels of '{ours.name}' are missing from {self.model.name}; leave those out, or "
                "first project the array onto the model with init and fixed"
            )
        return rows

    @contextmanager
    def cells(self, run: Run) -> Iterator[CellArray]:
        from arraydb_operators.expressions.casts import cast
        from arraydb_operators.relational.cells.computed import Computed
        from arraydb_operators.relational.cells.rows import attributes_of

        with self.model.open(run) as value, with_steps(self._source, run) as (array, own):
            first, *factors = value.numbers.astype(float).arrays
            factors = [factors[mode][:, rows] for mode, rows in zip(self.modes, self.rows, strict=True)]
            first = first if value.kind == "cp" else np.ascontiguousarray(first.transpose(self.modes))
            steps = [step.moved(self.modes, self.rows) for step in value.steps]
            # A model that knows of no preprocessing is taken to be in the array's own units.
            own = own if steps else []
            array = Cells(AttributeArray(array, self._source.attribute.default)) if self._fills else array
            array = adjusted(adjusted(array, own, "float64", undo=True), steps, "float64")
            array = Residual(array, type(value.numbers)(first, factors))
            if not self._as_fitted:
                array = adjusted(adjusted(array, scales(steps), "float64", undo=True), scales(own), "float64")
            with run.reservation.hold(sum(part.nbytes for part in (first, *factors)), "the model"):
                yield Computed(array, [cast(attributes_of(array)[0], self.attribute.type)])

    def explain(self) -> list[str]:
        return ["Subtract the model" + ", in the units of its fit" * self._as_fitted]


class Outliers(SelfRunningArray):
    def __init__(self, model: ModelPlan, source: Plan, mode: int, settings: Settings) -> None:
        self._residuals, self._mode, self._settings = Residuals(model, source, as_fitted=True), mode, settings
        if source.outline.sparse and (cells := self._residuals.outline.population) > MAX_FILLED_CELLS:
            raise LimitError(
                f"the empty cells of {source.name} have residuals too, so all {cells:,} count, which passes the limit "
                f"of {MAX_FILLED_CELLS:,}; take a slice"
            )
        self.inputs, self.name = [self._residuals], f"OUTLIERS({model.name}, {source.name})"
        names, dimension = Names(), self._residuals.schema.dimensions[mode]
        names.free(dimension.name)
        attributes = [Attribute(names.free(name)) for name in ("leverage", "residual")]
        self.schema = plan_schema([names.labelled(dimension)], attributes)
        self.outline = Outline(self.shape, ["float64"] * 2, [False] * 2, dimension.length, True)

    @contextmanager
    def cells(self, run: Run) -> Iterator[CellArray]:
        from ...binder.tensor_operators.statistics import as_float, folded

        residuals, mode = self._residuals, self._mode
        with residuals.model.open(run) as value:
            own = residuals.modes[mode]
            leverages = leverage(value.numbers.factors[own], leverage_basis(value, own))[residuals.rows[mode]]
        with residuals.cells(run) as array:
            squares = [("sum", [as_float(array, squared=True)])]
            with folded(residuals, array, (mode,), squares, self._settings, run) as sums:
                found = to_numpy(AttributeArray(sums, None), run)
        yield Cells(MemoryArray(leverages), MemoryArray(found))

    def explain(self) -> list[str]:
        return [f"Leverage and squared residuals by {self.schema.dims[0]}"]


def bind_residuals(settings: Settings, options: NoOptions, model: Any, array: Any) -> Plan:
    return Residuals(as_model(model), as_array(array))


def bind_outliers(settings: Settings, options: OutliersOptions, model: Any, array: Any) -> Plan:
    plan, source = as_model(model), as_array(array)
    return Outliers(plan, source, find_mode(source, options.mode), settings)
