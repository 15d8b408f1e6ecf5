"""The plan of a small table about models, which is computed whole when it is read."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from arraydb_operators.expressions.python_values import vector_of
from arraydb_operators.relational.tables.table import MemoryTable, Table
from arraydb_operators.runtime.run import Run
from arraydb_storage import Block, Vector
from arraydb_storage.schema.types import DTYPES, Type
from arraydb_storage.schema.values import Values

from ...logical.plans import Step
from ..plans import SelfRunningTable


class Report(SelfRunningTable):
    def __init__(
        self,
        name: str,
        heading: str,
        inputs: Sequence[Step],
        types: Mapping[str, Type],
        compute: Callable[[Run], Mapping[str, Values]],
    ) -> None:
        blank = Block((0,), {n: Vector(np.empty(0, DTYPES[type])) for n, type in enumerate(types.values())})
        self._heading, self.columns, self.outline = heading, tuple(types), MemoryTable(list(types.values()), blank)
        self.name, self.inputs, self._types, self._compute = name, inputs, types, compute

    def explain(self) -> list[str]:
        return [self._heading]

    @contextmanager
    def open(self, run: Run) -> Iterator[Table]:
        columns, vectors = self._compute(run), {}
        for number, (name, type) in enumerate(self._types.items()):
            values, null = vector_of(columns[name])[0]
            vectors[number] = Vector(values.astype(DTYPES[type], copy=False), null)
        yield MemoryTable(list(self._types.values()), Block(vectors[0].values.shape, vectors))
