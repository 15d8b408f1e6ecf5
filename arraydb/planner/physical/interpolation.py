"""Running INTERP."""

from collections.abc import Iterator
from contextlib import contextmanager

from arraydb_operators.arrays.chunked import ChunkedArray
from arraydb_operators.relational.interpolation.filled import HolesFilled
from arraydb_operators.relational.interpolation.resampled import Resampled
from arraydb_operators.runtime.run import Run

from ..logical.interpolation import FillHoles, Resample
from .plans import PhysicalArray, physical, runs


@runs(Resample)
class ResamplePlan(PhysicalArray[Resample]):
    @contextmanager
    def open(self, run: Run) -> Iterator[ChunkedArray]:
        with physical(self.node.source).open(run) as array:
            yield Resampled(array, self.node.neighbours)

    def explain(self) -> list[str]:
        old, new = self.node.source.shape, self.node.schema.dimensions
        return [
            "Interpolate " + ", ".join(f"{new[n].name} from {old[n]} to {new[n].length}" for n in self.node.neighbours)
        ]


@runs(FillHoles)
class FillHolesPlan(PhysicalArray[FillHoles]):
    @contextmanager
    def open(self, run: Run) -> Iterator[ChunkedArray]:
        node = self.node
        with physical(node.source).open(run) as array:
            yield HolesFilled(array, node.mode, node.places, is_nearest=node.is_nearest)

    def explain(self) -> list[str]:
        return [f"Interpolate across holes along {self.node.schema.dims[self.node.mode]}"]
