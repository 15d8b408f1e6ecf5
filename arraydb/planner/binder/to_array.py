"""Making a table an array, by naming its dimension columns.

The shape depends on the rows, so a stage reads them first, and sets them aside for when the statement runs.
"""

import logging
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from arraydb_operators.expressions.casts import strict
from arraydb_operators.expressions.nodes import Constant, Expression, columns_like
from arraydb_operators.relational.aggregates.functions import AGGREGATES, aggregate
from arraydb_operators.relational.cells.sparse_chunk_shape import fitted_chunks, occupied_by_rows
from arraydb_operators.relational.tables.filter_and_project import ComputedTable
from arraydb_operators.relational.tables.grouped import Grouped
from arraydb_operators.relational.tables.spool import Shelf
from arraydb_operators.relational.tables.text_codes import Coded
from arraydb_storage import Attribute, DataError, Dimension, Labels, QueryError, Schema
from arraydb_storage.errors import suggest
from arraydb_storage.schema.types import DTYPES, NUMBERS
from arraydb_storage.schema.values import Values

from ...labels.matching import distinct, finder
from ...language.syntax import Unnamed
from ...modes import matching
from ...options import Expected, is_number, list_of, one_of, option, text
from ...runtime.engine import Engine
from ...schemas import plan_schema
from ..logical.cells import FromRows
from ..logical.coordinates import as_labels_of, as_value_of, grown, position_in, positions_of
from ..logical.plans import TablePlan
from ..logical.rows import ProjectRows, SetAside
from .stages import open_stage
from .table_metadata import with_table_metadata

MISSING = "missing"
"""`default NULL`, as distinct from no `default` at all."""
_KEPT_BYTES = 1 << 24


def _default(value: Any) -> Any:
    if isinstance(value, str) and value.lower() in (MISSING, "null", "zero"):
        return 0 if value.lower() == "zero" else MISSING
    if not (is_number(value) or isinstance(value, bool | np.bool_)):
        raise Expected("a number, or NULL for missing")
    return MISSING if value != value else np.asarray(value).item()


@dataclass(frozen=True)
class CellOptions:
    dims: tuple[str, ...] | None = option(list_of(text), "the names of the dimensions", None)
    default: Any = option(_default, "what an empty cell means: 0, or NULL for missing", None)
    aggregate: str | None = option(one_of(*AGGREGATES), "combines the rows that give the same cell", None)


def find_column(name: str, columns: Sequence[str], owner: str) -> int:
    if len(found := matching(name.strip(), columns)) != 1:
        cause = "several columns named" if found else "no column"
        raise QueryError(f"{owner} has {cause} '{name}'{'' if found else suggest(name, columns)}")
    return columns.index(found[0])


def columns_of(table: TablePlan) -> list[Expression]:
    return columns_like(table.outline.types)


def stored_names(names: Sequence[str], dims: Sequence[str]) -> list[str]:
    """A lone attribute without a name is `v`."""
    unnamed = len(names) == 1 and isinstance(names[0], Unnamed) and not matching("v", dims)
    return ["v"] if unnamed else list(map(str.__str__, names))


@dataclass(frozen=True)
class Survey:
    """A table that a stage has read once. Its columns are the dimensions' values, and then the attributes."""

    table: TablePlan
    count: int
    values: list[Values]
    """The distinct values of each dimension, in order."""
    nullable: list[bool]
    texts: dict[int, Values]
    """The texts of each dimension of text. The table's column holds only their numbers in this list."""

    @classmethod
    def of(
        cls,
        table: TablePlan,
        dims: dict[str, Expression],
        attributes: Sequence[Expression],
        combine: str | None,
        engine: Engine,
        plain: Container[int] = (),
    ) -> "Survey":
        """Read the table.

        For the `plain` dimensions, which have no labels, only the least and greatest values need be kept.
        """
        outputs, order = [*dims.values(), *attributes], len(dims)
        with open_stage("the coordinates of a table's rows", table, engine) as (source, run):
            coded = Coded(ComputedTable(source, outputs), range(order))
            columns = columns_like(coded.types)
            totals = [aggregate(combine, [each]) for each in columns[order:]] if combine else []
            rows = Grouped(coded, columns[:order], totals) if combine else coded
            shelf = Shelf(rows.types, run, min(_KEPT_BYTES, run.spare_bytes // 8))
            found = [[np.empty(0, DTYPES[type])] for type in coded.types[:order]]
            nullable = [False] * len(attributes)
            for batch in rows.batches(range(len(outputs)), run):
                shelf.put(batch)
                for mode, (name, parts) in enumerate(zip(dims, found, strict=True)):
                    if (null := batch.vectors[mode].nulls()) is not None and null.any():
                        raise DataError(f"a row of {table.name} has no value for the dimension '{name}'")
                    parts += [] if mode in coded.codes else [distinct(batch.vectors[mode].values)]
                    if sum(map(len, parts[1:])) > 2 * len(parts[0]):
                        merged = distinct(np.concatenate(parts))
                        parts[:] = [merged[[0, -1]] if mode in plain else merged]
                nullable = [each or batch.vectors[order + n].null is not None for n, each in enumerate(nullable)]
        texts = {mode: coded.texts(mode) for mode in coded.codes}
        values = [distinct(texts.get(mode, np.concatenate(parts))) for mode, parts in enumerate(found)]
        plan = SetAside(table, [f"column{number}" for number in range(len(outputs))], outputs, combine, shelf)
        return cls(plan, shelf.rows, values, nullable, texts)

    def position(self, mode: int, dimension: Dimension, meant: Values) -> Expression:
        """Return the formula for each row's position in a dimension. `meant` has its label for each distinct value."""
        column = columns_of(self.table)[mode]
        if not dimension.own_labels:
            return position_in(dimension, column)
        if mode in self.texts:
            return strict("position", "int64", positions_of(dimension, self.texts[mode]).take, column)
        places, find = positions_of(dimension, meant), finder(self.values[mode], dimension.name)
        return strict("position", "int64", lambda values: places[find(values)], column)

    def placed(self, schema: Schema, meant: Sequence[Values] = ()) -> FromRows:
        """Plan the rows as cells.

        The dimensions of `schema` must have all the values, or the labels that they are `meant` to be.
        """
        columns, order = columns_of(self.table), len(schema.shape)
        positions = map(self.position, range(order), schema.dimensions, meant or self.values)
        rows = ProjectRows(self.table, self.table.columns, [*positions, *columns[order:]])
        attributes = tuple(
            replace(each, type=column.type) for each, column in zip(schema.attributes, columns[order:], strict=True)
        )
        # Two rows for one cell are refused later, so as many rows as cells fill the array.
        return FromRows(
            rows, replace(schema, attributes=attributes), self.count, self.nullable, self.count == schema.cells
        )


def to_array(table: TablePlan, options: CellOptions, engine: Engine) -> FromRows:
    """Plan a table as an array. A dimension's distinct values become its sorted labels, unless they are 0, 1, 2, ..."""
    if not options.dims:
        raise QueryError(
            f"{table.name} is a table; name its dimension columns with dims, from {', '.join(table.columns)}"
        )
    numbers, columns = [find_column(name, table.columns, table.name) for name in options.dims], columns_of(table)
    others = [number for number in range(len(columns)) if number not in numbers]
    if len(set(numbers)) < len(numbers):
        raise QueryError("dims names a column twice")
    if not others and options.aggregate != "count":
        raise QueryError(f"{table.name} has no column left to be the values; add one, or the option aggregate 'count'")
    others = [] if options.aggregate == "count" else others
    attributes = [columns[number] for number in others] or [Constant("bool", True)]
    names = stored_names([table.columns[number] for number in others] or [Unnamed("count")], options.dims)
    dims = {name: columns[number] for name, number in zip(options.dims, numbers, strict=True)}
    survey = Survey.of(table, dims, attributes, options.aggregate, engine)
    dimensions = [_dimension(name, values, dims[name].type) for name, values in zip(dims, survey.values, strict=True)]
    default = None if options.default == MISSING else options.default
    typed = zip(names, survey.table.outline.types[len(dims) :], strict=True)
    schema = plan_schema(
        dimensions, [Attribute(n, type, default if type in NUMBERS else None) for n, type in typed], survey.count
    )
    if survey.count < schema.cells and options.default is None:
        raise QueryError(
            f"the rows of {table.name} give only {survey.count:,} of {schema.cells:,} cells; say what the others are, "
            "with the option default 0 if they are zero, or default NULL if they are missing"
        )
    return _described(survey, schema, table, engine)


def _described(
    survey: Survey, schema: Schema, table: TablePlan, engine: Engine, meant: Sequence[Values] = ()
) -> FromRows:
    """Plan the cells of a new array, with the metadata of the table that they come from, and chunks that suit them."""
    schema, metadata = with_table_metadata(schema, table)
    plan = survey.placed(schema, meant)
    schema = plan.schema
    if schema.automatic and plan.outline.sparse:
        with open_stage("chunks that suit the rows", plan.rows, engine) as (rows, run):
            schema = replace(schema, chunks=fitted_chunks(schema, survey.count, occupied_by_rows(rows, run)))
    return plan.changed(schema=schema, metadata=metadata)


def into_schema(
    table: TablePlan,
    columns: Sequence[Expression],
    schema: Schema,
    combine: str | None,
    engine: Engine,
    *,
    empty: bool = False,
) -> FromRows:
    """Plan a table as an array of a given schema.

    `columns` has a formula for each dimension and attribute. Unbounded dimensions grow as needed.

    If the array is `empty`, a dimension that is given text or times takes them as labels, and the chunks may change.
    """
    order = len(schema.shape)
    adopts = [
        empty and not each.labels and value.type not in (*NUMBERS, "null")
        for each, value in zip(schema.dimensions, columns, strict=False)
    ]
    dims = {
        each.name: value if adopt else as_value_of(each, value)
        for each, value, adopt in zip(schema.dimensions, columns, adopts, strict=False)
    }
    plain = [mode for mode, each in enumerate(schema.dimensions) if not (each.labels or adopts[mode])]
    survey, dimensions = Survey.of(table, dims, columns[order:], combine, engine, plain), []
    meant = list(map(_meant, schema.dimensions, survey.values, columns))
    for each, values, value, adopt in zip(schema.dimensions, meant, dims.values(), adopts, strict=True):
        if adopt and not each.unbounded and len(values) != each.length:
            raise DataError(f"the rows give {len(values)} labels for the dimension {each}, which has {each.length}")
        labelled = replace(each, length=len(values), labels=(Labels("", value.type, values),)) if adopt else None
        dimensions.append(labelled or grown(each, values))
    schema = replace(schema, dimensions=tuple(dimensions))
    cells = _described(survey, schema, table, engine, meant) if empty else survey.placed(schema, meant)
    return cells.changed(labels_used=list(map(len, meant)))


def _meant(dimension: Dimension, values: Values, column: Expression) -> Values:
    """Return a column's distinct values.

    One that differs from a label of the dimension only by rounding becomes that label.
    """
    if values.dtype.kind != "f":
        return values
    given = values.astype(np.float32) if column.type == "float32" else values
    return as_labels_of(dimension, Labels("", given.dtype.name, given))


def by_name(
    columns: Sequence[str], values: Sequence[Expression], schema: Schema, owner: str, declared: bool = False
) -> list[Expression]:
    """Pick the value for each dimension and attribute of `schema` by name.

    A lone attribute takes a lone column of any name.

    Only a schema that the user has just `declared` picks among the columns.
    """
    numbers = [find_column(name, columns, owner) for name in schema.dims]
    others = [number for number in range(len(columns)) if number not in numbers]
    if not len(others) == len(schema.attributes) == 1:
        others = [find_column(each.name, columns, owner) for each in schema.attributes]
    if left := [name for number, name in enumerate(columns) if number not in (*numbers, *others)]:
        if not declared:
            raise QueryError(
                f"the array has no place for the column '{left[0]}' of {owner}; to leave it out, INSERT a SELECT of "
                "the others"
            )
        logging.getLogger("arraydb").warning(
            "Left out of %s, since the array has no place for it: %s.", owner, ", ".join(left)
        )
    return [values[number] for number in (*numbers, *others)]


def columns_for(
    table: TablePlan, schema: Schema, combine: str | None = None, declared: bool = False
) -> list[Expression]:
    if combine == "count":
        dims = [columns_of(table)[find_column(name, table.columns, table.name)] for name in schema.dims]
        return [*dims, *(Constant("bool", True) for _ in schema.attributes)]
    return by_name(table.columns, columns_of(table), schema, table.name, declared)


def _dimension(name: str, values: Values, type: str) -> Dimension:
    plain = "int" in type and np.array_equal(values, np.arange(len(values)))
    return Dimension(name, len(values), unbounded=plain, labels=() if plain else (Labels("", type, values),))
