"""The array that a model describes. Only the cells that are asked for are computed."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from arraydb_operators.arrays.chunked import ChunkedArray, other_modes
from arraydb_operators.arrays.detached import lasting
from arraydb_operators.kernels.cell_numbers import as_numbers, unravel
from arraydb_operators.relational.cells.cell_array import CellArray, Outline
from arraydb_operators.relational.cells.views import AttributeArray, Cells
from arraydb_operators.relational.joins.centre_and_scale import SCALE, adjusted
from arraydb_operators.runtime.run import Run
from arraydb_operators.tensors.approximation import values_at
from arraydb_operators.tensors.sparse.batches import Batch, batch_size
from arraydb_storage import Schema
from arraydb_storage.schema.values import Values

from ....options import flag, option
from ....runtime.settings import Settings
from ....schemas import derived_schema, plan_schema
from ...logical.plans import Plan
from ...logical.products import Operand
from ..plans import SelfRunningArray, physical
from ..products import open_matrix, without_modes
from .model_plans import ModelPlan, ModelValue, as_model

Change = Operand | range | int
"""A product with one factor, or a selection of its rows."""


@dataclass(frozen=True)
class ReconstructOptions:
    fill: bool = option(flag, "whether to predict the source's holes", False)
    original: bool = option(flag, "whether to undo CENTER and SCALE", True)


class Reconstruct(SelfRunningArray):
    def __init__(
        self,
        model: ModelPlan,
        options: ReconstructOptions,
        changes: tuple[tuple[int, Change], ...] = (),
        like: Plan | None = None,
    ) -> None:
        """With `changes`, it takes the place of the plan `like`."""
        self._model, self._changes, self.name = model, changes, like.name if like else f"RECONSTRUCT({model.name})"
        self._options, self._like = options, like
        self._undoes, self._punches = options.original and bool(model.recipe), model.has_holes and not options.fill
        self.inputs = [model, *(change.plan for _, change in changes if isinstance(change, Operand))]
        dropped = [mode for mode, change in changes if isinstance(change, int) or getattr(change, "drops", False)]
        self._kept = other_modes(len(model.dimensions), dropped)
        self.schema = like.schema if like else _schema(model, options)
        self._is_sparse = self._punches and model.listed is not None
        if self._is_sparse:
            self.outline = Outline(self.shape, [self.attribute.type], [False], model.listed or 0, False)
            self.schema = plan_schema(self.schema.dimensions, self.schema.attributes, model.listed)

    @property
    def is_multilinear(self) -> bool:
        """Whether the factors alone decide it, as far as is known before it is opened."""
        return not (self._undoes or self._punches)

    def with_changes(self, changes: Mapping[int, Change], like: Plan) -> "Reconstruct":
        """The keys count the modes that are left."""
        more = ((self._kept[at], change) for at, change in changes.items())
        return Reconstruct(self._model, self._options, (*self._changes, *more), like)

    @contextmanager
    def open(self, run: Run) -> Iterator[ChunkedArray]:
        with ExitStack() as held:
            value = held.enter_context(self._model.open(run))
            holes = None if self._options.fill else value.holes
            if holes and self._like:  # The fit has found holes since the rewrite was made.
                yield held.enter_context(physical(self._like).open(run))
                return
            first, *factors = value.numbers.astype(self.dtype).arrays
            kind, steps = type(value.numbers), value.steps if self._undoes else ()
            if not (holes or steps):
                held.close()
            self._change(factors, run)
            held.enter_context(run.reservation.hold(sum(part.nbytes for part in (first, *factors)), "the model"))
            array = without_modes(kind(first, factors).reconstruction(), self._kept)
            if steps:
                array = AttributeArray(adjusted(Cells(array), steps, self.attribute.type, undo=True), None)
            yield holes.punched(array, run) if holes else array

    @contextmanager
    def cells(self, run: Run) -> Iterator[CellArray]:
        if not self._is_sparse:
            with super().cells(run) as array:
                yield array
            return
        from arraydb_operators.tensors.sparse.cells import as_cells

        with self._model.open(run) as value, as_cells(self.outline, lambda: self._observed(value, run), run) as array:
            yield adjusted(array, value.steps if self._undoes else (), self.attribute.type, undo=True)

    def _observed(self, value: ModelValue, run: Run) -> Iterator[Batch]:
        assert value.holes
        listed = as_numbers(lasting(value.holes.data, run).values, self.shape)
        for start in range(0, len(listed), size := batch_size(run)):
            numbers = listed[start : start + size]
            yield numbers, values_at(value.numbers, unravel(numbers, self.shape), run)

    def _change(self, factors: list[Values], run: Run) -> None:
        for mode, change in self._changes:
            if isinstance(change, Operand):
                with open_matrix(change, run, self.dtype) as matrix:
                    factors[mode] = factors[mode] @ matrix.T
            else:
                factors[mode] = factors[mode][:, np.array(change, np.intp, ndmin=1)]

    @property
    def signature(self) -> str:
        changes = [(mode, each.transposed if isinstance(each, Operand) else each) for mode, each in self._changes]
        return f"{changes} {self._options}"

    def explain(self) -> list[str]:
        dimensions = self._model.dimensions
        changed = (dimensions[mode].name for mode, change in self._changes if change != range(dimensions[mode].length))
        names = ", ".join(dict.fromkeys(changed))
        return [
            "Reconstruct" + (names and f", after slicing or multiplying the factors of {names}"),
            *["in the original units"] * self._undoes,
            *["the source's holes stay NULL"] * self._punches,
        ]


def _schema(model: ModelPlan, options: ReconstructOptions) -> Schema:
    schema = derived_schema(model.dimensions, model.dtype)
    if not model.units or (not options.original and any(kind == SCALE for kind, _ in model.recipe)):
        return schema
    return replace(schema, attributes=(replace(schema.attributes[0], metadata={"units": model.units}),))


def bind_reconstruct(settings: Settings, options: ReconstructOptions, model: Any) -> Plan:
    return Reconstruct(as_model(model), options)
