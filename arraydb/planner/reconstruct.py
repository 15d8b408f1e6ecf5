"""The array that a model describes. Only the cells that are asked for are computed."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from arraydb_operators.chunked import ChunkedArray, other_modes
from arraydb_operators.run import Run
from arraydb_storage import QueryError

from ..options import NoOptions, shown
from .models import ModelPlan
from .multiply import Operand, without_modes
from .operands import as_step
from .plans import Plan, derived_schema
from .settings import Settings

Change = Operand | range | int
"""A product with one factor, or a selection of its rows."""


class Reconstruct(Plan):
    def __init__(
        self, model: ModelPlan, changes: tuple[tuple[int, Change], ...] = (), like: Plan | None = None
    ) -> None:
        """With `changes`, it takes the place of the plan `like`."""
        self._model, self._changes, self.name = model, changes, like.name if like else f"RECONSTRUCT({model.name})"
        self.inputs = [model, *(change.plan for _, change in changes if isinstance(change, Operand))]
        dropped = [mode for mode, change in changes if isinstance(change, int) or getattr(change, "drops", False)]
        self._kept = other_modes(len(model.dimensions), dropped)
        self.schema = like.schema if like else derived_schema(model.dimensions, model.dtype)

    def with_changes(self, changes: Mapping[int, Change], like: Plan) -> "Reconstruct":
        """The keys count the modes that are left."""
        more = ((self._kept[at], change) for at, change in changes.items())
        return Reconstruct(self._model, (*self._changes, *more), like)

    @contextmanager
    def open(self, run: Run) -> Iterator[ChunkedArray]:
        with self._model.open(run) as value:
            first, *factors = value.numbers.astype(self.dtype).arrays
        for mode, change in self._changes:
            if isinstance(change, Operand):
                with change.matrix(run, self.dtype) as matrix:
                    factors[mode] = factors[mode] @ matrix.T
            else:
                factors[mode] = factors[mode][:, np.array(change, np.intp, ndmin=1)]
        with run.reservation.hold(sum(part.nbytes for part in (first, *factors)), "the model"):
            yield without_modes(type(value.numbers)(first, factors).reconstruction(), self._kept)

    @property
    def signature(self) -> str:
        return repr([(mode, each.transposed if isinstance(each, Operand) else each) for mode, each in self._changes])

    def explain(self) -> list[str]:
        dimensions = self._model.dimensions
        changed = (dimensions[mode].name for mode, change in self._changes if change != range(dimensions[mode].length))
        names = ", ".join(dict.fromkeys(changed))
        return ["Reconstruct" + (names and f", after slicing or multiplying the factors of {names}")]


def bind_reconstruct(settings: Settings, options: NoOptions, model: Any) -> Plan:
    model = as_step(model)
    if not isinstance(model, ModelPlan):
        raise QueryError(f"{shown(model)} is not a model")
    return Reconstruct(model)
