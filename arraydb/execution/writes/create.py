"""Storing a new array or a new model."""

import re
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

from arraydb_operators.relational.cells.sparse_chunk_shape import FEW_CELLS, dense_chunks, is_vast
from arraydb_operators.relational.cells.write_cells import store as store_cells
from arraydb_operators.relational.cells.write_cells import store_rows
from arraydb_operators.runtime.run import Run
from arraydb_storage import Box, ConflictError, QueryError, Schema, Store, Version, Writer
from arraydb_storage.grid import Shape
from arraydb_storage.schema.types import NUMBERS

from ...labels.units import with_units
from ...metadata import marked_separate
from ...modes import matching
from ...options import Expected, list_of, option, positive, text
from ...planner.binder.definitions.reads import Read, for_database
from ...planner.binder.sql.scope import as_table
from ...planner.binder.to_array import MISSING, CellOptions, stored_names, to_array
from ...planner.logical.cells import FromRows
from ...planner.logical.checkpoint_key import checkpoint_key
from ...planner.logical.fitting.models import ModelPlan, StoredModel
from ...planner.logical.plans import Plan, Relation
from ...planner.logical.reshaping import transposed
from ...planner.logical.scans import Renamed
from ...planner.physical.fitting.models import open_model
from ...planner.physical.plans import physical
from ...runtime.engine import Engine
from ...runtime.settings import Settings


def _units(value: Any) -> dict[str, str]:
    if not isinstance(value, Mapping):
        raise Expected("units by name, as in {em: 'nm'}")
    return {text(name): text(units) for name, units in value.items()}


@dataclass(frozen=True)
class ArrayOptions(CellOptions):
    chunks: Shape | None = option(list_of(positive), "the shape of a chunk", None)
    units: Mapping[str, str] | None = option(_units, "the units of dimensions or attributes, as in {em: 'nm'}", None)

    @property
    def arranges_cells(self) -> bool:
        return any(each is not None for each in (self.dims, self.chunks, self.default, self.aggregate, self.units))

    def schema(self, source: Schema) -> Schema:
        names = source.dims if self.dims is None else self.dims
        if len(names) != len(source.dims):
            raise QueryError(f"dims has {len(names)} names, but the array has {len(source.dims)} dimensions")
        dimensions = tuple(
            replace(each, name=str.__str__(name)) for each, name in zip(source.dimensions, names, strict=True)
        )
        value = None if self.default == MISSING else self.default
        default: dict[str, Any] = {} if self.default is None else {"default": value}
        named = zip(source.attributes, stored_names([each.name for each in source.attributes], names), strict=True)
        attributes = tuple(replace(x, name=name, **(default if x.type in NUMBERS else {})) for x, name in named)
        schema = Schema(dimensions, attributes, self.chunks or source.chunks, source.automatic and not self.chunks)
        return with_units(schema, self.units) if self.units else schema


def stays_table(source: Relation, options: ArrayOptions) -> bool:
    """Whether rows are stored as a table, since nothing says how they would become cells."""
    return not (isinstance(source, Plan) or options.arranges_cells)


def same_names(names: Sequence[str], others: Sequence[str]) -> bool:
    """Whether two lists have the same names, in any order and letter case."""
    return sorted(map(str.casefold, names)) == sorted(map(str.casefold, others))


def crossed(names: Sequence[str], others: Sequence[str]) -> bool:
    """Whether pairing two lists of names by position would give one item another's name.

    Default names like `d0` do not count.
    """
    return any(
        matching(name, others) and not matching(name, [other]) and not re.fullmatch(r"d\d+", name)
        for name, other in zip(names, others, strict=False)
    )


def in_order_of(source: Plan, dims: tuple[str, ...]) -> Plan:
    """Transpose the source, if `dims` are its own dimensions in another order."""
    own = source.schema.dims
    modes = tuple(own.index(found[0]) for name in dims if (found := matching(name, own)))
    return transposed(source, modes) if sorted(modes) == list(range(len(own))) and len(dims) == len(own) else source


def arranged(source: Relation, options: ArrayOptions, engine: Engine) -> Plan:
    """Plan the array to be stored.

    The option `dims` picks columns as the dimensions if they all exist, and otherwise renames the dimensions.
    """
    if isinstance(source, Plan):
        dims, own = options.dims or source.schema.dims, source.schema.dims
        regroups = all(matching(name, source.columns) for name in dims) and not same_names(dims, own)
        source = as_table(source, ordered=False) if regroups or options.aggregate else in_order_of(source, dims)
    plan = source if isinstance(source, Plan) else to_array(source, options, engine)
    schema = options.schema(plan.schema)
    if schema.automatic and plan.outline.population <= FEW_CELLS and is_vast(schema.chunks):
        schema = replace(schema, chunks=dense_chunks(schema))
    return Renamed(plan, schema)


def write_plan(source: Plan, writer: Writer, run: Run, region: Box | None = None) -> None:
    while isinstance(source, Renamed):
        source = source.source
    if isinstance(source, FromRows) and region is None and source.shape:
        with physical(source.rows).open(run) as rows:
            store_rows(rows, source.outline.population, source.describe_duplicate, writer, run)
    else:
        with physical(source).cells(run) as array:
            store_cells(array, writer, run, region=region)


def store_array(store: Store, name: str, source: Plan | Schema, replace: bool, run: Run) -> None:
    """Store a new array. If the source is only a schema, the array is empty."""
    schema, metadata = (source, {}) if isinstance(source, Schema) else (source.schema, source.metadata)
    with store.create(name, marked_separate(schema, metadata), metadata=metadata, replace=replace) as writer:
        if isinstance(source, Plan):
            write_plan(source, writer, run)


def store_model(
    store: Store,
    name: str,
    source: ModelPlan,
    replace: bool,
    settings: Settings,
    run: Run,
    follows: Version | None = None,
) -> None:
    """If it `follows` a version, nothing is stored unless that is still the model's latest."""
    store.check_free(name, "model", replace=replace)
    work = checkpoint_key(source)
    with (
        store.checkpoint(work, settings.checkpoint_seconds) if work else nullcontext() as run.checkpoint,
        open_model(source, run) as model,
    ):
        parts = model.stored_parts()
        schemas = {part: schema for part, (schema, _) in parts.items()}
        is_own = isinstance(source, StoredModel) and store.holds(source.snapshot)
        record = model.record if is_own or follows else for_database(model.record, store)
        with store.create(name, schemas, kind="model", metadata=record, replace=replace) as writer:
            for part, (_, cells) in parts.items():
                store_cells(cells, writer, run, part=part)
            if follows and Read.of(follows) != ((latest := store.latest(name)) and Read.of(latest)):
                raise ConflictError(f"'{name}' was changed or dropped while it was being refreshed; refresh it again")
