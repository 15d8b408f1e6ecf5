"""The table that DESCRIBE gives."""

from typing import Any

from arraydb_operators.expressions.casts import to_text
from arraydb_storage import Labels, Schema
from arraydb_storage.schema.label_placement import PlacedLabels

from ...labels.reshaping import named_labels
from ...models.summary import summary
from ...runtime.engine import Engine
from ..logical.fitting.models import ModelPlan
from ..logical.plans import Relation, TablePlan
from ..physical.fitting.models import open_model

Columns = dict[str, Any]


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
    return columns_from("name role type range chunk default", rows)


def _labels_row(placed: PlacedLabels, schema: Schema) -> tuple[str, ...]:
    labels, dims = placed.labels, [schema.dims[mode] for mode in sorted(placed.modes)]
    return labels.name or dims[0], f"labels of {', '.join(dims) or 'the array'}", labels.type, _range(labels), "", ""


def _range(labels: Labels) -> str:
    """The least and the greatest label."""
    null = labels.vector.nulls()
    values = labels.values.reshape(-1) if null is None else labels.values[~null]
    ends = values[[values.argmin(), values.argmax()]] if len(values) > 1 else values
    return " to ".join(map(plain, (to_text(ends, labels.type) if ends.dtype.kind in "Mm" else ends).tolist()))


def columns_from(names: str, rows: list[Any]) -> Columns:
    return {name: [row[at] for row in rows] for at, name in enumerate(names.split())}


def plain(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} => {each!r}" for name, each in value.items())
    if isinstance(value, tuple):
        return ", ".join(map(str, value))
    return f"{value:.8g}" if isinstance(value, float) else str(value).lower() if isinstance(value, bool) else str(value)
