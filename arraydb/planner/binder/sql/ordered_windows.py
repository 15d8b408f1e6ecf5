"""Windows that are ordered along one dimension and partitioned by all the others, so that the result stays an array."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from arraydb_operators.expressions.casts import typed, unified
from arraydb_operators.expressions.functions import call
from arraydb_operators.expressions.logic import case, is_null
from arraydb_operators.expressions.nodes import Along, Constant, Expression, Mask
from arraydb_operators.relational.aggregates.functions import Aggregate
from arraydb_operators.relational.joins.lookup import Link
from arraydb_storage import Attribute, Block, DataError, Vector
from arraydb_storage.schema.values import Values

from ....labels.matching import has_repeats
from ....runtime.settings import Settings
from ....schemas import plan_schema
from ...logical.cells import Project
from ...logical.coordinates import meaning
from ...logical.plans import Plan
from ...logical.windows import Window
from .routing import NeedsDuckDbError
from .scope import Scope

SHIFTS = {"lag": -1, "lead": 1}
RANKS = frozenset({"row_number", "rank", "dense_rank"})


@dataclass(frozen=True)
class OrderedWindowCall(Expression):
    """A call with OVER (... ORDER BY ...). Its operands are its arguments, its partition's keys, and last its order."""

    name: str
    arity: int
    descending: bool
    span: tuple[int | None, int | None]
    """The first and the last row that it takes in, counted from the current row. `None` is the partition's end."""
    aggregate: Aggregate | None = None
    nulls_first: bool = False

    def evaluate(self, block: Block, active: Mask) -> Vector:
        raise NotImplementedError


def shift_call(name: str, arguments: Sequence[Expression], keys: Sequence[Expression], descending: bool) -> Expression:
    """`lag` or `lead`. The `keys` are those of the partition, and then the order."""
    rows = arguments[1] if len(arguments) > 1 else Constant("int64", 1)
    if not (
        1 <= len(arguments) <= 3 and isinstance(rows, Constant) and rows.type == "int64" and rows.value is not None
    ):
        raise NeedsDuckDbError(f"{name} takes a value, a constant number of rows and a default")
    values, offset = unified(name, [typed(arguments[0]), *arguments[2:]]), SHIFTS[name] * int(rows.value)
    if values[0].type != typed(arguments[0]).type:
        raise NeedsDuckDbError(f"the default of {name} has another type than its value")
    return OrderedWindowCall(
        values[0].type, name, len(values), descending, (offset, offset), operands=(*values, *keys), may_be_null=True
    )


def frame_call(
    total: Aggregate, keys: Sequence[Expression], descending: bool, span: tuple[int | None, int | None]
) -> Expression:
    """An aggregate over a running or moving frame."""
    if not total.streams or len(total.arguments) > 1 or (span[0] or 0) > 0 or (span[1] or 0) < 0:
        raise NeedsDuckDbError(f"{total.name} over this frame runs only on DuckDB")
    operands, may_be_null = (total.argument, *keys), total.name != "count"
    return OrderedWindowCall(
        total.type, total.name, 1, descending, span, total, operands=operands, may_be_null=may_be_null
    )


def with_ordered_window(
    scope: Scope, rows: Scope, window: OrderedWindowCall, settings: Settings
) -> tuple[Scope, Expression]:
    """Return a scope that has the window's values, and the formula that reads them.

    `rows` is the same scope before any window was added.
    """
    if not isinstance(source := rows.source, Plan) or source.outline.sparse:
        raise NeedsDuckDbError("only a window over a dense array runs on its chunks")
    arguments, (*keys, order) = window.operands[: window.arity], window.operands[window.arity :]
    mode, rises = _direction(source, keys, order, settings)
    length, forwards = source.shape[mode], rises != window.descending
    # Rows are positions only if no cell is empty, but a frame without a count of rows is the same either way.
    if not source.outline.full and (window.aggregate is None or any(window.span)):
        raise NeedsDuckDbError("a window that counts rows needs an array without empty cells")
    if window.name in RANKS:
        first = Along("int64", mode, 1)
        return scope, first if forwards else call("-", [Constant("int64", length + 1), first])
    start, stop = (
        end * length if by is None else max(-length, min(length, by))
        for end, by in zip((-1, 1), window.span, strict=True)
    )
    start, stop = (start, stop) if forwards else (-stop, -start)
    links = [Link(each) for each in range(len(source.shape))]
    if window.aggregate is None:
        value, *default = arguments
        outputs = [value, *[Constant("bool", True)] * len(default)]
        shifted = Project(
            source, outputs, attributes=[Attribute(f"shifted {n}", x.type) for n, x in enumerate(outputs)]
        )
        links[mode] = Link(mode, start)
        scope = scope.beside(shifted, links, covered=False)
        found = scope.attributes[-len(outputs) :]
        return scope, case(is_null(found[1]), default[0], found[0]) if default else found[0]
    total = replace(window.aggregate, arguments=arguments)
    reaches = [(-start, stop) if each == mode else (0, 0) for each in range(len(source.shape))]
    schema = plan_schema(source.schema.dimensions, [Attribute("total of the frame", total.type)])
    scope = scope.beside(Window(source, reaches, [total], schema), links, covered=True, in_its_tiles=True)
    return scope, scope.attributes[-1]


def _direction(source: Plan, keys: Sequence[Expression], order: Expression, settings: Settings) -> tuple[int, bool]:
    """The mode along which the rows of each partition lie, and whether the order rises along it."""
    modes: Mapping[int | None, Expression] = {key.only_mode: key for key in keys}
    if (mode := order.only_mode) is None or mode in modes or None in modes:
        raise NeedsDuckDbError("the window is not ordered along one dimension")
    for other, length in enumerate(source.shape):
        if other != mode and length > 1 and not (other in modes and tells_apart(source, modes[other], settings)):
            raise NeedsDuckDbError("the window is not partitioned by every other dimension")
    if _is_coordinate(order):
        return mode, True
    values = listed_values(source, order, settings)
    if values is None or not ((rises := bool((values[:-1] < values[1:]).all())) or (values[:-1] > values[1:]).all()):
        raise NeedsDuckDbError("the window's order neither always rises nor always falls along its dimension")
    return mode, rises


def _is_coordinate(key: Expression) -> bool:
    return isinstance(key, Along) and key.labels is None


def tells_apart(source: Plan, key: Expression, settings: Settings) -> bool:
    if _is_coordinate(key):
        return True
    return (values := listed_values(source, key, settings)) is not None and not has_repeats(values)


def listed_values(source: Plan, key: Expression, settings: Settings) -> Values | None:
    """A key's values along its dimension, unless one is NULL or they are too many."""
    assert key.only_mode is not None
    dimension = source.schema.dimensions[key.only_mode]
    if dimension.length > settings.listed_positions and key != meaning(dimension, key.only_mode):
        return None
    try:
        vector = key.along(dimension.length)
    except DataError:  # It may be at a position that has no cell.
        return None
    return None if (null := vector.nulls()) is not None and null.any() else vector.values
