"""A handle on a stored array."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from arraydb_storage import QueryError, Schema, Snapshot
from arraydb_storage.grid import Shape
from arraydb_storage.values import Values

from .engine import Engine
from .planner.plans import Scan
from .result import ArrayResult
from .writes import assign

if TYPE_CHECKING:
    from .connection import Connection


class Array:
    """It always means the latest version. Indexing reads and writes NumPy arrays, by position."""

    def __init__(self, connection: "Connection", name: str) -> None:
        self.connection, self.name = connection, name

    @property
    def engine(self) -> Engine:
        return self.connection.engine

    @property
    def schema(self) -> Schema:
        return self._snapshot().schema

    @property
    def shape(self) -> Shape:
        return self.schema.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.schema.attributes[0].dtype

    @property
    def dims(self) -> tuple[str, ...]:
        return self.schema.dims

    @property
    def chunks(self) -> Shape:
        return self.schema.chunks

    @property
    def version(self) -> int:
        return self._snapshot().version.number

    def to_numpy(self) -> Values:
        return self._result().to_numpy()

    def __getitem__(self, key: Any) -> Any:
        return self._result()[key]

    def __setitem__(self, key: Any, values: Any) -> None:
        """One atomic write, which makes a new version. `values` broadcast as in NumPy."""
        self._snapshot()
        with self.engine.run() as run:
            assign(self.connection.store, self.name, key, values, run)

    def __len__(self) -> int:
        return len(np.broadcast_to(False, self.shape[:1]))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Values:
        return np.asarray(self.to_numpy(), dtype)

    def __arraydb_plan__(self) -> Scan:
        return Scan(self._snapshot())

    def __repr__(self) -> str:
        snapshot = self._snapshot()
        return f"<arraydb.Array {self.name}@{snapshot.version.number} {snapshot.schema}>"

    def _result(self) -> ArrayResult:
        return ArrayResult(self.engine, self.__arraydb_plan__())

    def _snapshot(self) -> Snapshot:
        snapshot = self.connection.store.snapshot(self.name)
        if snapshot.version.kind != "array":
            raise QueryError(f"'{self.name}' is a {snapshot.version.kind}, not an array")
        return snapshot
