"""Proxies for the other end's plans. They act as ordinary plans, but fetch their values over the network."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import count
from math import prod
from typing import Any

import numpy as np

from arraydb_operators.arrays.chunked import SMALL_CELLS, ChunkedArray, Modes
from arraydb_operators.arrays.in_memory import MemoryArray
from arraydb_operators.arrays.slicing import Selection
from arraydb_operators.relational.cell_array import CellArray, Outline, Over, Visit, Wanted
from arraydb_operators.relational.cells.dense import index_in, tiles
from arraydb_operators.relational.cells.tensor_adapters import Cells
from arraydb_operators.relational.joins.centre_and_scale import Adjustment
from arraydb_operators.relational.tables.table import MemoryTable, Table, batch_rows
from arraydb_operators.runtime.run import Run
from arraydb_storage import Block, Box, Grid, Schema
from arraydb_storage.grid import CHUNK_CELLS, shape_of
from arraydb_storage.schema.types import Type
from arraydb_storage.schema.values import Values

from ...models.family import ModelOutline, ModelValue, Recipe
from ...models.stored_outline import family_named, outline_of_parts
from ...planner.logical.fitting.models import ModelPlan, TableOfFits
from ...planner.logical.fitting.preprocessing import WithSteps
from ...planner.logical.plans import Plan, Step
from ...planner.logical.scans import Given, GivenTable
from ...planner.physical.fitting.models import assembled
from ...planner.physical.fitting.preprocessing import CellsAndSteps
from ...planner.physical.plans import SelfRunning, SelfRunningArray, SelfRunningTable, physical
from .channel import Channel

_readers = count(-1, -1)


class Handle:
    """A reference to a value on the other end, which keeps the value for as long as the handle lives."""

    def __init__(self, channel: Channel, number: int) -> None:
        self.channel, self.number = channel, number
        channel.release_with(self, number)


class Borrowed(SelfRunning):
    origin = True

    def _borrow(self, channel: Channel, number: int, name: str, lent: bool, picture: str) -> None:
        self.handle, self.name, self.lent, self.picture = Handle(channel, number), name, lent, picture

    def exhaust(self, run: Run) -> None:
        self._measured(self.handle.channel.call("exhaust", self), run)

    def explain(self) -> list[str]:
        return [f"Read {self.name} from {self.handle.channel.peer}"]

    def _measured(self, stats: Mapping[str, Any], run: Run) -> None:
        if self.handle.channel.is_client:
            run.stats |= {name: value for name, value in stats.items() if name != "seconds"}

    @contextmanager
    def _reading(self) -> Iterator["_Reading"]:
        try:
            yield (reading := _Reading(self))
        finally:
            self.handle.channel.released.append(reading.number)


class _Reading:
    """A plan that is open for reading on the other end."""

    def __init__(self, plan: Borrowed) -> None:
        self._plan, self.number = plan, next(_readers)

    def call(self, name: str, *arguments: Any, parts: Any = None) -> Any:
        return self._plan.handle.channel.call(name, self.number, self._plan, *arguments, parts=parts)

    def fetch(self, run: Run, name: str, *arguments: Any) -> list[Any]:
        """Call the other end, and gather its partial results first, since their consumer may make calls too."""
        parts: list[Any] = []
        self._plan._measured(self.call(name, *arguments, parts=parts.append), run)
        return parts


def _piece_cells(run: Run, attributes: int = 1) -> int:
    return max(1, min(CHUNK_CELLS, run.chunk_cells // max(1, attributes)))


class _Tensor(ChunkedArray):
    def __init__(self, plan: Plan, reading: _Reading) -> None:
        self.shape, self.dtype, self._reading = plan.shape, plan.dtype, reading
        self._grids: dict[Modes, Grid] = {}

    def lend(self, box: Box, run: Run) -> AbstractContextManager[Values]:
        blocks = self._reading.fetch(run, "lend", box) if all(box) else []
        if len(blocks) == 1:
            return nullcontext(blocks[0].vectors[0].values)
        out = np.empty(shape_of(box), self.dtype)
        for block in blocks:
            out[index_in(box, block)] = block.vectors[0].values
        return nullcontext(out)

    def grid(self, run: Run, summed: Modes = ()) -> Grid:
        if self.is_small(run):
            return super().grid(run)
        if summed not in self._grids:
            self._grids[summed] = self._reading.call("grid", summed, _piece_cells(run))
        return self._grids[summed]


class _Cells(Over):
    def __init__(self, outline: CellArray, reading: _Reading) -> None:
        super().__init__(outline)
        self._reading = reading
        self._grid: Grid | None = None
        self._handed_out: set[Box] = set()

    def read(self, box: Box, wanted: Wanted, run: Run, visit: Visit) -> None:
        cells = _piece_cells(run, len(wanted))
        fits = min(prod(shape_of(box)), self.population) <= cells or box in self._handed_out
        for part in ([box] if all(box) else []) if fits else self.boxes(box, run):
            for block in self._reading.fetch(run, "cells", part, list(wanted)):
                for tile in tiles(block, cells):
                    visit(tile)

    def grid(self, run: Run) -> Grid:
        if self._grid is None and self.cells > SMALL_CELLS:
            self._grid = self._reading.call("grid", None, _piece_cells(run, len(self.types)))
        return self._grid or self._source.grid(run)

    def boxes(self, region: Box, run: Run) -> list[Box]:
        if prod(shape_of(region)) <= min(SMALL_CELLS, cells := _piece_cells(run, len(self.types))):
            return [region] if all(region) else []
        boxes: list[Box] = self._reading.call("boxes", region, cells)
        self._handed_out.update(boxes if self.sparse else ())
        return boxes

    def task_bytes(self, wanted: Wanted, run: Run) -> int:
        return 16 * min(self.population, _piece_cells(run, len(wanted))) * max(1, len(wanted))


class BorrowedArray(Borrowed, SelfRunningArray, WithSteps):
    def __init__(
        self, schema: Schema, metadata: Mapping[str, Any], cells: Sequence[Any], names: Sequence[Any], recipe: Recipe
    ) -> None:
        self.schema, self.metadata, self.recipe = schema, metadata, recipe
        self.visible, self.stored_as, self._signature, self._slow = names
        self.outline = Outline(schema.shape, *cells[:-1])
        self.outline.sparse = cells[-1]

    @contextmanager
    def open(self, run: Run) -> Iterator[ChunkedArray]:
        with self._reading() as reading:
            yield _Tensor(self, reading)

    @contextmanager
    def cells(self, run: Run) -> Iterator[CellArray]:
        with self._reading() as reading:
            yield _Cells(self.outline, reading)

    @contextmanager
    def opened(self, run: Run) -> Iterator[CellsAndSteps]:
        steps = []
        for (kind, modes), plan in zip(self.recipe, self.handle.channel.call("steps", self), strict=True):
            with physical(plan).values(run, "the preprocessing") as values:
                steps.append(Adjustment(kind, modes, Cells(MemoryArray(values.copy()))))
        with self.cells(run) as array:
            yield array, steps

    def sliced_elsewhere(self, selection: Selection) -> Plan | None:
        key = tuple([span if isinstance(span, int) else _as_slice(span) for span in selection])
        plan: Plan = self.handle.channel.call("slice", self, key)
        return plan

    @property
    def slow(self) -> bool:
        return bool(self._slow)

    @property
    def signature(self) -> str | None:
        return self._signature if self.handle.channel.is_client else None


def _as_slice(span: range) -> slice:
    return slice(span.start, span.stop if span.stop >= 0 else None, span.step) if span else slice(0)


class _Table(Table):
    def __init__(self, types: Sequence[Type], plan: "BorrowedTable") -> None:
        self.types, self._plan = tuple(types), plan

    def batches(self, wanted: Wanted, run: Run) -> Iterator[Block]:
        with self._plan._reading() as reading:
            while True:
                batch, stats = reading.call("next_rows", list(wanted))
                self._plan._measured(stats, run)
                if batch is None:
                    return
                yield from tiles(batch, batch_rows(len(wanted), run))


class BorrowedTable(Borrowed, SelfRunningTable):
    def __init__(self, columns: Sequence[str], types: Sequence[Type]) -> None:
        self.columns, self.outline = tuple(columns), MemoryTable(types, Block((0,), {}))

    def open(self, run: Run) -> Any:
        return nullcontext(_Table(self.outline.types, self))


class BorrowedFits(BorrowedTable, TableOfFits):
    def models(self) -> dict[int, list[ModelPlan]]:
        models: dict[int, list[ModelPlan]] = self.handle.channel.call("models", self)
        return models


class BorrowedModel(Borrowed, ModelPlan):
    def __init__(self, stored: bool, name: str, family: str, roles: Sequence[int], *form: Any) -> None:
        dimensions, ranks, dtype, *rest = form
        self.stored = stored
        own = family_named(family).with_roles(roles)
        self.outline = ModelOutline(name, own, dimensions, ranks, np.dtype(dtype), *rest)

    @contextmanager
    def open(self, run: Run) -> Iterator[ModelValue]:
        parts, record, stats = self.handle.channel.call("model", self)
        outline = outline_of_parts(self.name, {name: part.schema for name, part in parts.items()}, record)
        with assembled(outline, parts, parts.__getitem__, record, run.aside()) as value:
            self._measured(stats, run)
            yield value


_STAND_INS: dict[str, type[Borrowed]] = {
    "array": BorrowedArray, "table": BorrowedTable, "fits": BorrowedFits, "model": BorrowedModel,
}  # fmt: skip


def borrow(channel: Channel, kind: str, *parts: Any) -> Step:
    """Build the proxy for a plan from what `Lender.describe` returned."""
    if kind == "values":
        name, schema, metadata, values = parts
        return Given(MemoryArray(values), name, schema, metadata=metadata)
    if kind == "rows":
        return GivenTable(parts[0], parts[1], MemoryTable(*parts[2:]))
    step = _STAND_INS[kind](*parts[4:])
    step._borrow(channel, *parts[:4])
    return step
