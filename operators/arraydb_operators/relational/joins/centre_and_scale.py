"""Centring and scaling: each cell is joined to the statistic of its fibre or slice."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import nan
from typing import Any

import numpy as np

from arraydb_storage.schema.types import Type
from arraydb_storage.schema.values import Values

from ...arrays.chunked import ChunkedArray, Modes
from ...arrays.detached import lasting
from ...arrays.in_memory import MemoryArray
from ...arrays.slicing import Selection
from ...runtime.run import Run
from ..cell_array import CellArray
from ..cells.tensor_adapters import AttributeArray, Cells
from ..reshaping.selected import Taken

OFFSET, SCALE = "offset", "scale"


@dataclass(frozen=True)
class Adjustment:
    """One step of preprocessing: an offset that is subtracted, or a scale that is divided by."""

    kind: str
    modes: Modes
    """For each mode of `values`, the array's mode that it follows."""
    values: CellArray
    blank: float = nan
    """What stands for an empty cell of `values`."""

    @property
    def tensor(self) -> ChunkedArray:
        return self.values.tensors[0] if isinstance(self.values, Cells) else AttributeArray(self.values, self.blank)

    def lasting(self, run: Run) -> "Adjustment":
        return Adjustment(self.kind, self.modes, Cells(lasting(self.tensor, run)))

    def sliced(self, selection: Selection) -> "Adjustment":
        """The same step for a slice of the array."""
        left = [mode for mode, span in enumerate(selection) if isinstance(span, range)]
        modes = tuple(left.index(mode) for mode in self.modes if mode in left)
        return replace(self, modes=modes, values=Taken(self.values, [selection[mode] for mode in self.modes]))

    def moved(self, modes: Modes, rows: Sequence[Values]) -> "Adjustment":
        """For another array, whose mode n is our `modes[n]`, at our positions `rows[n]`."""
        own = tuple(map(modes.index, self.modes))
        places = [rows[mode] for mode in own]
        if all(np.array_equal(at, np.arange(side)) for at, side in zip(places, self.values.shape, strict=True)):
            return replace(self, modes=own)
        frame = Cells(MemoryArray(np.broadcast_to(False, tuple(map(len, places)))))
        return replace(
            self, modes=own, values=self._joined(frame, range(len(own)), places, "float64", lambda _, by: by)
        )

    def applied(self, array: CellArray, type: Type, *, undo: bool = False) -> CellArray:
        operation = ((np.subtract, np.add) if self.kind == OFFSET else (np.divide, np.multiply))[undo]

        return self._joined(array, self.modes, [0] * len(self.modes), type, operation)

    def _joined(
        self, array: CellArray, modes: Sequence[int], places: Sequence[Any], type: Type, function: Callable[..., Any]
    ) -> CellArray:
        """A function of each cell of `array` and the value that goes with it."""
        # These are imported late to save start-up time, since most programs never preprocess.
        from ...expressions.nodes import Strict
        from ..cells.filter_and_project import Computed
        from ..cells.rows import attributes_of
        from .joined import Joined
        from .lookup import Link

        def compute(values: Values, by: Values) -> Any:
            return function(values, by if self.values.full else np.where(by == by, by, self.blank))

        joined = Joined(array, self.values, list(map(Link, modes, places)), outer=True, covered=True)
        return Computed(joined, [Strict(type, self.kind, compute, operands=tuple(attributes_of(joined)))])


def adjusted(array: CellArray, steps: Sequence[Adjustment], type: Type, *, undo: bool = False) -> CellArray:
    for step in steps[:: -1 if undo else 1]:
        array = step.applied(array, type, undo=undo)
    return array


def scales(steps: Sequence[Adjustment]) -> list[Adjustment]:
    return [step for step in steps if step.kind == SCALE]
