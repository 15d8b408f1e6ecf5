"""The tables that SHOW gives."""

import json
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

from arraydb_operators.expressions.functions import FUNCTIONS
from arraydb_operators.relational.aggregates.functions import AGGREGATES
from arraydb_storage import Store, Version
from arraydb_storage.schema.types import DTYPES
from arraydb_storage.system.sizes import format_size

from ..metadata import combined
from ..models.stored_outline import outline_of_parts
from ..planner.binder.afl import AFL
from ..planner.binder.definitions.reads import is_behind, latest_in
from ..planner.binder.description import Columns, columns_from, plain
from ..planner.binder.views import view_text
from ..planner.logical.stored_tables import column_types, own_metadata, row_count
from ..runtime.engine import Engine
from ..schemas import shape_text

_NAMED: dict[str, Iterable[str]] = {"aggregates": AGGREGATES, "types": DTYPES}
_KINDS = {"arrays": ["array"], "models": ["model"], "views": ["view"], "tables": ["array", "table", "view"]}


def show(subject: str, name: str | None, store: Store, engine: Engine) -> Columns:
    if subject == "operators":
        from ..planner.binder.operator_table import OPERATORS  # Slow to import.

        tensors = {key: f"{key.upper()}({', '.join(each.arguments)})" for key, each in OPERATORS.items()}
        return columns_from("name usage", sorted((tensors | {key: each.usage for key, each in AFL.items()}).items()))
    if subject == "functions":
        from ..planner.binder.duckdb.guard import scalar_functions  # Slow to import.

        return {"name": sorted(filter(str.isidentifier, {*FUNCTIONS, *scalar_functions()}))}
    if subject in _NAMED:
        return {"name": sorted(filter(str.isidentifier, _NAMED[subject]))}
    if subject == "settings":
        settings = {
            name: (format_size(value) if value else "automatic") if name.endswith("memory_limit") else value
            for name, value in vars(engine.settings).items()
        }
        return {"name": list(settings), "value": list(map(plain, settings.values()))}
    if name is not None and subject == "metadata":
        stored = store.snapshot(name).version
        entries = _metadata(stored).items()
        return columns_from("name value", [(key, v if isinstance(v, str) else json.dumps(v)) for key, v in entries])
    if name is not None:
        return columns_from("version committed cells", [(v.number, _time(v), _cells(v)) for v in store.versions(name)])
    latest = [version for name in store.names() if (version := store.latest(name)) and version.kind in _KINDS[subject]]
    if subject == "views":
        return columns_from("name version query", [(each.name, each.number, view_text(each)) for each in latest])
    if subject == "tables":
        return columns_from("name version shape schema kind", [(*_outline(each), each.kind) for each in latest])
    if subject == "arrays":
        return columns_from("name version shape schema", list(map(_outline, latest)))
    sources = latest_in(store)
    rows = [(*_model_row(each), is_behind(each.metadata, sources)) for each in latest]
    return columns_from("name version kind ranks source fit converged behind", rows)


def _metadata(version: Version) -> Mapping[str, Any]:
    if version.kind == "table":
        return own_metadata(version)
    return combined(version.parts[""], version.metadata) if "" in version.parts else version.metadata


def _cells(version: Version) -> int:
    return row_count(version) if version.kind == "table" else sum(version.present.values())


def _outline(version: Version) -> tuple[Any, ...]:
    if version.kind == "table":
        columns = ", ".join(f"{name}: {type}" for name, type in column_types(version).items())
        return version.name, version.number, shape_text((row_count(version),)), f"<{columns}>"
    if version.kind == "view":
        return version.name, version.number, None, view_text(version)
    return version.name, version.number, shape_text(version.parts[""].shape), str(version.parts[""])


def _model_row(version: Version) -> tuple[Any, ...]:
    """From the catalog alone, since the model may be too damaged to open."""
    model, record = outline_of_parts(version.name, version.parts, version.metadata), version.metadata
    assert model.ranks
    ranks = plain(model.ranks[:1] if model.family.shares_components else model.ranks)
    return version.name, version.number, model.family.name, ranks, *map(record.get, ("source", "fit", "converged"))


def _time(version: Version) -> str:
    return datetime.fromtimestamp(version.committed, UTC).isoformat(" ", "seconds")
