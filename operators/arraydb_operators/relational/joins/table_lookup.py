"""An expression that looks its operands up in a table, as a window does with the totals of its partitions."""

from dataclasses import dataclass, field

import numpy as np

from arraydb_storage import Block, Vector

from ...expressions.nodes import Expression, Mask, null_of
from ..tables.keys import group_numbers
from ..tables.table import joined


@dataclass(frozen=True)
class Matched(Expression):
    """`rows` has a column for each operand, with every combination that active cells have, and then the result."""

    rows: Block = field(compare=False)
    identity: object = field(default_factory=object)

    def evaluate(self, block: Block, active: Mask) -> Vector:
        if not self.rows.shape[0]:
            return null_of(self.type).vector
        vectors = [operand.evaluate(block, active) for operand in self.operands]
        shape = np.broadcast_shapes(*(part.shape for vector in vectors for part in vector if part is not None))
        asked = Block.dense(tuple(map(range, shape)), dict(enumerate(vectors))).to_listed(positions=False)
        keys, known = range(len(vectors)), self.rows.shape[0]
        numbers, examples = group_numbers(joined([self.rows, asked], [each.type for each in self.operands], keys), keys)
        row_of_group = np.zeros(len(examples), np.int64)
        row_of_group[numbers[:known]] = np.arange(known)
        return self.rows.vectors[len(vectors)].pick(self.rows.shape, row_of_group[numbers[known:]].reshape(shape))
