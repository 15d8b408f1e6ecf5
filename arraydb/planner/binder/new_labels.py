"""Reading new labels from a list, a mapping, a labelled vector or a table."""

from collections.abc import Mapping
from typing import Any

from arraydb_operators.expressions.python_values import unconverted, vector_of
from arraydb_operators.relational.tables.table import collect
from arraydb_storage import Labels

from ...formats.objects.convert import is_instance
from ...labels.user_labels import GivenLabels
from ...modes import matching
from ...runtime.engine import Engine
from ..logical.coordinates import meaning
from ..logical.plans import Plan, Relation, TablePlan
from .operands import as_step
from .sources import resolved
from .sql.scope import Scope
from .stages import open_stage


def labels_from_value(value: Any, engine: Engine) -> GivenLabels:
    """Read labels from a Python value. A mapping is matched by its keys, and a Series or a DataArray by its index."""
    if isinstance(value, Mapping):
        return GivenLabels((_listed(list(value.values())),), _listed(list(value)))
    if is_instance(value, "xarray", "DataArray") and value.ndim == 1:
        value = value.to_series()
    if is_instance(value, "pandas", "Series"):
        numbers_rows = is_instance(value.index, "pandas", "RangeIndex") or value.index.nlevels > 1
        keys = None if numbers_rows else _listed(value.index)
        return GivenLabels((_listed(value),), keys, may_be_positional=True)
    if isinstance(as_step(value), Plan | TablePlan) or hasattr(value, "columns"):
        return labels_from_relation(resolved(value, engine), engine)
    return GivenLabels((_listed(value),))


def labels_from_relation(
    source: Relation, engine: Engine, dimension: str = "", *, is_table: bool = False
) -> GivenLabels:
    """Read labels from a query.

    Several columns are a table with keys. A single column is matched by position, or by label if it belongs to a
    labelled vector. So is a vector without labels, which may be a matrix of one row or column, as in MATLAB.
    """
    scope = Scope.of(source)
    fields = [each for each in scope.fields if each.shown]
    if not is_table and isinstance(source, Plan) and _is_bare_vector(source, dimension):
        fields = fields[-1:]
    outputs = [each.expression for each in fields]
    is_table = is_table or len(fields) > 1
    if not is_table and isinstance(source, Plan) and len(source.shape) == 1:
        index = meaning(source.schema.dimensions[0], 0)
        outputs += [index] if index.labels and index not in outputs else []
    plan = scope.rows([f"column{number}" for number in range(len(outputs))], outputs)
    with open_stage("the new labels", plan, engine) as (table, run):
        vectors = (rows := collect(table, run)).vectors
    found = [Labels.of("", each.type, vectors[n].pick(rows.shape, ...)) for n, each in enumerate(outputs)]
    columns = tuple(
        Labels.of(str.__str__(field.name), x.type, x.vector) for field, x in zip(fields, found, strict=False)
    )
    return GivenLabels(columns, next(iter(found[len(fields) :]), None), may_be_positional=True, is_table=is_table)


def _is_bare_vector(source: Plan, dimension: str) -> bool:
    """Whether it has one value for each position along one line, and no column that could be the key."""
    schema = source.schema
    return (
        source.visible is None
        and len(schema.attributes) == 1
        and schema.cells == max(schema.shape, default=0)
        and source.outline.full
        and not any(each.labels for each in schema.dimensions)
        and bool(dimension)
        and not matching(dimension, schema.dims)
    )


def _listed(values: Any) -> Labels:
    vector, type = vector_of(unconverted(values))
    return Labels.of("", type, vector)
