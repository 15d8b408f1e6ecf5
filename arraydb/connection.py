"""An open database."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from arraydb_storage import QueryError, Store
from arraydb_storage.errors import io_errors

from .array import Array
from .engine import Engine
from .model import Model
from .options import read_options, shown
from .planner.models import ModelPlan, StoredModel
from .planner.names import Parameters, stored_name, stored_step
from .planner.operands import as_array, as_step
from .planner.settings import Settings
from .planner.sources import resolved
from .planner.tables import TablePlan
from .result import Result


def connect(path: str | os.PathLike[str] | None = None, **settings: Any) -> "Connection":
    """Open the database in a folder, creating it if need be. Without a path it is temporary.

    >>> with connect(memory_limit="64MB") as db:
    ...     db.sql("FROM build(<v: int32> [i=1:3], i * i)").fetchall()
    [(1, 1), (2, 4), (3, 9)]
    """
    return Connection(path, Settings.of(settings))


def _remove_own(folder: str, process: int) -> None:
    if os.getpid() == process:  # A forked child leaves its parent's temporary database alone.
        shutil.rmtree(folder, ignore_errors=True)


class Connection:
    """A mapping from names to arrays and models, which also runs SQL. Threads may share one, and take turns."""

    def __init__(self, path: str | os.PathLike[str] | None, settings: Settings) -> None:
        temporary = path is None
        if path is None:
            with io_errors("create a temporary database"):
                path = tempfile.mkdtemp(prefix="arraydb-")
        elif not isinstance(path, str | os.PathLike):
            raise QueryError(f"a database is opened by the path of its folder, not by {shown(path)}")
        elif "://" in os.fspath(path):
            raise QueryError(f"{path} is a URL; a database is opened by the path of its folder")
        self._store: Store | None = Store(os.path.expanduser(path))
        self.engine = Engine(settings, self._store.staging)
        # Results hold the engine, so a temporary database lasts as long as any of them.
        self._remove = weakref.finalize(self.engine, _remove_own, str(path), os.getpid()) if temporary else None

    @property
    def store(self) -> Store:
        if self._store is None:
            raise QueryError("the connection is closed")
        return self._store

    def sql(self, text: str, parameters: Parameters | None = None) -> Result:
        """Run statements and return the last one's result. `$name` takes a mapping, and `?` a list."""
        results = list(self.script(text, parameters))
        if not results:
            raise QueryError("there is no statement to run")
        return results[-1]

    def script(self, text: str, parameters: Parameters | None = None) -> Iterator[Result]:
        """Run statements one at a time, yielding each result. A syntax error in any of them runs none."""
        # SQL costs more to import than NumPy does, and not every program uses it.
        from .language.parser import parse
        from .statements import Executor

        if not isinstance(text, str):
            raise QueryError(f"SQL is text, not {shown(text)}")
        if not (parameters is None or isinstance(parameters, list | tuple) or hasattr(parameters, "keys")):
            raise QueryError("parameters are a mapping, for $name, or a list, for ?")
        for statement in parse(text):
            yield Executor(self.store, self.engine, () if parameters is None else parameters).execute(statement)

    def create(
        self,
        name: str,
        data: Any,
        *,
        dims: Sequence[str] | None = None,
        chunks: Sequence[int] | None = None,
        replace: bool = False,
        **options: Any,
    ) -> Array:
        """Store an array, streaming it from NumPy, Zarr, HDF5, xarray, Dask, a file or a query's result.

        A table, such as pandas', needs `dims`. The other options are those of CREATE ARRAY.
        """
        from .writes.create import ArrayOptions, arranged, store_array

        source, name = resolved(data, self.engine), self._stored_name(name)
        options = {"dims": dims, "chunks": chunks, **options} | (
            {"default": np.nan} if options.get("default", 0) is None else {}
        )
        plan = arranged(
            source if isinstance(source, TablePlan) else as_array(source),
            read_options(ArrayOptions, options),
            self.engine,
        )
        with self.engine.run() as run:
            store_array(self.store, name, plan, replace, run)
        return Array(self, name)

    def model(self, name: str) -> Model:
        step = stored_step(self.store.snapshot(self._stored_name(name)))
        if not isinstance(step, StoredModel):
            raise QueryError(f"'{step.name}' is an array, not a model")
        return Model(self.engine, step)

    def __getitem__(self, name: str) -> Any:
        """An `Array` or a `Model`."""
        version = self.store.snapshot(self._stored_name(name)).version
        return self.model(version.name) if version.kind == "model" else Array(self, version.name)

    def __setitem__(self, name: str, data: Any) -> None:
        """Store an array or a model. What had the name stays readable as an earlier version."""
        step = as_step(data)
        if isinstance(step, ModelPlan):
            from .writes.create import store_model

            with self.engine.run() as run:
                store_model(self.store, self._stored_name(name), step, True, self.engine.settings, run)
        else:
            self.create(name, step, replace=True)

    def __delitem__(self, name: str) -> None:
        self.store.drop(self._stored_name(name))

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and bool(self.store.names(name))

    def __iter__(self) -> Iterator[str]:
        return iter(self.store.names())

    def close(self) -> None:
        """Free the memory, and delete a temporary database."""
        self.engine.close()
        self._store = None
        if self._remove:
            self._remove()

    def __enter__(self) -> "Connection":
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def _stored_name(self, name: str) -> str:
        if not isinstance(name, str):
            raise QueryError(f"a name is text, not {shown(name)}")
        return stored_name(self.store, name)
