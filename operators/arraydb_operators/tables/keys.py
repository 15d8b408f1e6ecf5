"""Ordering and matching rows by some of their columns. NULL equals NULL here."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from arraydb_storage import Block, Vector
from arraydb_storage.values import Values


class SortKey(NamedTuple):
    column: int
    descending: bool = False
    nulls_first: bool = False


def _ranks(values: Values) -> tuple[Values, int]:
    if values.dtype == object:
        import pyarrow.compute

        coded = pyarrow.array(values, pyarrow.large_string()).dictionary_encode()  # Each text is sorted only once.
        ranks = pyarrow.compute.rank(coded.dictionary).to_numpy().astype(np.int64) - 1
        return ranks[coded.indices.to_numpy()], len(ranks)
    distinct, ranks = np.unique(values, return_inverse=True)
    return ranks, len(distinct)


def _code(vector: Vector, key: SortKey, most: int) -> tuple[Values, int]:
    """Numbers below a bound, which is `most` at the highest, that sort as the key does."""
    values, null = vector.values, vector.nulls()
    null = null if null is not None and null.any() else None
    if values.dtype.kind in "Mb":
        values = values.view(np.int64 if values.dtype.kind == "M" else np.uint8)
    if null is not None:
        values = np.where(null, values[np.argmin(null), ...], values)
    if values.dtype.kind in "iu" and (bound := int(values.max()) - int(low := values.min()) + 1) < most:
        code = np.subtract(values, low, dtype=np.int64, casting="unsafe")
    else:
        code, bound = _ranks(values)
    code = bound - 1 - code if key.descending else code
    if null is not None:
        code, bound = np.where(null, 0 if key.nulls_first else bound, code + key.nulls_first), bound + 1
    return code, bound


def packed(rows: Block, keys: Sequence[SortKey]) -> tuple[Values, int]:
    """One number per row that sorts as all the keys do together, and a bound above them."""
    total, bound = np.zeros(rows.shape, np.int64), 1
    for key in keys if rows.shape[0] else ():
        if bound * (rows.shape[0] + 1) >= 1 << 62:
            total, bound = _ranks(total)
        code, size = _code(rows.vectors[key.column], key, (1 << 62) // bound)
        total, bound = total * size + code, bound * size
    return total, bound


def sort_order(rows: Block, keys: Sequence[SortKey]) -> Values:
    """Ties keep their order."""
    count = rows.shape[0]
    if len(keys) == 1 and (values := rows.vectors[keys[0].column].values).dtype.kind == "f" and not keys[0].nulls_first:
        return np.argsort(-values if keys[0].descending else values, kind="stable")
    code, bound = packed(rows, keys)
    if bound * count < 1 << 63:  # NumPy sorts values several times as fast as it sorts positions.
        return np.asarray(np.sort(code * count + np.arange(count)) % max(1, count))
    return np.argsort(code, kind="stable")


def group_numbers(rows: Block, columns: Sequence[int]) -> tuple[Values, Values]:
    """Each row's group, numbered in the order of the keys, and a row of each group."""
    numbers, bound = packed(rows, list(map(SortKey, columns)))
    if bound <= 4 * len(numbers):
        used = np.bincount(numbers, minlength=bound) > 0
        numbers, bound = (np.cumsum(used) - 1)[numbers], int(np.count_nonzero(used))
    else:
        numbers, bound = _ranks(numbers)
    examples = np.empty(bound, np.int64)
    examples[numbers] = np.arange(len(numbers))
    return numbers, examples
