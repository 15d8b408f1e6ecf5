"""An array whose attributes are computed from a file's raw attributes, such as values and a mask, as they are read."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from arraydb_operators.relational.cell_array import CellArray, Visit, Wanted
from arraydb_operators.runtime.run import Run
from arraydb_storage import Block, Box, Grid, Page, Vector
from arraydb_storage.schema.types import Type


class Decoder(NamedTuple):
    type: Type
    nullable: bool
    decode: Callable[..., Vector]


class Decoded(CellArray):
    """Each decoder takes the next `arity` attributes of the source."""

    def __init__(self, source: CellArray, decoders: Sequence[Decoder], arity: int = 1) -> None:
        self._source, self._decoders, self._arity = source, decoders, arity
        self.shape, self.population, self.full = source.shape, source.population, source.full
        self.types, self.nullable = tuple(each.type for each in decoders), tuple(each.nullable for each in decoders)

    def read(self, box: Box, wanted: Wanted, run: Run, visit: Visit) -> None:
        def decode(block: Block) -> None:
            vectors = {n: self._decoders[n].decode(*(block.vectors[at] for at in self._inputs([n]))) for n in wanted}
            visit(replace(block, vectors=vectors))

        self._source.read(box, self._inputs(wanted), run, decode)

    def pages(self, box: Box, wanted: Wanted, run: Run) -> Iterable[Page]:
        return self._source.pages(box, self._inputs(wanted), run)

    def grid(self, run: Run) -> Grid:
        return self._source.grid(run)

    def task_bytes(self, wanted: Wanted, run: Run) -> int:
        return self._source.task_bytes(self._inputs(wanted), run)

    def _inputs(self, wanted: Wanted) -> list[int]:
        return [number * self._arity + at for number in wanted for at in range(self._arity)]
