"""Planning `sel`, which picks positions by their labels."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from arraydb_operators.arrays.chunked import replaced
from arraydb_storage import NotFoundError, QueryError
from arraydb_storage.errors import suggest

from ...labels.locating import selected
from ...modes import matching
from ..logical.plans import Plan
from ..logical.products import ReorderedOperand
from .slicing import sliced, take


def by_labels(source: Plan, wanted: Mapping[str, Any], method: str | None) -> Plan:
    if method not in (None, "nearest"):
        raise QueryError(f"method can only be 'nearest', not {method!r}")
    for name, values in wanted.items():
        dimensions = source.schema.dimensions
        known = {x.name: (mode, x) for mode, each in enumerate(dimensions) for x in each.labels if x.name}
        known |= {each.name: (mode, each.meaning) for mode, each in enumerate(dimensions)}
        if not (found := matching(name, known)):
            raise NotFoundError(f"{source.name} has no dimension or labels '{name}'{suggest(name, known)}")
        mode, labels = known[found[0]]
        positions, is_single = selected(dimensions[mode], labels, values, is_nearest=bool(method))
        if is_single:
            source = sliced(source, (*[slice(None)] * mode, int(positions[0])))
            continue
        ascending, order = np.unique(positions, return_inverse=True)
        is_span = len(ascending) and ascending[-1] - ascending[0] == len(ascending) - 1
        choice = range(ascending[0], ascending[-1] + 1) if is_span else ascending
        source = take(source, replaced(list(map(range, source.shape)), mode, choice))
        if not np.array_equal(ascending, positions):
            source = ReorderedOperand(source, mode, order)
    return source
