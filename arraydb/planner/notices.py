"""What a user should know of a fit before trusting it."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

import numpy as np

from arraydb_operators.cp.matching import DEGENERATE
from arraydb_operators.decompose import Decomposition
from arraydb_storage import Dimension

_OUTSIZED = 100


def notices(result: Decomposition, dimensions: Sequence[Dimension], options: Any) -> Iterator[str]:
    summary = result.summary
    if not summary["converged"] and options.tol != 0 and summary["iterations"] >= options.max_iter:
        yield f"it did not converge in {options.max_iter} sweeps; raise max_iter, or lower the rank"
    if summary.get("min_congruence", 1) < DEGENERATE:
        yield (
            f"two components cancel each other (congruence {summary['min_congruence']:.3f}), so they mean little; "
            "lower the rank, or use nonnegative"
        )
    elif summary.get("heaviest", 0) > _OUTSIZED and summary["observed"] < prod(result.model.shape):
        yield (
            f"a component is {summary['heaviest']:.2g} times as large as the data, so its values in the holes mean "
            "little; lower the rank"
        )
    for dimension, factor in zip(dimensions, result.model.factors, strict=True):
        if len(unknown := np.flatnonzero(np.isnan(factor[0]))):
            first = dimension.start + unknown[0]
            slices = f"{len(unknown)} slice(s) of '{dimension.name}', the first at {first},"
            yield f"{slices} have no values, so their factor rows are NULL"
