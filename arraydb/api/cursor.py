"""The cursor of PEP 249, which both `arraydb.Connection` and `arraydb.dbapi.Connection` hand out."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple, Self

from ..execution.database import Database
from ..planner.binder.names import Parameters
from .dbapi_errors import InterfaceError, ProgrammingError, standard_errors
from .result import Result
from .transactions import one_write

Row = tuple[Any, ...]


class ColumnDescription(NamedTuple):
    name: str
    type_code: str
    display_size: None = None
    internal_size: None = None
    precision: None = None
    scale: None = None
    null_ok: None = None


class Cursor:
    """Runs statements and fetches their rows. Rows are computed as they are fetched."""

    rowcount = -1
    """Always unknown: writes do not count rows, and a query's rows have not been computed yet."""

    def __init__(
        self,
        sql: Callable[[str, Parameters | None], Result],
        database: Database,
        before: Callable[[], None] = lambda: None,
    ) -> None:
        """`before` is called before each statement, and may begin a transaction."""
        self._before = before
        self._sql, self._database, self._closed = sql, database, False
        self._rows: Iterator[Row] | None = None
        self.description: tuple[ColumnDescription, ...] | None = None
        self.arraysize = 1

    def execute(self, operation: str, parameters: Parameters | None = None) -> Self:
        """Run a statement. The parameters are a sequence for `?`, and a mapping for `$name`."""
        self._clear()
        with standard_errors():
            self._before()
            result = self._sql(operation, parameters)
            if result.columns:
                self.description = tuple(map(ColumnDescription, result.columns, result.types))
                self._rows = iter(result)
        return self

    def executemany(self, operation: str, seq_of_parameters: Iterable[Parameters]) -> Self:
        """Run a statement once for each set of parameters. Together they are one write, which a failure undoes."""
        self._clear()
        check_interrupted = self._database.engine.interrupt_check()
        with standard_errors():
            self._before()
            with one_write(self._database):
                for parameters in seq_of_parameters:
                    check_interrupted()
                    self._sql(operation, parameters)
        return self

    def fetchone(self) -> Row | None:
        return next(iter(self._fetch(1)), None)

    def fetchmany(self, size: int | None = None) -> list[Row]:
        return self._fetch(max(0, self.arraysize if size is None else size))

    def fetchall(self) -> list[Row]:
        return self._fetch(None)

    def setinputsizes(self, sizes: object) -> None:
        """Do nothing. PEP 249 requires this method."""

    def setoutputsize(self, size: object, column: object = None) -> None:
        """Do nothing. PEP 249 requires this method."""

    def close(self) -> None:
        self._closed, self._rows, self.description = True, None, None

    def __iter__(self) -> Iterator[Row]:
        return iter(self.fetchone, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def _check_open(self) -> None:
        if self._closed:
            raise InterfaceError("the cursor is closed")

    def _clear(self) -> None:
        self._rows = self.description = None
        self._check_open()

    def _fetch(self, most: int | None) -> list[Row]:
        self._check_open()
        rows, self._rows = self._rows, None  # After a failure, the rest must not seem to be empty.
        if rows is None:
            raise ProgrammingError("there are no rows to fetch; execute a query first")
        with standard_errors():
            fetched = list(islice(rows, most))
        self._rows = rows
        return fetched
