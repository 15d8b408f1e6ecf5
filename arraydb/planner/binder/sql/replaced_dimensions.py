"""A formula of one dimension that is selected under that dimension's name replaces it, as in wrapping longitude."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from arraydb_operators.expressions.nodes import Expression
from arraydb_storage import Dimension, Labels

from ....labels.matching import has_repeats
from ....runtime.settings import Settings
from ...logical.coordinates import meaning
from ...logical.plans import Plan
from ...logical.scans import Renamed
from .aligning import Places, moved
from .grouping import dimension_of
from .ordered_windows import listed_values
from .projection import project
from .scope import Scope
from .units import units_of


def project_replacing(scope: Scope, names: Sequence[str], outputs: Sequence[Expression], settings: Settings) -> Plan:
    """As `project`. A formula replaces its dimension only if its values are distinct and never NULL.

    The dimension is then sorted by those values, unless they already rise or fall.
    """
    source, outputs, replaced = scope.array, list(outputs), list[str]()
    dimensions = list(source.schema.dimensions)
    for number, (name, output) in enumerate(zip(names, outputs, strict=True)):
        if (mode := output.only_mode) is None or name.casefold() != dimensions[mode].name.casefold():
            continue
        if meaning(dimensions[mode], mode) in outputs or output.type == "bool":
            continue
        if (values := listed_values(source, output, settings)) is not None and not has_repeats(values):
            dimensions[mode] = _relabelled(
                dimensions[mode], Labels("", output.type, values, metadata=units_of(output, ()))
            )
            outputs[number] = meaning(dimensions[mode], mode)
            replaced.append(name)
    if not replaced:
        return project(scope, names, outputs)
    relabelled = Renamed(source, replace(source.schema, dimensions=tuple(dimensions)))
    plan = project(replace(scope, source=relabelled), names, outputs)
    ordered = [_sorted(each) if each.name in replaced else (each, 0) for each in plan.schema.dimensions]
    result = moved(plan, [places for _, places in ordered], [each for each, _ in ordered])
    return Renamed(result, result.schema, plan.visible)


def _relabelled(dimension: Dimension, labels: Labels) -> Dimension:
    """Bounds are dropped, since they would still be in the old values."""
    further = tuple(each for each in dimension.labels if each.name)
    spans = tuple(each for each in dimension.spans if each.labels.name != _bounds_name(dimension))
    return replace(dimension, unbounded=False, labels=(labels, *further), spans=spans)


def _bounds_name(dimension: Dimension) -> str | None:
    return dimension.own_labels.metadata.get("bounds") if dimension.own_labels else None


def _sorted(dimension: Dimension) -> tuple[Dimension, Places]:
    """The dimension in order, and the new place of each position. Whole numbers without a gap become coordinates."""
    values = dimension.meaning.values
    if len(values) > 1 and (values[:-1] > values[1:]).all():
        return dimension, 0
    order = np.argsort(values, kind="stable")
    ordered = dimension.take(order)
    plain = dimension_of(dimension.name, [ordered.meaning])
    labels = (*plain.labels, *(each for each in ordered.labels if each.name))
    return replace(ordered, start=plain.start, labels=labels), np.argsort(order)
