"""Comparisons, three-valued logic, and the functions that choose among their operands."""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from arraydb_storage import Block, Labels, QueryError, Vector
from arraydb_storage.schema.types import DTYPES, NUMBERS
from arraydb_storage.schema.values import Values

from ..kernels.folds.tracing import as_values
from .casts import cast, common_type, each_distinct, folded, strict, unified
from .nodes import Case, Column, Constant, Expression, Lenient, Logic, both, choose, may_be_null, null_of
from .numbers import Builder

MANY = 1 << 30
_COMPARISONS: dict[str, np.ufunc] = {
    "=": np.equal, "<>": np.not_equal, "<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal,
}  # fmt: skip


def condition(operand: Expression) -> Expression:
    if operand.type not in (*NUMBERS, "null"):
        raise QueryError(f"a condition is true or false, not {operand.type}")
    return cast(operand, "bool")


def _comparable(name: str, operands: tuple[Expression, ...]) -> list[Expression]:
    """NumPy compares any two numeric types rightly, so only constants need another type."""
    type = common_type(name, operands)
    if type == "date" and any(each.type == "text" for each in operands):  # The text may have a time of day.
        type = "timestamp"
    stays = [each.type in NUMBERS and not (isinstance(each, Constant) and type == "float32") for each in operands]
    return [each if stay else cast(each, type) for each, stay in zip(operands, stays, strict=True)]


def compare(name: str, left: Expression, right: Expression) -> Expression:
    return strict(name, "bool", _COMPARISONS[name], *_comparable(name, (left, right)))


def connect(decider: bool, *operands: Expression) -> Expression:
    """OR if `decider`, and otherwise AND."""
    flat: list[Expression] = []
    for each in map(condition, operands):
        flat += each.operands if isinstance(each, Logic) and each.decider == decider else [each]
    if len(flat) == 1:
        return flat[0]
    return folded(Logic("bool", decider, operands=tuple(flat), may_be_null=may_be_null(*flat)))


def conjuncts(predicate: Expression) -> tuple[Expression, ...]:
    return predicate.operands if isinstance(predicate, Logic) and not predicate.decider else (predicate,)


def negate(operand: Expression) -> Expression:
    return strict("not", "bool", np.logical_not, condition(operand))


def _lenient(
    name: str, type: str, function: Callable[..., Vector], nullable: bool, *operands: Expression
) -> Expression:
    return folded(Lenient(type, name, function, operands=operands, may_be_null=nullable))


def _nulls(vector: Vector) -> Values:
    return np.asarray(False) if (null := vector.nulls()) is None else null


def is_null(operand: Expression) -> Expression:
    return _lenient("is null", "bool", lambda vector: Vector(_nulls(vector)), False, operand)


def _is_distinct(left: Expression, right: Expression) -> Expression:
    return coalesce(compare("<>", left, right), compare("<>", is_null(left), is_null(right)))


def is_in(operand: Expression, members: Vector, type: str) -> Expression:
    """IN, for any number of known values."""
    null = np.broadcast_to(_nulls(members), members.values.shape)
    if not null.size:
        return Constant("bool", False)
    operand, like = _comparable("IN", (operand, null_of(type)))
    known = Block((int((~null).sum()),), {0: Vector(members.values[~null])})
    values = cast(Column(type, 0), like.type).evaluate(known, None).values
    is_text = like.type == "text"
    test = each_distinct(set(values).__contains__, "bool") if is_text else lambda found: np.isin(found, values)
    name = f"in {Labels('', like.type, values).digest.hex()} {null.any()}"
    return strict(name, "bool", test, operand, undefined=(lambda result, _: ~result) if null.any() else None)


def _in_list(operand: Expression, *members: Expression) -> Expression:
    if all(isinstance(each, Constant) for each in members):
        operand, *rest = _comparable("IN", (operand, *members))
        constants = [each for each in unified("IN", rest) if isinstance(each, Constant)]
        if len(constants) == len(members):
            values = np.array([each.vector.values[()] for each in constants], DTYPES[constants[0].type])
            null = None if constants[0].is_float else np.array([each.value is None for each in constants])
            return is_in(operand, Vector(values, null), constants[0].type)
    return connect(True, *(compare("=", operand, each) for each in members))


def case(*branches: Expression) -> Expression:
    *values, rest = unified("CASE", [*branches[1::2], branches[-1]])
    operands = (*(each for pair in zip(map(condition, branches[:-1:2]), values, strict=True) for each in pair), rest)
    return folded(Case(rest.type, operands=operands, may_be_null=may_be_null(*values, rest)))


def _picking(name: str, prefers: Callable[[Values, Values], Values] | None) -> Builder:
    """The first operand that is not NULL, unless a later one is preferred."""

    def pair(first: Vector, second: Vector) -> Vector:
        better = prefers and both(as_values(prefers(second.values, first.values), bool), ~_nulls(second))
        return choose(_nulls(first) if better is None else _nulls(first) | better, second, first)

    def build(*operands: Expression) -> Expression:
        same = unified(name, operands)
        nullable = all(map(may_be_null, same))
        return _lenient(name, same[0].type, lambda *vectors: reduce(pair, vectors), nullable, *same)

    return build


coalesce = _picking("coalesce", None)


def _between(value: Expression, low: Expression, high: Expression) -> Expression:
    return connect(False, compare(">=", value, low), compare("<=", value, high))


def _null_if(left: Expression, right: Expression) -> Expression:
    return case(compare("=", left, right), null_of("null"), left)


FUNCTIONS: dict[str, tuple[int, int, Builder]] = {
    "and": (2, MANY, partial(connect, False)),
    "or": (2, MANY, partial(connect, True)),
    "not": (1, 1, negate),
    "is between": (3, 3, _between),
    "is in": (2, MANY, _in_list),
    "is distinct": (2, 2, _is_distinct),
    "is null": (1, 1, is_null),
    "isnan": (1, 1, is_null),
    "is_null": (1, 1, is_null),
    "case": (3, MANY, case),
    "if": (3, 3, case),
    "iif": (3, 3, case),
    "coalesce": (1, MANY, coalesce),
    "ifnull": (2, 2, coalesce),
    "nullif": (2, 2, _null_if),
    "least": (1, MANY, _picking("least", np.less)),
    "greatest": (1, MANY, _picking("greatest", np.greater)),
}
FUNCTIONS |= {name: (2, 2, partial(compare, name)) for name in _COMPARISONS}
