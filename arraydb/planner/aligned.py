"""Matching an operand's dimension to the array's by label."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from arraydb_operators.array.memory import MemoryArray
from arraydb_operators.chunked import ChunkedArray, replaced
from arraydb_operators.run import Run
from arraydb_storage import DataError, Dimension, Labels
from arraydb_storage.values import Values

from .plans import Plan, derived_schema


class Reordered(Plan):
    """A matrix or a vector, with one dimension in another order."""

    def __init__(self, source: Plan, axis: int, order: Values) -> None:
        self._source, self._axis, self._order = source, axis, order
        self.inputs, self.name, dimensions = [source], source.name, source.schema.dimensions
        self.schema = derived_schema(replaced(dimensions, axis, dimensions[axis].take(order)), source.dtype)

    @contextmanager
    def open(self, run: Run) -> Iterator[ChunkedArray]:
        with run.allocate(self.shape, self.dtype, "a reordered operand") as out:
            with self._source.values(run, "an operand") as values:
                out[...] = values.take(self._order, self._axis)
            yield MemoryArray(out)

    @property
    def signature(self) -> str:
        return f"{self._axis} {Labels('', 'int64', self._order).digest.hex()}"

    def explain(self) -> list[str]:
        return [f"Match {self.schema.dims[self._axis]} by label"]


def aligned(operand: Plan, axis: int, dimension: Dimension) -> Plan:
    """`operand` with its `axis` in the order of `dimension`, if the two have labels of a kind."""
    if (pair := _counterparts(dimension, operand.schema.dimensions[axis])) is None:
        return operand
    ours, theirs = (replace(each, name="") for each in pair)
    if ours == theirs:
        return operand
    from .coordinates import matched, value_text

    if ours.type != theirs.type and not _comparable(ours, theirs):
        order = np.full(len(ours.values), -1)
    else:
        order = matched(ours, theirs, dimension.name)
    uses = np.bincount(order[order >= 0], minlength=len(theirs.values))
    for labels, wrong, cause in [
        (ours, order < 0, "is missing from"),
        (theirs, uses > 1, "repeats, so it cannot be matched with"),
        (theirs, uses == 0, "is found only in"),
    ]:
        if wrong.any():
            raise DataError(
                f"the label {value_text(labels.values[wrong], labels.type)} of '{dimension.name}' {cause} "
                f"{operand.name}; select the same labels in both, or drop one side's to match by position"
            )
    return operand if (np.diff(order) > 0).all() else Reordered(operand, axis, order)


def _counterparts(ours: Dimension, theirs: Dimension) -> tuple[Labels, Labels] | None:
    """The dimensions' own labels, or else further ones of the same name."""
    if ours.own_labels and theirs.own_labels:
        return ours.own_labels, theirs.own_labels
    named = {(each.name or theirs.name).casefold(): each for each in theirs.labels}
    pairs = ((each, named.get((each.name or ours.name).casefold())) for each in ours.labels)
    return next(((one, other) for one, other in pairs if other), None)


def _comparable(ours: Labels, theirs: Labels) -> bool:
    """Numbers meet numbers, and times meet times."""
    kinds = {each.values.dtype.kind for each in (ours, theirs)}
    return kinds <= set("biuf") or kinds == {"M"}
