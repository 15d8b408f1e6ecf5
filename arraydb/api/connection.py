"""`Connection`, through which a program runs SQL and stores or opens arrays and models."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from arraydb_storage import QueryError

from ..execution.database import Database
from ..execution.outcome import Outcome
from ..options import shown
from ..planner.binder.names import Parameters
from ..planner.binder.operands import as_array, as_step
from ..planner.binder.sources import resolved
from ..planner.logical.fitting.models import ModelPlan, TableOfFits
from ..planner.logical.plans import Plan, TablePlan
from ..planner.logical.scans import table_of
from .array import Array
from .array_result import ArrayResult
from .cursor import Cursor
from .model import Model
from .ranks import Ranks
from .result import Result, TableResult
from .transactions import ending_transaction


class Connection:
    """A mapping from names to arrays and models, which also runs SQL. Threads may share one, and take turns."""

    def __init__(self, database: Database) -> None:
        self.database, self.engine = database, database.engine

    def sql(self, text: str, parameters: Parameters | None = None) -> Result:
        """Run statements and return the last one's result. `$name` takes a mapping, and `?` a list."""
        with self.engine.turn():  # An interrupt between two turns would be lost.
            results = list(self.script(text, parameters))
        if not results:
            raise QueryError("there is no statement to run")
        return results[-1]

    def script(self, text: str, parameters: Parameters | None = None) -> Iterator[Result]:
        """Run statements one at a time, yielding each result. A syntax error in any of them runs none."""
        if not isinstance(text, str):
            raise QueryError(f"SQL is text, not {shown(text)}")
        if not (parameters is None or isinstance(parameters, list | tuple) or hasattr(parameters, "keys")):
            raise QueryError("parameters are a mapping, for $name, or a list, for ?")
        check_interrupted = self.engine.interrupt_check()
        outcomes = self.database.script(text, () if parameters is None else parameters)
        while True:
            with self.engine.turn():  # One turn covers the statement and its result, so no interrupt is lost.
                if (outcome := next(outcomes, None)) is None:
                    return
                result = self._result(outcome)
            yield result
            if outcome.last:
                return
            check_interrupted()

    def create(
        self,
        name: str,
        data: Any,
        *,
        dims: Sequence[str] | None = None,
        chunks: Sequence[int] | None = None,
        replace: bool = False,
        **options: Any,
    ) -> Any:
        """Store an array, streaming it from NumPy, Zarr, HDF5, xarray, Dask, a file or a query's result.

        Rows, such as pandas', become an array if `dims` is given, and otherwise a table. The other options are those of
        CREATE ARRAY.
        """
        from .text_and_times import as_cells, has_text_or_times  # Deferred for start-up time.

        cells = as_cells(data, self.engine) if has_text_or_times(data) else None
        source = cells or resolved(data, self.engine)
        options |= {"dims": dims, "chunks": chunks}
        if options.get("default", 0) is None:
            options["default"] = np.nan
        source = source if isinstance(source, TablePlan) else as_array(source)
        name = self.database.create(_checked(name), source, options, replace)
        return self[name] if isinstance(source, TablePlan) else Array(self.database, name)

    def model(self, name: str) -> Model:
        return Model(self.engine, self.database.model_named(_checked(name)))

    def refresh(self, name: str) -> Model:
        """Fit a stored model again if its source has changed, as REFRESH MODEL does, and return the model."""
        name, _ = self.database.find(_checked(name))
        self.sql('REFRESH MODEL "{}"'.format(name.replace('"', '""')))
        return self.model(name)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Make the writes of a `with` block one write. It commits at the end, or rolls back if the block raises.

        A transaction belongs to the connection, so it includes what other threads do with the connection meanwhile.
        """
        self.database.begin()
        with ending_transaction(self.database):
            yield

    def cursor(self) -> Cursor:
        """A PEP 249 cursor."""
        return Cursor(self.sql, self.database)

    def interrupt(self) -> None:
        """From any thread, make the statement that is running raise `CancelledError`."""
        self.engine.interrupt()

    def __getitem__(self, name: str) -> Any:
        """Return the `Array` or the `Model` of that name, or the rows of a table or a view."""
        name, kind = self.database.find(_checked(name))
        if kind in ("table", "view"):
            return self.sql('FROM "{}"'.format(name.replace('"', '""')))
        return self.model(name) if kind == "model" else Array(self.database, name)

    def __setitem__(self, name: str, data: Any) -> None:
        """Store an array, a table or a model. Whatever had the name before stays readable as an earlier version."""
        if isinstance(step := as_step(data), ModelPlan):
            self.database.create_model(_checked(name), step)
        else:
            self.create(name, step, replace=True)

    def __delitem__(self, name: str) -> None:
        self.database.drop(_checked(name))

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and bool(self.database.names(name))

    def __iter__(self) -> Iterator[str]:
        return iter(self.database.names(None))

    def close(self) -> None:
        """Free the memory, and delete a temporary database."""
        self.database.close()

    def __enter__(self) -> "Connection":
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def _result(self, outcome: Outcome) -> Result:
        step, engine = outcome.step, self.engine
        if isinstance(step, Plan):
            return ArrayResult(engine, step, outcome.rows, outcome.stats)
        if isinstance(step, TableOfFits) and step.picture == "ranks":
            return Ranks(engine, step)
        if isinstance(step, TablePlan):
            made = outcome.made_model
            return TableResult(engine, step, outcome.stats, partial(self.model, made) if made else None)
        assert isinstance(step, ModelPlan)
        model = Model(engine, step)
        stats = None if step.stored else model.stats
        return TableResult(engine, table_of("the result", model.loadings()), stats, lambda: model)


def _checked(name: Any) -> str:
    if not isinstance(name, str):
        raise QueryError(f"a name is text, not {shown(name)}")
    return name
