"""What a statement returns: an array or a table, which is computed when it is read."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from datetime import date
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from arraydb_operators.array.materialise import to_numpy
from arraydb_operators.array.memory import MemoryArray
from arraydb_operators.cells.dense import dense
from arraydb_operators.cells.taken import Taken
from arraydb_operators.cells.views import Tensor
from arraydb_operators.run import Run
from arraydb_operators.tables.table import MemoryTable, joined
from arraydb_storage import Block, Dimension, QueryError, Vector
from arraydb_storage.cancel import check_cancelled
from arraydb_storage.grid import Shape, whole
from arraydb_storage.types import CALENDARS, NUMBERS, Type
from arraydb_storage.values import Values

from .engine import Engine
from .formats.extras import optional
from .indexing import arranged, is_basic, touched
from .outcome import EXPLANATION
from .planner.plans import Given, Plan, shape_text
from .planner.rewrites import sliced
from .planner.tables import TablePlan, given_table
from .reading import RowReader
from .shell.render import table_lines

if TYPE_CHECKING:
    import pyarrow

    from .model import Model

_PASSING_CELLS = 1 << 24


class Result(ABC):
    """Rows. In an array each row is a cell that is not empty. A result keeps to the versions that its query saw."""

    _model: Callable[[], "Model"] | None = None

    def __init__(self, engine: Engine, columns: tuple[str, ...], stats: Mapping[str, Any] | None = None) -> None:
        self.engine, self.columns, self._stats = engine, tuple(map(str.__str__, columns)), stats
        self._fixed_stats = stats is not None

    @abstractmethod
    def _rows(self) -> TablePlan: ...

    @abstractmethod
    def to_numpy(self) -> Values: ...

    @abstractmethod
    def __arraydb_plan__(self) -> Plan | TablePlan: ...

    @property
    def types(self) -> tuple[Type, ...]:
        """Of the columns."""
        return self._rows().outline.types

    @property
    def explains(self) -> bool:
        """Whether the rows are the lines of an EXPLAIN."""
        return self.columns == ("plan",) and self._rows().name == EXPLANATION

    def to_model(self) -> Any:
        """The `Model` whose loadings these rows are, or that the statement stored; otherwise `None`."""
        return self._model and self._model()

    @property
    def stats(self) -> Mapping[str, Any]:
        """`seconds`, `bytes_read`, `peak_bytes` and more, of the last time that it was computed, which may be now."""
        if self._stats is None:
            with self.engine.run() as run:
                self.__arraydb_plan__().exhaust(run)
                self._measured(run)
        return self._stats or {}

    def to_xarray(self) -> Any:
        raise QueryError("this result is a table, not an array; use to_pandas")

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        from arraydb_operators.scalar.casts import to_python

        rows = self._rows()
        for batch in self._batches(rows):
            yield from zip(
                *(to_python(batch.vectors[n], type) for n, type in enumerate(rows.outline.types)), strict=True
            )

    def fetchall(self) -> list[tuple[Any, ...]]:
        """Every row as a tuple; NULL is `None`."""
        with self.engine.turn():  # An interrupt between two turns would be lost.
            return list(self)

    def fetchone(self) -> tuple[Any, ...] | None:
        """The first row."""
        return next(iter(self), None)

    def to_text(self) -> str:
        """The first rows, as the command line shows them."""
        return "\n".join(table_lines(self))

    def to_arrow(self) -> "pyarrow.Table":
        with self.engine.turn():
            return self.to_arrow_reader().read_all()

    def to_arrow_reader(self) -> "pyarrow.RecordBatchReader":
        import pyarrow

        from arraydb_operators.tables.arrow import arrow_type, to_arrow

        rows = self._rows()
        types = rows.outline.types
        shown = ["text" if type in CALENDARS else type for type in types]
        schema = pyarrow.schema(zip(self.columns, map(arrow_type, shown), strict=True))
        batches = (
            pyarrow.record_batch(
                [to_arrow(_readable(batch.vectors[n], type), shown[n]) for n, type in enumerate(types)], schema=schema
            )
            for batch in self._batches(rows)
        )
        return pyarrow.RecordBatchReader.from_batches(schema, batches)

    def to_pandas(self) -> Any:
        optional("pandas", "formats")
        table = self.to_arrow()
        dates = (column.to_numpy() for column, type in zip(table.columns, self.types, strict=True) if type == "date")
        far = any(((each < np.datetime64(date.min)) | (each > np.datetime64(date.max))).any() for each in dates)
        return table.to_pandas(date_as_object=not far)  # Python's dates have only the years 1 to 9999.

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_arrow_reader().__arrow_c_stream__(requested_schema)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Values:
        return np.array(self.to_numpy(), dtype, copy=copy or None)

    def __reduce__(self) -> NoReturn:
        raise QueryError("a result belongs to its connection, and cannot be pickled; pickle its to_numpy() instead")

    def _measured(self, run: Run) -> None:
        self._stats = self._stats if self._fixed_stats else run.measured()

    def _batches(self, rows: TablePlan) -> Iterator[Block]:
        """Other statements can run between two batches."""
        if rows.in_memory and self._fixed_stats and not self.engine.closed:
            yield from [rows.in_memory] if rows.in_memory.shape[0] else []
            return
        with closing(RowReader(self.engine, rows, range(len(rows.columns)))) as reader:
            while True:
                check_cancelled()
                batch, run = reader.next()
                self._measured(run)
                if batch is None:
                    return
                yield batch

    def _collected(self, rows: TablePlan) -> Block:
        with self.engine.turn():
            return joined(list(self._batches(rows)), rows.outline.types, range(len(rows.columns)))


def _readable(vector: Vector, type: Type) -> Vector:
    """Other programs would take a time of a model calendar for a real one, so it becomes text."""
    if type not in CALENDARS:
        return vector
    from arraydb_operators.scalar.calendars import to_text

    return Vector(to_text(vector.values, type), vector.null)


def as_numpy(vector: Vector, type: Type) -> Values:
    """NULL becomes NaN, NaT or `None`."""
    values, null = _readable(vector, type)
    if null is None or not null.any():
        return values
    return np.where(
        null,
        np.array({"M": "NaT", "O": None}.get(values.dtype.kind, np.nan), float if type in NUMBERS else values.dtype),
        values,
    )


def labels_of(dimensions: Sequence[Dimension]) -> dict[str, Values]:
    return {
        labels.name or each.name: as_numpy(Vector(labels.values), labels.type).copy()
        for each in dimensions
        for labels in each.labels
    }


def _structured(columns: Mapping[str, Values]) -> Values:
    out = np.empty(
        next(iter(columns.values()), np.empty(0)).shape, [(name, each.dtype) for name, each in columns.items()]
    )
    for name, values in columns.items():
        out[name] = values
    return out


class TableResult(Result):
    def __init__(
        self,
        engine: Engine,
        plan: TablePlan,
        stats: Mapping[str, Any] | None = None,
        model: Callable[[], "Model"] | None = None,
    ) -> None:
        super().__init__(engine, plan.columns, stats)
        self._plan, self._model = plan, model
        if plan.borrowed:
            self._plan = given_table(plan.name, plan.columns, MemoryTable(plan.outline.types, self._collected(plan)))
            self._fixed_stats = True

    def to_numpy(self) -> Values:
        """A structured array, with one field per column."""
        rows, types = self._collected(self._plan), self._plan.outline.types
        return _structured({name: as_numpy(rows.vectors[n], types[n]) for n, name in enumerate(self.columns)})

    def __getitem__(self, key: Any) -> Any:
        raise QueryError("this result is a table, not an array; use fetchall or to_pandas")

    def __arraydb_plan__(self) -> TablePlan:
        return self._plan

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        from .notebook import table_html

        return table_html(self)

    def _rows(self) -> TablePlan:
        return self._plan


class ArrayResult(Result):
    """One that reads the caller's memory is computed at once."""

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
        """Of what `to_numpy` returns."""
        return self._plan.dtype if self._is_tensor else self[(slice(0),) * self.ndim].dtype

    @property
    def dims(self) -> tuple[str, ...]:
        return tuple(map(str.__str__, self._plan.schema.dims))

    @property
    def labels(self) -> dict[str, Values]:
        """A dimension's own labels are under its name, and further ones under theirs."""
        return labels_of(self._plan.schema.dimensions)

    def to_numpy(self) -> Values:
        """The whole array, in which empty cells read as the default, and NULL as NaN. Several attributes are fields."""
        if self._computed is not None:
            return self._computed
        return self._combined(self._attributes())

    def to_xarray(self) -> Any:
        """A DataArray with the labels as coordinates, or a Dataset for several attributes."""
        from .formats.objects import to_xarray

        return to_xarray(self._plan.schema, self._attributes(), self._plan.metadata)

    def __getitem__(self, key: Any) -> Any:
        """NumPy's indexing. Only the selected positions are computed."""
        if is_basic(key):
            return ArrayResult(self.engine, sliced(self._plan, key)).to_numpy()[()]
        choices, index = touched(self._plan.schema, key)
        return arranged(self._combined(self._attributes(choices)), index)

    def __arraydb_plan__(self) -> Plan:
        return self._plan

    def __repr__(self) -> str:
        types = ", ".join(each.type for each in self._plan.schema.attributes)
        return f"<arraydb result {self._plan.name}: {shape_text(self.shape)}, {types}>"

    def _repr_html_(self) -> str:
        from .notebook import array_html

        return array_html(self._plan.name, self._plan, self.engine)

    @property
    def _is_tensor(self) -> bool:
        first, *others = self._plan.schema.attributes
        return not others and first.type in NUMBERS

    def _combined(self, values: list[Values]) -> Values:
        names = [str.__str__(each.name) for each in self._plan.schema.attributes]
        return values[0] if len(values) == 1 else _structured(dict(zip(names, values, strict=True)))

    def _attributes(self, choices: list[range | Values] | None = None) -> list[Values]:
        with self.engine.run() as run, ExitStack() as held:
            if self._is_tensor and choices is None:
                # The caller will have these values, so the pool need not keep them too.
                run.reservation.passing = self._plan.paged and self._plan.schema.cells >= _PASSING_CELLS
                found = [to_numpy(held.enter_context(self._plan.open(run)), run, stage="Computing")]
            else:
                array, found = held.enter_context(self._plan.cells(run)), []
                array = array if choices is None else Taken(array, choices)
                for number, each in enumerate(self._plan.schema.attributes):
                    if each.type in NUMBERS:
                        found.append(to_numpy(Tensor(array, each.default, number), run, stage="Computing"))
                        continue
                    block = dense(array, whole(array.shape), [number], run)
                    values, null = block.vectors[number]
                    if block.present is not None:
                        null = ~block.present if null is None else null | ~block.present
                    found.append(as_numpy(Vector(values, null), each.type))
            self._measured(run)
        return found

    def _detach(self, plan: Plan) -> None:
        from .planner.preprocessing import settled

        if self._is_tensor and plan.outline.full and not plan.outline.nullable[0]:
            self._computed = self.to_numpy()
            self._plan = Given(MemoryArray(self._computed), plan.name, plan.schema)
        else:
            from arraydb_operators.cells.rows import positioned

            from .planner.derived import FromRows

            columns = (*plan.schema.dims, *(each.name for each in plan.schema.attributes))
            rows = TableResult(self.engine, TablePlan("Rows", [plan], columns, positioned))
            like, self._stats = plan.outline, rows.stats
            self._plan = FromRows(rows.__arraydb_plan__(), plan.schema, like.population, like.nullable, like.full)
        self._plan = settled(self._plan, plan, self.engine)
        self._plan.visible, self._plan.metadata = plan.visible, plan.metadata

    def _rows(self) -> TablePlan:
        from .planner.sql.scope import as_table

        return self._known_rows or as_table(self._plan)
