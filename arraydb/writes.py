"""Storing plans: new arrays, models, imports and assignments. Each is one atomic version."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from arraydb_operators.array import stored
from arraydb_operators.array.broadcast import Broadcast
from arraydb_operators.array.memory import MemoryArray
from arraydb_operators.array.slicing import Sliced, ascending
from arraydb_operators.run import Run
from arraydb_storage import ConflictError, Dimension, QueryError, Schema, Store, Version
from arraydb_storage.grid import Shape, shape_of

from .options import flag, list_of, option, positive, text
from .planner.models import ModelPlan
from .planner.operands import as_array, select
from .planner.plans import Plan, shape_text
from .planner.settings import Settings


@dataclass(frozen=True)
class ArrayOptions:
    dims: tuple[str, ...] | None = option(list_of(text), "the names of the dimensions", None)
    chunks: Shape | None = option(list_of(positive), "the shape of a chunk", None)

    def schema(self, source: Schema) -> Schema:
        names = source.dims if self.dims is None else self.dims
        if len(names) != len(source.dims):
            raise QueryError(f"dims has {len(names)} names, but the array has {len(source.dims)} dimensions")
        dimensions = tuple(replace(each, name=name) for each, name in zip(source.dimensions, names, strict=True))
        return Schema(dimensions, source.attributes, source.chunks if self.chunks is None else self.chunks)


@dataclass(frozen=True)
class ImportOptions(ArrayOptions):
    replace: bool = option(flag, "write a new version of an array that already has data", False)


def store_array(store: Store, name: str, source: Plan | None, schema: Schema, replace: bool, run: Run) -> None:
    """Without a source the array is empty."""
    with store.create(name, schema, replace=replace) as writer:
        if source is not None:
            with source.open(run) as array:
                stored.store(array, writer, run, presence=source.presence())


def store_model(store: Store, name: str, source: ModelPlan, replace: bool, settings: Settings, run: Run) -> None:
    store.check_free(name, "model", replace=replace)
    work = source.identity
    with (
        store.checkpoint(work, settings.checkpoint_seconds) if work else nullcontext() as run.checkpoint,
        source.open(run) as model,
        store.create(name, model.schemas(), kind="model", metadata=model.record, replace=replace) as writer,
    ):
        for part, values in zip(writer.parts, model.parts(), strict=True):
            stored.store(MemoryArray(values), writer, run, part=part)


def import_schema(existing: Version | None, source: Plan, options: ImportOptions) -> Schema:
    """An array that was declared but is still empty keeps its schema, and so does a replaced one that the file fits."""
    if existing is None or existing.kind != "array":
        return options.schema(source.schema)
    name, schema, filled = existing.name, existing.parts[""], existing.present[""]
    if filled and not options.replace:
        raise ConflictError(f"the array '{name}' already has data; add the option replace, or choose another name")
    pairs = list(zip(schema.dimensions, source.shape, strict=False))
    if len(schema.shape) == len(source.shape) and all(each.unbounded or each.length == side for each, side in pairs):
        dimensions = tuple(Dimension(each.name, side, each.start, each.unbounded) for each, side in pairs)
        attribute = replace(schema.attributes[0], type=source.dtype.name) if filled else schema.attributes[0]
        return options.schema(Schema(dimensions, (attribute,), schema.chunks))
    if not options.replace:
        raise QueryError(f"{source.name} is {shape_text(source.shape)}, which does not fit {name} {schema}")
    return options.schema(source.schema)


def assign(store: Store, name: str, key: Any, values: Any, run: Run) -> None:
    source = as_array(values)
    with store.update(name) as writer, source.open(run) as array:
        selection = select(writer.parts[""], key)
        region = tuple(map(ascending, selection))
        shape = tuple(len(span) for span in selection if isinstance(span, range))
        if array.shape != shape:
            try:
                np.broadcast_to(np.broadcast_to(False, array.shape), shape)
            except ValueError:
                raise QueryError(f"values of shape {array.shape} do not fit a selection of shape {shape}") from None
        # Back to the region's own order of cells and number of modes.
        lengths = iter((1,) * (len(shape) - array.order) + array.shape)
        placed = tuple(next(lengths) if isinstance(span, range) else 1 for span in selection)
        flips = zip(selection, shape_of(region), strict=True)
        directions = tuple(
            range(side)[:: -1 if isinstance(span, range) and span.step < 0 else 1] for span, side in flips
        )
        stored.store(Sliced(Broadcast(array, placed, shape_of(region)), directions), writer, run, region=region)
