"""`ArrayResult`, a result that is an array and so can be indexed or converted to NumPy and xarray."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np

from arraydb_operators.arrays.in_memory import MemoryArray
from arraydb_operators.arrays.materialise import to_numpy
from arraydb_operators.relational.cells.dense import dense
from arraydb_operators.relational.cells.tensor_adapters import AttributeArray
from arraydb_operators.relational.reshaping.selected import Taken
from arraydb_storage import Vector
from arraydb_storage.grid import Shape, whole
from arraydb_storage.schema.types import NUMBERS
from arraydb_storage.schema.values import Values

from ..labels.numpy_values import as_numpy, labels_of
from ..planner.binder.indexing import arranged, is_basic, touched
from ..planner.logical.plans import Plan, TablePlan
from ..planner.logical.scans import Given, Renamed
from ..planner.physical.plans import physical
from ..runtime.engine import Engine
from ..schemas import shape_text
from .result import Result, TableResult, structured

_PASSING_CELLS = 1 << 24


class ArrayResult(Result):
    """An array that is computed when it is read. If it depends on the caller's memory, it is computed at once."""

    def __init__(
        self, engine: Engine, plan: Plan, rows: TablePlan | None = None, stats: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(engine, plan.columns, stats)
        self._plan, self._known_rows = plan, rows
        self._computed: Values | None = None
        if plan.borrowed:
            self._detach(plan)
            self._fixed_stats = True

    @property
    def shape(self) -> Shape:
        return self._plan.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type that `to_numpy` returns."""
        return self._plan.dtype if self._is_tensor else self[(slice(0),) * self.ndim].dtype

    @property
    def dims(self) -> tuple[str, ...]:
        return tuple(map(str.__str__, self._plan.schema.dims))

    @property
    def labels(self) -> dict[str, Values]:
        """The labels by name. A dimension's own labels are under the dimension's name."""
        return labels_of(self._plan.schema.dimensions, self._plan.schema.attributes)

    def to_numpy(self) -> Values:
        """The whole array, in which empty cells read as the default, and NULL as NaN. Several attributes are fields."""
        if self._computed is not None:
            return self._computed
        return self._combined(self._attributes())

    def to_xarray(self) -> Any:
        """A DataArray with the labels as coordinates, or a Dataset for several attributes."""
        from ..formats.objects.xarray import to_xarray  # Deferred for start-up time.

        return to_xarray(self._plan.schema, self._attributes(), self._plan.metadata)

    def __getitem__(self, key: Any) -> Any:
        """NumPy's indexing. Only the selected positions are computed."""
        if is_basic(key):
            from ..planner.binder.slicing import sliced  # Deferred for start-up time.

            return ArrayResult(self.engine, sliced(self._plan, key)).to_numpy()[()]
        choices, index = touched(self._plan.schema, key)
        return arranged(self._combined(self._attributes(choices)), index)

    def sel(self, labels: Mapping[str, Any] | None = None, /, method: str | None = None, **more: Any) -> "ArrayResult":
        """Pick positions by label, as in xarray: a value, a list, or a slice that includes both its ends."""
        from ..planner.binder.selecting_labels import by_labels  # Deferred for start-up time.

        return ArrayResult(self.engine, by_labels(self._plan, {**(labels or {}), **more}, method))

    def __arraydb_plan__(self) -> Plan:
        return self._plan

    def __repr__(self) -> str:
        types = ", ".join(each.type for each in self._plan.schema.attributes)
        return f"<arraydb result {self._plan.name}: {shape_text(self.shape)}, {types}>"

    def _repr_html_(self) -> str:
        from .display.notebook import array_html  # Deferred for start-up time.

        return array_html(self._plan.name, self._plan, self.engine)

    @property
    def _is_tensor(self) -> bool:
        first, *others = self._plan.schema.attributes
        return not others and first.type in NUMBERS

    def _combined(self, values: list[Values]) -> Values:
        names = [str.__str__(each.name) for each in self._plan.schema.attributes]
        return values[0] if len(values) == 1 else structured(dict(zip(names, values, strict=True)))

    def _attributes(self, choices: list[range | Values] | None = None) -> list[Values]:
        with self.engine.run() as run, ExitStack() as held:
            if self._is_tensor and choices is None:
                # The caller will have these values, so the pool need not keep them too.
                run.reservation.passing = physical(self._plan).paged and self._plan.schema.cells >= _PASSING_CELLS
                found = [to_numpy(held.enter_context(physical(self._plan).open(run)), run, stage="Computing")]
            else:
                array, found = held.enter_context(physical(self._plan).cells(run)), []
                array = array if choices is None else Taken(array, choices)
                for number, each in enumerate(self._plan.schema.attributes):
                    if each.type in NUMBERS:
                        found.append(to_numpy(AttributeArray(array, each.default, number), run, stage="Computing"))
                        continue
                    block = dense(array, whole(array.shape), [number], run)
                    values, null = block.vectors[number]
                    if block.present is not None:
                        null = ~block.present if null is None else null | ~block.present
                    found.append(as_numpy(Vector(values, null), each.type))
            self._measured(run)
        return found

    def _detach(self, plan: Plan) -> None:
        # Deferred for start-up time.
        from ..planner.logical.fitting.preprocessing import Settled
        from ..planner.physical.fitting.preprocessing import lasting_steps

        if self._is_tensor and plan.outline.full and not plan.outline.nullable[0]:
            self._computed = self.to_numpy()
            self._plan = Given(MemoryArray(self._computed), plan.name, plan.schema)
        else:
            from ..planner.logical.cells import FromRows
            from ..planner.logical.rows import ListPositions  # Deferred for start-up time.

            columns = (*plan.schema.dims, *(each.name for each in plan.schema.attributes))
            rows = TableResult(self.engine, ListPositions(plan, columns))
            like, self._stats = plan.outline, rows.stats
            self._plan = FromRows(rows.__arraydb_plan__(), plan.schema, like.population, like.nullable, like.full)
        with self.engine.run() as run:
            detached = Settled(self._plan, steps) if (steps := lasting_steps(plan, run)) else self._plan
        self._plan = Renamed(
            detached,
            detached.schema,
            plan.visible,
            new_metadata=plan.metadata,
            new_name=plan.name if plan.picture else "",
        )
        self._plan.derive(picture=plan.picture)

    def _rows(self) -> TablePlan:
        from ..planner.binder.sql.scope import as_table  # Deferred for start-up time.

        return self._known_rows or as_table(self._plan)
