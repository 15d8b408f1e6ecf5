"""The tables that SHOW and DESCRIBE give."""

import json
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

from arraydb_operators.expressions.casts import to_text
from arraydb_operators.expressions.functions import FUNCTIONS
from arraydb_operators.relational.aggregates.functions import AGGREGATES
from arraydb_storage import Labels, Schema, Store, Version
from arraydb_storage.schema.label_placement import PlacedLabels
from arraydb_storage.schema.types import DTYPES
from arraydb_storage.system.sizes import format_size

from ..labels.reshaping import named_labels
from ..metadata import combined
from ..models.stored_outline import outline_of_parts
from ..models.summary import summary
from ..planner.binder.afl import AFL
from ..planner.binder.views import view_text
from ..planner.logical.fitting.models import ModelPlan
from ..planner.logical.plans import Relation, TablePlan
from ..planner.logical.stored_tables import column_types, own_metadata, row_count
from ..planner.physical.fitting.models import open_model
from ..runtime.engine import Engine
from ..schemas import shape_text

Columns = dict[str, Any]
_NAMED: dict[str, Iterable[str]] = {"aggregates": AGGREGATES, "types": DTYPES}
_KINDS = {"arrays": ["array"], "models": ["model"], "views": ["view"], "tables": ["array", "table", "view"]}


def describe(source: Relation | ModelPlan, engine: Engine) -> Columns:
    if isinstance(source, ModelPlan):
        with engine.run() as run, open_model(source, run) as model:
            properties = summary(model)
        return {"property": list(properties), "value": [plain(v) if v == v else None for v in properties.values()]}
    rows: list[tuple[str, ...]] = []
    if isinstance(source, TablePlan):
        rows = [
            (name, "column", type, "", "", "") for name, type in zip(source.columns, source.outline.types, strict=True)
        ]
    else:
        schema = source.schema
        placed = named_labels(schema.dimensions, schema.attributes)
        for mode, (each, side) in enumerate(zip(schema.dimensions, schema.chunks, strict=True)):
            rows.append((each.name, "dimension", "int64", str(each).rpartition("=")[2], str(side), ""))
            rows += [_labels_row(x, schema) for x in placed if x.modes and max(x.modes) == mode]
        rows += [_labels_row(x, schema) for x in placed if not x.modes]
        rows += [
            (a.name, "attribute", a.type, "", "", "NULL" if a.default is None else str(a.default))
            for a in source.schema.attributes
        ]
    return _columns("name role type range chunk default", rows)


def show(subject: str, name: str | None, store: Store, engine: Engine) -> Columns:
    if subject == "operators":
        from ..planner.binder.operator_table import OPERATORS  # Slow to import.

        tensors = {key: f"{key.upper()}({', '.join(each.arguments)})" for key, each in OPERATORS.items()}
        return _columns("name usage", sorted((tensors | {key: each.usage for key, each in AFL.items()}).items()))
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
        return _columns("name value", [(key, v if isinstance(v, str) else json.dumps(v)) for key, v in entries])
    if name is not None:
        return _columns("version committed cells", [(v.number, _time(v), _cells(v)) for v in store.versions(name)])
    latest = [version for name in store.names() if (version := store.latest(name)) and version.kind in _KINDS[subject]]
    if subject == "views":
        return _columns("name version query", [(each.name, each.number, view_text(each)) for each in latest])
    if subject == "tables":
        return _columns("name version shape schema kind", [(*_outline(each), each.kind) for each in latest])
    if subject == "arrays":
        return _columns("name version shape schema", list(map(_outline, latest)))
    return _columns("name version kind ranks source fit converged", [_model_row(each) for each in latest])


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


def _labels_row(placed: PlacedLabels, schema: Schema) -> tuple[str, ...]:
    labels, dims = placed.labels, [schema.dims[mode] for mode in sorted(placed.modes)]
    return labels.name or dims[0], f"labels of {', '.join(dims) or 'the array'}", labels.type, _range(labels), "", ""


def _range(labels: Labels) -> str:
    """The least and the greatest label."""
    null = labels.vector.nulls()
    values = labels.values.reshape(-1) if null is None else labels.values[~null]
    ends = values[[values.argmin(), values.argmax()]] if len(values) > 1 else values
    return " to ".join(map(plain, (to_text(ends, labels.type) if ends.dtype.kind in "Mm" else ends).tolist()))


def _columns(names: str, rows: list[Any]) -> Columns:
    return {name: [row[at] for row in rows] for at, name in enumerate(names.split())}


def _time(version: Version) -> str:
    return datetime.fromtimestamp(version.committed, UTC).isoformat(" ", "seconds")


def plain(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} => {each!r}" for name, each in value.items())
    if isinstance(value, tuple):
        return ", ".join(map(str, value))
    return f"{value:.8g}" if isinstance(value, float) else str(value).lower() if isinstance(value, bool) else str(value)
