"""`Array`, the Python handle on a stored array."""

from collections.abc import Mapping
from datetime import date, timedelta
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from arraydb_storage import QueryError, Schema
from arraydb_storage.grid import Shape
from arraydb_storage.schema.types import NUMBERS
from arraydb_storage.schema.values import Values

from ..execution.database import Database
from ..labels.numpy_values import labels_of
from ..metadata import combined
from ..planner.binder.operands import as_array
from ..planner.binder.sources import resolved
from ..planner.logical.checkpoint_key import checkpoint_key
from ..planner.logical.plans import Plan, TablePlan
from .array_result import ArrayResult

_ALL = slice(None)


class Array:
    """A stored array, always at its latest version. Indexing reads and writes NumPy arrays, by position."""

    def __init__(self, database: Database, name: str) -> None:
        self._database, self.engine, self.name = database, database.engine, name

    def __reduce__(self) -> NoReturn:
        raise QueryError(
            f"the array '{self.name}' belongs to its connection, and cannot be pickled; "
            "connect in the other process, or pickle its values"
        )

    @property
    def schema(self) -> Schema:
        return self.__arraydb_plan__().schema

    @property
    def shape(self) -> Shape:
        return self.schema.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self.schema.cells

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type that indexing returns. Integers that must hold NULL are read as float64."""
        return self._result().dtype

    @property
    def attributes(self) -> dict[str, str]:
        """The stored type of each attribute, by name."""
        return {each.name: each.type for each in self.schema.attributes}

    @property
    def dims(self) -> tuple[str, ...]:
        return self.schema.dims

    @property
    def chunks(self) -> Shape:
        return self.schema.chunks

    @property
    def version(self) -> int:
        return self._database.version(self.name)

    @property
    def labels(self) -> dict[str, Values]:
        """The labels by name. A dimension's own labels are under the dimension's name."""
        return labels_of(self.schema.dimensions, self.schema.attributes)

    @property
    def metadata(self) -> Mapping[str, Any]:
        plan = self.__arraydb_plan__()
        return combined(plan.schema, plan.metadata)

    def set_labels(self, dimension: str | int, values: Any, name: str = "") -> None:
        """Label a dimension with numbers, text or times; with a `name`, beside its own labels. `None` drops them.

        A list goes by position. A dict, a Series and a DataArray go by key. A DataFrame is keyed by the column that has
        the dimension's name, and each other column becomes labels.
        """
        from ..planner.binder.new_labels import labels_from_value  # Deferred for start-up time.

        given = None if values is None else labels_from_value(values, self.engine)
        self._database.set_labels(self.name, dimension, name, given)

    def set_metadata(self, **entries: Any) -> None:
        """Set metadata entries. Values are stored as the nearest JSON data, and `None` removes an entry."""
        from ..formats.schema_json import plain

        self._database.set_metadata(self.name, plain(entries))

    def append(self, data: Any, along: str | int | None = None) -> None:
        """Add to the end of the unbounded dimension, or of the one named. One slice may leave that dimension out."""
        source = resolved(data, self.engine) if isinstance(data, str) else self._new_values(data)
        source = source if isinstance(source, TablePlan) else as_array(source)
        self._database.append(self.name, source, along)

    def to_numpy(self) -> Values:
        return self._result().to_numpy()

    def to_xarray(self) -> Any:
        return self._result().to_xarray()

    def sel(self, labels: Mapping[str, Any] | None = None, /, method: str | None = None, **more: Any) -> ArrayResult:
        """Pick positions by label, as in xarray: a value, a list, or a slice that includes both its ends."""
        return self._result().sel(labels, method, **more)

    def plot(self, **options: Any) -> Any:
        """A matplotlib figure of the array, as lines or as maps."""
        return self._result().plot(**options)

    def __getitem__(self, key: Any) -> Any:
        items = key if type(key) is tuple else (key,)
        if all([type(item) is int or type(item) is slice for item in items]):
            values = self._database.read(self.name, items)
            if values is not None:
                return values[tuple([0 if type(item) is int else _ALL for item in items])]
        return self._result()[key]

    def __setitem__(self, key: Any, values: Any) -> None:
        """Write cells atomically, as a new version. `values` broadcast as in NumPy, and NaN or `None` is NULL."""
        self._database.assign(self.name, key, as_array(self._new_values(np.nan if values is None else values)))

    def _new_values(self, data: Any) -> Any:
        """For an array of numbers, text is a path. For any other array, it is a value."""
        attributes = self.schema.attributes
        if any(each.type not in NUMBERS for each in attributes):
            from .text_and_times import as_cells, has_text_or_times  # Deferred for start-up time.

            is_plain = isinstance(data, list | tuple | str | date | timedelta) or hasattr(data, "calendar")
            if (is_plain or has_text_or_times(data)) and (cells := as_cells(data, self.engine, attributes)):
                return cells
        return resolved(data, self.engine)

    def __len__(self) -> int:
        return len(np.broadcast_to(False, self.shape[:1]))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Values:
        return np.asarray(self.to_numpy(), dtype)

    def __arraydb_plan__(self) -> Plan:
        return self._database.array(self.name)

    def __dask_tokenize__(self) -> str | None:
        return checkpoint_key(self.__arraydb_plan__())

    def __repr__(self) -> str:
        plan = self.__arraydb_plan__()
        return f"<arraydb.Array {plan.versioned_name} {plan.schema}>"

    def _repr_html_(self) -> str:
        from .display.notebook import array_html  # Deferred for start-up time.

        plan = self.__arraydb_plan__()
        return array_html(plan.versioned_name, plan, self.engine)

    def _result(self) -> ArrayResult:
        return ArrayResult(self.engine, self.__arraydb_plan__())
