"""Matching an operand's dimension to the array's by label."""

from dataclasses import replace

import numpy as np

from arraydb_storage import DataError, Dimension, Labels
from arraydb_storage.schema.values import Values

from ....labels.matching import counterparts, is_comparable, matched, value_text
from ...logical.plans import Plan
from ...logical.products import ReorderedOperand


def aligned(operand: Plan, axis: int, dimension: Dimension) -> Plan:
    """`operand` with its `axis` in the order of `dimension`, if the two have labels of a kind."""
    if (pair := counterparts(dimension, operand.schema.dimensions[axis])) is None:
        return operand
    ours, theirs = (replace(each, name="") for each in pair)
    if ours == theirs:
        return operand

    def refuse(labels: Labels, wrong: Values, cause: str) -> None:
        if len(values := labels.values[wrong]):
            raise DataError(
                f"the label {value_text(values, labels.type)} of '{dimension.name}' {cause} {operand.name}; "
                "select the same labels in both, or drop one side's to match by position"
            )

    for labels in (ours, theirs):
        _, places, counts = np.unique(labels.values, return_index=True, return_counts=True)
        refuse(labels, places[counts > 1], "repeats, so it cannot be matched with")
    order = matched(ours, theirs, dimension.name) if is_comparable(ours, theirs) else np.full(dimension.length, -1)
    refuse(ours, order < 0, "is missing from")
    refuse(theirs, np.bincount(order, minlength=len(theirs.values)) == 0, "is found only in")
    return operand if (np.diff(order) > 0).all() else ReorderedOperand(operand, axis, order)
