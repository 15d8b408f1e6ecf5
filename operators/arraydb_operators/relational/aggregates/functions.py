"""The table of aggregate functions."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from arraydb_storage import QueryError, Vector
from arraydb_storage.schema.types import DTYPES, DURATIONS, NUMBERS, Type
from arraydb_storage.schema.values import Values

from ...expressions.casts import cast, typed
from ...expressions.logic import case, connect, is_null, negate
from ...expressions.nodes import Constant, Expression, may_be_null, null_of, with_nulls
from .folds import Count, DurationMean, DurationSum, Extreme, Fold, Product, RealSum, Variance, WholeSum
from .pair_folds import PAIR_STATISTICS, ArgExtreme, PairStatistic, WeightedMean


@dataclass(frozen=True)
class Quantile:
    """An aggregate that needs each group's values in sorted order."""

    type: Type
    share: float
    interpolates: bool

    def of(self, counts: Values, fetch: Callable[[Values], Values]) -> Vector:
        """`fetch` gives each group's values at some ranks from 0, which come along the last axis."""
        if not self.interpolates:
            ranks = np.maximum(np.ceil(counts * self.share * (1 - 2.0**-50)).astype(np.int64) - 1, 0)
            return with_nulls(fetch(ranks[..., None])[..., 0], counts == 0)
        place = np.maximum(counts - 1, 0) * self.share
        pair = fetch(np.stack([np.floor(place), np.ceil(place)], -1).astype(np.int64)).astype(np.float64)
        low, high = pair[..., 0], pair[..., 1]
        between = np.where(low == high, low, low * (1 - place % 1) + high * (place % 1))
        return with_nulls(between.astype(DTYPES[self.type]), counts == 0)


@dataclass(frozen=True)
class Aggregate:
    name: str
    arguments: tuple[Expression, ...]
    method: Fold | Quantile = field(compare=False)
    distinct: bool = False

    @property
    def argument(self) -> Expression:
        """The first argument, which is the only one of most aggregates."""
        return self.arguments[0]

    @property
    def type(self) -> Type:
        return self.method.type

    @property
    def masked(self) -> bool:
        """Whether a group that has cells can be NULL in a type other than a float."""
        return DTYPES[self.type].kind != "f" and may_be_null(*self.arguments) and not isinstance(self.method, Count)

    @property
    def streams(self) -> bool:
        return isinstance(self.method, Fold) and not self.distinct


def reading(aggregates: Sequence[Aggregate], columns: Iterable[Expression]) -> list[Aggregate]:
    """The same aggregates, with `columns` in place of the formulas that `arguments_of` lists."""
    remaining = iter(columns)
    return [replace(each, arguments=tuple(next(remaining) for _ in each.arguments)) for each in aggregates]


def arguments_of(aggregates: Iterable[Aggregate]) -> list[Expression]:
    return [argument for each in aggregates for argument in each.arguments]


def _extreme(type: Type, largest: bool) -> Fold | Quantile:
    return Quantile(type, largest, False) if type == "text" else Extreme(type, largest)


def _quantile(type: Type, share: float) -> Quantile:
    return Quantile("float32" if type == "float32" else "float64", share, True)


_ANY_TYPE: dict[str, Callable[..., Fold | Quantile]] = {
    "count": lambda type: Count(),
    "min": lambda type: _extreme(type, False),
    "any_value": lambda type: _extreme(type, False),
    "max": lambda type: _extreme(type, True),
    "median": lambda type: _quantile(type, 0.5) if type in NUMBERS[1:] else Quantile(type, 0.5, False),
    "quantile": partial(Quantile, interpolates=False),
    "quantile_disc": partial(Quantile, interpolates=False),
}
_OF_PAIRS: dict[str, Callable[..., Fold]] = {
    **{name: lambda *types, formula=formula: PairStatistic(formula) for name, formula in PAIR_STATISTICS.items()},
    **dict.fromkeys(("weighted_avg", "wavg"), lambda *types: WeightedMean()),
    **dict.fromkeys(("arg_min", "argmin", "min_by"), partial(ArgExtreme, largest=False)),
    **dict.fromkeys(("arg_max", "argmax", "max_by"), partial(ArgExtreme, largest=True)),
}
_PICKS = frozenset({"arg_min", "argmin", "min_by", "arg_max", "argmax", "max_by"})
AGGREGATES: dict[str, Callable[..., Fold | Quantile]] = {
    **_ANY_TYPE,
    "sum": lambda type: RealSum(False) if DTYPES[type].kind == "f" else WholeSum(type),
    **dict.fromkeys(("avg", "mean"), lambda type: RealSum(True)),
    **dict.fromkeys(("var_samp", "variance", "var"), lambda type: Variance(True, False)),
    **dict.fromkeys(("stddev_samp", "stddev", "stdev"), lambda type: Variance(True, True)),
    "var_pop": lambda type: Variance(False, False),
    "stddev_pop": lambda type: Variance(False, True),
    "product": lambda type: Product(),
    "regr_count": lambda type: Count(),
    **_OF_PAIRS,
    "quantile_cont": _quantile,
    "count_if": WholeSum,
    "bool_and": lambda type: Extreme("bool", False),
    "bool_or": lambda type: Extreme("bool", True),
}
_OF_DURATIONS: dict[str, Callable[[Type], Fold]] = {"sum": DurationSum, "avg": DurationMean, "mean": DurationMean}


def aggregate(name: str, operands: Sequence[Expression], distinct: bool = False) -> Aggregate:
    """With no operand, `count` counts the rows."""
    operands = operands or [Constant("bool", True)] * (name == "count")
    if len(operands) != (count := 2 if name.startswith(("quantile", "regr_")) or name in _OF_PAIRS else 1):
        raise QueryError(f"{name} takes {count} argument(s), not {len(operands)}")
    if name == "regr_count":
        is_complete = negate(connect(True, *map(is_null, operands)))
        return aggregate("count", [case(is_complete, Constant("bool", True), null_of("bool"))], distinct)
    if name in _OF_PAIRS:
        return _of_pair(name, list(map(typed, operands)), distinct)
    argument = typed(operands[0])
    if argument.type in DURATIONS and name in _OF_DURATIONS:
        return Aggregate(name, (argument,), _OF_DURATIONS[name](argument.type), distinct)
    if name not in _ANY_TYPE and argument.type not in NUMBERS:
        raise QueryError(f"{name} takes numbers, not {argument.type}")
    shares: list[Any] = [
        each.value if isinstance(each, Constant) and each.type in NUMBERS else None for each in operands[1:]
    ]
    if any(share is None or not 0 <= share <= 1 for share in shares):
        raise QueryError(f"the second argument of {name} is a number from 0 to 1")
    argument = cast(argument, "bool") if name.startswith(("bool", "count_if")) else argument
    method = AGGREGATES[name](argument.type, *map(float, shares))
    return Aggregate(" ".join([name, *map(str, shares)]), (argument,), method, distinct)


def _of_pair(name: str, operands: Sequence[Expression], distinct: bool) -> Aggregate:
    if distinct:
        raise QueryError(f"{name} takes no DISTINCT here")
    for each in operands:
        if each.type == "text" or (name not in _PICKS and each.type not in NUMBERS):
            is_time = DTYPES[each.type].kind in "Mm"
            way_out = "; use epoch(...) for seconds, or index(...) for the steps of a dimension" if is_time else ""
            raise QueryError(f"{name} takes numbers, not {each.type}{way_out}")
    arguments = tuple(each if name in _PICKS else cast(each, "float64") for each in operands)
    return Aggregate(name, arguments, _OF_PAIRS[name](*(each.type for each in arguments)))
