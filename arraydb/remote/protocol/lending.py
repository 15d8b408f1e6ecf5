"""Serving this end's plans to the other end, a piece at a time. `borrowing.py` has the proxies that ask for them."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from itertools import count
from math import prod
from typing import Any

import numpy as np

from arraydb_operators.arrays.chunked import ChunkedArray, Modes
from arraydb_operators.arrays.in_memory import MemoryArray
from arraydb_operators.relational.cell_array import CellArray, Wanted
from arraydb_operators.relational.cells.dense import pieces
from arraydb_operators.runtime.run import Run
from arraydb_storage import Block, Box, Grid, QueryError, Schema, Vector
from arraydb_storage.grid import shape_of

from ...execution.open_plans import Reader, RowReader
from ...planner.binder.operands import COPIED_BYTES
from ...planner.binder.slicing import sliced
from ...planner.logical.fitting.models import ModelPlan, TableOfFits
from ...planner.logical.fitting.preprocessing import recipe_of
from ...planner.logical.plans import Plan, Step, TablePlan
from ...planner.logical.scans import Given, Scan
from ...planner.physical.fitting.models import models_behind, open_model
from ...planner.physical.fitting.preprocessing import lasting_steps
from ...planner.physical.plans import physical
from .channel import Channel


class Lender:
    """Answers the proxies' calls. The other end numbers its own readers, below zero, so opening one needs no call."""

    CALLS = frozenset(["boxes", "cells", "exhaust", "grid", "lend", "model", "models", "next_rows", "slice", "steps"])

    def __init__(self, channel: Channel) -> None:
        self._channel, self._handles = channel, count(1)
        self.kept: dict[int, Any] = {}

    def keep(self, value: Any) -> int:
        self.kept[handle := next(self._handles)] = value
        return handle

    def describe(self, step: Step) -> Sequence[Any]:
        """Return what the other end needs for a proxy: a small value itself, or what is known of a plan in advance."""
        if type(step) is Given and isinstance(step.array, MemoryArray) and step.array.nbytes <= COPIED_BYTES:
            return "values", step.name, step.schema, step.metadata, step.array.values
        if isinstance(step, TablePlan) and step.in_memory:
            return "rows", step.name, step.columns, step.outline.types, step.in_memory
        known = self.keep(step), step.name, step.borrowed, step.picture
        if isinstance(step, TablePlan):
            return "fits" if isinstance(step, TableOfFits) else "table", *known, step.columns, step.outline.types
        if isinstance(step, ModelPlan):
            model = step.outline
            form = model.dimensions, model.ranks, str(model.dtype), model.recipe, model.nonnegative, model.units
            family = model.family.name, model.family.roles
            rest = (
                model.has_holes,
                model.listed,
                model.loss_name,
                model.huber_delta,
                model.constraints,
                model.weight_modes,
            )
            return "model", *known, step.stored, step.name, *family, *form, *rest
        assert isinstance(step, Plan)
        outline, signature = step.outline, step.signature if isinstance(step, Scan) else None
        cells = outline.types, outline.nullable, outline.population, outline.full, outline.sparse
        names = step.visible, step.stored_as, signature, step.slow
        return "array", *known, step.schema, step.metadata, cells, names, recipe_of(step)

    def grid(self, reader: int, plan: Plan, summed: Modes | None, cells: int) -> Grid:
        """Return the grid of the tensor or, without `summed`, of the cells.

        A tensor's boxes will then be read in order.
        """
        if summed is None:
            with self._cells(reader, plan) as (listed, run):
                return listed.grid(run) if listed.sparse else listed.grid(run).refine(cells)
        with self._tensor(reader, plan) as (array, run):
            grid = array.grid(run, summed).refine(cells)
            if physical(plan).paged:
                run.reservation.passing = array.nbytes > run.reservation.pool.capacity // 2
                self.kept[reader].hold(run.reservation.declare(array.pages_of(grid.boxes(), run)))
            return grid

    def lend(self, reader: int, plan: Plan, box: Box) -> Any:
        with self._tensor(reader, plan) as (array, run):

            def send(box: Box) -> None:
                with array.lend(box, run) as values:
                    self._channel.emit(Block.dense(box, {0: Vector(np.asarray(values))}))

            parts = [box] if prod(shape_of(box)) <= run.chunk_cells else pieces(box, run.chunk_cells // 2)
            run.map(send, parts, task_bytes=array.footprint(prod(shape_of(parts[0])), run))
            return run.measured()

    def boxes(self, reader: int, plan: Plan, region: Box, cells: int) -> list[Box]:
        with self._cells(reader, plan) as (array, run):
            boxes = array.boxes(region, run)
            return boxes if array.sparse else [piece for box in boxes for piece in pieces(box, cells)]

    def cells(self, reader: int, plan: Plan, box: Box, wanted: Wanted) -> Any:
        with self._cells(reader, plan) as (array, run):
            task_bytes = min(array.task_bytes(wanted, run), 64 * max(1, len(wanted)) * prod(shape_of(box)))
            run.map(lambda box: array.read(box, wanted, run, self._channel.emit), [box], task_bytes=task_bytes)
            return run.measured()

    def next_rows(self, reader: int, plan: TablePlan, wanted: Wanted) -> Any:
        batch, run = self._reader(reader, RowReader, plan, wanted).next()
        return batch, run.measured()

    def exhaust(self, step: Step) -> Any:
        with self._channel.engine.run() as run:
            physical(step).exhaust(run)
            return run.measured()

    def slice(self, plan: Plan, key: Any) -> Plan:
        return sliced(plan, key)

    def steps(self, plan: Plan) -> Any:
        """Return the preprocessing steps that produced the plan's array."""
        with self._channel.engine.run() as run:
            return [Given(step.tensor, step.kind) for step in lasting_steps(plan, run)]

    def model(self, plan: ModelPlan) -> Any:
        with self._channel.engine.run() as run, open_model(plan, run) as value:
            parts = value.lasting(run).stored_parts()
            return {name: _part(name, *part) for name, part in parts.items()}, value.record, run.measured()

    def models(self, plan: TableOfFits) -> dict[int, list[ModelPlan]]:
        return models_behind(plan)

    def _reader(self, number: int, kind: Callable[..., Reader[Any]], *arguments: Any) -> Any:
        if number >= 0:
            raise QueryError("a reader's number is below zero")
        return self.kept.get(number) or self.kept.setdefault(number, kind(self._channel.engine, *arguments))

    def _tensor(self, number: int, plan: Plan) -> AbstractContextManager[tuple[ChunkedArray, Run]]:
        reader: Reader[ChunkedArray] = self._reader(number, Reader, physical(plan).open)
        return reader.use()

    def _cells(self, number: int, plan: Plan) -> AbstractContextManager[tuple[CellArray, Run]]:
        reader: Reader[CellArray] = self._reader(number, Reader, physical(plan).cells)
        return reader.use()


def _part(name: str, schema: Schema, cells: Any) -> Plan:
    return Given(cells.tensors[0], name, schema)
