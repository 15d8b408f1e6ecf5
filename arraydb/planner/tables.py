"""The plan of a table: rows that are not the cells of an array."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, date, datetime, timedelta
from typing import Any

import numpy as np

from arraydb_operators.run import Run
from arraydb_operators.scalar.zones import zone_name
from arraydb_operators.tables.table import MemoryTable, Table
from arraydb_storage import Block, DataError, Vector
from arraydb_storage.types import CALENDARS, DTYPES, NUMBERS, Type, timestamp_type
from arraydb_storage.values import check_unicode

from ..options import shown
from .plans import Plan, Step

_FEW_ROWS = 1 << 14


class TablePlan(Step):
    """`build` makes the table from the opened inputs, and does no work."""

    def __init__(
        self, heading: str, inputs: Sequence["Relation"], columns: Sequence[str], build: Callable[..., Table]
    ) -> None:
        self._heading, self._relations, self.columns, self._build = heading, inputs, tuple(columns), build
        self.inputs, self.name = inputs, inputs[0].name if inputs else heading
        self.outline: Table = build(*(each.outline for each in inputs))

    @contextmanager
    def open(self, run: Run) -> Iterator[Table]:
        with opened(self._relations, run) as inputs:
            yield self._build(*inputs)

    def exhaust(self, run: Run) -> None:
        with self.open(run) as table:
            for _ in table.batches(range(len(self.columns)), run):
                run.check()

    def over(self, *inputs: Any) -> Table:
        """The table, from inputs that are already open."""
        return self._build(*inputs)

    @property
    def in_memory(self) -> Block | None:
        """Its rows, if they are few and lie ready."""
        table = self.outline
        is_ready = type(self) is TablePlan and not self.inputs and isinstance(table, MemoryTable)
        return table.rows if is_ready and table.rows.shape[0] <= _FEW_ROWS else None  # type: ignore[attr-defined]

    @property
    def quick(self) -> bool:
        return super().quick if self.inputs else isinstance(self.outline, MemoryTable)

    @property
    def signature(self) -> None:
        return None

    def explain(self) -> list[str]:
        return [self._heading]


Relation = Plan | TablePlan


@contextmanager
def opened(relations: Sequence[Relation], run: Run) -> Iterator[list[Any]]:
    """Arrays as cells, and tables."""
    with ExitStack() as held:
        yield [held.enter_context(each.cells(run) if isinstance(each, Plan) else each.open(run)) for each in relations]


def given_table(name: str, columns: Sequence[str], table: Table) -> TablePlan:
    plan = TablePlan(f"Read {name}", [], columns, lambda: table)
    plan.name = name
    return plan


def table_of(name: str, columns: Mapping[str, Any]) -> TablePlan:
    """From a list or a NumPy array for each column."""
    found = list(map(vector_of, columns.values()))
    rows = Block(found[0][0].values.shape if found else (0,), {n: vector for n, (vector, _) in enumerate(found)})
    return given_table(name, list(columns), MemoryTable([type for _, type in found], rows))


def vector_of(given: Any) -> tuple[Vector, Type]:
    """Python's values, or a NumPy array. `None` and what is masked are NULL. No values at all are taken to be text."""
    null = None
    if isinstance(given, np.ma.MaskedArray) and given.dtype != object:
        given, null = given.data, np.ma.getmaskarray(given)
    if not isinstance(given, np.ndarray) or given.dtype == object:
        if not isinstance(given, Iterable) or (isinstance(given, np.ndarray) and not given.ndim):
            raise _not_a_list(given)
        items = [None if item is np.ma.masked else item for item in given]
        known = next((item for item in items if item is not None), "")
        null = np.array([item is None for item in items], bool)
        given = _from_objects([known if item is None else item for item in items], known)
        if isinstance(given, tuple):
            return Vector(given[0], null if null.any() else None), given[1]
    if given.dtype.kind in "Mm":
        unit = np.datetime_data(given.dtype)[0]
        if given.dtype.kind == "m":
            if unit in ("Y", "M"):
                raise DataError("months and years have no fixed length; give a duration in days or a smaller unit")
            type = "interval_ns" if unit == "ns" else "interval"
        else:
            type = "date" if unit in "YMWD" else "timestamp_ns" if unit == "ns" else "timestamp"
        null = np.isnat(given) if null is None else null | np.isnat(given)
    else:
        type = "text" if given.dtype.kind in "UT" else "float32" if given.dtype == np.float16 else given.dtype.name
    if type not in DTYPES or given.ndim != 1:
        raise _not_a_list(given)
    values = given.astype(DTYPES[type])
    if type == "text":
        check_unicode("".join(values))
    if null is None or not null.any():
        return Vector(values), type
    return (Vector(np.where(null, np.nan, values)) if values.dtype.kind == "f" else Vector(values, null)), type


def _from_objects(items: list[Any], example: Any) -> Any:
    """An array whose dtype tells its type, or else an array and its type."""
    if (calendar := f"timestamp_{getattr(example, 'calendar', '')}") in CALENDARS:
        from arraydb_operators.scalar.calendars import parse

        return np.array([parse(str(item), calendar) for item in items]), calendar
    if items and all(isinstance(item, timedelta) for item in items):
        return np.array(items, "m8[us]")
    if items and all(isinstance(item, datetime) and item.tzinfo for item in items):
        instants = [item.astimezone(UTC).replace(tzinfo=None) for item in items]
        return np.array(instants, "M8[us]"), timestamp_type(zone_name(example.tzinfo))
    if all(isinstance(item, date | np.datetime64) for item in items) and isinstance(example, date):
        plain = (each.astimezone(UTC).replace(tzinfo=None) if getattr(each, "tzinfo", None) else each for each in items)
        times = [each if each == each else None for each in plain]  # NumPy cannot read pandas' NaT.
        return np.array(times, "M8[us]" if any(isinstance(each, datetime) for each in items) else "M8[D]")
    if all(isinstance(item, str) for item in items):
        check_unicode("".join(items))
        return np.array(items, object), "text"
    try:
        values = np.array(items)
    except ValueError:
        values = np.empty(0, object)
    if values.dtype.name not in NUMBERS and values.dtype.kind not in "fMm":
        raise _not_a_list(items)
    return values


def _not_a_list(given: Any) -> DataError:
    return DataError(f"{shown(given)} is not a list of numbers, of text or of times")
