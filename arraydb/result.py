"""What a statement returns: a table, or an array that is computed when it is read."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from arraydb_operators.array.materialise import to_numpy
from arraydb_operators.array.memory import MemoryArray
from arraydb_operators.array.rows import row_boxes, rows_of
from arraydb_storage import QueryError
from arraydb_storage.grid import Shape
from arraydb_storage.values import Values

from .engine import Engine
from .planner.plans import Given, Plan, shape_text
from .planner.rewrites import sliced
from .shell.render import table_lines

if TYPE_CHECKING:
    import pyarrow

Batch = Sequence[Values]
"""Some rows, as one array per column."""


def optional(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise QueryError(f"this needs {module.partition('.')[0]}, which arraydb's [{extra}] extra installs") from error


class Result(ABC):
    """Rows. In an array each row is a cell that is not empty: its coordinates, then its value."""

    columns: tuple[str, ...]

    @property
    @abstractmethod
    def stats(self) -> Mapping[str, Any]:
        """`seconds`, `bytes_read`, `peak_bytes` and more."""

    @abstractmethod
    def batches(self) -> Iterator[Batch]:
        """The rows in order, in pieces that fit the memory limit. There is always at least one piece."""

    @abstractmethod
    def to_numpy(self) -> Values: ...

    def to_xarray(self) -> Any:
        raise QueryError("this result is a table, not an array; use to_pandas")

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        for batch in self.batches():
            nulled = (
                np.where(np.isnan(each), np.array(None), each) if each.dtype.kind == "f" else each for each in batch
            )
            yield from zip(*(column.tolist() for column in nulled), strict=True)

    def fetchall(self) -> list[tuple[Any, ...]]:
        """Every row as a tuple; NULL is `None`."""
        return list(self)

    def to_text(self) -> str:
        """The first rows, as the command line shows them."""
        return "\n".join(table_lines(self.columns, self))

    def to_arrow(self) -> "pyarrow.Table":
        return self._reader().read_all()

    def to_pandas(self) -> Any:
        optional("pandas", "formats")
        return self.to_arrow().to_pandas()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._reader().__arrow_c_stream__(requested_schema)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Values:
        return np.array(self.to_numpy(), dtype, copy=copy or None)

    def _reader(self) -> "pyarrow.RecordBatchReader":
        import pyarrow

        batches = (
            pyarrow.record_batch([pyarrow.array(column, from_pandas=True) for column in batch], list(self.columns))
            for batch in self.batches()
        )
        first = next(batches)
        return pyarrow.RecordBatchReader.from_batches(first.schema, (b for some in ([first], batches) for b in some))


class Table(Result):
    def __init__(self, columns: Mapping[str, Any], stats: Mapping[str, Any]) -> None:
        self.columns, self._stats = tuple(columns), stats
        self._batch = [np.asarray(values, None if len(values) else str) for values in columns.values()]

    @property
    def stats(self) -> Mapping[str, Any]:
        return self._stats

    def batches(self) -> Iterator[Batch]:
        yield self._batch

    def to_numpy(self) -> Values:
        """A structured array, with one field per column."""
        types = [(name, values.dtype) for name, values in zip(self.columns, self._batch, strict=True)]
        return np.array(list(zip(*self._batch, strict=True)), types)

    def __getitem__(self, key: Any) -> Any:
        raise QueryError("this result is a table, not an array; use fetchall or to_pandas")

    def __repr__(self) -> str:
        return self.to_text()


class ArrayResult(Result):
    """It keeps to the versions that its query saw. One that reads the caller's memory is computed at once."""

    def __init__(self, engine: Engine, plan: Plan) -> None:
        self.engine, self._plan = engine, plan
        self.columns = (*plan.schema.dims, plan.schema.attributes[0].name)
        self._stats: Mapping[str, Any] | None = None
        self._computed: Values | None = None
        if plan.borrowed:
            self._computed = self.to_numpy()
            self._plan = Given(MemoryArray(self._computed), plan.name, plan.schema)

    @property
    def shape(self) -> Shape:
        return self._plan.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._plan.dtype

    @property
    def dims(self) -> tuple[str, ...]:
        return self._plan.schema.dims

    @property
    def stats(self) -> Mapping[str, Any]:
        """Of the last time that the result was computed. If it never was, this computes it."""
        if self._stats is None:
            with self.engine.run() as run, self._plan.open(run) as array:
                array.scan(run, lambda box, values: None, stage="Computing")
                self._stats = run.measured()
        return self._stats

    def to_numpy(self) -> Values:
        """The whole array. Empty cells read as the attribute's default, and NULL as NaN."""
        if self._computed is not None:
            return self._computed
        with self.engine.run() as run, self._plan.open(run) as array:
            values = to_numpy(array, run, stage="Computing")
            self._stats = run.measured()
        return values

    def to_xarray(self) -> Any:
        coordinates = {each.name: np.arange(each.length) + each.start for each in self._plan.schema.dimensions}
        return optional("xarray", "formats").DataArray(self.to_numpy(), coordinates, self.dims, self.columns[-1])

    def batches(self) -> Iterator[Batch]:
        starts, presence = [each.start for each in self._plan.schema.dimensions], self._plan.presence()
        with ExitStack() as held:
            with self.engine.run() as run:
                array = held.enter_context(self._plan.open(run))
            for box in row_boxes(array, presence, run):
                with self.engine.run(run):
                    positions, values = rows_of(array, presence, box, run)
                    self._stats = run.measured()
                yield [*map(np.add, positions, starts), values]

    def __getitem__(self, key: Any) -> Any:
        """NumPy's basic indexing. Only the selected cells are computed."""
        return ArrayResult(self.engine, sliced(self._plan, key)).to_numpy()[()]

    def __arraydb_plan__(self) -> Plan:
        return self._plan

    def __repr__(self) -> str:
        return f"<arraydb result {self._plan.name}: {shape_text(self.shape)}, {self.dtype.name}>"
