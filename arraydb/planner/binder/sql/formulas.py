"""Binding a formula: from its syntax tree to a typed expression."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from math import prod
from typing import Any

import numpy as np

from arraydb_operators.expressions.casts import cast
from arraydb_operators.expressions.functions import FUNCTIONS, call
from arraydb_operators.expressions.logic import case, condition, is_in
from arraydb_operators.expressions.nodes import Constant, Expression, Mask, Random, null_of
from arraydb_operators.expressions.python_values import is_missing, vector_of
from arraydb_operators.relational.aggregates.functions import AGGREGATES, Aggregate, aggregate
from arraydb_storage import Block, DataError, LimitError, QueryError, Vector

from ....language import syntax
from ....options import shown
from ...logical.plans import Plan, Relation, TablePlan
from ...logical.rows import AggregateRows, Limit
from ..binder_protocol import BinderProtocol
from ..clock import CLOCK_FUNCTIONS, CLOCK_WORDS
from ..operands import as_step
from ..parameters import plain_number
from ..stages import Pending, stage_rows, stop_if_shape_is_pending
from .ordered_windows import RANKS, SHIFTS, OrderedWindowCall, frame_call, shift_call
from .routing import NeedsDuckDbError
from .scope import Scope, as_table

MAX_STEPS = 100_000


@dataclass(frozen=True)
class AggregateCall(Expression):
    """An aggregate, until grouping puts a column in its place."""

    aggregate: Aggregate

    def evaluate(self, block: Block, active: Mask) -> Vector:
        raise NotImplementedError


@dataclass(frozen=True)
class WindowCall(AggregateCall):
    """An aggregate with OVER. Its operands are its arguments, and then what it is partitioned by."""


def _would_be_rounded(integer: int) -> bool:
    return not -(1 << 63) <= integer < 1 << 64 and Decimal(repr(float(integer))) != integer != int(float(integer))


def check_exact(parameter: Any) -> None:
    if isinstance(parameter, int) and _would_be_rounded(parameter):
        raise QueryError(f"no type holds the integer {shown(parameter)}; pass a float to have it rounded")


def constant(value: Any) -> Constant:
    if is_missing(value):
        return null_of("null")
    value = plain_number(value)
    if isinstance(value, list | tuple | dict | range) or np.ndim(value):
        raise QueryError(f"a formula needs a single value here, not {shown(value)}")
    if isinstance(value, int) and not -(1 << 63) <= value < 1 << 64:
        value = float(value)
    try:
        return Constant.of(*vector_of([value[()] if isinstance(value, np.ndarray) else value]))
    except DataError:
        raise QueryError(f"a formula is made of numbers, text and times; {shown(value)} is none of those") from None


@dataclass(frozen=True)
class Formulas:
    """Binds the formulas of one clause."""

    binder: BinderProtocol
    scope: Scope
    clause: str | None
    """What errors call the clause, if it allows no aggregates."""
    aliases: Mapping[str, Expression] = field(default_factory=dict)
    """The aliases, by their names in lower case.

    An alias counts if no column has its name, or only a dimension that is not shown.
    """

    def bind(self, node: syntax.Expression) -> Expression:
        match node:
            case syntax.Literal() | syntax.Parameter():
                value = self.binder.value(node)
                if isinstance(node, syntax.Parameter):
                    check_exact(value)
                return self._one_value(node) if isinstance(as_step(value), Plan | TablePlan) else constant(value)
            case syntax.Reference(owner, None, syntax.Name() as name):
                return self.scope.need(name, owner).expression
            case syntax.Reference(name, None, None):
                found = self.scope.find(name)
                unseen = found is None or found.yields or (found.index is not None and not found.shown)
                alias = self.aliases.get(name.text.casefold()) if unseen else None
                if not alias and found and not found.shown and name.text.casefold() in self.binder.outer_names:
                    raise NeedsDuckDbError(f"'{name.text}' means a column of the enclosing query")
                if not (alias or found) and (word := name.text.lower()) in CLOCK_WORDS.keys() - self.binder.outer_names:
                    return constant(CLOCK_WORDS[word](self.binder.now))
                return alias or self.scope.need(name).expression
            case syntax.Cast(operand, type, lenient):
                return cast(self.bind(operand), type, lenient=lenient)
            case syntax.Select() | syntax.Values() | syntax.QueryText() | syntax.Subscript():
                return self._one_value(node)
            case syntax.Call():
                if (bound := self._call(node)).size > MAX_STEPS:
                    raise LimitError(f"a formula passes the limit of {MAX_STEPS:,} steps")
                stop_if_shape_is_pending(bound)
                return bound
        raise QueryError(f"a formula cannot hold {_KINDS.get(node.__class__, 'an array')}")

    def condition(self, node: syntax.Expression) -> Expression:
        return condition(self.bind(node))

    def _call(self, node: syntax.Call) -> Expression:
        name, arguments = node.name, node.arguments
        if node.frame is not None:
            return self._ordered_window(node, node.frame)
        if name in AGGREGATES:
            return self._aggregate(node)
        if node.options or node.distinct or node.filter or node.partition is not None:
            kind = QueryError if name in FUNCTIONS or name in _SPECIAL else NeedsDuckDbError
            raise kind(f"{name} takes no options, DISTINCT, FILTER or OVER")
        if name in CLOCK_FUNCTIONS and not arguments:
            return constant(CLOCK_FUNCTIONS[name](self.binder.now))
        if name not in FUNCTIONS and name not in _SPECIAL:
            return self.binder.duckdb_function(name, [self.bind(each) for each in arguments])
        match name, arguments:
            case ("+" | "-", (time, syntax.Call("an interval", (amount, unit)))) | (
                "+",
                (syntax.Call("an interval", (amount, unit)), time),
            ):
                return call(f"{name} interval", [self.bind(time), self.bind(amount), self.bind(unit)])
            case "random", ():
                return self.scope.drawing(Random("float64", self.binder.engine.draw_seed(), ()))
            case "index", (syntax.Reference(first, None, second),):
                found = self.scope.need(second or first, second and first)
                if found.index is None:
                    raise QueryError(f"index takes a dimension, and '{found.name}' is not one")
                return found.index
            case "case of", _:  # The subject is bound once, so that it draws one random value.
                subject, *branches = map(self.bind, arguments)
                branches[:-1:2] = [call("=", [subject, each]) for each in branches[:-1:2]]
                return call("case", branches)
            case "is among", (operand, members):
                return self._among(operand, members)
            case "is any", (query,):
                table = Limit(as_table(self._subquery(query), ordered=False), 1)
                rows = stage_rows("whether a subquery has a row", table, self.binder.engine)
                return Pending("bool", table) if rows is None else Constant("bool", bool(rows.shape[0]))
        if name in _SPECIAL:
            raise QueryError(_SPECIAL[name])
        return call(name, [self.bind(each) for each in arguments])

    def _aggregate(self, node: syntax.Call) -> Expression:
        if self.clause is not None:
            raise QueryError(f"an aggregate such as {node.name} cannot stand in {self.clause}")
        if node.options:
            raise QueryError(f"{node.name} takes no options")
        inner = self if node.partition is not None else replace(self, clause="another aggregate")
        counts_rows = node.name == "count" and node.arguments in ((), (syntax.Star(),))
        operands: list[Expression] = (
            [Constant("bool", True)] if counts_rows else [inner.bind(each) for each in node.arguments]
        )
        if node.filter is not None and operands:
            operands[0] = case(inner.condition(node.filter), operands[0], null_of("null"))
        total, keys = aggregate(node.name, operands, node.distinct), [inner.bind(each) for each in node.partition or ()]
        nested = (AggregateCall if node.partition is None else WindowCall), OrderedWindowCall
        if any(isinstance(part, nested) for each in (*total.arguments, *keys) for part in each.walk()):
            raise QueryError(f"an aggregate cannot stand in another, such as {node.name}")
        if node.partition is None:
            return AggregateCall(total.type, total, may_be_null=total.name != "count")
        return WindowCall(total.type, total, operands=(*total.arguments, *keys), may_be_null=total.name != "count")

    def _ordered_window(self, node: syntax.Call, frame: syntax.Frame) -> Expression:
        if self.clause is not None:
            raise QueryError(f"a window function such as {node.name} cannot stand in {self.clause}")
        keys = [self.bind(each) for each in (*(node.partition or ()), frame.order.expression)]
        descending, is_plain = frame.order.descending, not (node.options or node.distinct or node.filter)
        window: Expression
        if node.name in SHIFTS and is_plain:
            window = shift_call(node.name, [self.bind(each) for each in node.arguments], keys, descending)
        elif node.name in RANKS and is_plain and not node.arguments:
            window = OrderedWindowCall(
                "int64", node.name, 0, descending, (0, 0), None, frame.order.nulls_first, operands=tuple(keys)
            )
        elif node.name in AGGREGATES and isinstance(whole := self._aggregate(replace(node, frame=None)), WindowCall):
            window = frame_call(whole.aggregate, keys, descending, (frame.start, frame.stop))
        else:
            raise NeedsDuckDbError(f"{node.name} with OVER runs only on DuckDB")
        if any(isinstance(part, WindowCall | OrderedWindowCall) for each in window.operands for part in each.walk()):
            raise QueryError(f"a window function cannot stand in another, such as {node.name}")
        return window

    def _among(self, operand: syntax.Expression, members: syntax.Expression) -> Expression:
        if isinstance(members, syntax.List):
            return self.bind(syntax.Call("is in", (operand, *members.items)))
        given = self.binder.value(members) if isinstance(members, syntax.Parameter) else None
        if isinstance(given, list | tuple | set | np.ndarray):
            vector, type = vector_of(given if isinstance(given, np.ndarray) else map(plain_number, given))
            if type == "text" and len(given):  # They may stand for times.
                return call("is in", [self.bind(operand), *map(constant, given)])
            return is_in(self.bind(operand), vector, type)
        table, subject = self._one_column(members), self.bind(operand)
        distinct = AggregateRows(table, table.columns, 1, [])
        if (rows := stage_rows("the values for IN", distinct, self.binder.engine)) is None:
            return Pending("bool", distinct, operands=(subject,), may_be_null=True)
        return is_in(subject, rows.vectors[0], table.outline.types[0])

    def _one_value(self, node: syntax.Expression) -> Expression:
        """A subquery runs as a stage, so that its value can rule chunks out."""
        table = Limit(self._one_column(node), 2)
        rows, type = stage_rows("the value of a subquery", table, self.binder.engine), table.outline.types[0]
        if rows is None:
            return Pending(type, table, may_be_null=True)
        if rows.shape[0] > 1:
            raise DataError("a subquery or a parameter that stands for one value has more than one row")
        return Constant.of(rows.vectors[0], type) if rows.shape[0] else null_of(type)

    def _subquery(self, node: syntax.Expression) -> Relation:
        return self.binder.inside(each.name for each in self.scope.fields if each.shown).relation(node)

    def _one_column(self, node: syntax.Expression) -> TablePlan:
        relation = self._subquery(node)
        if isinstance(relation, Plan) and prod(relation.shape) == 1 and relation.visible is None:
            return Scope.of(relation).rows(
                ["v"], [Scope.of(relation).need(syntax.Name(relation.attribute.name, True)).expression]
            )
        if len(relation.columns) != 1:
            raise QueryError(f"a subquery in a formula needs one column, not {len(relation.columns)}")
        return as_table(relation, ordered=False)


_SPECIAL = {
    "random": "random takes no arguments",
    "index": "index takes the name of a dimension",
    "case of": "",
    "is among": "",
    "is any": "",
}
"""The functions that need more than their operands' values, and what to say when they are misused."""
_KINDS: dict[type, str] = {syntax.List: "a list", syntax.Star: "*", syntax.Aliased: "AS", syntax.Order: "ASC or DESC"}
