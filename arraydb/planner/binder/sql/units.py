"""What a formula's result inherits from the attributes that it is computed from: units, metadata and labels."""

from collections.abc import Sequence
from dataclasses import replace

from arraydb_operators.expressions.nodes import Along, Case, Column, Constant, Expression, Lenient, Spanning, Strict
from arraydb_operators.relational.aggregates.functions import Aggregate
from arraydb_storage import Attribute, Labels
from arraydb_storage.schema.types import NUMBERS

from ....labels.units import same_units
from ....metadata import Metadata, in_units_of, shared_labels

_ONE_OF_ITS_OPERANDS = frozenset(["coalesce", "least", "greatest"])
_LIKE_ITS_FIRST_OPERAND = frozenset(["abs", "neg", "round", "floor", "ceil", "trunc", "cast", "try_cast", "exactly"])
_AGGREGATES_IN_THE_SAME_UNITS = (
    "sum",
    "avg",
    "mean",
    "min",
    "max",
    "any_value",
    "median",
    "quantile",
    "std",
    "weighted_avg",
    "wavg",
    "arg",
)


def computed_attribute(attribute: Attribute, formula: Expression, sources: Sequence[Attribute]) -> Attribute:
    """A plain column keeps all its metadata. A formula keeps the units if its values are in them."""
    if isinstance(formula, Column):
        return replace(attribute, metadata=sources[formula.number].metadata, labels=sources[formula.number].labels)
    return replace(attribute, metadata=units_of(formula, sources) or None, labels=_labels(formula, sources))


def aggregated_attribute(attribute: Attribute, total: Aggregate, sources: Sequence[Attribute]) -> Attribute:
    units = units_of(total.argument, sources) if total.name.startswith(_AGGREGATES_IN_THE_SAME_UNITS) else None
    return replace(attribute, metadata=units or None, labels=_labels(total.argument, sources))


def _labels(formula: Expression, sources: Sequence[Attribute]) -> tuple[Labels, ...]:
    return shared_labels([sources[number] for number in sorted(formula.columns)] or sources)


def units_of(formula: Expression, sources: Sequence[Attribute]) -> Metadata:
    """Adding a constant loses the units, since that is how kelvins become degrees Celsius."""
    operands = formula.operands
    match formula:
        case _ if formula.type not in NUMBERS[1:]:
            return {}
        case Column(number=number):
            return in_units_of(sources[number])
        case Along(labels=labels) | Spanning(labels=labels):
            return in_units_of(labels) if labels else {}
        case Case():
            operands = tuple(each for each in (*operands[1::2], operands[-1]) if not isinstance(each, Constant))
        case Strict(name=name) | Lenient(name=name) if name in _ONE_OF_ITS_OPERANDS:
            operands = tuple(each for each in operands if not isinstance(each, Constant))
        case Strict(name=name) if name in _LIKE_ITS_FIRST_OPERAND:
            operands = operands[:1]
        case Strict(name="+" | "-"):
            pass
        case _:
            return {}
    first, *others = [units_of(each, sources) for each in operands] or [{}]
    return first if all(same_units(first.get("units"), each.get("units")) for each in others) else {}
