"""A driver's SQL statement and its parameters."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import chain

import pyarrow as pa

from arraydb_operators.relational.tables.arrow import arrow_type
from arraydb_storage import DataError, LimitError, QueryError

from ....api.connection import Connection
from ....api.result import Result
from ....api.transactions import one_write
from ....language import syntax
from ....language.afl_statements import as_statement
from ....language.parser import parse
from ....planner.binder.names import Parameters
from .preparing import nodes_of, parameter_types, result_schema
from .stream import ResultStream

UNKNOWN_COUNT = -1
_MOST_PARAMETERS = 1 << 16


class Statement:
    """The text of one or more statements, as `Connection.sql` takes it. The result is that of the last."""

    def __init__(self, text: str) -> None:
        parsed = [as_statement(each) for each in parse(text)]
        if not parsed:
            raise QueryError("there is no statement to run")
        keys = list(dict.fromkeys(node.key for node in nodes_of(parsed) if isinstance(node, syntax.Parameter)))
        self._text, self._names = text, [key for key in keys if isinstance(key, str)]
        self._positions = max((key + 1 for key in keys if isinstance(key, int)), default=0)
        if self._positions > _MOST_PARAMETERS:
            raise LimitError(f"a statement has at most {_MOST_PARAMETERS:,} parameters")
        self._controls_transaction = any(isinstance(each, syntax.TransactionControl | syntax.Vacuum) for each in parsed)
        self._parsed = parsed
        self._counts = list(map(_row_count, parsed))
        self.is_update = not isinstance(parsed[-1], syntax.Query | syntax.Show | syntax.Describe | syntax.Explain)
        self.bound: pa.Table | None = None
        """The parameters of a prepared query, a row for each time that it is to run."""

    @property
    def parameter_names(self) -> list[str]:
        return self._names or [f"${number + 1}" for number in range(self._positions)]

    def schemas(self, connection: Connection) -> tuple[pa.Schema, pa.Schema | None]:
        """The schemas of the parameters and, unless this is an update, of the result.

        A parameter whose type is not known has Arrow's null type. Any parameter accepts a value of another type too.
        """
        known, keys = parameter_types(self._parsed, connection), self._names or range(self._positions)
        types = [arrow_type(known[key]) if key in known else pa.null() for key in keys]
        parameters = pa.schema(zip(self.parameter_names, types, strict=True))
        if self.is_update:
            return parameters, None
        values = [1 if pa.types.is_integer(each) else 1.0 if pa.types.is_floating(each) else None for each in types]
        stand_ins = dict(zip(self._names, values, strict=True)) if self._names else values
        return parameters, result_schema(self._parsed[-1], stand_ins, connection)

    def query(self, connection: Connection) -> ResultStream:
        """Run the statement for each row of parameters, and chain the results.

        A write is complete when this returns.
        """
        results = self._results(connection, None if self.bound is None else self.bound.to_batches())
        if self.is_update:
            with self._as_one_write(connection, self.bound is not None):
                for _ in results:
                    pass
            return ResultStream.of(pa.table({}))
        if (first := next(results, None)) is None:
            raise QueryError("the query was given no row of parameters")
        rows = first.to_arrow_reader()
        return ResultStream(
            rows.schema, chain(rows, (_as(rows.schema, each) for later in results for each in later.to_arrow_reader()))
        )

    def update(self, connection: Connection, parameters: Iterable[pa.RecordBatch] | None) -> int:
        """Run the statement for each row of parameters, and return how many rows it wrote."""
        with self._as_one_write(connection, parameters is not None):
            times = sum(1 for _ in self._results(connection, parameters))
        return UNKNOWN_COUNT if UNKNOWN_COUNT in self._counts else times * sum(self._counts)

    def _as_one_write(self, connection: Connection, has_parameters: bool) -> AbstractContextManager[None]:
        return one_write(connection.database) if has_parameters and not self._controls_transaction else nullcontext()

    def _results(self, connection: Connection, parameters: Iterable[pa.RecordBatch] | None) -> Iterator[Result]:
        check_interrupted = connection.engine.interrupt_check()
        for row in [None] if parameters is None else self._rows(parameters):
            if self.is_update:
                check_interrupted()
            yield connection.sql(self._text, row)

    def _rows(self, batches: Iterable[pa.RecordBatch]) -> Iterator[Parameters]:
        expected = self.parameter_names
        for batch in batches:
            if batch.num_columns != len(expected):
                raise QueryError(f"the statement takes {len(expected)} parameters, and was given {batch.num_columns}")
            # Most drivers make up the columns' names, and go by the order of the parameters' schema.
            names = batch.schema.names if set(batch.schema.names) == set(expected) else expected
            for row in zip(*batch.columns, strict=True):
                try:
                    values = [each.as_py() for each in row]
                except (OverflowError, ValueError) as error:
                    raise DataError(f"a parameter cannot be read: {error}") from None
                yield dict(zip(names, values, strict=True)) if self._names else values


def _as(schema: pa.Schema, batch: pa.RecordBatch) -> pa.RecordBatch:
    try:
        return batch.cast(schema)
    except (pa.ArrowException, ValueError):
        raise QueryError("the query has other columns for one row of parameters than for another") from None


def _row_count(statement: syntax.Statement) -> int:
    listed = statement.source if isinstance(statement, syntax.Insert) else None
    return len(listed.rows) if isinstance(listed, syntax.Values) else UNKNOWN_COUNT
