"""The names in a database, for completion.

They are cached until the next statement, since a server may be slow to reach.
"""

from functools import cached_property

from arraydb_storage import CorruptionError, NotFoundError, QueryError

from ...api.array import Array
from ...api.connection import Connection
from ...api.model import Model
from ...labels.reshaping import named_labels

Described = dict[str, str]
"""Maps each name to a short description of what it is."""


class DatabaseNames:
    def __init__(self, db: Connection) -> None:
        self._db = db
        self._members: dict[str, Described] = {}

    @cached_property
    def stored(self) -> Described:
        listed = self._db.sql("SHOW TABLES")
        others = {name: f"array, {shape}" if kind == "array" else kind for name, _, shape, _, kind in listed}
        return others | {name: f"{kind} model" for name, _, kind, *_ in self._db.sql("SHOW MODELS")}

    def members(self, name: str) -> Described:
        """An array's dimensions, labels and attributes, a table's columns, or a model's parts and their columns."""
        if name not in self._members:
            try:
                self._members[name] = self._read_members(name)
            except (CorruptionError, NotFoundError, QueryError):  # A damaged array or a stale view spoils no other.
                self._members[name] = {}
        return self._members[name]

    def _read_members(self, name: str) -> Described:
        if self.stored.get(name) in ("table", "view"):
            quoted = name.replace('"', '""')
            return {column: type for column, _, type, *_ in self._db.sql(f'DESCRIBE "{quoted}"')}
        found = self._db[name]
        return _of_model(found) if isinstance(found, Model) else _of_array(found)


def _of_array(array: Array) -> Described:
    schema = array.schema
    labels = {
        each.labels.name: f"labels of {', '.join(schema.dims[mode] for mode in each.modes) or 'the array'}"
        for each in named_labels(schema.dimensions, schema.attributes)
        if each.labels.name and not each.labels.extra_axes
    }
    return dict.fromkeys(schema.dims, "dimension") | labels | {each.name: each.type for each in schema.attributes}


def _of_model(model: Model) -> Described:
    parts = model.__arraydb_plan__().outline.schemas()
    columns = {name: "column" for each in parts.values() for name in (*each.dims, each.attributes[0].name)}
    return columns | dict.fromkeys(model.dims, "dimension") | dict.fromkeys(parts, "part")
