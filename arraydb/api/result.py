"""What a statement returns: an array or a table, which is computed when it is read."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from arraydb_operators.expressions.python_values import to_python
from arraydb_operators.relational.tables.table import MemoryTable, batch_bytes, joined, split_rows
from arraydb_operators.runtime.run import Run
from arraydb_storage import Block, QueryError, Vector
from arraydb_storage.cancel import check_cancelled
from arraydb_storage.schema.types import CALENDARS, Type
from arraydb_storage.schema.values import Values

from ..execution.open_plans import RowReader
from ..execution.outcome import EXPLANATION
from ..formats.extras import optional
from ..labels.numpy_values import as_numpy, readable
from ..planner.logical.plans import Plan, TablePlan
from ..planner.logical.scans import GivenTable
from ..planner.physical.plans import physical
from ..runtime.engine import Engine
from ..runtime.printable import printable
from .display.text import table_lines

if TYPE_CHECKING:
    import pyarrow


class Result(ABC):
    """The rows of a result, at the versions that its query saw. For an array, each row is a cell that is not empty."""

    _model: Callable[[], Any] | None = None
    _pictured: Plan | TablePlan | None = None
    """The plan that has a picture of its own, if the result has been computed and has replaced that plan."""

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
        """The type of each column."""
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
        """Measurements of the last computation, such as `seconds` and `bytes_read`. It is computed now if need be."""
        if self._stats is None:
            with self.engine.run() as run:
                physical(self.__arraydb_plan__()).exhaust(run)
                self._measured(run)
        return self._stats or {}

    def plot(self, **options: Any) -> Any:
        """A matplotlib figure, the same that COPY writes to a .png file under the same options."""
        from ..execution.pictures import bind_picture  # Deferred for start-up time.
        from ..models.plots.figures import pyplot_figure

        if model := self.to_model():
            return model.plot(**options)
        with self.engine.run() as run:
            picture = bind_picture(self._pictured or self.__arraydb_plan__(), options)(run)
        return pyplot_figure(picture)

    def to_xarray(self) -> Any:
        raise QueryError("this result is a table, not an array; use to_pandas")

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        types = self.types
        for columns in self.column_batches():
            yield from zip(*map(to_python, columns, types), strict=True)

    def column_batches(self) -> Iterator[list[Vector]]:
        """Yield the rows in batches, with a vector for each column."""
        numbers = range(len(self.columns))
        with closing(self._batches(self._rows())) as batches:
            for batch in batches:
                yield [batch.vectors[number] for number in numbers]

    def fetchall(self) -> list[tuple[Any, ...]]:
        """Every row as a tuple; NULL is `None`."""
        with self.engine.turn():  # An interrupt between two turns would be lost.
            return list(self)

    def fetchone(self) -> tuple[Any, ...] | None:
        """The first row."""
        return next(iter(self), None)

    def to_text(self) -> str:
        """The first rows, as the command line shows them."""
        if self.explains:
            return "\n".join(printable(line) for (line,) in self)
        return "\n".join(table_lines(self.columns, self)) if self.columns else ""

    def to_arrow(self) -> "pyarrow.Table":
        with self.engine.turn():
            return self.to_arrow_reader().read_all()

    def to_arrow_reader(self) -> "pyarrow.RecordBatchReader":
        return self._arrow_reader(arrow_schema(self.columns, self.types))

    def _arrow_reader(self, schema: "pyarrow.Schema") -> "pyarrow.RecordBatchReader":
        import pyarrow  # Deferred for start-up time.

        rows = self._rows()
        types = list(enumerate(zip(rows.outline.types, schema.types, strict=True)))
        batches = (
            pyarrow.record_batch([_exported(batch.vectors[n], *pair) for n, pair in types], schema=schema)
            for batch in self._batches(rows, short=True)
        )
        return pyarrow.RecordBatchReader.from_batches(schema, batches)

    def to_pandas(self) -> Any:
        """Return a DataFrame. Integers with NULLs become float64 or, if that could round one, Int64 or UInt64."""
        optional("pandas", "formats")
        from ..formats.objects.tables import to_frame  # Deferred for start-up time.

        with self.engine.turn():
            return to_frame(self._arrow_reader(arrow_schema(self.columns, self.types, large_text=True)).read_all())

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_arrow_reader().__arrow_c_stream__(requested_schema)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Values:
        return np.array(self.to_numpy(), dtype, copy=copy or None)

    def __reduce__(self) -> NoReturn:
        raise QueryError("a result belongs to its connection, and cannot be pickled; pickle its to_numpy() instead")

    def _measured(self, run: Run) -> None:
        self._stats = self._stats if self._fixed_stats else run.measured()

    def _batches(self, rows: TablePlan, *, short: bool = False) -> Generator[Block, None, None]:
        """Yield the rows in batches. Other statements can run between two batches.

        Rows may share one long text, such as a label. `short` batches stay small even if each row gets its own copy.
        """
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
                yield from split_rows(batch, max(1, batch.shape[0]), batch_bytes(run)) if short else [batch]

    def _collected(self, rows: TablePlan) -> Block:
        with self.engine.turn():
            return joined(list(self._batches(rows)), rows.outline.types, range(len(rows.columns)))


def structured(columns: Mapping[str, Values]) -> Values:
    out = np.empty(
        next(iter(columns.values()), np.empty(0)).shape, [(name, each.dtype) for name, each in columns.items()]
    )
    for name, values in columns.items():
        out[name] = values
    return out


def _exported(vector: Vector, type: str, wanted: "pyarrow.DataType") -> "pyarrow.Array":
    """Each distinct time of a model calendar is written as text only once."""
    from arraydb_operators.relational.tables.arrow import to_arrow  # Deferred for start-up time.

    column = to_arrow(vector, type)
    if type not in CALENDARS:
        return column if column.type == wanted else column.cast(wanted)
    coded = column.dictionary_encode()
    return to_arrow(readable(Vector(coded.dictionary.to_numpy()), type), "text").cast(wanted).take(coded.indices)


def arrow_schema(columns: Sequence[str], types: Sequence[str], *, large_text: bool = False) -> "pyarrow.Schema":
    """The schema of a result's rows. Arrow has no model calendars, so their times are text.

    `large_text` has 64-bit offsets, as pandas keeps it.
    """
    import pyarrow  # Deferred for start-up time.

    from arraydb_operators.relational.tables.arrow import arrow_type

    text = pyarrow.large_string() if large_text else arrow_type("text")
    return pyarrow.schema(
        zip(columns, (text if x in (*CALENDARS, "text") else arrow_type(x) for x in types), strict=True)
    )


class TableResult(Result):
    def __init__(
        self,
        engine: Engine,
        plan: TablePlan,
        stats: Mapping[str, Any] | None = None,
        model: Callable[[], Any] | None = None,
    ) -> None:
        super().__init__(engine, tuple(plan.columns), stats)
        self._plan, self._model = plan, model
        if plan.borrowed:
            self._plan = GivenTable(plan.name, plan.columns, MemoryTable(plan.outline.types, self._collected(plan)))
            self._fixed_stats, self._pictured = True, plan if plan.picture else None

    def to_numpy(self) -> Values:
        """A structured array, with one field per column."""
        rows, types = self._collected(self._plan), self._plan.outline.types
        return structured({name: as_numpy(rows.vectors[n], types[n]) for n, name in enumerate(self.columns)})

    def __getitem__(self, key: Any) -> Any:
        raise QueryError("this result is a table, not an array; use fetchall or to_pandas")

    def __arraydb_plan__(self) -> TablePlan:
        return self._plan

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        from .display.notebook import table_html, text_html  # Deferred for start-up time.

        if not self.columns:
            return ""
        return text_html(self.to_text()) if self.explains else table_html(self.columns, self)

    def _rows(self) -> TablePlan:
        return self._plan
