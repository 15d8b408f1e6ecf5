"""A model's values at listed cells."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from arraydb_storage.schema.values import Values

from ...cp.model import CpModel
from ...runtime.run import Run
from ...tucker.model import TuckerModel


def values_at(model: CpModel | TuckerModel, positions: Sequence[Values], run: Run) -> Values:
    first, *factors = model.arrays
    out, step = np.empty(len(positions[0])), max(1, min(1 << 18, run.chunk_cells // 4) // first.size)
    for start in range(0, len(out), step):
        rows = [factor[:, at[start : start + step]] for factor, at in zip(factors, positions, strict=True)]
        if isinstance(model, CpModel):
            out[start : start + step] = first @ reduce(np.multiply, rows)
        else:
            out[start : start + step] = reduce(lambda node, row: (node * row).sum(-2), rows[-2::-1], first @ rows[-1])
    return out
